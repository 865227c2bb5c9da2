"""Judge and repair an environment: each of its packages by itself, and beside the others."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wheelfix.archives.base import Package, Part
from wheelfix.judging.verdict import Verdict, errors_among, graph_of, joined, verdict_on
from wheelfix.model.package import Contents, Revision
from wheelfix.model.plan import Plan
from wheelfix.model.presence import Presence
from wheelfix.pipeline.companions import wheels_beside
from wheelfix.pipeline.judge import context_for, context_of
from wheelfix.pipeline.rounds import Outcome, as_found_in_verifying, carry_out
from wheelfix.pipeline.run import Run
from wheelfix.resolving.context import Context
from wheelfix.resolving.presence import imports_of, presence_of
from wheelfix.resolving.walk import walk


def judge_environment(run: Run, package: Package) -> Verdict:
    whole = context_of(run, package.contents)
    contexts = [_context_of_part(run, whole, part) for part in package.parts]
    graphs = list(map(graph_of, contexts))
    judged = [(c, graph) for c, graph in zip(contexts, graphs, strict=True) if c.target]
    present = [pair for pair in judged if pair[0].traits.is_installed and imports_of(*pair)]
    if present:
        others = [_context_of_part(run, whole, other) for other in package.others()]
        present += [(context, graph_of(context)) for context in others]
    presences = [(context.contents, presence_of(context, graph)) for context, graph in present]
    joining = list(_of_joining_wheels(run, whole)) if present else []
    for context, _ in present:
        context.neighbours.extend([*_sharing_a_python(context.contents, presences), *joining])
    return joined(whole, list(map(verdict_on, contexts, graphs)))


def _context_of_part(run: Run, whole: Context, part: Contents) -> Context:
    context = context_for(run, part, whole.target)
    return replace(context, disk=whole.disk, ignores_in_use=whole.ignores_in_use)


def _of_joining_wheels(run: Run, whole: Context) -> Iterator[Presence]:
    for contents in wheels_beside(run, whole.options):
        context = context_of(run, contents)
        if context.target and whole.target and context.target.name == whole.target.name:
            yield presence_of(context, walk(context))


def _sharing_a_python(
    part: Contents, presences: Sequence[tuple[Contents, Presence]]
) -> list[Presence]:
    """A directory may hold several environments. conda's packages state no site-packages."""
    return [
        presence
        for other, presence in presences
        if len({part.site_packages, other.site_packages} - {""}) < 2
    ]


def carry_out_each(
    run: Run, package: Package, before: Verdict, plans: Sequence[Plan], staging: Path
) -> Outcome:
    """All or nothing. `plans` has one for each part."""
    total, after = Outcome(before), list(before.parts)
    changed: dict[int, Contents] = {}
    for number, (verdict, plan) in enumerate(zip(before.parts, plans, strict=True)):
        if plan.is_empty:
            continue
        (directory := staging / f"part-{number}").mkdir()
        contents = verdict.context.contents
        outcome = carry_out(run, Part(package, contents), verdict, plan, directory)
        total.absorb(outcome, _adopted(outcome.revision, contents))
        if total.faults:
            return total
        after[number], changed[number] = outcome.verdict, outcome.verdict.context.contents
    # Each was verified beside the others as they were. One's new search path may mislead another.
    for number, verdict in enumerate(after):
        others = [contents for place, contents in changed.items() if place != number]
        if _loads_any(verdict, others):
            after[number] = verdict_on(replace(verdict.context, companions=others))
            left = errors_among(proposal.finding for proposal in after[number].proposals)
            total.faults += as_found_in_verifying(left)
    whole = replace(before.context, contents=package.revised(total.revision))
    total.verdict = joined(whole, after)
    return total


def _adopted(revision: Revision, contents: Contents) -> Revision:
    """A new file goes to the package that it was made for, and is uninstalled with that."""
    if not contents.traits.is_installed:
        return revision
    members = (*(file.member for file in revision.files), *revision.links)
    new = (member.path for member in members if member.path not in contents.members)
    return replace(revision, adopters=dict.fromkeys(new, contents.project))


def _loads_any(verdict: Verdict, packages: Sequence[Contents]) -> bool:
    paths = [binary.path for binary in verdict.graph.binaries]
    return any(path in contents.members for contents in packages for path in paths)
