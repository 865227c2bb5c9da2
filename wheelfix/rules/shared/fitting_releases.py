"""Compare the releases that a wheel's requirements admit with those that its binaries fit."""

import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement

from wheelfix.grouping import grouped
from wheelfix.model.exporters import Exporters
from wheelfix.model.graph import Graph, Link, Location
from wheelfix.model.symbol_names import is_cxx
from wheelfix.names import normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.required_projects import ProvidedLibrary
from wheelfix.resolving.context.requirements import Required
from wheelfix.resolving.site.alternatives import has_variants
from wheelfix.settings.providers import Abi
from wheelfix.settings.release_series import admits, admits_several, narrowed, series_of


class Misfit(NamedTuple):
    """A requirement that admits releases other than those which the binaries are known to fit."""

    project: str
    requirement: str  # as the wheel has it; empty if the project is required only indirectly
    problem: str  # empty if nothing shows that another release would fail
    pin: str  # the requirement that fits; empty if the linked release is unknown or not admitted
    fails_today: bool = False  # the release that pip installs today does not fit
    is_certain: bool = False  # nor does any other that the requirement admits


def misfits(context: Context, graph: Graph, links: Sequence[Link]) -> list[Misfit]:
    """Return what is loose about the requirements that `links` lead through, one item for each."""
    # A wheel with a build for each of several releases picks the right one when it is imported.
    if has_variants([link.user for link in links]):
        return []
    found = {each.requirement or each.project: each for each in _lacking_libraries(context, links)}
    by_project = grouped(
        links, lambda link: normalise_project(link.library.owner if link.library else "")
    )
    for project, its_links in by_project.items():
        for misfit in _changing_interface(context, graph, project, its_links):
            key = misfit.requirement or misfit.project
            earlier = found.get(key)
            if earlier and (earlier.fails_today or not misfit.problem):
                misfit = earlier._replace(pin=misfit.pin)
            found[key] = misfit
    return list(found.values())


def _lacking_libraries(context: Context, links: Sequence[Link]) -> Iterator[Misfit]:
    """Yield the requirements that admit a release which the table knows to lack a library."""
    partial = []
    for name in dict.fromkeys(link.name for link in links):
        ways = context.projects.ways_to(name)
        having = {release for way in ways for release in way.having}
        if ways and all(not having.issuperset(way.admitted) for way in ways):
            partial.append(ways[0]._replace(having=[r for r in ways[0].admitted if r in having]))
    for ways in grouped(partial, lambda way: way.required.text).values():
        if ways[0].required.text and not ways[0].required.parsed.url:
            yield _lacking(min(ways, key=lambda way: len(way.having)), ways)


def _lacking(narrowest: ProvidedLibrary, ways: Sequence[ProvidedLibrary]) -> Misfit:
    required, admitted = narrowest.required, narrowest.admitted
    fitting = [release for release in admitted if all(release in way.having for way in ways)]
    lacking = [release for release in admitted if release not in narrowest.having]
    is_direct, is_the_newest = narrowest.project == required.project, lacking[-1] == admitted[-1]
    problem = (
        f"needs {posixpath.basename(narrowest.path)}, which {required.project} {lacking[-1]} "
        f"{'lacks' if is_direct else 'does not bring'}, and {_shown(required)} admits that release"
    )
    pin = ""
    if fitting:
        last = None if fitting[-1] == admitted[-1] else fitting[-1]
        pin = narrowed(required.parsed, fitting[0], last)
    is_certain = is_direct and not narrowest.having and not required.extras
    return Misfit(required.project, required.text, problem, pin, is_the_newest, is_certain)


def _changing_interface(
    context: Context, graph: Graph, project: str, links: Sequence[Link]
) -> Iterator[Misfit]:
    """Yield the requirements on a project that admit releases with another binary interface.

    A project that the table knows changes only its C++ interface. Another may change anything, so
    --pin-linked pins it in any case.
    """
    projects = context.projects
    known = projects.known(project)
    if known and known.abi is Abi.STABLE:
        return
    symbol = min(_cxx_symbols(graph, links), key=lambda name: (len(name), name), default="")
    if known and not symbol:
        return
    abi = known.abi if known else Abi.MINOR
    parts = 1 if abi is Abi.MAJOR else 2
    linked = _linked_series(context, project, links, parts)
    for required in _requirements_on(context, project):
        versions = required.parsed.specifier
        is_admitted = bool(linked) and admits(versions, linked)
        if linked and not is_admitted and symbol:
            problem = f"is linked to {project} {linked}, which {_shown(required)} does not admit"
            yield Misfit(project, required.text, problem, "")
        elif admits_several(versions, parts):
            problem = (
                f"uses the C++ interface of {project}, such as {symbol}, which may change with "
                f"each {abi} release, and {_shown(required)} admits more than one"
            )
            pin = narrowed(required.parsed, linked, linked) if is_admitted else ""
            yield Misfit(project, required.text, problem if symbol else "", pin)


def _requirements_on(context: Context, project: str) -> list[Required]:
    """Return the wheel's requirements on a project, or a bare one if it is only pulled in.

    A requirement with a URL is left out, since it names one build.
    """
    projects = context.projects
    direct = projects.requirements_on(project)
    through = [required for required in projects.requirements if projects.brings(required, project)]
    # A project that is pinned itself has chosen the releases that go with it.
    is_left_open = all(admits_several(required.parsed.specifier, 2) for required in through)
    if not direct and is_left_open and (through or project in context.linked_projects):
        return [Required("", Requirement(project))]
    return [required for required in direct if not required.parsed.url]


def _shown(required: Required) -> str:
    if not required.text:
        return "the indirect requirement on it"
    return f"the requirement {required.label}"


def _cxx_symbols(graph: Graph, links: Sequence[Link]) -> Iterator[str]:
    """Yield the C++ symbols that binaries take from the libraries of `links`.

    If a library was not read and a symbol names none, it counts unless another binary defines it.
    """
    exporters = Exporters(graph.binaries)
    for link in links:
        library, is_unread = link.library, link.leads_to(Location.PROMISED)
        assert library
        for symbol in link.user.image.imports:
            if symbol.library not in ("", link.name) or not is_cxx(symbol.name):
                continue
            is_left = is_unread and (symbol.library or not exporters.of(symbol.name))
            if is_left or library.image.defines(symbol):
                yield symbol.name


def _linked_series(context: Context, project: str, links: Sequence[Link], parts: int) -> str:
    """Return the series of a project that the wheel was linked to, such as "2.13", or "".

    It is that of the release at hand, or the only one whose libraries have the needed names. A
    release that pip fetched for --deps tells nothing.
    """
    is_fetched = project in context.fetched_projects
    at_hand = context.installation.at_hand.get(project)
    if at_hand and not is_fetched and at_hand.version[:1].isdigit():
        return series_of(at_hand.version, parts)
    for link in links:
        name = context.naming.as_needed(posixpath.basename(link.name))
        holders = (each for each in context.projects.holders(name) if each.project == project)
        series = {series_of(release, parts) for each in holders for release in each.releases}
        if len(series) == 1:
            return series.pop()
    return ""
