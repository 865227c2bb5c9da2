"""The one place where --ignore, --strict and a policy's [rules] decide what a finding weighs."""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace

from wheelfix.model.fixes import Bind, Fix, Proposal
from wheelfix.model.report import Finding, Severity
from wheelfix.names import matches_any
from wheelfix.resolving.context import Context
from wheelfix.rules import unsafe_search_path


def weigh(context: Context, proposals: Iterable[Proposal]) -> list[Proposal]:
    # Each image of a file gives the same finding, with fixes of its own.
    merged: dict[Finding, list[Fix]] = {}
    spared: set[tuple[str | None, str]] = set()
    for proposal in proposals:
        if severity := _severity(context, proposal):
            finding = replace(proposal.finding, severity=severity)
            merged.setdefault(finding, []).extend(proposal.fixes)
        else:
            spared.update(_search_paths_in_use(context, proposal))

    def is_spared(finding: Finding) -> bool:
        is_about_a_path = finding.rule == unsafe_search_path.RULE.name
        return is_about_a_path and (finding.file, finding.subject) in spared

    return [
        Proposal(replace(finding, fixable=bool(fixes)), tuple(fixes))
        for finding, fixes in merged.items()
        if not is_spared(finding)
    ]


def _severity(context: Context, proposal: Proposal) -> Severity | None:
    """None for a finding that is switched off."""
    if proposal.refusal:
        return Severity.ERROR
    level, ignored_by = _level(context, proposal), _ignored_by(context, proposal)
    if ignored_by or level == "off":
        # An edit that an option asks for is still made, unless its very file is named.
        is_singled_out = any(":" in spec for spec in ignored_by)
        return Severity.NOTE if proposal.requested and not is_singled_out else None
    severity = proposal.finding.severity
    if level != "auto" and severity is not Severity.NOTE:
        severity = Severity(level)
    if context.options.strict and severity is Severity.WARNING:
        return Severity.ERROR
    return severity


def _level(context: Context, proposal: Proposal) -> str:
    levels = context.policy.rules
    return levels.get(proposal.finding.rule) or levels.get(proposal.former_rule) or "auto"


def _ignored_by(context: Context, proposal: Proposal) -> list[str]:
    file = proposal.finding.file or ""
    specs = []
    for spec in context.options.ignore:
        rule, _, glob = spec.partition(":")
        if rule not in (proposal.finding.rule, proposal.former_rule):
            continue
        if not glob or matches_any(file, [glob]) or matches_any(posixpath.basename(file), [glob]):
            specs.append(spec)
    return specs


def _search_paths_in_use(context: Context, ignored: Proposal) -> Iterator[tuple[str, str]]:
    """Each binary and search path by which a library that is left as it is gets found."""
    for fix in ignored.fixes:
        if not isinstance(fix, Bind) or not (library := fix.link.library):
            continue
        for attempt in context.loader.attempts(fix.link.name, fix.link.requester, None):
            if context.tree.resolve(attempt.path) == library.path:
                yield attempt.holder.label, attempt.entry
