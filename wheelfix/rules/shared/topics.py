"""The parts of a report, in the order in which it tells them. Each check names one."""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.model.load_test import LoadTestResult
from wheelfix.model.plan import Plan
from wheelfix.model.report import Finding, Route
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.rule import Topic


class SearchPath(NamedTuple):
    holder: SharedObject
    entry: str


class Result(NamedTuple):
    """A plan, and the graph of the package once it has been carried out."""

    plan: Plan
    graph: Graph


class Tested(NamedTuple):
    """What --test saw, and what the model says of the same package."""

    trial: LoadTestResult
    graph: Graph
    findings: Sequence[Finding]


def _doubtful_needs(context: Context, graph: Graph) -> Iterator[Link]:
    for link in graph.shipped_links:
        if not link.opened and link.route not in (Route.OWN, Route.SYSTEM):
            yield link


def _outsiders_needs(context: Context, graph: Graph) -> Iterator[Link]:
    for link in graph.links:
        if not link.user.shipped and not context.installation.answers_for_itself(link.user):
            yield link


def search_paths(context: Context, graph: Graph) -> Iterator[SearchPath]:
    """Those of the shipped binaries, each once for its holder."""
    for binary in graph.shipped:
        for entry in dict.fromkeys(binary.image.linkage.search_paths):
            yield SearchPath(binary, entry)


def _first_need_of_each_name(context: Context, graph: Graph) -> Iterator[Link]:
    firsts: dict[str, Link] = {}
    for link in graph.shipped_links:
        firsts.setdefault(link.name, link)
    yield from firsts.values()


CONTENTS = Topic[None]()  # which binaries are for the target at all
NEEDS = Topic(_doubtful_needs)  # what shipped binaries link to, and do not simply find
DLOPEN = Topic[None]()
RESOURCES = Topic[None]()  # plugins, data and the import hook
OUTSIDERS = Topic(_outsiders_needs)  # the needs of libraries that no repair can edit
SITE = Topic[None]()  # the site's libraries and loader in place of the package's
SYMBOLS = Topic[None]()
SEARCH_PATHS = Topic(search_paths)
NAMESAKES = Topic[None]()  # libraries that are there twice, or in another's place
FILES = Topic[None]()  # faults in one binary by itself
TAGS = Topic[None]()
CPUS = Topic[None]()
DECLARATIONS = Topic[None]()  # what requirements, records and options say
LEFT_OUTSIDE = Topic(_first_need_of_each_name)
PACKAGE = Topic[None]()  # the only one that also applies where there is no target

OF_A_TARGET = (
    CONTENTS,
    NEEDS,
    DLOPEN,
    RESOURCES,
    OUTSIDERS,
    SITE,
    SYMBOLS,
    SEARCH_PATHS,
    NAMESAKES,
    FILES,
    TAGS,
    CPUS,
    DECLARATIONS,
    LEFT_OUTSIDE,
)

# Only a repair has these, and hands each its item.
EARLIER_REPAIR = Topic[None]()  # what that took from this machine, which may have changed since
PLAN = Topic[Plan]()
RESULT = Topic[Result]()
# And only --test has this.
TEST = Topic[Tested]()
# Once all the others have had their turn. Its item is each --ignore that met a finding.
END = Topic[Set[str]]()
