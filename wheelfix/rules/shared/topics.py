"""The topics: the sections of a report, in order. Each check belongs to one."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model.binary import Role
from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.model.load_test import LoadTestResult
from wheelfix.model.plan import Plan
from wheelfix.model.report import Change, Finding, Route
from wheelfix.names import is_in_tests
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


class Written(NamedTuple):
    """An archive that has been written, and has not yet been given its final name."""

    size: int
    input_sizes: Sequence[int]  # of the archives that it was made from; a merge has two
    stored_sizes: Mapping[str, int]  # the compressed size of each member, by name
    changes: Sequence[Change] = ()
    libraries: Sequence[SharedObject] = ()  # those that were copied in, as this machine has them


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

_OF_A_TARGET: tuple[Topic[Any], ...] = (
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
    PACKAGE,
)

# Only a repair runs these topics, and it passes each its item.
# What stops a repair but not a check, such as earlier copies whose originals have changed since.
BEFORE_REPAIR = Topic[None]()
PLAN = Topic[Plan]()
RESULT = Topic[Result]()
# A repair or a merge runs this topic, also in a dry run.
WRITTEN = Topic[Written]()
# Only --test runs this topic.
TEST = Topic[Tested]()
# This topic runs last. Its item is the set of --ignore values that matched a finding.
END = Topic[Set[str]]()


def for_package(context: Context) -> list[Topic[Any]]:
    """Return the topics whose checks make up the verdict on a package, in the report's order."""
    if not context.target:
        return [PACKAGE]
    return [topic for topic in _OF_A_TARGET if topic is not TAGS or not _keeps_its_any_tag(context)]


def _keeps_its_any_tag(context: Context) -> bool:
    """Is it a `none-any` wheel with builds of every extension module for several formats or CPUs?

    A platform tag would take such a wheel from the people who use its other builds, so its tags are
    not checked. False if --plat is given, since that asks for a platform tag.
    """
    if context.contents.platforms != ("any",) or "plat" in context.policy.explicit_options:
        return False
    machines: dict[str, set[tuple[str, str]]] = {}
    for member in context.contents.members.values():
        image = member.binary.images[0] if member.binary else None
        if image and image.role is Role.EXTENSION and not is_in_tests(member.path):
            module = posixpath.basename(member.path).partition(".")[0]
            machines.setdefault(module, set()).add((image.format, image.arch))
    return bool(machines) and all(len(builds) > 1 for builds in machines.values())
