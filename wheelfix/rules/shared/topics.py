"""The topics: the sections of a report, in order. Each check belongs to one."""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.model.load_test import LoadTestResult
from wheelfix.model.plan import Plan
from wheelfix.model.report import Finding, Route
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.rule import Topic


class SearchPath(NamedTuple):
    """One search path entry, and the binary whose header has it."""

    holder: SharedObject
    entry: str


class Result(NamedTuple):
    """A repair's plan, and the dependency graph of the repaired package, to check it against."""

    plan: Plan
    graph: Graph


class Tested(NamedTuple):
    """The result of --test, with the graph and the static checks' findings on that package."""

    observed: LoadTestResult
    graph: Graph
    findings: Sequence[Finding]


def _doubtful_needs(context: Context, graph: Graph) -> Iterator[Link]:
    """Yield each dependency that a binary finds neither by its own search path nor on the system.

    The package's binaries and the copied libraries are covered. dlopen calls are left out.
    """
    for link in graph.shipped_links:
        if not link.opened and link.route not in (Route.OWN, Route.SYSTEM):
            yield link


def _needs_of_unshipped(context: Context, graph: Graph) -> Iterator[Link]:
    """Yield the dependencies of the libraries outside the package, such as this machine's.

    Another package's binary is left out if the same report covers that package, or if the two share
    a conda prefix.
    """
    for link in graph.links:
        if not link.user.shipped and not context.installation.is_judged_elsewhere(link.user):
            yield link


def search_paths(context: Context, graph: Graph) -> Iterator[SearchPath]:
    """Yield each distinct search path entry of the package's binaries and copied libraries."""
    for binary in graph.shipped:
        for entry in dict.fromkeys(binary.image.linkage.search_paths):
            yield SearchPath(binary, entry)


def _first_need_of_each_name(context: Context, graph: Graph) -> Iterator[Link]:
    return (links[0] for links in grouped(graph.shipped_links, lambda link: link.name).values())


CONTENTS = Topic[None]()  # which binaries are for the target at all
NEEDS = Topic(_doubtful_needs)  # what shipped binaries link to, and do not simply find
DLOPEN = Topic[None]()
RESOURCES = Topic[None]()  # plugins, data and the import hook
OUTSIDE_NEEDS = Topic(_needs_of_unshipped)  # the needs of libraries that no repair can edit
SITE = Topic[None]()  # the site's libraries and loader in place of the package's
SYMBOLS = Topic[None]()
SEARCH_PATHS = Topic(search_paths)
SAME_NAMES = Topic[None]()  # libraries that are there twice, or that share a name
FILES = Topic[None]()  # faults in one binary by itself
TAGS = Topic[None]()
CPUS = Topic[None]()
DECLARATIONS = Topic[None]()  # what requirements, records and options say
LEFT_OUTSIDE = Topic(_first_need_of_each_name)  # what the user's machine must provide
PACKAGE = Topic[None]()  # the only one that also applies where there is no target

OF_A_TARGET = (
    CONTENTS,
    NEEDS,
    DLOPEN,
    RESOURCES,
    OUTSIDE_NEEDS,
    SITE,
    SYMBOLS,
    SEARCH_PATHS,
    SAME_NAMES,
    FILES,
    TAGS,
    CPUS,
    DECLARATIONS,
    LEFT_OUTSIDE,
)

# Only a repair runs these topics, and it passes each its item.
# Copies that an earlier repair made, whose originals may have changed since.
EARLIER_REPAIR = Topic[None]()
PLAN = Topic[Plan]()
RESULT = Topic[Result]()
# Only --test runs this topic.
TEST = Topic[Tested]()
# This topic runs last. Its item is the set of --ignore values that matched a finding.
END = Topic[Set[str]]()
