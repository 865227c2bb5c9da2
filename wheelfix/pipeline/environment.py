"""Judge an installed environment, such as a venv: each package by itself and beside the others."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wheelfix.archives.base import Package
from wheelfix.judging.verdict import Verdict, graph_of, joined, verdict_on
from wheelfix.model.footprint import ImportFootprint
from wheelfix.model.package import Contents
from wheelfix.pipeline.companions import wheels_beside
from wheelfix.pipeline.contexts import context_for, context_of
from wheelfix.pipeline.run import Run
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.walk.footprint import footprint_of, imports_of
from wheelfix.resolving.walk.walk import walk


def judge_environment(run: Run, package: Package) -> Verdict:
    """Judge each package of an environment, such as a venv, and combine the verdicts.

    Packages that Python imports are also checked for library clashes with each other.
    """
    whole = context_of(run, package.contents)
    contexts = [_context_of_part(run, whole, part) for part in package.parts]
    graphs = list(map(graph_of, contexts))
    judged = [(c, graph) for c, graph in zip(contexts, graphs, strict=True) if c.target]
    importable = [pair for pair in judged if pair[0].traits.is_installed and imports_of(*pair)]
    if importable:
        others = [_context_of_part(run, whole, other) for other in package.others()]
        importable += [(context, graph_of(context)) for context in others]
    footprints = [(context.contents, footprint_of(context, graph)) for context, graph in importable]
    added = list(_footprints_of_added_wheels(run, whole)) if importable else []
    for context, _ in importable:
        context.neighbours.extend([*_sharing_a_python(context.contents, footprints), *added])
    return joined(whole, list(map(verdict_on, contexts, graphs)))


def _context_of_part(run: Run, whole: Context, part: Contents) -> Context:
    context = context_for(run, part, whole.target)
    return replace(context, binary_cache=whole.binary_cache, ignores_in_use=whole.ignores_in_use)


def _footprints_of_added_wheels(run: Run, whole: Context) -> Iterator[ImportFootprint]:
    """Yield, for each wheel of --with or --together, the libraries that importing it loads.

    A wheel for another system than the environment's is skipped.
    """
    for contents in wheels_beside(run, whole.options):
        context = context_of(run, contents)
        if context.target and whole.target and context.target.name == whole.target.name:
            yield footprint_of(context, walk(context))


def _sharing_a_python(
    part: Contents, footprints: Sequence[tuple[Contents, ImportFootprint]]
) -> list[ImportFootprint]:
    """Return the import footprints of the packages that share a site-packages with `part`.

    A footprint is the libraries that importing a package loads. One input directory may hold
    several environments, whose packages never share a process. A conda package names no
    site-packages, and so is taken to share one with every package.
    """
    return [
        footprint
        for other, footprint in footprints
        if len({part.site_packages, other.site_packages} - {""}) < 2
    ]
