"""The report that most users see: what was wrong, what changed, the new tag and the size."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from wheelfix.model.report import Change, Finding, PackageReport, Report, Severity, Status
from wheelfix.report.digest import label
from wheelfix.report.lines import Lines
from wheelfix.report.text import counted, size, verdict

_STATUS_STYLES = {
    Status.OK: "green",
    Status.REPAIRED: "green",
    Status.FAILED: "red",
    Status.ERROR: "red",
}
# By label, in the order in which findings are shown.
_STYLES = {
    "error": "red",
    "warning": "yellow",
    "note": "blue",
    "unverified": "blue",
    "fixed": "green",
}
# How many findings of one rule are shown without -v.
_MOST_SHOWN = {"error": 10, "warning": 3, "note": 3, "unverified": 3, "fixed": 2}
_MOST_CHANGES = 8
_PER_BINARY = {
    "needed": "changed the needed libraries of",
    "search-path": "set the search path of",
    "interpreter": "set the interpreter of",
    "executable-stack": "cleared the executable stack of",
    "alignment": "realigned",
    "header": "healed the header of",
    "strip": "stripped",
    "signature": "signed",
    "join": "joined the slices of",
}
_NOT_SUMMARISED = ("name", "tag")
_COMMAND = "run: "


@dataclass(frozen=True)
class Detail:
    verbose: bool = False
    dry_run: bool = False


def write_package(out: Lines, package: PackageReport, detail: Detail) -> None:
    out.add(str(package.input), style="bold")
    policy = f" ({package.policy} policy)" if package.policy else ""
    out.add(verdict(package, detail.dry_run) + policy, 2, _STATUS_STYLES[package.status])
    write_findings(out, package.findings, detail.verbose)
    if package.changes:
        out.add()
        out.add("planned changes" if detail.dry_run else "changes", 2, "bold")
        if detail.verbose or detail.dry_run:
            _write_every_change(out, package.changes)
        else:
            _write_change_summary(out, package.changes)
    _write_outcome(out, package, detail)
    out.add()


def write_totals(out: Lines, report: Report) -> None:
    if len(report.packages) > 1:
        counts = Counter(package.status for package in report.packages)
        parts = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
        out.add(
            f"{len(report.packages)} packages: {parts}",
            style="red" if report.exit_status else "green",
        )


def write_findings(out: Lines, findings: Sequence[Finding], verbose: bool) -> None:
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: list(_STYLES).index(label(finding))):
        is_fixed_note = finding.fixed and finding.severity is Severity.NOTE
        if verbose or not is_fixed_note:
            groups.setdefault((label(finding), finding.rule), []).append(finding)
    if groups:
        out.add()
    for (kind, rule), group in groups.items():
        out.add(f"{kind} [{rule}]", 2, _STYLES[kind])
        most = len(group) if verbose else _how_many_to_show(kind, rule, len(group))
        _write_problems(out, group[:most])
        _write_left_out(out, len(group) - most)


def _how_many_to_show(kind: str, rule: str, count: int) -> int:
    # The list of what could be swapped is the very answer that a dry run was asked for.
    if rule == "bundled-library":
        return count
    # Each has a line to paste, and any one may be the one that matters.
    if (kind, rule) == ("warning", "outside-resource"):
        return count
    if count == _MOST_SHOWN[kind] + 1:  # "and 1 more" would save no room
        return count
    return _MOST_SHOWN[kind]


def _write_problems(out: Lines, findings: Sequence[Finding]) -> None:
    """Neighbours with one remedy share it."""
    for finding, following in zip(findings, [*findings[1:], None], strict=True):
        out.add(f"{finding.file or 'The package'} {finding.problem}", 4, hang=2)
        shares_remedy = following is not None and following.remedy == finding.remedy
        if not finding.fixed and not shares_remedy:
            _write_remedy(out, finding.remedy)


def _write_left_out(out: Lines, count: int) -> None:
    if count > 0:
        out.add(f"and {count:,} more (-v lists them)", 4, "dim")


def _write_remedy(out: Lines, remedy: str) -> None:
    advice, marker, command = remedy.partition(_COMMAND)
    if remedy:
        out.add(f"-> {advice}{marker}", 4, "dim", hang=3)
    if command:
        out.add_verbatim(f"       {command}")


def _describe(change: Change) -> str:
    old, new = change.old, change.new
    if change.kind == "copy":
        return f"copied from {old}" + (f" (package {change.owner})" if change.owner else "")
    if change.kind == "create":
        return f"added: {new}"
    if change.kind == "hook":
        return f"{new}"
    if change.kind == "remove":
        return "removed"
    if change.kind == "move":
        return f"moved from {old}"
    what = f"{change.kind} ({change.arch})" if change.arch else change.kind
    return f"{what}: {old or '(none)'} -> {new or '(none)'}"


def _write_every_change(out: Lines, changes: Sequence[Change]) -> None:
    file = None
    for change in changes:
        if change.file and change.file != file:
            out.add(change.file, 4)
        file = change.file
        out.add(_describe(change), 6 if file else 4, hang=2)


def _write_change_summary(out: Lines, changes: Sequence[Change]) -> None:
    by_kind: dict[str, list[Change]] = {}
    for change in changes:
        by_kind.setdefault(change.kind, []).append(change)
    for kind, group in by_kind.items():
        if kind in _PER_BINARY or kind in _NOT_SUMMARISED:
            continue
        for change in group[:_MOST_CHANGES]:
            out.add(_summarise(change), 4, hang=2)
        _write_left_out(out, len(group) - _MOST_CHANGES)
    for kind, verb in _PER_BINARY.items():
        if kind in by_kind:
            files = {change.file for change in by_kind[kind]}
            out.add(f"{verb} {counted(len(files), 'binary', 'binaries')}", 4)
    if all(kind == "tag" for kind in by_kind):
        out.add("the tag, and nothing else", 4)


def _summarise(change: Change) -> str:
    if change.kind == "copy":
        owner = f" (from {change.owner})" if change.owner else ""
        return f"copied {change.file}{owner}"
    return f"{change.file or ''} {_describe(change)}".strip()


def _write_outcome(out: Lines, package: PackageReport, detail: Detail) -> None:
    rows = _outcome_rows(package, detail)
    if rows:
        out.add()
    for name, text in rows:
        if name:
            out.add(f"{name:<6} {text}", 2, hang=7)
        else:
            out.add(text, 9, hang=2)


def _outcome_rows(package: PackageReport, detail: Detail) -> list[tuple[str, str]]:
    """Each is a name and a text. One without a name continues the row above."""
    rows = []
    if package.output_tags and package.output_tags != package.input_tags:
        rows.append(("tag", f"{' '.join(package.input_tags)} -> {' '.join(package.output_tags)}"))
    if package.status is Status.REPAIRED:
        before, after = package.input_size, package.output_size
        if before and after:
            rows.append(("size", f"{size(before)} -> {size(after)}"))
    if package.patchelf:
        rows.append(("tool", f"patchelf {package.patchelf.version}"))
        rows += [("", f"warning: {text}") for text in package.patchelf.warnings]
    if package.output:
        rows.append(("wrote" if package.changes else "copied", str(package.output)))
    elif detail.dry_run and package.output_size is not None:
        rows.append(("wrote", "nothing: this was a dry run"))
    return rows
