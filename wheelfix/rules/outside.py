"""Say what stays outside the package on purpose, and which options had no effect."""

import posixpath
from collections.abc import Iterator

from wheelfix.model.binary import Format
from wheelfix.model.fixes import Diagnosis
from wheelfix.model.graph import Origin
from wheelfix.model.package import Promises
from wheelfix.model.report import Route
from wheelfix.names import listing
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.supply import Supply
from wheelfix.resolving.unmet import into_required_projects
from wheelfix.rules.base import grouped, note, unverified, warning


def left_outside(analysis: Analysis) -> Iterator[Diagnosis]:
    scene = analysis.scene
    links = [link for link in analysis.graph.links if link.module.shipped]
    for name, users in grouped(links, lambda link: link.name).items():
        link, needs = users[0], f"needs {name}"
        if link.route is Route.DRIVER:
            problem = f"{needs}, which the user's GPU driver provides. It is never copied"
            yield note("driver-library", link.module, problem, subject=name)
        elif link.route is Route.EXCLUDED:
            problem = f"{needs}, which is excluded: the user's machine must provide it"
            yield note("external-library", link.module, problem, subject=name)
        elif link.target and link.target.origin is Origin.PROMISED:
            where = link.target.owner or scene.files.display(posixpath.dirname(link.target.path))
            problem = f"{needs} from {where}, which is not at hand, so that is unverified"
            yield unverified("missing-library", link.module, problem, subject=name)
        elif link.route is Route.EXTERNAL and (attempts := into_required_projects(scene, link)):
            problem = f"gets {name} from this machine, not by its search path {attempts[0].entry}"
            remedy = "If a required wheel has it there, pass --with or --exclude."
            yield note("external-library", link.module, problem, remedy, subject=name)
        elif link.route is Route.UNVERIFIED:
            problem = f"{needs} from outside the {scene.contents.kind}, so that is unverified"
            remedy = "--prefix" if scene.contents.conda else "--with"
            yield unverified(
                "missing-library",
                link.module,
                problem,
                f"Pass {remedy} to verify it.",
                subject=name,
            )


def recorded_decisions(analysis: Analysis) -> Iterator[Diagnosis]:
    promises = analysis.scene.promises
    if promises != Promises():
        parts = [
            f"the {promises.policy} policy" if promises.policy else "",
            *(f"--exclude {name}" for name in promises.excluded),
            *(f"--with {project}" for project in promises.libraries.values() if project),
            *(f"--add-rpath {entry}" for entry in promises.search_paths),
            f"--interpreter {promises.interpreter}" if promises.interpreter else "",
        ]
        recorded = listing(filter(None, parts))
        yield note("external-library", None, f"honours the record of an earlier repair: {recorded}")


def idle_options(analysis: Analysis) -> Iterator[Diagnosis]:
    scene, graph = analysis.scene, analysis.graph
    excluded = analysis.excluded_names + [
        found.path
        for link in graph.links
        if link.route is Route.EXCLUDED and scene.target.format is Format.MACHO
        for found in Supply(scene, link.name, link.requester).on_machine()
    ]
    for glob in scene.options.exclude:
        if not any(scene.excludes(glob, name) for name in excluded):
            problem = f"needs no library that matches --exclude {glob}"
            yield warning("external-library", None, problem, "Check its spelling.", subject=glob)
    present = {entry for link in graph.links for entry in link.via}
    present |= {e.rstrip("/") for m in graph.shipped for e in m.image.linkage.search_paths}
    for entry in scene.added_paths:
        if entry not in present:
            problem = f"needs no library from {entry}, so --add-rpath has no effect"
            remedy = (
                "If that directory exists only on the target, name its libraries with --exclude."
            )
            yield warning("external-library", None, problem, remedy, subject=entry)
    for name in scene.options.add_needed:
        if not any(
            link.name == name or (link.target and link.target.file_name == name)
            for link in graph.links
        ):
            problem = f"does not use {name}, or it was not found, so --add-needed has no effect"
            remedy = "Name its directory with --lib-path."
            yield warning("undefined-symbol", None, problem, remedy, subject=name)
