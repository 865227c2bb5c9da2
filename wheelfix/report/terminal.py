"""The report that most users see: what was wrong, what changed, the new tag and the size."""

import re
from collections import Counter
from collections.abc import Sequence

from wheelfix.model.report import Change, Finding, PackageReport, Report, Severity, Status
from wheelfix.names import listing, size
from wheelfix.report import changes
from wheelfix.report.faults import (
    Fault,
    Focus,
    by_package,
    examined,
    faults,
    faults_by_rule,
    focus,
    label,
    subject,
    verdict,
)
from wheelfix.report.lines import Lines
from wheelfix.report.text import counted
from wheelfix.structures import structure

# By label, in the order in which findings are shown.
_STYLES = {
    "error": "red",
    "warning": "yellow",
    "note": "blue",
    "unverified": "blue",
    "fixed": "green",
}
# How many faults of one rule are shown without -v.
_MOST_SHOWN = {"error": 10, "warning": 3, "note": 3, "unverified": 3, "fixed": 2}
# The lines of findings that fit on a screen of 40, below a report's heading.
_MOST_LINES = 36
# Matches a remedy that ends in a shell command, which is printed unwrapped. Only plain words may
# come before "run:", so a file's name in a remedy cannot pose as a command.
_COMMAND = r"(?s)([A-Za-z, ]+ run:) (.+)"
# Under a package's heading, this part of its files' paths is left out.
_SITE_PACKAGES = r"(?<![^ (])[Ll]ib(64)?/([\w.]+/)?site-packages/"


@structure()
class Detail:
    """The command and the options that decide how much of a package's report is shown."""

    command: str
    verbose: bool = False
    dry_run: bool = False

    @property
    def lists_every_change(self) -> bool:
        """Whether the fixed findings and the changes are listed, and not just summed up."""
        return self.verbose or self.dry_run


def write_package(out: Lines, package: PackageReport, detail: Detail) -> None:
    """Write one package's report: its verdict, findings, changes and result."""
    out.add(str(package.input), style="bold")
    out.add(verdict(package, detail.command, detail.dry_run), 2, _style_of(package))
    out.add(f"{examined(package)}, {package.policy} policy", 2, "dim")
    findings, rest, would_fix = _chosen(package, detail)
    write_findings(out, findings, detail.verbose)
    if would_fix:
        out.add()
        out.add("Once nothing blocks it, the repair would fix:", 2, "dim")
        for fault in would_fix:
            out.add(f"{subject(fault.files)} {fault.problem}", 4, "dim", hang=2)
    if rest:
        out.add()
        out.add(f"Not shown: {rest} (-v lists them).", 2, "dim")
    if package.changes:
        out.add()
        out.add("planned changes" if detail.dry_run else "changes", 2, "bold")
        if detail.lists_every_change:
            _write_every_change(out, package.changes)
        else:
            for line in changes.summary(package):
                out.add(line, 4, hang=2)
    _write_outcome(out, package, detail)
    out.add()


def _style_of(outcome: PackageReport | Report) -> str:
    return "red" if outcome.exit_status else "green"


def _chosen(package: PackageReport, detail: Detail) -> Focus:
    """Return the findings to print: all with -v, and otherwise those that were not fixed.

    Without -v, a repair that failed on unfixable errors prints only those in full. A dry run also
    prints the errors and warnings that it would fix. A long check leaves out its notes.
    """
    if detail.verbose:
        return Focus(package.findings)
    findings, rest, would_fix = focus(package, detail.command)
    # Findings are worded in the present tense, which is false of one that has been fixed. In a dry
    # run it is still true, so only there are fixed findings shown.
    is_still_true = detail.dry_run
    shown = [f for f in findings if not f.fixed or (is_still_true and f.severity != "note")]
    return _fitted(shown) if detail.command == "check" else Focus(shown, rest, would_fix)


def _fitted(findings: Sequence[Finding]) -> Focus:
    """Leave out the notes if the findings would not fit on a screen. What is unverified stays."""
    # An environment's notes are left out package by package.
    notes = [f for f in findings if label(f) == "note" and not f.package]
    if notes:
        write_findings(trial := Lines(), findings, verbose=False)
        if len(trial) > _MOST_LINES:
            others = [f for f in findings if label(f) != "note" or f.package]
            return Focus(others, counted(len(faults(notes)), "note"))
    return Focus(findings)


def write_totals(out: Lines, report: Report) -> None:
    """Write a line that counts the packages by status, if there is more than one package."""
    if len(report.packages) > 1:
        counts = Counter(package.status for package in report.packages)
        parts = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
        out.add(f"{len(report.packages)} packages: {parts}", style=_style_of(report))


def write_findings(out: Lines, findings: Sequence[Finding], verbose: bool) -> None:
    """Write findings grouped by package and by rule. Without `verbose`, long lists are cut."""
    passed_over = []
    for heading, its_own in by_package(findings):
        # An environment has many packages, whose notes would bury the errors and warnings.
        shown = [f for f in its_own if verbose or not f.package or f.severity is not Severity.NOTE]
        if len(shown) < len(its_own):
            passed_over.append(heading)
        if shown:
            out.add()
            if heading:
                out.add(heading, 1, "bold")
            _write_by_rule(out, shown, verbose)
    if passed_over:
        out.add()
        out.add(f"Not shown: notes on {listing(passed_over)} (-v lists them).", 2, "dim")


def _write_by_rule(out: Lines, findings: Sequence[Finding], verbose: bool) -> None:
    groups = faults_by_rule(findings, by_cause=not verbose)
    for kind, rule in sorted(groups, key=lambda key: list(_STYLES).index(key[0])):
        out.add(f"{kind} [{rule}]", 2, _STYLES[kind])
        group = groups[kind, rule]
        most = len(group) if verbose else _how_many_to_show(kind, rule, len(group))
        _write_problems(out, group[:most], verbose)
        if most < len(group):
            out.add(f"and {len(group) - most:,} more (-v lists them)", 4, "dim")


def _how_many_to_show(kind: str, rule: str, count: int) -> int:
    # A dry run is made to see which libraries --use-system could replace, so all are listed.
    if rule == "bundled-library":
        return count
    # Each of these warnings gives its own --ship option, and the user may need any one of them.
    if (kind, rule) == ("warning", "outside-resource"):
        return count
    if count == _MOST_SHOWN[kind] + 1:  # "and 1 more" would save no room
        return count
    return _MOST_SHOWN[kind]


def _write_problems(out: Lines, group: Sequence[Fault], verbose: bool) -> None:
    """Write each problem with its files and, unless it was fixed, its remedy.

    Consecutive problems with the same remedy give it once.
    """
    for fault, following in zip(group, [*group[1:], None], strict=True):
        for who in fault.files if verbose and fault.files else [subject(fault.files)]:
            text = f"{who} {fault.problem}"
            if fault.package and not verbose:
                text = re.sub(_SITE_PACKAGES, "", text)
            out.add(text, 4, hang=2)
        shares_remedy = following is not None and following.remedy == fault.remedy
        if fault.remedy and fault.label != "fixed" and not shares_remedy:
            _write_remedy(out, fault.remedy)


def _write_remedy(out: Lines, remedy: str) -> None:
    command = re.fullmatch(_COMMAND, remedy)
    out.add(f"-> {command[1] if command else remedy}", 4, "dim", hang=3)
    if command:
        out.add_verbatim(f"       {command[2]}")


def _write_every_change(out: Lines, edits: Sequence[Change]) -> None:
    file = None
    for change in edits:
        if change.file and change.file != file:
            out.add(change.file, 4)
        file = change.file
        out.add(changes.describe(change), 6 if file else 4, hang=2)


def _write_outcome(out: Lines, package: PackageReport, detail: Detail) -> None:
    rows = _outcome_rows(package, detail)
    if rows:
        out.add()
    for name, text in rows:
        if name:
            out.add(f"{name:<6} {text}", 2, hang=7)
        else:
            out.add(text, 9)


def _fixed_by_rule(package: PackageReport) -> str:
    """Count the problems fixed under each rule, as in "2 [external-library], 1 [platform-tag]"."""
    fixed = faults_by_rule(finding for finding in package.findings if finding.fixed)
    return ", ".join(f"{len(group):,} [{rule}]" for (_, rule), group in fixed.items())


def _outcome_rows(package: PackageReport, detail: Detail) -> list[tuple[str, str]]:
    """Return the (name, text) rows that end a report, such as ("size", "1.0 MB -> 1.2 MB").

    A row with no name continues the one above.
    """
    rows = []
    if not detail.lists_every_change and (counts := _fixed_by_rule(package)):
        rows.append(("fixed", counts))
    if package.output_tags and package.output_tags != package.input_tags:
        rows.append(("tag", f"{' '.join(package.input_tags)} -> {' '.join(package.output_tags)}"))
    if package.status is Status.REPAIRED:
        if package.input_size and package.output_size:
            rows.append(("size", f"{size(package.input_size)} -> {size(package.output_size)}"))
        if growth := changes.growth(package):
            rows.append(("", growth))
    if package.patchelf:
        rows.append(("tool", f"patchelf {package.patchelf.version}"))
        rows += [("", f"warning: {text}") for text in package.patchelf.warnings]
    if package.output:
        rows.append(("wrote" if package.changes else "copied", str(package.output)))
    elif detail.dry_run and package.output_size is not None:
        rows.append(("wrote", "nothing: this was a dry run"))
    return rows
