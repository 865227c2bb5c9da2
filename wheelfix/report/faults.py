"""Merge findings with one cause into one Fault, and choose and count those that a report shows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model.report import Finding, PackageReport, Severity, Status
from wheelfix.names import listing
from wheelfix.report.text import counted
from wheelfix.structures import structure

LABELS = ("error", "warning", "fixed", "unverified", "note")
_COMMANDS_THAT_REPAIR = ("repair", "unmanylinuxize")
# A failed repair lists its fixable faults if there are at most this many, and otherwise only counts
# them.
_MOST_FIXABLE_STATED = 2


@structure()
class Fault:
    """One problem as a report lists it: the findings of one rule, merged across their files."""

    label: str
    rule: str
    problem: str
    remedy: str
    files: tuple[str, ...]  # empty where it is about the whole package
    package: str | None = None  # the installed package, if the input is an environment

    @property
    def count(self) -> int:
        """The number of files that have the problem, or 1 if it is about the whole package."""
        return len(self.files) or 1


class Focus(NamedTuple):
    """The findings to show in full, and a phrase that counts those which are left out.

    A repair that failed on errors which it cannot fix shows only those in full. Its other findings
    are counted in `rest`, or listed briefly in `would_fix`.
    """

    findings: Sequence[Finding]
    rest: str = ""  # as in "3 faults that the repair would fix and 1 warning"
    would_fix: Sequence[Fault] = ()  # stated without a remedy, and not counted in `rest`


def label(finding: Finding) -> str:
    """Return the word that a finding is listed under: "fixed", "unverified" or its severity."""
    if finding.fixed:
        return "fixed"
    if finding.unverified:
        return "unverified"
    return finding.severity.value


def faults(findings: Iterable[Finding], by_cause: bool = True) -> list[Fault]:
    """Merge findings that differ only in their file into Faults, errors and warnings first.

    With `by_cause`, findings whose texts differ are merged too if their `cause` is the same.
    """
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
    """Group findings under a heading for each package of an environment, with the worst first.

    Any other input has one group, with an empty heading.
    """
    groups = grouped(findings, lambda finding: finding.package)
    if not any(groups):
        return [("", findings)]

    def rank(package: str | None) -> tuple[int, bool, str]:
        worst = min(LABELS.index(label(finding)) for finding in groups[package])
        return worst, package is None, (package or "").lower()

    return [(package or "(no package)", groups[package]) for package in sorted(groups, key=rank)]


def faults_by_rule(
    findings: Iterable[Finding], by_cause: bool = True
) -> dict[tuple[str, str], list[Fault]]:
    """Merge findings that differ only in their file, and group them by (label, rule name).

    A label is a severity, "fixed" or "unverified". With `by_cause`, findings whose texts differ are
    merged too if their `cause` is the same.
    """
    return grouped(faults(findings, by_cause), lambda fault: (fault.label, fault.rule))


def subject(files: Sequence[str]) -> str:
    """Return a sentence's subject for these files: a name, "Each of ..." or "The package"."""
    if len(files) > 3:
        return f"Each of {len(files):,} files ({listing(files, 2)})"
    if len(files) > 1:
        return f"Each of {listing(files)}"
    return files[0] if files else "The package"


def _blocks(finding: Finding) -> bool:
    return finding.severity is Severity.ERROR and not finding.fixable


def is_blocked(package: PackageReport, command: str) -> bool:
    """Return whether this is a repair that failed on an error which it cannot fix."""
    is_failed_repair = command in _COMMANDS_THAT_REPAIR and package.status is Status.FAILED
    return is_failed_repair and any(map(_blocks, package.findings))


def focus(package: PackageReport, command: str) -> Focus:
    """Choose which of a package's findings a report shows in full.

    Normally that is all of them. If a repair failed on errors that it cannot fix, it is only those
    errors. The other findings are then counted in `rest`, or listed briefly in `would_fix`.
    """
    if not is_blocked(package, command):
        return Focus(package.findings)
    fixable = faults(finding for finding in package.findings if finding.fixable)
    others = faults(f for f in package.findings if not f.fixable and not _blocks(f))
    labels = Counter(fault.label for fault in others)
    counts = _left_to_do(labels)
    stated = fixable if len(fixable) <= _MOST_FIXABLE_STATED else []
    if fixable and not stated:
        counts.insert(0, f"{counted(len(fixable), 'fault')} that the repair would fix")
    if labels["note"]:
        counts.append(counted(labels["note"], "note"))
    return Focus(list(filter(_blocks, package.findings)), listing(counts), stated)


def examined(package: PackageReport) -> str:
    """Return the phrase "N binaries examined" for a package."""
    return f"{counted(package.binaries_examined, 'binary', 'binaries')} examined"


def verdict(package: PackageReport, command: str, dry_run: bool = False) -> str:
    """Return a package's outcome in a few words, such as "repaired: 3 fixed, 1 warning left"."""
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
    """Return phrases such as "2 warnings left" and "1 unverified", from the counts by label."""
    counts = []
    if labels["warning"]:
        counts.append(counted(labels["warning"], "warning") + (" left" if labels["fixed"] else ""))
    if labels["unverified"]:
        counts.append(f"{labels['unverified']:,} unverified")
    return counts
