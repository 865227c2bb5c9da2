"""Load commands that are given twice."""

from collections import Counter
from collections.abc import Iterator

from wheelfix.formats.macho.flaws import Flaw
from wheelfix.formats.macho.image import macho
from wheelfix.model.fixes import Proposal, Rewrite
from wheelfix.model.graph import Graph
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule
from wheelfix.rules.shared.topics import SearchPath

RULE = Rule(
    name="duplicate-rpath",
    summary="An LC_RPATH given twice",
    scope="As a warning, also a library that is linked twice by a binary from an SDK before 15.",
    symptom="On macOS 15.4 and later: duplicate LC_RPATH.",
    cause="The compiler and the build system each added it.",
    fix="repair keeps the first.",
    rank=160,
)


@RULE.check_each(topics.SEARCH_PATHS)
def repeated_search_path(context: Context, search_path: SearchPath) -> Iterator[Proposal]:
    """Report an LC_RPATH that a binary has twice."""
    binary, entry = search_path
    if binary.image.linkage.search_paths.count(entry) > 1:
        problem = f"has the LC_RPATH {entry} twice, which macOS 15.4 and later refuse"
        remedy = "`wheelfix repair` keeps the first."
        yield RULE.error(binary, problem, remedy, Rewrite(binary), subject=entry)


@RULE.check(topics.SEARCH_PATHS)
def repeated_libraries(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of each library that a binary links twice, which dyld accepts only from older SDKs."""
    for binary in graph.shipped:
        for name, count in Counter(binary.image.linkage.needed).items():
            if count > 1 and Flaw.LINKED_TWICE not in macho(binary).flaws:
                problem = f"links {name} twice, which dyld refuses from the SDK of macOS 15 on"
                yield RULE.warning(binary, problem, "Name it once on the link line.", subject=name)
