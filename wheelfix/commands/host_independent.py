"""Make the findings of `check` independent of which libraries this machine happens to have."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wheelfix.grouping import grouped
from wheelfix.judging.catalogue import rule_named
from wheelfix.judging.verdict import Verdict, errors_among, joined, verdict_on
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.model.report import Finding, Route, Severity
from wheelfix.names import listing
from wheelfix.rules import external_library

_Need = tuple[str | None, str]  # a finding's file and subject


def host_independent(verdict: Verdict) -> Verdict:
    """Return the verdict with no errors or warnings on libraries that a repair would copy in.

    Such findings depend on what this machine has installed, so they must not decide whether `check`
    passes. They become notes, or part of the remedy of the finding on the package's own binary that
    needs the library.
    """
    if verdict.parts:
        return joined(verdict.context, list(map(host_independent, verdict.parts)))
    if not verdict.graph.copies and not any(link.unfit for link in verdict.graph.links):
        return verdict
    needs = _needs_met_by_copies(verdict.graph)
    isolated = _without_system_directories(verdict)
    proposals = _merged_proposals(verdict, isolated, needs)
    outside = {copy.label for copy in isolated.graph.copies}
    own = [p for p in proposals if p.finding.file not in outside]
    explained = [_with_consequences(p, needs.get(_need_of(p)), verdict) for p in own]
    notes = _as_notes([p.finding for p in proposals if p.finding.file in outside])
    return verdict._replace(proposals=[*explained, *notes])


def _needs_met_by_copies(graph: Graph) -> dict[_Need, Link]:
    """Return the dependencies of the package's own binaries on libraries that a repair copies in.

    Each is keyed by (the binary's label, the name by which it needs the library).
    """
    return {
        (link.user.label, link.name): link
        for link in graph.links
        if link.user.in_package and link.leads_to(Location.COPY)
    }


def _merged_proposals(
    verdict: Verdict, isolated: Verdict, needs: dict[_Need, Link]
) -> list[Proposal]:
    """Return the proposals of `isolated`, a verdict reached without this machine's libraries.

    A dependency in `needs` is one that a repair would meet with a copy. If `isolated` calls such a
    dependency missing, its proposals are taken from the ordinary `verdict` instead, so that the
    library is reported as one to copy.
    """
    essential = (k for k in isolated.graph.links if k.route is Route.MISSING and not k.optional)
    missed = {(link.user.label, link.name) for link in essential} & needs.keys()
    proposals = [p for p in verdict.proposals if _need_of(p) in missed]
    return proposals + [p for p in isolated.proposals if _need_of(p) not in missed]


def _need_of(proposal: Proposal) -> _Need:
    return proposal.finding.file, proposal.finding.subject


def _without_system_directories(verdict: Verdict) -> Verdict:
    """Judge the package again without searching this machine's library directories.

    The verdict is returned unchanged with --ldpaths, --include, --exclude, --ship or --add-needed.
    """
    options = verdict.context.options
    names_libraries = options.include or options.exclude or options.ship or options.add_needed
    if names_libraries or options.ldpaths is not None:
        return verdict
    return verdict_on(replace(verdict.context, options=replace(options, ldpaths="")))


def _with_consequences(proposal: Proposal, need: Link | None, verdict: Verdict) -> Proposal:
    """Extend a fixable finding's remedy with the files that would be copied with its library.

    `need` is the dependency on that library; with None, the proposal is returned unchanged. If one
    of those files has an unfixable error, the remedy says so too, and `fixable` becomes False.
    """
    finding = proposal.finding
    if not need or not need.library or not finding.fixable:
        return proposal
    copies = _copied_with(need.library, verdict.graph)
    names = [copy.file_name for copy in copies if copy is not need.library]
    for shipment in verdict.graph.resources.shipments:
        if not set(shipment.libraries).isdisjoint(copies):
            names += shipment.places
    remedy = finding.remedy
    if names:
        remedy += f" With it come {listing(names, 4)}."
    labels = {copy.label for copy in copies}
    unfixable = (p.finding for p in verdict.proposals if p.finding.file in labels and not p.fixes)
    if blockers := errors_among(unfixable):
        remedy += f" But that repair would fail: {blockers[0].file} {blockers[0].message}"
    return proposal._replace(finding=replace(finding, remedy=remedy, fixable=not blockers))


def _copied_with(library: SharedObject, graph: Graph) -> list[SharedObject]:
    """Return `library` and all its direct or indirect dependencies that a repair would copy in."""
    reached = graph.reached_from([library], lambda link: link.leads_to(Location.COPY))
    return [binary for binary in graph.binaries if binary in reached]


def _as_notes(on_copies: Sequence[Finding]) -> Iterator[Proposal]:
    """Turn the errors and warnings on libraries to be copied into one note for each rule.

    Findings of the external-library rule get no note.
    """
    serious = (finding for finding in on_copies if finding.severity is not Severity.NOTE)
    for rule, (first, *_) in grouped(serious, lambda finding: finding.rule).items():
        if rule != external_library.RULE.name:
            problem = f"would get a copy of {first.file}, which {first.problem}"
            remedy = "`wheelfix repair --dry-run` tells all about the copies."
            yield rule_named(rule).note(None, problem, remedy, subject=first.subject)
