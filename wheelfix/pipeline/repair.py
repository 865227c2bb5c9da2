"""The pipeline: open, judge, plan, edit, verify, write, report."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from wheelfix.archives.base import Archive, Package, Unpacked
from wheelfix.editors.stage import Stage, sha256_of
from wheelfix.errors import UnfixableError
from wheelfix.model.fixes import Diagnosis
from wheelfix.model.graph import Origin
from wheelfix.model.package import Revision
from wheelfix.model.plan import Plan
from wheelfix.model.report import Finding, PackageReport, Severity, Status
from wheelfix.pipeline.deliver import deliver, output_directory, staging_in, write_archive
from wheelfix.pipeline.judge import Judgement, judge
from wheelfix.pipeline.run import Run
from wheelfix.pipeline.summary import by_severity, size_changes, summarise, total_size
from wheelfix.pipeline.verify import remaining_faults
from wheelfix.planning import make_plan
from wheelfix.planning.changes import consequences, list_changes
from wheelfix.platforms.owners import find_owners


def check_one(run: Run, path: Path) -> PackageReport:
    with run.open(path) as package:
        return summarise(path, judge(run, package.contents))


def repair_one(run: Run, path: Path) -> PackageReport:
    with run.open(path) as package:
        judgement = judge(run, package.contents)
        report, options = summarise(path, judgement), judgement.options
        directory = output_directory(package, options)
        if any(d.finding.severity is Severity.ERROR and not d.fixes for d in judgement.diagnoses):
            return report
        try:
            plan, diagnoses = _plan(package, judgement)
            if plan.is_empty and options.in_place:
                return _with_outcomes(report, diagnoses)
            with staging_in(directory, options.dry_run) as staging, package.workers:
                job = _Job(run, package, judgement, directory, staging)
                return job.carry_out(plan, diagnoses, report)
        except UnfixableError as refusal:
            return _failed(report, [_as_finding(refusal, report)])


def _plan(package: Package, judgement: Judgement) -> tuple[Plan, Sequence[Diagnosis]]:
    modules = judgement.analysis.graph.modules if judgement.analysis else ()
    sizes = {m.path: m.member.size for m in modules if m.origin is Origin.COPY}
    workers = package.workers
    workers.begin("hashing", sum(sizes.values()))
    digests = workers.map(lambda path: sha256_of(path, workers), sizes, lambda _: 0)
    return make_plan(
        judgement.contents,
        judgement.analysis,
        judgement.diagnoses,
        judgement.options,
        dict(zip(sizes, digests, strict=True)),
    )


class _Job:
    def __init__(
        self, run: Run, package: Package, judgement: Judgement, directory: Path, staging: Path
    ) -> None:
        self._run, self._package, self._judgement = run, package, judgement
        self._directory, self._staging = directory, staging

    def carry_out(
        self, plan: Plan, diagnoses: Sequence[Diagnosis], report: PackageReport
    ) -> PackageReport:
        if plan.is_empty:
            return self._write(None, _with_outcomes(report, diagnoses))
        package, first = self._package, self._judgement
        owners = find_owners([e.source.path for e in plan.edits if e.source.origin is Origin.COPY])
        stage = Stage(package, self._staging, first.options, first.policy, self._run.environ)
        revision = stage.run(plan, owners)
        report = replace(report, patchelf=stage.patchelf)
        if faults := remaining_faults(first, plan, package.revised(revision)):
            return _failed(report, faults)
        added = first.analysis.scene.added_paths if first.analysis else ()
        names = {path: str(owner) for path, owner in owners.items()}
        report = replace(
            _with_outcomes(report, diagnoses, consequences(first.contents, plan, added)),
            status=Status.REPAIRED,
            changes=tuple(list_changes(first.contents, plan, first.policy, names)),
        )
        return self._write(revision, report)

    def _write(self, revision: Revision | None, report: PackageReport) -> PackageReport:
        package, options = self._package, self._judgement.options
        before, after = package.contents, package.revised(revision or Revision())
        if isinstance(package, Archive):
            written = write_archive(self._run, package, revision, options, self._staging)
            stored = package.stored_sizes()
            sizes = size_changes(
                before, after, stored, package.stored_sizes(written) if revision else stored
            )
            final = self._directory / (
                package.file_name(revision) if revision else package.path.name
            )
            output, size = deliver(self._run, package, written, final, options)
        else:
            assert isinstance(package, Unpacked) and revision
            package.apply(revision, options.dry_run)
            sizes = size_changes(before, after, {}, {})
            output, size = None if options.dry_run else package.path, total_size(after)
        return replace(
            report, output=output, output_tags=after.platforms, output_size=size, sizes=tuple(sizes)
        )


def _with_outcomes(
    report: PackageReport, diagnoses: Sequence[Diagnosis], more: Iterable[Finding] = ()
) -> PackageReport:
    findings = [replace(d.finding, fixed=bool(d.fixes)) for d in diagnoses]
    return replace(report, findings=by_severity([*findings, *more]))


def _as_finding(refusal: UnfixableError, report: PackageReport) -> Finding:
    """Under the rule whose fix was refused."""
    rules = (f.rule for f in report.findings if f.file == refusal.file)
    rule = next(rules, "external-library")
    return Finding(rule, Severity.ERROR, refusal.file or None, refusal.problem, refusal.remedy)


def _failed(report: PackageReport, faults: list[Finding]) -> PackageReport:
    return replace(report, status=Status.FAILED, findings=(*faults, *report.findings))
