"""Files that their loader refuses. Each system has the checks for its own."""

from wheelfix.judging.rule import Rule

RULE = Rule(
    name="invalid-binary",
    summary="A file that its loader refuses or crashes on, wherever its libraries are",
    symptom=(
        "A segmentation fault on import; cannot be dlopen()ed; Inconsistency detected by ld.so; "
        "on macOS, missing LC_UUID."
    ),
    cause="A linker flag that does not suit a package, or a tool that damaged the file afterwards.",
    fix="repair heals what needs only a change to a header. For the rest, it says how to relink.",
    rank=75,
)

HEALS_IT = "`wheelfix repair` heals it."
