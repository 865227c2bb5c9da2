"""For `check`: the findings on the package itself, whichever libraries this machine has."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wheelfix.judging.catalogue import rule_named
from wheelfix.judging.verdict import Verdict, errors_among, joined, verdict_on
from wheelfix.model.closure import reachable
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.model.report import Finding, Route, Severity
from wheelfix.names import listing
from wheelfix.rules import external_library
from wheelfix.rules.shared.rule import grouped

_Need = tuple[str | None, str]  # a finding's file and subject


def without_this_machine(verdict: Verdict) -> Verdict:
    """What a repair would copy is told in the finding on the need that brings it in."""
    if verdict.parts:
        return joined(verdict.context, list(map(without_this_machine, verdict.parts)))
    if not _copies(verdict.graph) and not any(link.unfit for link in verdict.graph.links):
        return verdict
    needs: dict[_Need, Link] = {
        (link.user.label, link.name): link
        for link in verdict.graph.links
        if link.user.location is Location.PACKAGE and link.leads_to(Location.COPY)
    }
    blind = _without_the_system(verdict)
    missed = {(k.user.label, k.name) for k in blind.graph.links if k.route is Route.MISSING}
    missed &= needs.keys()
    proposals = [p for p in verdict.proposals if _need_of(p) in missed]
    proposals += [p for p in blind.proposals if _need_of(p) not in missed]
    outside = _copies(blind.graph)
    own = [p for p in proposals if p.finding.file not in outside]
    told = [_with_what_follows(p, needs.get(_need_of(p)), verdict) for p in own]
    notes = _as_notes([p.finding for p in proposals if p.finding.file in outside])
    return verdict._replace(proposals=[*told, *notes])


def _copies(graph: Graph) -> set[str]:
    return {binary.label for binary in graph.binaries if binary.location is Location.COPY}


def _need_of(proposal: Proposal) -> _Need:
    return proposal.finding.file, proposal.finding.subject


def _without_the_system(verdict: Verdict) -> Verdict:
    """As on a machine that has only what the user points to, unless an option is about this one."""
    options = verdict.context.options
    names_libraries = options.include or options.exclude or options.ship or options.add_needed
    if names_libraries or options.ldpaths is not None:
        return verdict
    return verdict_on(replace(verdict.context, options=replace(options, ldpaths="")))


def _with_what_follows(proposal: Proposal, need: Link | None, verdict: Verdict) -> Proposal:
    finding = proposal.finding
    if not need or not need.library or not finding.fixable:
        return proposal
    copies = _brought_along(need.library, verdict.graph)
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


def _brought_along(library: SharedObject, graph: Graph) -> list[SharedObject]:
    links_of = grouped((k for k in graph.links if k.leads_to(Location.COPY)), lambda k: k.user)
    reached = reachable([library], lambda b: filter(None, (k.library for k in links_of.get(b, ()))))
    return [binary for binary in graph.binaries if binary in reached]


def _as_notes(on_copies: Sequence[Finding]) -> Iterator[Proposal]:
    """One for each rule that has more to say of the copies than that they are needed."""
    weighty = (finding for finding in on_copies if finding.severity is not Severity.NOTE)
    for rule, (first, *_) in grouped(weighty, lambda finding: finding.rule).items():
        if rule != external_library.RULE.name:
            problem = f"would get a copy of {first.file}, which {first.problem}"
            remedy = "`wheelfix repair --dry-run` tells all about the copies."
            yield rule_named(rule).note(None, problem, remedy, subject=first.subject)
