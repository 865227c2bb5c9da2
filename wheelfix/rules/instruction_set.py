"""Code for a newer CPU than the package's users have."""

from collections.abc import Iterator

from wheelfix.formats.decoding import decode, has_decoder
from wheelfix.grouping import grouped
from wheelfix.host.cpu import cpu_flags
from wheelfix.model.cpu_levels import FAMILIES, LEVELS, CpuNeed, rank
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.model.report import Severity
from wheelfix.names import lower_bound
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.cpu_variants import needs_of_every_user, python_that_tests_the_cpu
from wheelfix.rules.shared.rule import Rule

RULE = Rule(
    name="instruction-set",
    summary="Code for a newer CPU than the package's users have",
    scope=(
        "An error for AVX-512 or SVE, a warning for AVX, AVX2 or Arm's LSE atomics, and a note for "
        "x86-64-v2. With --cpu-baseline, an error for anything above that level. Code that is "
        "chosen at run time is no fault."
    ),
    symptom="Illegal instruction; SIGILL; exit code 0xC000001D; CPU ISA level is lower.",
    cause="The build used -march=native, or another flag for the build machine's own CPU.",
    fix="Build it without that flag. If the level is meant, state it with --cpu-baseline.",
    rank=142,
)

_USUAL_SEVERITY = {
    "x86-64-v2": Severity.NOTE,
    "x86-64-v3": Severity.WARNING,
    "x86-64-v4": Severity.ERROR,
    "armv8.1-a": Severity.WARNING,
    "armv8-a+sve": Severity.ERROR,
}
_CONDA_LEVELS = ("_x86_64-microarch-level", "x86_64-microarch-level")


@RULE.check(topics.CPUS)
def newer_cpus(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary that every user loads, and whose code needs a CPU that some lack."""
    needs = needs_of_every_user(context, graph)
    for binaries in grouped(needs, lambda binary: needs[binary].instruction_set).values():
        first = binaries[0]
        if verdict := _weigh(context, FAMILIES[first.image.arch], needs[first]):
            yield from _findings(context, {binary: needs[binary] for binary in binaries}, *verdict)


def _weigh(context: Context, family: str, need: CpuNeed) -> tuple[Severity, str] | None:
    """Return a need's severity, with a clause that gives the reason. None if it is allowed."""
    options, flags = context.options, frozenset[str]()
    if options.cpu_baseline in LEVELS[family]:
        return _against(options.cpu_baseline, need, "--cpu-baseline is")
    if options.disable_isa_ext_check:
        return None
    if context.sees_this_machine or context.traits.is_in_use:
        flags = cpu_flags(family)
    is_here = need.instruction_set.cpu_flag in flags
    if flags and not is_here and context.traits.is_in_use:
        return Severity.ERROR, "this machine's CPU lacks it"
    if stated := _stated_level(context, family):
        return _against(stated, need, "the package states the level")
    return Severity.NOTE if is_here else _USUAL_SEVERITY[need.level], ""


def _against(baseline: str, need: CpuNeed, source: str) -> tuple[Severity, str] | None:
    return (Severity.ERROR, f"{source} {baseline}") if rank(need.level) > rank(baseline) else None


def _stated_level(context: Context, family: str) -> str | None:
    """Return the CPU level in the wheel's record, or in a conda package's requirements."""
    if (recorded := context.installation.record.cpu_baseline) in LEVELS[family]:
        return recorded
    requirements = context.contents.requirements
    bound = max(lower_bound(requirements, name) for name in _CONDA_LEVELS)
    if family == "x86_64" and bound:
        return LEVELS[family][min(max(bound[0], 1), 4) - 1]
    return None


def _findings(
    context: Context, needs: dict[SharedObject, CpuNeed], severity: Severity, reason: str
) -> Iterator[Proposal]:
    """Report binaries that need one instruction set, with a `cause` that merges their findings."""
    cause = ""
    for binary, need in needs.items():
        name, level, _, lacked_by, flags = need.instruction_set
        subject = f"{name} ({level})"
        lack = f"That is missing from {lacked_by}" + (f", and {reason}" if reason else "")
        if severity is Severity.NOTE:
            yield RULE.note(binary, f"needs {subject}. {lack}", subject=level)
        elif not need.is_confirmed:
            problem = f"seems to need {subject}, but no decoder is installed to confirm that"
            remedy = "Install capstone, or check the package on another machine."
            yield RULE.unverified(binary, problem, remedy, subject=level)
        elif source := python_that_tests_the_cpu(context, binary):
            problem = f"needs {subject}, and {source} seems to test the CPU before it loads this"
            yield RULE.unverified(binary, problem, "Try it with --test-cpu.", subject=level)
        else:
            evidence = _evidence(binary, need)
            cause = cause or f"needs {subject}: {binary.file_name}, for example, {evidence}. {lack}"
            remedy = f"Look in the build for {flags}. {_how_to_state(context, level)}"
            problem = f"needs {subject}: it {evidence}. {lack}"
            yield RULE.found(severity, binary, problem, remedy, subject=level, cause=cause)


def _evidence(binary: SharedObject, need: CpuNeed) -> str:
    if not need.example:
        return "says so in its ISA note, which glibc enforces"
    examples = decode(FAMILIES[binary.image.arch], need.example, 0) if has_decoder() else ()
    text = next((f"`{example.text}`" for example in examples), need.example[:6].hex(" "))
    return f"has instructions such as {text} with no test of the CPU"


def _how_to_state(context: Context, level: str) -> str:
    if context.traits.declares_requirements and context.traits.shares_prefix and "-v" in level:
        return f"If that level is meant, build with x86_64-microarch-level {level[-1]}."
    return f"If that level is meant, pass --cpu-baseline {level}."
