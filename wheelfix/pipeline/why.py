"""Retell the loader's searches for one library."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from wheelfix.model.binary import Format
from wheelfix.model.graph import Link
from wheelfix.model.report import PackageReport, Route, Search, Status, Step
from wheelfix.names import matches_any, original_names
from wheelfix.pipeline.judge import judge
from wheelfix.pipeline.run import Run
from wheelfix.pipeline.summary import summarise
from wheelfix.resolving.scene import Scene

_FROM_THE_SYSTEM = {
    Route.SYSTEM: "every target system provides it",
    Route.DRIVER: "the GPU driver provides it",
    Route.EXCLUDED: "excluded: the user's machine must provide it",
    Route.UNVERIFIED: "unverified",
}


def why_one(run: Run, path: Path, library: str) -> PackageReport:
    with run.open(path) as package:
        judgement = judge(run, package.contents)
    analysis = judgement.analysis
    searches: dict[object, Search] = {}
    if analysis:
        links = (*analysis.graph.links, *(k for load in analysis.graph.loads for k in load.links))
        for link in (link for link in links if _is_about(link, library)):
            search = _retell(analysis.scene, link)
            # Other entry points are worth telling only where the search goes differently.
            searches.setdefault((link.module, link.name, search.route, search.provider), search)
    report = summarise(path, judgement)
    return replace(report, status=Status.OK, findings=(), searches=tuple(searches.values()))


def _is_about(link: Link, library: str) -> bool:
    leaf = posixpath.basename(link.name)
    names = [link.name, leaf, *original_names(leaf)]
    globs = (library, f"{library}.*", f"{library}-[0-9]*")
    return any(matches_any(name, globs) for name in names)


def _retell(scene: Scene, link: Link) -> Search:
    return Search(
        library=link.name,
        arch=link.module.image.arch,
        needed_by=tuple(loaded.module.label for loaded in link.requester.ancestry()),
        dlopen=link.opened,
        steps=tuple(_steps(scene, link)),
        route=link.route,
        provider=link.target.label if link.target else None,
    )


def _steps(scene: Scene, link: Link) -> Iterator[Step]:
    if link.route is Route.LOADED and link.target:
        yield Step(link.target.label, "already loaded under that name", "found")
        return
    for attempt, miss in link.attempts:
        entry = f" {attempt.entry or '(empty)'}" if attempt.tag.endswith("PATH") else ""
        source = f"{attempt.tag}{entry} of {attempt.holder.label}"
        place = scene.files.display(posixpath.normpath(scene.relocated(attempt.path)))
        yield Step(place, source, miss or "found")
        if miss is None or miss not in scene.loader.passes_over:
            return
    if scene.target.format is Format.MACHO and link.route not in _FROM_THE_SYSTEM:
        return
    found = (link.replaced or link.target) if link.route is Route.SYSTEM or link.replaced else None
    for directory in scene.places.system if scene.on_site and "/" not in link.name else ():
        hit = (
            found is not None and scene.files.tree.resolve(f"{directory}/{link.name}") == found.path
        )
        yield Step(
            f"{directory}/{link.name}", "the system's directories", "found" if hit else "not there"
        )
        if hit:
            return
    if not scene.on_site or link.route in _FROM_THE_SYSTEM:
        outcome = _FROM_THE_SYSTEM.get(link.route, "not on a clean machine")
        yield Step(link.name, "the system's cache and directories", outcome)
