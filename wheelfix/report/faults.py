"""Which findings a person is shown, and how they are counted: one cause is one fault."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from wheelfix.model.report import Finding, PackageReport, Severity, Status
from wheelfix.names import listing
from wheelfix.report.text import counted
from wheelfix.structures import structure

LABELS = ("error", "warning", "fixed", "unverified", "note")
_COMMANDS_THAT_REPAIR = ("repair", "unmanylinuxize")
# So few take hardly more room than their count, and bury nothing.
_MOST_FIXABLE_STATED = 2


@structure()
class Fault:
    """One problem, and every file that has it."""

    label: str
    rule: str
    problem: str
    remedy: str
    files: tuple[str, ...]  # empty where it is about the whole package
    package: str | None = None  # in an environment

    @property
    def count(self) -> int:
        return len(self.files) or 1


class Focus(NamedTuple):
    """A failed repair shows what blocks it, and counts the rest."""

    findings: Sequence[Finding]
    rest: str = ""  # as in "3 faults that the repair would fix and 1 warning"
    would_fix: Sequence[Fault] = ()  # stated without a remedy, and not counted in `rest`


def label(finding: Finding) -> str:
    if finding.fixed:
        return "fixed"
    if finding.unverified:
        return "unverified"
    return finding.severity.value


def faults(findings: Iterable[Finding], by_cause: bool = True) -> list[Fault]:
    """What is left to do comes first. Without `by_cause`, only equal problems are joined."""
    groups: dict[tuple[str, str, str, str, bool, str | None], list[Finding]] = {}
    for f in sorted(findings, key=lambda finding: LABELS.index(label(finding))):
        problem = f.cause if by_cause and f.cause else f.problem
        key = label(f), f.rule, problem, f.remedy, not f.file, f.package
        groups.setdefault(key, []).append(f)
    return list(map(_joined, groups.values()))


def _joined(alike: list[Finding]) -> Fault:
    first, files = alike[0], dict.fromkeys(finding.file for finding in alike)
    is_one_problem = all(finding.problem == first.problem for finding in alike)
    problem = first.problem if is_one_problem else first.cause
    named = tuple(filter(None, files))
    return Fault(label(first), first.rule, problem, first.remedy, named, first.package)


def by_package(findings: Sequence[Finding]) -> list[tuple[str, Sequence[Finding]]]:
    """Each with its heading, and the worst first. Only an environment has headings."""
    groups: dict[str | None, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.package, []).append(finding)
    if not any(groups):
        return [("", findings)]

    def rank(package: str | None) -> tuple[int, bool, str]:
        worst = min(LABELS.index(label(finding)) for finding in groups[package])
        return worst, package is None, (package or "").lower()

    return [(package or "(no package)", groups[package]) for package in sorted(groups, key=rank)]


def faults_by_rule(
    findings: Iterable[Finding], by_cause: bool = True
) -> dict[tuple[str, str], list[Fault]]:
    """The keys are a label and a rule."""
    groups: dict[tuple[str, str], list[Fault]] = {}
    for fault in faults(findings, by_cause):
        groups.setdefault((fault.label, fault.rule), []).append(fault)
    return groups


def subject(files: Sequence[str]) -> str:
    """What a fault's problem reads on from."""
    if len(files) > 3:
        return f"Each of {len(files):,} files ({listing(files, 2)})"
    if len(files) > 1:
        return f"Each of {listing(files)}"
    return files[0] if files else "The package"


def _blocks(finding: Finding) -> bool:
    return finding.severity is Severity.ERROR and not finding.fixable


def is_blocked(package: PackageReport, command: str) -> bool:
    is_failed_repair = command in _COMMANDS_THAT_REPAIR and package.status is Status.FAILED
    return is_failed_repair and any(map(_blocks, package.findings))


def focus(package: PackageReport, command: str) -> Focus:
    if not is_blocked(package, command):
        return Focus(package.findings)
    others = [finding for finding in package.findings if not _blocks(finding)]
    counts = _left_to_do(
        Counter(fault.label for fault in faults(f for f in others if not f.fixable))
    )
    fixable = faults(finding for finding in others if finding.fixable)
    stated = fixable if len(fixable) <= _MOST_FIXABLE_STATED else []
    if fixable and not stated:
        counts.insert(0, f"{counted(len(fixable), 'fault')} that the repair would fix")
    if notes := faults(f for f in others if label(f) == "note" and not f.fixable):
        counts.append(counted(len(notes), "note"))
    return Focus(list(filter(_blocks, package.findings)), listing(counts), stated)


def examined(package: PackageReport) -> str:
    return f"{counted(package.binaries_examined, 'binary', 'binaries')} examined"


def verdict(package: PackageReport, command: str, dry_run: bool = False) -> str:
    """The outcome in a few words, as in "repaired: 3 fixed, 1 warning left"."""
    if package.status is Status.ERROR:
        return "could not be processed"
    if is_blocked(package, command):
        count = len(faults(filter(_blocks, package.findings)))
        return f"failed: {counted(count, 'error blocks', 'errors block')} the repair"
    word = str(package.status)
    if dry_run and package.status is Status.REPAIRED:
        word = "would be repaired"
    if package.tested and package.status is not Status.FAILED:
        word += " and tested"
    counts = _counts(package.findings)
    return f"{word}: {', '.join(counts)}" if counts else word


def _counts(findings: Sequence[Finding]) -> list[str]:
    labels = Counter(fault.label for fault in faults(findings))
    counts = [f"{labels['fixed']:,} fixed"] if labels["fixed"] else []
    if labels["error"]:
        counts.append(counted(labels["error"], "error"))
        if 0 < (blocking := len(faults(filter(_blocks, findings)))) < labels["error"]:
            counts[-1] += f" ({blocking:,} not fixable, listed first)"
    return counts + _left_to_do(labels)


def _left_to_do(labels: Counter[str]) -> list[str]:
    counts = []
    if labels["warning"]:
        counts.append(counted(labels["warning"], "warning") + (" left" if labels["fixed"] else ""))
    if labels["unverified"]:
        counts.append(f"{labels['unverified']:,} unverified")
    return counts
