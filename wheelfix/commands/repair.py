"""The repair command: open, judge, plan, edit and verify, test, write and report."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from wheelfix.archives.base import Archive, Package, Unpacked
from wheelfix.errors import UnfixableError
from wheelfix.judging.catalogue import rule_named
from wheelfix.judging.verdict import Verdict, errors_among, findings_on, joined
from wheelfix.judging.weighing import weighed_findings
from wheelfix.model.fixes import Proposal
from wheelfix.model.package import Revision
from wheelfix.model.plan import Plan
from wheelfix.model.report import Finding, PackageReport, Status
from wheelfix.pipeline.deliver import (
    Move,
    committing,
    deliver,
    output_directory,
    ready_debug_files,
    staging_in,
    write_archive,
)
from wheelfix.pipeline.judge import judge_package
from wheelfix.pipeline.rounds import Outcome, carry_out, plan_for
from wheelfix.pipeline.run import Run
from wheelfix.pipeline.summary import (
    by_severity,
    size_changes,
    summarise,
    total_size,
    with_final_notes,
)
from wheelfix.rules import external_library
from wheelfix.rules.shared import topics
from wheelfix.settings.options import Options


def repair_one(run: Run, path: Path) -> PackageReport:
    with run.open(path, to_repair=True) as package:
        verdict = judge_package(run, package)
        found = summarise(path, verdict)
        try:
            report = _repair(run, package, verdict, found)
        except UnfixableError as refusal:
            report = _failed(found, _as_findings(refusal, verdict))
        return with_final_notes(report, verdict.context)


def _repair(run: Run, package: Package, verdict: Verdict, found: PackageReport) -> PackageReport:
    options = verdict.context.options
    directory = output_directory(package, options)
    if verdict.unfixable:
        return found
    stale = findings_on(verdict.context, topics.EARLIER_REPAIR, None)
    if errors_among(stale):
        return _failed(found, stale)
    plans, proposals = _plans_for(verdict, package)
    is_unchanged = all(plan.is_empty for plan in plans)
    if is_unchanged and found.status is Status.FAILED:
        return found  # its fixes come to nothing
    findings = [replace(proposal.finding, fixed=bool(proposal.fixes)) for proposal in proposals]
    findings += stale
    report = replace(found, findings=by_severity(findings))
    if is_unchanged and options.in_place and not options.tests:
        return report
    # The threads must stop before their staging directory goes.
    with staging_in(directory, options.dry_run) as staging, package.workers:
        outcome = Outcome(verdict)
        if not is_unchanged:
            run.edit_cache.stand_in(staging.parent)
            outcome = _carry_out(run, package, verdict, plans, staging)
        tested = [] if outcome.faults else _test(run, package, verdict, outcome, staging)
        if outcome.faults or errors_among(tested):
            unrepaired = replace(found, patchelf=outcome.patchelf, tested=not outcome.faults)
            return _failed(unrepaired, outcome.faults or tested)
        report = replace(
            report,
            status=report.status if is_unchanged else Status.REPAIRED,
            findings=by_severity([*findings, *outcome.findings, *tested]),
            tested=options.tests,
            changes=tuple(outcome.changes),
            patchelf=outcome.patchelf,
        )
        if is_unchanged and options.in_place:
            return report
        revision = None if is_unchanged else outcome.revision
        with ready_debug_files(run, package, outcome.debug_files, options) as along:
            return _write(run, package, revision, options, staging, report, along)


def _plans_for(verdict: Verdict, package: Package) -> tuple[list[Plan], Sequence[Proposal]]:
    """One for each package of an environment, or else one."""
    if not verdict.parts:
        plan, proposals = plan_for(verdict, package.workers)
        return [plan], proposals
    planned = [plan_for(part, package.workers) for part in verdict.parts]
    parts = [
        part._replace(proposals=proposals)
        for part, (_, proposals) in zip(verdict.parts, planned, strict=True)
    ]
    return [plan for plan, _ in planned], joined(verdict.context, parts).proposals


def _carry_out(
    run: Run, package: Package, verdict: Verdict, plans: Sequence[Plan], staging: Path
) -> Outcome:
    if not verdict.parts:
        return carry_out(run, package, verdict, plans[0], staging)
    from wheelfix.pipeline.environment_repair import carry_out_each

    return carry_out_each(run, package, verdict, plans, staging)


def _test(
    run: Run, package: Package, first: Verdict, outcome: Outcome, staging: Path
) -> list[Finding]:
    if not first.context.options.tests:
        return []
    from wheelfix.pipeline.testing import findings_of_a_test

    left = first.graph.resources.left
    return findings_of_a_test(run, package, outcome.verdict, outcome.revision, left, staging)


def _write(
    run: Run,
    package: Package,
    revision: Revision | None,
    options: Options,
    staging: Path,
    report: PackageReport,
    along: list[Move],
) -> PackageReport:
    before, after = package.contents, package.revised(revision or Revision())
    if isinstance(package, Archive):
        written, stored = write_archive(run, package, revision, options, staging)
        sizes = size_changes(before, after, package.stored_sizes(), stored)
        name = package.file_name(revision) if revision else package.path.name
        final = output_directory(package, options) / name
        output, size = deliver(run, package, written, final, options, along)
        if output:
            run.note_result(package.path, output)
    else:
        assert isinstance(package, Unpacked) and revision
        run.note_change_in_place()
        package.apply(revision, options.dry_run, partial(committing, run, along))
        sizes = size_changes(before, after, {}, {})
        output, size = None if options.dry_run else package.path, total_size(after)
    return replace(
        report, output=output, output_tags=after.platforms, output_size=size, sizes=tuple(sizes)
    )


def _as_findings(refusal: UnfixableError, verdict: Verdict) -> list[Finding]:
    """Under the rule whose fix was refused."""
    in_that_file = (p.finding for p in verdict.proposals if p.finding.file == refusal.file)
    fixable = [finding for finding in by_severity(in_that_file) if finding.fixable]
    rule = rule_named(fixable[0].rule) if fixable else external_library.RULE
    proposal = rule.refusal(refusal.file or None, refusal.problem, refusal.remedy)
    findings = weighed_findings(verdict.context, [proposal])
    return [replace(each, package=fixable[0].package) for each in findings] if fixable else findings


def _failed(report: PackageReport, faults: list[Finding]) -> PackageReport:
    return replace(report, status=Status.FAILED, findings=(*faults, *report.findings))
