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
    "strip": "stripped",
    "signature": "signed",
    "join": "joined the slices of",
}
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
        if not (finding.fixed and finding.severity is Severity.NOTE and not verbose):
            groups.setdefault((label(finding), finding.rule), []).append(finding)
    if groups:
        out.add()
    for (kind, rule), group in groups.items():
        out.add(f"{kind} [{rule}]", 2, _STYLES[kind])
        # The list of what could be swapped is the very answer that a dry run was asked for.
        whole = verbose or rule == "bundled-library" or len(group) == _MOST_SHOWN[kind] + 1
        most = len(group) if whole else _MOST_SHOWN[kind]
        shown = group[:most]
        for finding, following in zip(shown, [*shown[1:], None], strict=True):
            out.add(f"{finding.file or 'The package'} {finding.problem}", 4, hang=2)
            if not finding.fixed and (following is None or following.remedy != finding.remedy):
                _write_remedy(out, finding.remedy)
        if len(group) > most:
            out.add(f"and {len(group) - most:,} more (-v lists them)", 4, "dim")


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
    if change.kind in ("create", "remove", "move"):
        return {"create": f"added: {new}", "remove": "removed", "move": f"moved from {old}"}[
            change.kind
        ]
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
    single = [c for c in changes if c.kind not in (*_PER_BINARY, "name", "tag")]
    for kind in dict.fromkeys(change.kind for change in single):
        group = [change for change in single if change.kind == kind]
        for change in group[:_MOST_CHANGES]:
            if kind == "copy":
                owner = f" (from {change.owner})" if change.owner else ""
                out.add(f"copied {change.file}{owner}", 4, hang=2)
            else:
                out.add(f"{change.file or ''} {_describe(change)}".strip(), 4, hang=2)
        if len(group) > _MOST_CHANGES:
            out.add(f"and {len(group) - _MOST_CHANGES:,} more (-v lists them)", 4, "dim")
    for kind, verb in _PER_BINARY.items():
        if files := {change.file for change in changes if change.kind == kind}:
            out.add(f"{verb} {counted(len(files), 'binary', 'binaries')}", 4)
    if all(change.kind == "tag" for change in changes):
        out.add("the tag, and nothing else", 4)


def _write_outcome(out: Lines, package: PackageReport, detail: Detail) -> None:
    rows = []
    if package.output_tags and package.output_tags != package.input_tags:
        rows.append(("tag", f"{' '.join(package.input_tags)} -> {' '.join(package.output_tags)}"))
    if package.status is Status.REPAIRED and package.input_size and package.output_size:
        rows.append(("size", f"{size(package.input_size)} -> {size(package.output_size)}"))
    if package.patchelf:
        rows.append(("tool", f"patchelf {package.patchelf.version}"))
        rows += [("", f"warning: {text}") for text in package.patchelf.warnings]
    if package.output:
        rows.append(("wrote" if package.changes else "copied", str(package.output)))
    elif detail.dry_run and package.output_size is not None:
        rows.append(("wrote", "nothing: this was a dry run"))
    if rows:
        out.add()
    for name, text in rows:
        out.add(f"{name:<6} {text}" if name else text, 2 if name else 9, hang=7 if name else 2)
