"""Decide each finding's final severity from --ignore, --strict and a policy's [rules]."""

import glob
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace

from wheelfix.model.fixes import Bind, Fix, Proposal
from wheelfix.model.package import Contents
from wheelfix.model.report import Finding, Severity
from wheelfix.names import matches_any
from wheelfix.resolving.context.context import Context
from wheelfix.rules import unsafe_search_path, unused_option
from wheelfix.rules.shared.advice import option


def weigh(context: Context, proposals: Iterable[Proposal]) -> list[Proposal]:
    """Apply --ignore, --strict and the policy's [rules] to findings, and merge equal ones.

    Switching off a finding on a needed library also drops the unsafe-search-path finding on each
    search path that leads to that library. A repair would otherwise remove a path that the binary
    still needs.
    """
    # Each CPU's image in a fat binary gives the same finding, with fixes of its own.
    merged: dict[Finding, list[Fix]] = {}
    spared: set[tuple[str | None, str]] = set()
    for proposal in proposals:
        if severity := _severity(context, proposal):
            finding = _with_severity(proposal.finding, severity)
            merged.setdefault(finding, []).extend(proposal.fixes)
        else:
            spared.update(_search_paths_in_use(context, proposal))

    def is_spared(finding: Finding) -> bool:
        is_about_a_path = finding.rule == unsafe_search_path.RULE.name
        return is_about_a_path and (finding.file, finding.subject) in spared

    package = context.contents.project if context.traits.is_installed else None
    return [
        Proposal(replace(finding, fixable=bool(fixes), package=package), tuple(fixes))
        for finding, fixes in merged.items()
        if not is_spared(finding)
    ]


def weighed_findings(context: Context, proposals: Iterable[Proposal]) -> list[Finding]:
    """Return the proposals' findings after --ignore, --strict and the policy, without fixes."""
    return [proposal.finding for proposal in weigh(context, proposals)]


def as_optional(error: Finding) -> Finding:
    """Return an error as the warning that it is where only an optional part has the fault."""
    return replace(error, severity=Severity.WARNING, optional=True)


def _severity(context: Context, proposal: Proposal) -> Severity | None:
    """Return a finding's final severity, or None if the finding is switched off.

    Some findings cannot be switched off: a refusal stays an error, and an edit that an option asks
    for stays as a note unless --ignore RULE:PATTERN names it.
    """
    if proposal.refusal:
        return Severity.ERROR
    level, ignored_by = _level(context, proposal.finding), _ignored_by(context, proposal.finding)
    if ignored_by or level == "off":
        # An edit that an option asks for is still made, and reported as a note. Only an --ignore of
        # the form RULE:PATTERN cancels the edit.
        is_singled_out = any(":" in spec for spec in ignored_by)
        return Severity.NOTE if proposal.requested and not is_singled_out else None
    severity = proposal.finding.severity
    if level != "auto" and severity is not Severity.NOTE:
        severity = Severity(level)
    if context.options.strict and severity is Severity.WARNING:
        return Severity.ERROR
    return severity


def _with_severity(finding: Finding, severity: Severity) -> Finding:
    """Return the finding with a new severity.

    A finding that is raised to an error and has no remedy gets one: the --ignore that accepts it.
    """
    remedy = finding.remedy
    is_raised = severity is Severity.ERROR and finding.severity is not Severity.ERROR
    if is_raised and not remedy and (name := finding.file or finding.subject):
        pattern = glob.escape(name) if finding.file else name
        remedy = f"To accept that, pass {option('--ignore', f'{finding.rule}:{pattern}')}."
    return replace(finding, severity=severity, remedy=remedy)


def _level(context: Context, finding: Finding) -> str:
    """Return the level that the policy gives the finding's rule: a severity, "off" or "auto".

    "auto" means that the finding keeps its own severity. The rule unused-option is always "off" for
    a directory that has no binary of its own, but has a folder or symlink that was not read.
    """
    if finding.rule == unused_option.RULE.name and _is_only_a_container(context.contents):
        return "off"
    return context.policy.rules.get(finding.rule) or "auto"


def _is_only_a_container(contents: Contents) -> bool:
    """Is this a directory with no binary of its own, but with a folder or symlink left unread?

    The options are then taken to be for what is in those, and are not reported as unused.
    """
    return bool(contents.unread) and not any(member.binary for member in contents.members.values())


def _ignored_by(context: Context, finding: Finding) -> list[str]:
    """Return the --ignore values that match a finding, and mark them as used."""
    specs = []
    for spec in context.options.ignore:
        rule, _, pattern = spec.partition(":")
        if rule == finding.rule and (not pattern or _is_named_by(finding, pattern)):
            specs.append(spec)
    context.ignores_in_use.update(specs)
    return specs


def _is_named_by(finding: Finding, pattern: str) -> bool:
    """Does an --ignore pattern match the finding's file, or its subject if it has no file?"""
    if finding.file is None and finding.subject == pattern:
        return True
    file = finding.file or ""
    spellings = (file, file.rpartition("/site-packages/")[2], posixpath.basename(file))
    return any(matches_any(name, [pattern]) for name in spellings)


def _search_paths_in_use(context: Context, ignored: Proposal) -> Iterator[tuple[str, str]]:
    """Yield (binary's label, search path) for each path to the library of an ignored finding.

    A repair must keep these paths, since it no longer makes the fix that would replace them.
    """
    for fix in ignored.fixes:
        if not isinstance(fix, Bind) or not (library := fix.link.library):
            continue
        for attempt in context.loader.attempts(fix.link.name, fix.link.requester, None):
            if context.tree.resolve(attempt.path) == library.path:
                yield attempt.holder.label, attempt.entry
