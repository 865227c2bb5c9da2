"""Wording that every kind of report shares."""

import re
from collections import Counter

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
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def verdict(package: PackageReport, dry_run: bool = False) -> str:
    """The outcome in a few words, as in "repaired: 3 fixed, 1 warning left"."""
    if package.status is Status.ERROR:
        return "could not be processed"
    left = Counter(finding.severity for finding in package.findings if not finding.fixed)
    fixed = sum(finding.fixed for finding in package.findings)
    unverified = sum(finding.unverified for finding in package.findings)
    parts = [f"{fixed:,} fixed"] * bool(fixed)
    for severity in (Severity.ERROR, Severity.WARNING):
        parts += [counted(left[severity], severity) + " left" * bool(fixed)] * bool(left[severity])
    errors = [f for f in package.findings if f.severity is Severity.ERROR and not f.fixed]
    if 0 < (blocking := sum(not finding.fixable for finding in errors)) < len(errors):
        parts[bool(fixed)] += f" ({blocking:,} not fixable, listed first)"
    parts += [f"{unverified:,} unverified"] * bool(unverified)
    word = "would be repaired" if dry_run and package.status is Status.REPAIRED else package.status
    return f"{word}: {', '.join(parts)}" if parts else str(word)
