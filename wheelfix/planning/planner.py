"""Turn the fixes that come with the rules' findings into one plan for the repair."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from wheelfix.errors import UnfixableError
from wheelfix.model.fixes import (
    BinaryFix,
    DropSearchPath,
    Fix,
    Launch,
    MakeExecutable,
    NarrowPythons,
    Pin,
    Proposal,
    Remove,
    Retag,
    RewriteMetadata,
    ShipFiles,
    Symlink,
)
from wheelfix.model.graph import Graph
from wheelfix.model.package import Contents, Member, Revision
from wheelfix.model.plan import GeneratedFile, Plan
from wheelfix.model.report import Severity
from wheelfix.planning.drafts import Drafts
from wheelfix.planning.generated import launcher
from wheelfix.planning.metadata import wanted_interpreters, wanted_requirements, wanted_version
from wheelfix.planning.order import in_canonical_order
from wheelfix.planning.placement import Placement
from wheelfix.planning.record import wanted_record
from wheelfix.planning.relinker import Relinker
from wheelfix.planning.shipping import outdated_bytecode, shipped_files, with_overwrites
from wheelfix.planning.stub_libraries import stub_for
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.integrity import integrity_check_of
from wheelfix.rules.shared.hook_sites import launchers_hook, programs_directory


def make_plan(
    context: Context,
    graph: Graph,
    proposals: Sequence[Proposal],
    digests: Mapping[str, str],
    relinker: Relinker | None,
) -> tuple[Plan, Sequence[Proposal]]:
    """Return the plan that carries out the proposals' fixes, and the proposals as planned.

    A warning or note loses its fixes if its file cannot be edited, or would lose its signature only
    to drop a search path. If an error's file cannot be edited, UnfixableError is raised. `digests`
    maps the path of each library that may be copied to its SHA-256. `relinker` is None for a
    package with no target system, of which only the metadata can change.
    """
    first_refusals: dict[str, UnfixableError] = {}
    while True:
        fixes = in_canonical_order([f for proposal in proposals for f in proposal.fixes], graph)
        try:
            plan = _plan_binaries(context, graph, fixes, digests, relinker) if relinker else Plan()
        except UnfixableError as refusal:
            first = first_refusals.setdefault(refusal.file, refusal)
            fewer = [_without_optional_fixes(proposal, refusal) for proposal in proposals]
            if fewer == list(proposals):
                raise first from None
            proposals = fewer
        else:
            spared = _without_harmful_tidying(context, plan, proposals)
            if spared == list(proposals):
                return _with_metadata(context, graph, fixes, plan), proposals
            proposals = spared


def _without_harmful_tidying(
    context: Context, plan: Plan, proposals: Sequence[Proposal]
) -> list[Proposal]:
    """Return the proposals, less the fixes that edit a signed file only to drop a search path.

    An edit would void the file's signature or FIPS checksum, which a mere warning does not justify.
    A search path that is reported as an error is still dropped.
    """
    untidy: set[str] = set()
    faulty: set[str] = set()
    for proposal in proposals:
        for fix in proposal.fixes:
            if isinstance(fix, BinaryFix):
                is_error = proposal.finding.severity is Severity.ERROR
                only_tidies = isinstance(fix, DropSearchPath) and not is_error
                (untidy if only_tidies else faulty).add(fix.binary.label)
    spared, untidy = list(proposals), untidy - faulty
    for edit in plan.edits:
        binary = edit.source
        if binary.label not in untidy or not binary.in_package or edit.strip:
            continue
        if voided := integrity_check_of(context.contents, binary):
            problem = f"is left as it is, since an edit would void {voided}"
            refusal = UnfixableError(problem, "Link it without that path.", file=binary.label)
            spared = [_without_optional_fixes(proposal, refusal) for proposal in spared]
    return spared


def _without_optional_fixes(proposal: Proposal, refusal: UnfixableError) -> Proposal:
    """Strip the fixes from a warning or note on the file that `refusal` says cannot be edited.

    The refusal's text becomes its remedy. An error, or a proposal for another file, is returned
    unchanged.
    """
    finding = proposal.finding
    if finding.file != refusal.file or finding.severity is Severity.ERROR or not proposal.fixes:
        return proposal
    return Proposal(replace(finding, remedy=f"It {refusal}", fixable=False))


def _plan_binaries(
    context: Context,
    graph: Graph,
    fixes: Sequence[Fix],
    digests: Mapping[str, str],
    relinker: Relinker,
) -> Plan:
    """Plan all the edits, new files, symlinks and removals, but not the metadata."""
    contents = context.contents
    placement = Placement(context, graph, fixes, digests)
    drafts = Drafts(context, graph, fixes, placement, relinker.empty_library)
    plan = relinker.relink(drafts)
    generated = (*plan.files, *_forwarders(drafts), *shipped_files(drafts, fixes, plan.hooks))
    files = {file.member.path: file for file in generated}
    launchers = list(_launchers(contents, placement, fixes))
    removed = {fix.library.label for fix in fixes if isinstance(fix, Remove)}
    removed |= {contents.members[old].name for old, new in placement.moved.items() if old != new}
    if not context.system.supports_stub_libraries:
        # With no stub to replace it, a renamed library's old file stays.
        removed -= {library.label for library in placement.forwarded}
    removed.update(n for fix in fixes if isinstance(fix, ShipFiles) for n in fix.shipment.stale)
    removed.update(outdated_bytecode(contents, list(files.values())))
    removed -= {file.member.name for file in (*launchers, *files.values())}
    revision = Revision(links=tuple(_symlinks(contents, fixes)), removed=frozenset(removed))
    edits = tuple(
        with_overwrites(contents, placement, edit)
        for edit in plan.edits
        if edit.member.path not in files
    )
    return plan._replace(edits=edits, files=(*files.values(), *launchers), revision=revision)


def _launchers(
    contents: Contents, placement: Placement, fixes: Sequence[Fix]
) -> Iterator[GeneratedFile]:
    """Yield the Python script that stands in bin/ for each command moved into site-packages.

    A command that an earlier repair moved gets a new script if that must now run the import hook.
    """
    scripts = {placement.moved[script.path]: script.member for script in placement.scripts}
    hooked = {placement.final_path(fix.program) for fix in fixes if isinstance(fix, Launch)}
    for member in contents.members.values() if hooked else ():
        if (path := f"{programs_directory(contents)}/{contents.script_name(member)}") in hooked:
            scripts[path] = member
    for path, member in scripts.items():
        hook = contents.member_name(launchers_hook(contents)) if path in hooked else ""
        yield launcher(member, contents.member_name(path), hook)


def _forwarders(drafts: Drafts) -> Iterator[GeneratedFile]:
    """Yield a stub library at the old path of each renamed library that dlopen may ask for.

    The stub loads the renamed library. Nothing is yielded on a system without stub libraries.
    """
    if not drafts.context.system.supports_stub_libraries:
        return
    for library in drafts.placement.forwarded:
        new_path, image = drafts.placement.final_path(library), library.image
        yield stub_for(drafts, library.path, image.linkage.name, new_path, image)


def _symlinks(contents: Contents, fixes: Sequence[Fix]) -> Iterator[Member]:
    for path, target in dict.fromkeys((f.path, f.target) for f in fixes if isinstance(f, Symlink)):
        relative = posixpath.relpath(target, posixpath.dirname(path))
        yield Member(contents.member_name(path), path, mode=0o777, link=relative)


def _with_metadata(context: Context, graph: Graph, fixes: Sequence[Fix], plan: Plan) -> Plan:
    """Return the plan with the package's new tags, version, requirements and wheelfix.json."""
    contents = context.contents
    platforms = next((fix.platforms for fix in fixes if isinstance(fix, Retag)), None)
    programs = frozenset(fix.program.label for fix in fixes if isinstance(fix, MakeExecutable))
    revision = replace(plan.revision, platforms=platforms, executables=programs)
    if context.traits.has_editable_metadata:
        pins = [fix for fix in fixes if isinstance(fix, Pin)]
        narrowings = [fix for fix in fixes if isinstance(fix, NarrowPythons)]
        revision = replace(
            revision,
            interpreters=wanted_interpreters(platforms or contents.platforms, narrowings),
            version=wanted_version(contents, context.options),
            requirements=wanted_requirements(contents, context.options, pins),
            record=wanted_record(context, graph, plan.edits, platforms or contents.platforms),
        )
    rewrites_metadata = any(isinstance(fix, RewriteMetadata) for fix in fixes)
    return plan._replace(revision=revision, rewrites_metadata=rewrites_metadata)
