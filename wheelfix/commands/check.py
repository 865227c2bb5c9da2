"""The check and show commands: open a package, judge it and report, without changing it."""

from dataclasses import replace
from pathlib import Path

from wheelfix.archives.base import Package
from wheelfix.commands.host_independent import host_independent
from wheelfix.host.staging import staging_directory
from wheelfix.judging.verdict import Verdict, errors_among
from wheelfix.model.package import Revision
from wheelfix.model.report import PackageReport, Status
from wheelfix.pipeline.judge import judge_package
from wheelfix.pipeline.run import Run
from wheelfix.pipeline.summary import by_severity, summarise, with_final_notes


def check_one(run: Run, path: Path, may_test: bool = False) -> PackageReport:
    """Judge one input and return its report. With `may_test`, --test and --deps are honoured."""
    with run.open(path) as package:
        verdict = judge_package(run, package)
        context, shown = verdict.context, host_independent(verdict)
        if may_test and context.options.deps and context.target and context.traits.has_tags:
            from wheelfix.commands.check_deps import with_fetched_requirements

            shown = with_fetched_requirements(run, shown)
        if _may_have_optional_faults(shown):
            from wheelfix.judging.optional_faults import with_optional_faults

            shown = with_optional_faults(shown)
        report = summarise(path, shown)
        if may_test and context.options.tests:
            report = _with_load_test(run, package, verdict, shown, report)
        return with_final_notes(report, context)


def _may_have_optional_faults(verdict: Verdict) -> bool:
    """Has a wheel that is fit to publish an error in one of its files, and is --strict off?"""
    context = verdict.context
    if not context.target or not context.traits.has_tags or context.options.strict:
        return False
    if context.sees_this_machine or context.platform.is_for_one_site(context.contents.platforms):
        return False
    return any(error.file for error in errors_among(p.finding for p in verdict.proposals))


def _with_load_test(
    run: Run, package: Package, verdict: Verdict, shown: Verdict, report: PackageReport
) -> PackageReport:
    """Run --test on the unrepaired package, and return the report with those findings added."""
    import tempfile

    from wheelfix.pipeline.testing import run_load_test

    left = verdict.graph.resources.left
    # `check` has no output directory, so the test runs in the system's temporary directory.
    with staging_directory(Path(tempfile.gettempdir())) as staging, package.workers:
        tested = run_load_test(run, package, verdict, Revision(), left, staging)
    if any(finding.optional for finding in report.findings):
        from wheelfix.judging.optional_faults import with_known_failures

        tested = with_known_failures(shown, tested)
    status = Status.FAILED if errors_among(tested) else report.status
    findings = by_severity([*tested, *report.findings])
    return replace(report, status=status, findings=findings, tested=True)
