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
from wheelfix.model.package import Revision
from wheelfix.model.plan import Plan
from wheelfix.model.report import Finding, PackageReport, Status
from wheelfix.pipeline.deliver import (
    Move,
    committing,
    deliver,
    output_directory,
    staged_debug_files,
    staging_in,
    write_archive,
)
from wheelfix.pipeline.edit_and_verify import Outcome, edit_and_verify, plan_for
from wheelfix.pipeline.judge import judge_package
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


def repair_one(run: Run, path: Path) -> PackageReport:
    """Repair one input and return its report. No result is written if verification fails."""
    with run.open(path, to_repair=True) as package:
        verdict = judge_package(run, package)
        found = summarise(path, verdict)
        try:
            report = _repair(run, package, verdict, found)
        except UnfixableError as refusal:
            report = _failed(found, _as_findings(refusal, verdict))
        return with_final_notes(report, verdict.context)


def _repair(run: Run, package: Package, verdict: Verdict, found: PackageReport) -> PackageReport:
    """Plan, edit, verify, test and write a judged package, and return its final report.

    `found` is the report on the package before the repair.
    """
    options = verdict.context.options
    directory = output_directory(package, options)
    if verdict.unfixable:
        return found
    stale = findings_on(verdict.context, topics.BEFORE_REPAIR, None)
    if errors_among(stale):
        return _failed(found, stale)

    plans, findings = _plan(verdict, package)
    findings += stale
    is_unchanged = all(plan.is_empty for plan in plans)
    if is_unchanged and found.status is Status.FAILED:
        return found  # the package has errors, and their fixes would change nothing
    # Without --in-place, even an unchanged package is copied to --wheel-dir.
    has_nothing_to_write = is_unchanged and options.in_place
    if has_nothing_to_write and not options.tests:
        return replace(found, findings=by_severity(findings))

    # The workers are listed last, so that they stop before the staging directory is removed.
    with staging_in(directory, options.dry_run) as staging, package.workers:
        outcome = _edit_and_verify(run, package, verdict, plans, staging)
        if outcome.faults:
            return _failed(replace(found, patchelf=outcome.patchelf), outcome.faults)

        tested = _test(run, package, verdict, outcome, staging)
        if errors_among(tested):
            return _failed(replace(found, patchelf=outcome.patchelf, tested=True), tested)

        report = replace(
            found,
            status=found.status if is_unchanged else Status.REPAIRED,
            findings=by_severity([*findings, *outcome.findings, *tested]),
            tested=options.tests,
            changes=tuple(outcome.changes),
            patchelf=outcome.patchelf,
        )
        if has_nothing_to_write:
            return report
        revision = None if is_unchanged else outcome.revision
        with staged_debug_files(run, package, outcome.debug_files, options) as debug_moves:
            return _write(run, package, verdict, revision, staging, report, debug_moves)


def _plan(verdict: Verdict, package: Package) -> tuple[list[Plan], list[Finding]]:
    """Decide the edits for each package in the input. Return those plans, and all the findings.

    A finding has `fixed` set if a plan makes fixes for it.
    """
    plans, planned = [], []
    for part in verdict.parts or [verdict]:
        plan, proposals = plan_for(part, package.workers)
        plans.append(plan)
        planned.append(part._replace(proposals=proposals))
    whole = joined(verdict.context, planned) if verdict.parts else planned[0]
    return plans, [replace(each.finding, fixed=bool(each.fixes)) for each in whole.proposals]


def _edit_and_verify(
    run: Run, package: Package, verdict: Verdict, plans: Sequence[Plan], staging: Path
) -> Outcome:
    """Carry out the plans in `staging`, and verify the edited files."""
    if all(plan.is_empty for plan in plans):
        return Outcome(verdict)
    run.edit_cache.create_directory(staging.parent)
    if not verdict.parts:
        return edit_and_verify(run, package, verdict, plans[0], staging)
    from wheelfix.pipeline.environment_repair import edit_and_verify_each

    return edit_and_verify_each(run, package, verdict, plans, staging)


def _test(
    run: Run, package: Package, before: Verdict, outcome: Outcome, staging: Path
) -> list[Finding]:
    """Load the repaired package with the real loader if --test asks, and return the findings."""
    if not before.context.options.tests:
        return []
    from wheelfix.pipeline.testing import run_load_test

    left = before.graph.resources.left
    return run_load_test(run, package, outcome.verdict, outcome.revision, left, staging)


def _write(
    run: Run,
    package: Package,
    verdict: Verdict,
    revision: Revision | None,
    staging: Path,
    report: PackageReport,
    debug_moves: list[Move],
) -> PackageReport:
    """Write the result, and return the report with its path, tags and sizes.

    An archive becomes a new file, which is a plain copy if `revision` is None. A directory is
    changed in place. `verdict` is on the package before the repair.
    """
    options = verdict.context.options
    before, after = package.contents, package.revised(revision or Revision())
    if isinstance(package, Archive):
        written, stored = write_archive(run, package, revision, options, staging)
        as_written = topics.Written(
            written.stat().st_size,
            [report.input_size or 0],
            stored,
            report.changes,
            verdict.graph.copies,
        )
        on_the_file = findings_on(verdict.context, topics.WRITTEN, as_written)
        if errors_among(on_the_file):
            found = summarise(report.input, verdict)
            found = replace(found, patchelf=report.patchelf, tested=report.tested)
            return _failed(found, on_the_file)
        report = replace(report, findings=by_severity([*report.findings, *on_the_file]))
        sizes = size_changes(before, after, package.stored_sizes(), stored)
        name = package.file_name(revision) if revision else package.path.name
        final = output_directory(package, options) / name
        output, size = deliver(run, package, written, final, options, debug_moves)
        if output:
            run.note_result(package.path, output)
    else:
        assert isinstance(package, Unpacked) and revision
        run.note_change_in_place()
        package.apply(revision, options.dry_run, partial(committing, run, debug_moves))
        sizes = size_changes(before, after, {}, {})
        output, size = None if options.dry_run else package.path, total_size(after)
    return replace(
        report, output=output, output_tags=after.platforms, output_size=size, sizes=tuple(sizes)
    )


def _as_findings(refusal: UnfixableError, verdict: Verdict) -> list[Finding]:
    """Turn the error of a failed edit into findings, under the rule that asked for the edit.

    That is taken to be the rule of the file's most severe fixable finding, or else
    external-library.
    """
    in_that_file = (p.finding for p in verdict.proposals if p.finding.file == refusal.file)
    fixable = [finding for finding in by_severity(in_that_file) if finding.fixable]
    rule = rule_named(fixable[0].rule) if fixable else external_library.RULE
    proposal = rule.refusal(refusal.file or None, refusal.problem, refusal.remedy)
    findings = weighed_findings(verdict.context, [proposal])
    return [replace(each, package=fixable[0].package) for each in findings] if fixable else findings


def _failed(report: PackageReport, faults: list[Finding]) -> PackageReport:
    """Return the report marked as failed, with `faults` before its other findings.

    A fault replaces a milder finding that says the same.
    """
    said = {(fault.rule, fault.file, fault.message) for fault in faults}
    others = (each for each in report.findings if (each.rule, each.file, each.message) not in said)
    return replace(report, status=Status.FAILED, findings=(*faults, *others))
