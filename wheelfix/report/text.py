"""Wording that every kind of report shares."""

import re

from wheelfix.model.report import BinaryInfo, PackageReport, Route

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
# The start of a command that CI runners obey anywhere in a line of a log.
RUNNER_COMMAND = r"(?i)##(?=(vso|teamcity)?\[)"


def printable(text: object) -> str:
    """Return text with its control characters and CI runner commands escaped.

    Names come from packages, and must not act on a terminal, a log or a page.
    """
    plain = str(text)
    if not plain.isprintable():
        plain = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in plain)
    return re.sub(RUNNER_COMMAND, r"#\\x23", plain) if "##" in plain else plain


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return a count with its noun in the singular or the plural: "1 file", "2 files"."""
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{count:,} {noun}"


def gpus_served(subject: PackageReport | BinaryInfo) -> str:
    """List the targets of its kernels, as in "sm_80, sm_90, PTX compute_90". Empty if none."""
    if not subject.gpus:
        return ""
    from wheelfix.model.gpu_targets import described

    whole = described(target for target in subject.gpus if target not in subject.partial_gpus)
    partial = described(subject.partial_gpus)
    return "; ".join(filter(None, [whole, partial and f"only some kernels: {partial}"]))
