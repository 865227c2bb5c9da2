"""Bundled libraries that the site's own can replace, and the proof that it can."""

from collections.abc import Iterator

from wheelfix.model.closure import reachable
from wheelfix.model.fixes import Bind, Diagnosis, Remove
from wheelfix.model.graph import Graph, Link, Module, Origin
from wheelfix.model.report import Route
from wheelfix.names import listing, original_names
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.substitutes import (
    bundled_in,
    is_chosen,
    site_library_for,
)
from wheelfix.rules.base import error, grouped, note, warning

_RULE = "bundled-library"


def swaps(analysis: Analysis) -> Iterator[Diagnosis]:
    scene, graph = analysis.scene, analysis.graph
    if not scene.on_site:
        return
    swapped = grouped((k for k in graph.links if k.route is Route.SWAPPED), lambda k: k.replaced)
    for bundled, links in swapped.items():
        assert bundled and links[0].target
        yield from _swap(graph, bundled, links[0].target, links)
    for module in graph.dropped:
        if module not in swapped:
            problem = "is needed only by bundled libraries that the site's replace"
            yield note(_RULE, module, problem, "", Remove(module), requested=True)
    for glob in scene.options.use_system:
        if not any(is_chosen(module, [glob]) for module in bundled_in(graph)):
            problem = f"bundles no library that matches --use-system {glob}"
            yield warning(_RULE, None, problem, "--dry-run lists them.", subject=glob)
    yield from _kept(analysis)


def _swap(graph: Graph, bundled: Module, site: Module, links: list[Link]) -> Iterator[Diagnosis]:
    refusals = [refusal for link in links for refusal in _unfit(graph, link, bundled, site)]
    yield from refusals
    if not refusals:
        problem = f"can be swapped for {site.label}, which defines every symbol in use"
        yield note(_RULE, bundled, problem, "", Remove(bundled), *map(Bind, links), requested=True)


def _unfit(graph: Graph, link: Link, bundled: Module, site: Module) -> Iterator[Diagnosis]:
    remedy = "Point --lib-path at a newer build, or keep the bundled library."
    if symbols := link.module.would_lose(bundled, _with_dependencies(graph, site)):
        problem = f"uses {listing(symbols, 40)}, which {site.label} does not define"
        yield error("undefined-symbol", link.module, problem, remedy, subject=symbols[0])
    if versions := link.lacking_versions(site):
        problem = f"needs the symbol versions {listing(versions, 10)}, which {site.label} lacks"
        yield error("symbol-version", link.module, problem, remedy, subject=versions[0])


def _with_dependencies(graph: Graph, site: Module) -> set[Module]:
    return reachable(
        [site],
        lambda m: (k.target for k in graph.links if k.module is m and k.target and not k.opened),
    )


def _kept(analysis: Analysis) -> Iterator[Diagnosis]:
    scene, graph = analysis.scene, analysis.graph
    from_site = {link.name for link in graph.links if link.module.origin is Origin.SITE}
    for module in bundled_in(graph):
        if module in graph.dropped:
            continue
        names = original_names(module.file_name)
        if is_chosen(module, scene.options.use_system):
            problem = f"is to be swapped, but the site has no {' or '.join(names)}"
            remedy = "Load the module that provides it, or pass --lib-path."
            yield error("missing-library", module, problem, remedy, subject=names[-1])
        elif names[0] != module.file_name and (both := from_site.intersection(names)):
            problem = f"is loaded beside the site's {min(both)}, and their symbols will mix"
            remedy = f"Swap it too, with --use-system '{names[0].partition('.')[0]}.*'."
            yield warning("soname-clash", module, problem, remedy, subject=min(both))
        elif scene.options.dry_run:
            yield _prospect(analysis, module, names)


def _prospect(analysis: Analysis, bundled: Module, names: list[str]) -> Diagnosis:
    found = site_library_for(analysis.scene, analysis.graph, bundled)
    if found is None:
        return note(_RULE, bundled, f"cannot be swapped: the site has no {' or '.join(names)}")
    site = found.module
    uses = [link for link in analysis.graph.links if link.target is bundled]
    lacking = [
        name
        for link in uses
        for name in (*link.module.would_lose(bundled, [site]), *link.lacking_versions(site))
    ]
    if lacking:
        return note(_RULE, bundled, f"cannot be swapped: {site.label} lacks {listing(lacking, 3)}")
    remedy = f"Pass --use-system '{names[0].partition('.')[0]}.*'."
    return note(_RULE, bundled, f"could be swapped for {site.label}", remedy, subject=names[-1])
