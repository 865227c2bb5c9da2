"""Repair an installed environment, such as a venv: edit each package, then verify them together."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelfix.archives.base import Package, Part
from wheelfix.errors import UnfixableError
from wheelfix.judging.verdict import Verdict, errors_among, joined, verdict_on
from wheelfix.model.package import Contents, Member, Revision
from wheelfix.model.plan import Plan
from wheelfix.pipeline.edit_and_verify import Outcome, as_found_in_verifying, edit_and_verify
from wheelfix.pipeline.run import Run


def edit_and_verify_each(
    run: Run, package: Package, before: Verdict, plans: Sequence[Plan], staging: Path
) -> Outcome:
    """Edit and verify each package of an environment by its own plan, and combine the outcomes.

    `plans` has one plan for each of `before.parts`. A fault in any package fails them all.
    """
    total, after = Outcome(before), list(before.parts)
    changed: dict[int, Contents] = {}
    for number, (verdict, plan) in enumerate(zip(before.parts, plans, strict=True)):
        if plan.is_empty:
            continue
        (directory := staging / f"part-{number}").mkdir()
        contents = verdict.context.contents
        outcome = edit_and_verify(run, Part(package, contents), verdict, plan, directory)
        _require_same_links(total.revision, outcome.revision)
        total.add_part(outcome, _with_owners(outcome.revision, contents))
        if total.faults:
            return total
        after[number], changed[number] = outcome.verdict, outcome.verdict.context.contents
    # Each package was verified beside the unedited others. A new search path in one may change what
    # another loads, so judge again each package that loads a file of a changed one.
    for number, verdict in enumerate(after):
        others = [contents for index, contents in changed.items() if index != number]
        if _loads_any(verdict, others):
            after[number] = verdict_on(replace(verdict.context, companions=others))
            left = errors_among(proposal.finding for proposal in after[number].proposals)
            total.faults += as_found_in_verifying(left)
    whole = replace(before.context, contents=package.revised(total.revision))
    total.verdict = joined(whole, after)
    return total


def _written(revision: Revision) -> list[Member]:
    return [*(file.member for file in revision.files), *revision.links]


def _require_same_links(earlier: Revision, later: Revision) -> None:
    """Raise UnfixableError if one package's repair makes a symlink where another's differs.

    Each was verified with its own file at that path, and only one of them could stay.
    """
    targets = {member.name: member.link for member in _written(earlier)}
    for member in _written(later):
        if targets.get(member.name, member.link) != member.link:
            raise UnfixableError(
                "would have to be a different file for each of two packages",
                "Repair first, with --package, the package whose library both are to use.",
                file=member.name,
            )


def _with_owners(revision: Revision, contents: Contents) -> Revision:
    """Return a repair's file changes with each new file assigned to the project of `contents`.

    That goes in `new_owners`, so that the files are uninstalled with the project. If `contents` is
    not an installed package, the revision is returned unchanged.
    """
    if not contents.traits.is_installed:
        return revision
    new = (member.path for member in _written(revision) if member.path not in contents.members)
    return replace(revision, new_owners=dict.fromkeys(new, contents.project))


def _loads_any(verdict: Verdict, packages: Sequence[Contents]) -> bool:
    """Return whether the judged package's dependency graph has a file from any of `packages`."""
    paths = [binary.path for binary in verdict.graph.binaries]
    return any(path in contents.members for contents in packages for path in paths)
