"""Wording that every kind of report shares."""

from wheelfix.model.report import Route
from wheelfix.patterns import lazy_pattern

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
# The start of what CI runners obey anywhere in a line.
RUNNER_COMMAND = lazy_pattern(r"(?i)##(?=(vso|teamcity)?\[)")


def printable(text: object) -> str:
    """Names come from packages: control characters must not reach a terminal, a log or a page."""
    plain = str(text)
    if not plain.isprintable():
        plain = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in plain)
    return RUNNER_COMMAND.sub(r"#\\x23", plain)


def size(count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if abs(count) >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def counted(count: int, noun: str, plural: str = "") -> str:
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{count:,} {noun}"
