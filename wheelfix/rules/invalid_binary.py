"""Files that their loader refuses. Each system has the checks for its own."""

from wheelfix.judging.rule import Rule, error_if
from wheelfix.model.binary import Role
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, SharedObject

RULE = Rule(
    name="invalid-binary",
    summary="A file that its loader refuses or crashes on, wherever its libraries are",
    scope="A warning for a sample among a package's tests.",
    symptom=(
        "A segmentation fault on import; cannot be dlopen()ed; Inconsistency detected by ld.so; "
        "on macOS, missing LC_UUID."
    ),
    cause="A linker flag that does not suit a package, or a tool that damaged the file afterwards.",
    fix="repair heals what needs only a change to a header. For the rest, it says how to relink.",
    rank=75,
)

HEALS_IT = "`wheelfix repair` heals it."
_FOLDERS_OF_SAMPLES = frozenset({"test", "tests", "testdata", "test_data", "fixtures"})


def beyond_repair(
    graph: Graph, binary: SharedObject, problem: str, remedy: str, subject: str
) -> Proposal:
    """A package that reads or makes binaries may keep damaged ones to test with."""
    is_sample = (
        not _FOLDERS_OF_SAMPLES.isdisjoint(binary.label.split("/")[:-1])
        and binary.image.role is not Role.EXTENSION
        and not any(link.library is binary for link in graph.links)
    )
    return RULE.found(error_if(not is_sample), binary, problem, remedy, subject=subject)
