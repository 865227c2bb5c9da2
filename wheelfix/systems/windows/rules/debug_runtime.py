"""DLLs in a package that Microsoft does not allow to be passed on."""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.developer_libraries import developers_family
from wheelfix.rules.shared.rule import Rule
from wheelfix.settings.libraries import LibraryRole

RULE = Rule(
    name="debug-runtime",
    summary="A DLL of Microsoft's debug runtime in the package",
    scope=(
        "A warning. Also Visual Studio's LLVM OpenMP runtime. A binary that needs the debug "
        "runtime and lacks it is a missing-library or external-library error."
    ),
    symptom="The package loads, but its DLL may not be redistributed, and debug code is slow.",
    cause="A binary was built in the Debug configuration, or with /openmp:llvm.",
    fix=(
        "Make a release build, and leave the DLL out. repair copies the debug runtime only if "
        "--include names it."
    ),
    rank=115,
)


@RULE.check(topics.FILES)
def passed_on(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of each DLL that may not be redistributed, and is in the package or will be copied."""
    if context.sees_this_machine:
        return  # the package stays with its developer
    for binary in graph.shipped:
        names = context.names_of(binary)
        if not (family := developers_family(context, *names)):
            continue
        problem = "is a DLL that its maker does not allow to be passed on"
        if family.role == LibraryRole.DEBUG_RUNTIME:
            if binary.is_copy and not any(map(context.projects.is_included, names)):
                continue  # the repair refuses to copy it
            problem = "is part of a debug runtime, which its maker does not allow to be passed on"
        yield RULE.warning(binary, problem, family.advice)
