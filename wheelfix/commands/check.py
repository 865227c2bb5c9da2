"""The check and show commands: open a package, judge it and report. Nothing is written."""

from dataclasses import replace
from pathlib import Path

from wheelfix.archives.base import Package
from wheelfix.commands.own_faults import without_this_machine
from wheelfix.host.staging import staging_directory
from wheelfix.judging.verdict import Verdict, errors_among
from wheelfix.model.package import Revision
from wheelfix.model.report import PackageReport, Status
from wheelfix.pipeline.judge import judge_package
from wheelfix.pipeline.run import Run
from wheelfix.pipeline.summary import by_severity, summarise, with_final_notes


def check_one(run: Run, path: Path, may_test: bool = False) -> PackageReport:
    with run.open(path) as package:
        verdict = judge_package(run, package)
        report = summarise(path, without_this_machine(verdict))
        if may_test and verdict.context.options.tests:
            report = _tested(run, package, verdict, report)
        return with_final_notes(report, verdict.context)


def _tested(run: Run, package: Package, verdict: Verdict, report: PackageReport) -> PackageReport:
    import tempfile

    from wheelfix.pipeline.testing import findings_of_a_test

    left = verdict.graph.resources.left
    # There is no output to stage beside.
    with staging_directory(Path(tempfile.gettempdir())) as staging, package.workers:
        tested = findings_of_a_test(run, package, verdict, Revision(), left, staging)
    status = Status.FAILED if errors_among(tested) else report.status
    findings = by_severity([*tested, *report.findings])
    return replace(report, status=status, findings=findings, tested=True)
