"""Join an x86_64 and an arm64 macOS wheel into one universal2 wheel."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from wheelfix.archives.base import Package
from wheelfix.archives.safety import files_that_are_also_folders
from wheelfix.archives.wheel.package import Wheel
from wheelfix.archives.wheel.repair_record import FILE_NAME as RECORD_OF_REPAIR
from wheelfix.errors import UsageError, errors_about
from wheelfix.formats.macho.fat import join_slices, slice_archs
from wheelfix.judging.verdict import Verdict, errors_among, findings_on
from wheelfix.judging.weighing import weighed_findings
from wheelfix.model.cpu_levels import one_of_each
from wheelfix.model.fixes import Proposal, Retag
from wheelfix.model.package import Member, RepairRecord, Revision, StagedFile
from wheelfix.model.report import Change, PackageReport, Status
from wheelfix.names import normalise_project
from wheelfix.pipeline.contexts import context_of
from wheelfix.pipeline.deliver import deliver, directory_named, staging_in, write_archive
from wheelfix.pipeline.judge import judge
from wheelfix.pipeline.run import Run
from wheelfix.pipeline.stage import read_back
from wheelfix.pipeline.summary import by_severity, summarise
from wheelfix.planning import generated
from wheelfix.rules import wrong_architecture
from wheelfix.rules.shared import topics
from wheelfix.systems.macos.tags import MacTag, earned_tag, parse_mac_tag

_ARCHS = ("x86_64", "arm64")
# These .dist-info files are written anew for the result, or only say how one wheel was built.
_NOT_COMPARED = ("RECORD", "RECORD.jws", "RECORD.p7s", "WHEEL", "DELOCATE", RECORD_OF_REPAIR)


def merge_two(run: Run, first: Path, second: Path) -> PackageReport:
    """Merge two macOS wheels, judge the universal2 result, and write it if it has no error."""
    with run.open(first) as one, errors_about(f"with {second}"), run.open(second) as other:
        return _merge(run, *_intel_and_arm(one, other), first)


def _tags(wheel: Wheel) -> list[MacTag]:
    return [tag for tag in map(parse_mac_tag, wheel.contents.platforms) if tag]


def _intel_and_arm(*packages: Package) -> tuple[Wheel, Wheel]:
    """Return the x86_64 wheel and then the arm64 one. Raise unless they are such a pair."""
    wheels = [package for package in packages if isinstance(package, Wheel)]
    by_arch = {tuple({arch for tag in _tags(w) for arch in tag.archs}): w for w in wheels}
    if by_arch.keys() != {(arch,) for arch in _ARCHS}:
        raise UsageError(
            "they are not one macOS wheel for x86_64 and one for arm64", "Name one of each."
        )
    intel, arm = (by_arch[(arch,)] for arch in _ARCHS)
    identities = [
        (normalise_project(w.name.project), w.name.version, w.name.interpreters) for w in wheels
    ]
    if identities[0] != identities[1] or intel.info != arm.info:
        raise UsageError(
            "they differ in project, version or Python", "Name two builds of the same release."
        )
    return intel, arm


def _merge(run: Run, intel: Wheel, arm: Wheel, named_first: Path) -> PackageReport:
    options = replace(run.settings.options(intel.contents.project), in_place=False)
    directory = directory_named(options.wheel_dir)
    with staging_in(directory, options.dry_run) as staging, intel.workers, arm.workers:
        outcomes = list(_merge_members(intel, arm, staging))
        if refusals := [outcome for outcome in outcomes if isinstance(outcome, Proposal)]:
            findings = tuple(weighed_findings(context_of(run, intel.contents), refusals))
            return PackageReport(named_first, Status.FAILED, policy="macos", findings=findings)
        files = tuple(outcome for outcome in outcomes if isinstance(outcome, StagedFile))
        revision, verdict = _judge_the_result(run, intel, arm, files)
        input_sizes = [wheel.path.stat().st_size for wheel in (intel, arm)]
        report = replace(
            summarise(named_first, verdict),
            input_tags=(*intel.contents.platforms, *arm.contents.platforms),
            input_size=sum(input_sizes),
        )
        if report.status is Status.FAILED:
            return report
        written, stored = write_archive(run, intel, revision, options, staging)
        as_written = topics.Written(written.stat().st_size, input_sizes, stored)
        on_the_file = findings_on(verdict.context, topics.WRITTEN, as_written)
        report = replace(report, findings=by_severity([*report.findings, *on_the_file]))
        if errors_among(on_the_file):
            return replace(report, status=Status.FAILED)
        output, size = deliver(run, intel, written, directory / intel.file_name(revision), options)
    tags = verdict.context.contents.platforms
    changes = [_change(intel, arm, file.member) for file in files]
    changes.append(Change(None, "tag", ".".join(report.input_tags), ".".join(tags)))
    return replace(
        report,
        status=Status.REPAIRED,
        output=output,
        output_size=size,
        output_tags=tags,
        changes=tuple(changes),
    )


def _judge_the_result(
    run: Run, intel: Wheel, arm: Wheel, files: tuple[StagedFile, ...]
) -> tuple[Revision, Verdict]:
    """Return the changes that turn `intel` into the merged wheel, and the verdict on that wheel.

    Its universal2 tag is worked out from the two wheels' tags, unless a rule's fix gives another.
    """
    oldest = [min(tag.version for tag in _tags(wheel)) for wheel in (intel, arm)]
    tag = earned_tag(_ARCHS, list(zip(_ARCHS, oldest, strict=True)))
    record = _both_records(intel, arm, run.settings.options(intel.contents.project).cpu_baseline)
    revision = Revision(files, platforms=(str(tag),), record=record)
    verdict = judge(run, intel.revised(revision))
    for proposal in verdict.proposals:
        for fix in proposal.fixes:
            if isinstance(fix, Retag):
                revision = replace(revision, platforms=fix.platforms)
                return revision, judge(run, intel.revised(revision))
    return revision, verdict


def _change(intel: Wheel, arm: Wheel, member: Member) -> Change:
    if member.path in intel.contents.members:
        return Change(member.name, "join", "x86_64", "x86_64 and arm64")
    return Change(member.name, "create", None, f"from {arm.path.name}")


def _merge_members(intel: Wheel, arm: Wheel, staging: Path) -> Iterator[StagedFile | Proposal]:
    """Yield the merged wheel's version of each file that is only in `arm`, or differs in the two.

    Two versions of a file are joined in `staging`, as into a fat binary. If they cannot be, a
    Proposal with an error is yielded instead. Per-build metadata, such as RECORD, is skipped.
    """
    ours = intel.contents.members
    both = {**ours, **arm.contents.members}
    for path in files_that_are_also_folders(both):
        yield _unmergeable(both[path], "is a file in one wheel and a folder in the other")
    skipped = {f"{arm.info}/{name}" for name in _NOT_COMPARED}
    theirs = [
        member
        for path, member in sorted(arm.contents.members.items())
        if member.name not in skipped and (path not in ours or ours[path].sha256 != member.sha256)
    ]
    shared = [ours[member.path].name for member in theirs if member.path in ours]
    for half in _ARCHS:
        (staging / half).mkdir()
    intel_files = intel.originals(shared, staging / "x86_64")
    arm_files = arm.originals([member.name for member in theirs], staging / "arm64")
    for number, member in enumerate(theirs):
        location = arm_files[member.name]
        if member.path in ours:
            halves = intel_files[ours[member.path].name], location
            member, location = ours[member.path], staging / f"joined-{number}"
            if not _join(intel, member, halves, location):
                problem = "differs between the two wheels, and is no pair of slices"
                yield _unmergeable(member, problem)
                continue
        yield read_back(member, location, intel.workers)


def _unmergeable(member: Member, problem: str) -> Proposal:
    remedy = "Make it the same in both builds."
    return wrong_architecture.RULE.refusal(member.name, problem, remedy)


def _join(wheel: Wheel, member: Member, halves: tuple[Path, Path], target: Path) -> bool:
    """Merge the x86_64 and arm64 versions of a wheel's file into `target`, or else return False.

    Mach-O binaries become one fat binary, and wheelfix's two SBOMs become one. No other kind of
    file can be merged.
    """
    if member.name == f"{wheel.info}/{generated.SBOM_NAME}":
        earlier = (half.read_bytes() for half in halves)
        target.write_bytes(generated.sbom(wheel.name.project, wheel.name.version, {}, *earlier))
        return True
    first, second = map(slice_archs, halves)
    # A slice that both files have is taken from the wheel that is tagged for its CPU.
    each_its_own = _ARCHS[0] in first and _ARCHS[1] in second
    if not first or not second or (set(first) & set(second) and not each_its_own):
        return False
    join_slices(halves, target, from_last=_ARCHS[1])
    return True


def _both_records(intel: Wheel, arm: Wheel, cpu_baseline: str | None) -> RepairRecord | None:
    """Merge what earlier repairs noted in the two wheels' wheelfix.json, such as exclusions.

    Return None if the result equals `intel`'s.
    """
    one, other = intel.contents.record, arm.contents.record
    both = RepairRecord(
        excluded=tuple(sorted({*one.excluded, *other.excluded})),
        libraries={**one.libraries, **other.libraries},
        search_paths=tuple(sorted({*one.search_paths, *other.search_paths})),
        policy=one.policy or other.policy,
        indirect=tuple(sorted({*one.indirect, *other.indirect})),
        cpu_baselines=one_of_each(cpu_baseline, *one.cpu_baselines, *other.cpu_baselines),
    )
    return None if both == one else both
