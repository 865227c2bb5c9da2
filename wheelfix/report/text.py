"""Wording that every kind of report shares."""

import re

from wheelfix.model.report import PackageReport, Route, Severity, Status

ROUTES = {
    Route.OWN: "by its own search path",
    Route.INHERITED: "only by an inherited search path",
    Route.LOADED: "only because it is already loaded",
    Route.SYSTEM: "from the system",
    Route.DRIVER: "from the GPU driver",
    Route.EXCLUDED: "excluded",
    Route.ABSENT: "weak, and absent",
    Route.UNVERIFIED: "unverified",
    Route.SWAPPED: "to be swapped for the site's",
    Route.PYTHON: "libpython, which must not be linked",
    Route.UNREACHABLE: "unreachable",
    Route.EXTERNAL: "only on this machine",
    Route.MISSING: "not found",
}


def printable(text: object) -> str:
    """Names come from packages: control characters must not reach a terminal, a log or a page."""
    plain = str(text)
    if not plain.isprintable():
        plain = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in plain)
    # CI runners obey these anywhere in a line.
    return re.sub(r"##(?=(vso|teamcity)?\[)", r"#\\x23", plain)


def size(count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if abs(count) >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def counted(count: int, noun: str, plural: str = "") -> str:
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{count:,} {noun}"


def verdict(package: PackageReport, dry_run: bool = False) -> str:
    """The outcome in a few words, as in "repaired: 3 fixed, 1 warning left"."""
    if package.status is Status.ERROR:
        return "could not be processed"
    word = str(package.status)
    if dry_run and package.status is Status.REPAIRED:
        word = "would be repaired"
    if package.tested and package.status is not Status.FAILED:
        word += " and tested"
    counts = _finding_counts(package)
    return f"{word}: {', '.join(counts)}" if counts else word


def _finding_counts(package: PackageReport) -> list[str]:
    remaining = [finding for finding in package.findings if not finding.fixed]
    errors = [finding for finding in remaining if finding.severity is Severity.ERROR]
    warnings = sum(finding.severity is Severity.WARNING for finding in remaining)
    unverified = sum(finding.unverified for finding in package.findings)
    fixed = len(package.findings) - len(remaining)
    left = " left" if fixed else ""
    counts = []
    if fixed:
        counts.append(f"{fixed:,} fixed")
    if errors:
        text = counted(len(errors), "error") + left
        blocking = sum(not finding.fixable for finding in errors)
        if 0 < blocking < len(errors):
            text += f" ({blocking:,} not fixable, listed first)"
        counts.append(text)
    if warnings:
        counts.append(counted(warnings, "warning") + left)
    if unverified:
        counts.append(f"{unverified:,} unverified")
    return counts
