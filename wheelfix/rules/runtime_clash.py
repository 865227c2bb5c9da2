"""Two instances of a runtime, such as OpenMP's, of which a process must have only one."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, Location, links_of
from wheelfix.model.report import Route
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.walk.footprint import imports_of, neighbours_of
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule
from wheelfix.settings.libraries import Family

RULE = Rule(
    name="runtime-clash",
    summary="Two instances of what must be single in a process, such as OpenMP runtimes",
    scope=(
        "A warning. Between packages, it needs an environment, --together or --with. It also "
        "covers a second C++ runtime on Linux that shares state with the system's, which is an "
        "error if repair has no safe cure for it."
    ),
    symptom="Too many threads, a hang, an abort, or a setting that only one package obeys.",
    cause="Each package brings a runtime under a name of its own, so the loader loads them all.",
    fix=(
        "Have the packages share one runtime. The finding says how. repair cures a second C++ "
        "runtime."
    ),
    rank=95,
)


class _Instance(NamedTuple):
    """One library of a kind that a process must have only once, such as an OpenMP runtime.

    `link` is the first dependency that loads the library.
    """

    link: Link
    family: Family
    identities: frozenset[str]  # paths and names; two instances that share one load only once

    def is_one_with(self, others: Iterable["_Instance"]) -> bool:
        """Does this library share a path or name with one of the others, so that only one loads?"""
        return any(self.identities & other.identities for other in others)

    @property
    def label(self) -> str:
        """The library's name for a message."""
        return self.link.library.label if self.link.library else f"the system's {self.link.name}"


def _instances(context: Context, links: Iterable[Link]) -> dict[str, list[_Instance]]:
    """Map each kind of runtime, such as OpenMP, to its distinct libraries that `links` load."""
    distinct: list[_Instance] = []
    taken: set[str] = set()
    families: dict[str, Family | None] = {}
    for link in links:
        if link.name not in families:
            name = context.naming.original_names(posixpath.basename(link.name))[-1]
            families[link.name] = context.policy.libraries.exclusive_runtime(name)
        if not (family := families[link.name]):
            continue
        if (identities := _identities(context, link)) and taken.isdisjoint(identities):
            taken |= identities
            distinct.append(_Instance(link, family, identities))
    return grouped(distinct, lambda instance: instance.family.single)


def _identities(context: Context, link: Link) -> frozenset[str]:
    """Return the paths and names by which the loader knows a needed library; none if unknown."""
    if not (library := link.library):
        return frozenset([link.name] if link.route in (Route.SYSTEM, Route.EXCLUDED) else [])
    if library.is_copy:
        return frozenset([library.path])  # a copy gets a hashed name, which nothing else shares
    return frozenset([library.path, *context.loader.names_for(library, link.name)])


@RULE.check(topics.SAME_NAMES)
def two_in_one_process(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn where the package, alone or with another, loads two of one runtime, such as OpenMP."""
    imports = imports_of(context, graph)
    ours = _instances(context, links_of(imports))
    if not ours:
        return
    neighbours = [(n.project, _instances(context, n.links)) for n in neighbours_of(context, graph)]
    for kind, instances in ours.items():
        # A package that has several such runtimes may choose one at run time. So two packages
        # conflict only if they have none in common.
        conflicting = [
            (project, theirs[kind][0])
            for project, theirs in neighbours
            if kind in theirs and not any(each.is_one_with(instances) for each in theirs[kind])
        ]
        if conflicting:
            yield _between_packages(context, instances[0], conflicting)
        elif len(instances) > 1:
            at_once = (_instances(context, group.links).get(kind, []) for group in imports)
            yield from _in_one_import(max(at_once, key=len))


def _between_packages(
    context: Context, own: _Instance, conflicting: Sequence[tuple[str, _Instance]]
) -> Proposal:
    others = listing((f"{project} brings {theirs.label}" for project, theirs in conflicting), 3)
    problem = (
        f"needs {own.label} as {context.contents.project}'s {own.family.single} runtime, and "
        f"{others}. A process that imports them gets more than one"
    )
    remedy = own.family.advice or "Install builds that share one."
    return RULE.warning(own.link.user, problem, remedy, subject=own.link.name)


def _in_one_import(instances: Sequence[_Instance]) -> Iterator[Proposal]:
    if len(instances) > 1:
        first, second, *_ = instances
        problem = (
            f"needs {first.label} as its {first.family.single} runtime, and is loaded with "
            f"{second.link.user.label}, which needs {second.label}"
        )
        remedy = "Build both against one of them."
        yield RULE.warning(first.link.user, problem, remedy, subject=first.link.name)


@RULE.check_each(topics.NEEDS)
def copied_beside_a_frameworks(context: Context, link: Link) -> Iterator[Proposal]:
    """Warn of a runtime that is copied only because some releases of a linked framework lack it."""
    name = posixpath.basename(link.name)
    runtime = link.leads_to(Location.COPY) and context.policy.libraries.exclusive_runtime(name)
    for way in context.projects.ways_to(name)[:1] if runtime else ():
        lacking = [release for release in way.admitted if release not in way.having]
        if runtime and lacking and context.projects.is_a_framework(way.project):
            problem = (
                f"gets a copy of {name}, which is a second {runtime.single} runtime beside "
                f"{way.project}'s. {way.required.label} admits {lacking[-1]}, which lacks that name"
            )
            remedy = f"Require the {way.project} that it was built against, to share its runtime."
            yield RULE.warning(link.user, problem, remedy, subject=name)
