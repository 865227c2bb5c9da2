"""Findings in, one wanted state out."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from wheelfix.errors import UnfixableError
from wheelfix.model.fixes import Diagnosis, Fix, Remove, Retag, RewriteMetadata, Symlink
from wheelfix.model.graph import Origin
from wheelfix.model.package import Contents, Member, Revision
from wheelfix.model.plan import Edit, Plan
from wheelfix.model.report import Severity
from wheelfix.planning.binaries import Folder
from wheelfix.planning.draft import NoRoomError
from wheelfix.planning.metadata import wanted_promises, wanted_requirements, wanted_version
from wheelfix.planning.placement import Placement
from wheelfix.resolving.analysis import Analysis
from wheelfix.settings.options import Options


def make_plan(
    contents: Contents,
    analysis: Analysis | None,
    diagnoses: Sequence[Diagnosis],
    options: Options,
    digests: Mapping[str, str],
) -> tuple[Plan, Sequence[Diagnosis]]:
    """Also returns the diagnoses, less the fixes that were optional and proved impossible."""
    first_refusal: dict[str, UnfixableError] = {}
    while True:
        fixes = [fix for diagnosis in diagnoses for fix in diagnosis.fixes]
        try:
            plan = _plan_binaries(analysis, fixes, digests) if analysis else Plan()
            break
        except UnfixableError as refusal:
            first = first_refusal.setdefault(refusal.file, refusal)
            fewer = [_without_optional_fixes(diagnosis, refusal) for diagnosis in diagnoses]
            if fewer == list(diagnoses):
                raise first from None
            diagnoses = fewer
    platforms = next((fix.platforms for fix in fixes if isinstance(fix, Retag)), None)
    revision = replace(
        plan.revision,
        platforms=platforms,
        version=wanted_version(contents, options),
        requirements=wanted_requirements(contents, options),
        promises=wanted_promises(analysis, plan.edits, platforms or contents.platforms)
        if analysis
        else None,
    )
    return replace(plan, revision=revision, rewrites_metadata=RewriteMetadata() in fixes), diagnoses


def _without_optional_fixes(diagnosis: Diagnosis, refusal: UnfixableError) -> Diagnosis:
    finding = diagnosis.finding
    if finding.file != refusal.file or finding.severity is Severity.ERROR or not diagnosis.fixes:
        return diagnosis
    return Diagnosis(replace(finding, remedy=f"It {refusal}", fixable=False))


def _plan_binaries(analysis: Analysis, fixes: Sequence[Fix], digests: Mapping[str, str]) -> Plan:
    contents = analysis.scene.contents
    placement = Placement(analysis, fixes, digests)
    folder, edits = _fold(analysis, fixes, placement)
    launchers = {
        replace(script.member, binary=None): contents.member_name(placement.moved[script.path])
        for script in placement.scripts
    }
    removed = {fix.module.label for fix in fixes if isinstance(fix, Remove)}
    removed |= {contents.members[path].name for path in placement.moved}
    removed -= {member.name for member in launchers}
    return Plan(
        edits=edits,
        forwarders=tuple(folder.forwarders.values()),
        launchers=launchers,
        revision=Revision(links=tuple(_symlinks(contents, fixes)), removed=frozenset(removed)),
        expectations=frozenset(folder.expectations),
    )


def _fold(
    analysis: Analysis, fixes: Sequence[Fix], placement: Placement
) -> tuple[Folder, tuple[Edit, ...]]:
    """Where a Mach-O header is too tight, its copies move beside it, then get shorter names."""
    tries: dict[str, int] = {}
    first_refusal: dict[str, NoRoomError] = {}
    while True:
        folder = Folder(analysis, fixes, placement)
        try:
            return folder, tuple(folder.edits())
        except NoRoomError as refusal:
            draft = refusal.draft
            first_refusal.setdefault(refusal.file, refusal)
            attempt = tries[refusal.file] = tries.get(refusal.file, 0) + 1
            targets = (binding.link.target for binding in draft.bindings)
            copies = [
                t for t in targets if t and t.origin is Origin.COPY and not placement.keeps_name(t)
            ]
            if attempt > 3 or not copies:
                raise first_refusal[refusal.file] from None
            for copy in copies:
                short = placement.fingerprint(copy)
                name = (copy.file_name, f"{short[:4]}.dylib", short[:4])[attempt - 1]
                path = f"{posixpath.dirname(draft.path)}/{name}"
                others = [p for key, p in placement.overrides.items() if key != copy.path]
                if not placement.is_member(path) and path not in others:
                    placement.overrides[copy.path] = path


def _symlinks(contents: Contents, fixes: Sequence[Fix]) -> Iterator[Member]:
    for fix in dict.fromkeys(fix for fix in fixes if isinstance(fix, Symlink)):
        target = posixpath.relpath(fix.target, posixpath.dirname(fix.path))
        yield Member(contents.member_name(fix.path), fix.path, mode=0o777, link=target)
