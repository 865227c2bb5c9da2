"""The why command: report each search that the loader makes for one library."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from wheelfix.model.graph import Link
from wheelfix.model.report import PackageReport, Route, Search, Status, Step
from wheelfix.names import matches_any
from wheelfix.pipeline.judge import judge_package
from wheelfix.pipeline.run import Run
from wheelfix.pipeline.summary import summarise
from wheelfix.resolving.context.context import Context

_FROM_THE_SYSTEM = {
    Route.SYSTEM: "every target system provides it",
    Route.DRIVER: "the GPU driver provides it",
    Route.EXCLUDED: "excluded: the user's machine must provide it",
    Route.UNVERIFIED: "unverified",
}


def why_one(run: Run, path: Path, library: str) -> PackageReport:
    """Return a report of every search in one input for `library`, which is a name or a glob."""
    with run.open(path) as package:
        verdict = judge_package(run, package)
    context, graph = verdict.context, verdict.graph
    searches: dict[object, Search] = {}
    for link in (*graph.links, *graph.every_link):
        if _is_about(context, link, library):
            search = _search_for(context, link)
            # One binary's search for a library is listed again, for another entry point, only if it
            # ends with a different route or file.
            need = link.user.path, search.arch, link.name
            searches.setdefault((need, search.route, search.provider), search)
    report = summarise(path, verdict)
    return replace(report, status=Status.OK, findings=(), searches=tuple(searches.values()))


def _is_about(context: Context, link: Link, library: str) -> bool:
    """Return whether the dependency `link` is on a library that matches the name or glob `library`.

    A version, a suffix or a hash may follow: "libgomp" matches libgomp-a34b3233.so.1.
    """
    leaf = posixpath.basename(link.name)
    names = [link.name, leaf, *context.naming.original_names(leaf)]
    globs = (library, f"{library}.*", f"{library}-[0-9]*")
    return any(matches_any(name, list(map(context.naming.as_needed, globs))) for name in names)


def _search_for(context: Context, link: Link) -> Search:
    return Search(
        library=link.name,
        arch=link.user.image.arch,
        needed_by=tuple(mapped.binary.label for mapped in link.requester.ancestry()),
        dlopen=link.opened,
        steps=tuple(_steps(context, link)),
        route=link.route,
        provider=link.library.label if link.library else None,
    )


def _steps(context: Context, link: Link) -> Iterator[Step]:
    """Yield each path that the loader tries for the dependency `link`, with what it finds there."""
    if link.route is Route.LOADED and link.library:
        yield Step(link.library.label, "already loaded under that name", "found")
        return
    for attempt, miss in link.attempts:
        entry = f" {attempt.entry or '(empty)'}" if attempt.is_search else ""
        place = context.display(posixpath.normpath(context.relocated(attempt.path)))
        source = attempt.reason or f"{attempt.tag}{entry} of {attempt.holder.label}"
        yield Step(place, source, miss or "found")
        if miss not in context.loader.passes_over:
            return
    if context.loader.searches_system_directories or link.route in _FROM_THE_SYSTEM:
        yield from _steps_in_the_system(context, link)


def _steps_in_the_system(context: Context, link: Link) -> Iterator[Step]:
    """Yield the last steps of the loader's search for a library: the system's cache and folders.

    If the package is meant to run on this machine, each directory is a step. A library that the
    target is trusted to provide, or that is sought on a clean machine, gets one summary step.
    """
    if context.sees_this_machine and "/" not in link.name:
        found = link.replaced or (link.library if link.route is Route.SYSTEM else None)
        for directory in context.search_order.system:
            path = f"{directory}/{link.name}"
            is_there = found is not None and context.tree.resolve(path) == found.path
            yield Step(path, "the system's directories", "found" if is_there else "not there")
            if is_there:
                return
    if not context.sees_this_machine or link.route in _FROM_THE_SYSTEM:
        outcome = _FROM_THE_SYSTEM.get(link.route, "not on a clean machine")
        yield Step(link.name, "the system's cache and directories", outcome)
