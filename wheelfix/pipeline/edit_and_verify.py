"""Make a repair's planned edits and verify the result, repeating until nothing is left to fix."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from wheelfix.archives.base import Package
from wheelfix.host.hashing import sha256_of
from wheelfix.host.workers import Workers
from wheelfix.judging.verdict import Verdict, errors_among, findings_on
from wheelfix.judging.weighing import weighed_findings
from wheelfix.model.fixes import Proposal
from wheelfix.model.package import Revision
from wheelfix.model.plan import DebugFile, Plan
from wheelfix.model.report import Change, Finding, PatchelfInfo
from wheelfix.pipeline.judge import judge_again
from wheelfix.pipeline.run import Run
from wheelfix.pipeline.stage import Stage
from wheelfix.planning.changes import list_changes
from wheelfix.planning.generated import with_sbom
from wheelfix.planning.licences import with_licences
from wheelfix.planning.planner import make_plan
from wheelfix.resolving.context.context import Context
from wheelfix.rules import stale_metadata
from wheelfix.rules.shared import topics
from wheelfix.systems.choice import detector_for

# One round is nearly always enough, but a new search path can expose a library that needs another.
_MOST_ROUNDS = 3


class Outcome:
    """The result of editing and verifying a package: its edited files, changes and new verdict.

    `faults` has the errors that forbid writing the result, and is empty if it was verified.
    """

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict  # on the package with the revision applied
        self.revision = Revision()
        self.changes: list[Change] = []
        self.findings: list[Finding] = []  # found during the repair, and not before it
        self.faults: list[Finding] = []  # the errors that forbid writing the result
        self.patchelf: PatchelfInfo | None = None
        self.debug_files: list[DebugFile] = []

    def record(self, findings: list[Finding]) -> list[Finding]:
        """Keep the new warnings and notes among `findings` for the report. Return the errors."""
        errors = errors_among(findings)
        skipped = {*errors, *self.findings}
        self.findings += [finding for finding in findings if finding not in skipped]
        return errors

    def add_part(self, part: "Outcome", revision: Revision) -> None:
        """Merge the result of repairing one package into this result for its whole environment.

        `revision` has that package's file changes, and is used in place of `part.revision`.
        """
        self.revision = self.revision.then(revision)
        self.changes += part.changes
        self.findings += part.findings
        self.faults += part.faults
        self.patchelf = self.patchelf or part.patchelf
        self.debug_files += part.debug_files


def plan_for(verdict: Verdict, workers: Workers) -> tuple[Plan, Sequence[Proposal]]:
    """Decide which edits a repair makes. Return that plan, and the findings with their fixes.

    Each finding keeps only the fixes that the plan makes. For example, a warning loses its fixes if
    its file cannot be edited. The libraries to be copied are hashed first, since their new names
    contain the hash.
    """
    context, host_cache = verdict.context, verdict.context.binary_cache.host_cache
    sizes = {copy.path: copy.member.size for copy in verdict.graph.copies}
    workers.begin("hashing", sum(sizes.values()))

    def digest(path: str) -> str:
        return host_cache.fact("sha256", path, lambda: sha256_of(path, workers))

    hashed = workers.map(digest, sizes, lambda _: 0)
    digests = dict(zip(sizes, hashed, strict=True))
    relinker = detector_for(context.target.name).relinker() if context.target else None
    return make_plan(context, verdict.graph, verdict.proposals, digests, relinker)


def edit_and_verify(
    run: Run, package: Package, before: Verdict, plan: Plan, staging: Path
) -> Outcome:
    """Make the plan's edits in `staging`, and judge the edited files afresh.

    `before` is the verdict on the unedited package. If the new verdict asks for more edits, they
    are made too, in up to three rounds. The repair is verified once no error remains and a new plan
    is empty. Otherwise the outcome has `faults`, and must not be written.
    """
    outcome, context = Outcome(before), before.context
    for number in range(_MOST_ROUNDS):
        for source in plan.copies.values():
            run.change_detector.add(source)
        owners = run.host_cache.owners.of(set(plan.copies.values()))
        plan = with_sbom(plan, context.contents, owners)
        if context.options.licences:
            plan = with_licences(plan, context.contents, owners, run.host_cache.owners)
        outcome.faults = outcome.record(findings_on(context, topics.PLAN, plan))
        if outcome.faults:
            return outcome
        (directory := staging / f"round-{number}").mkdir()
        _edit(run, package, context, plan, directory, outcome)
        outcome.changes += list_changes(context.contents, plan, owners)
        outcome.verdict = verdict = judge_again(before.context, package.revised(outcome.revision))
        context, result = verdict.context, topics.Result(plan, verdict.graph)
        faults = verdict.unfixable or outcome.record(findings_on(context, topics.RESULT, result))
        if faults:
            outcome.faults = as_found_in_verifying(faults)
            return outcome
        plan, proposals = plan_for(verdict, package.workers)
        left = [replace(proposal.finding, remedy="") for proposal in proposals if proposal.fixes]
        if plan.is_empty:
            # An error may have fixes that change no file. It is not cured, so it is a fault.
            outcome.faults = as_found_in_verifying(errors_among(left))
            return outcome
        outcome.findings += [replace(finding, fixed=True) for finding in left]
    outcome.faults = as_found_in_verifying(_unconverged_errors(context, left))
    return outcome


def _edit(
    run: Run, package: Package, context: Context, plan: Plan, directory: Path, outcome: Outcome
) -> None:
    """Write the files that `plan` edits or generates to `directory`, and add them to `outcome`.

    A file that an earlier round of the same repair has edited is edited further.
    """
    staged = {file.member.name: file.location for file in outcome.revision.files}

    def originals(names: Collection[str]) -> Mapping[str, Path]:
        return {**package.originals([n for n in names if n not in staged], directory), **staged}

    encoding = package.encoding(context.options.zip_compression_level, run.timestamp)
    compress_early = partial(package.compress_early, encoding=encoding)
    stage = Stage(context, package.workers, directory, run.edit_cache, compress_early)
    revision = stage.run(plan, originals)
    outcome.revision = outcome.revision.then(revision)
    outcome.patchelf = outcome.patchelf or stage.tool
    outcome.debug_files += sorted(stage.debug_files)


def _unconverged_errors(context: Context, left: list[Finding]) -> list[Finding]:
    """Return the errors for a repair whose plan is still not empty after the last round of edits.

    They are the findings `left`, which still have fixes, turned into errors. If `left` is empty,
    there is one error, which says that the package "would be changed by every repair".
    """
    refusals = [Proposal(finding, refusal=True) for finding in left]
    endless = stale_metadata.RULE.refusal(None, "would be changed by every repair")
    return weighed_findings(context, refusals or [endless])


def as_found_in_verifying(faults: Iterable[Finding]) -> list[Finding]:
    """Return the findings with "(found when the repair was verified)" added to their text."""
    return [replace(f, problem=f"{f.problem} (found when the repair was verified)") for f in faults]
