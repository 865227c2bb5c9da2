"""Work out the version and the requirements that a repaired wheel is to have."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from wheelfix.model.fixes import NarrowPythons, Pin
from wheelfix.model.package import Contents
from wheelfix.settings.options import Options
from wheelfix.settings.requirements import edited_requirements

if TYPE_CHECKING:
    from wheelfix.archives.wheel.outline import Outline


def wanted_version(wheel: "Contents | Outline", options: Options) -> str | None:
    """Return the version with the --local-version label added, or None to leave it as it is.

    It is None with no such option, if the label is there already, and for a pure wheel whose
    requirements stay the same, unless the options ask to label pure wheels.
    """
    if not options.local_version or has_label(wheel.version, options):
        return None
    is_pure = wheel.platforms == ("any",)
    if is_pure and not options.label_pure_wheels and wanted_requirements(wheel, options) is None:
        return None  # an unchanged pure wheel is the same for every site, so it needs no label
    return f"{wheel.version}{'.' if '+' in wheel.version else '+'}{_label(options)}"


def has_label(version: str, options: Options) -> bool:
    """Does the version already end with the --local-version label?"""
    local = version.partition("+")[2]
    return bool(local) and f".{local}".endswith(f".{_label(options)}")


def _label(options: Options) -> str:
    return re.sub(r"[-_]", ".", options.local_version or "").lower()


def wanted_interpreters(
    platforms: Sequence[str], fixes: Sequence[NarrowPythons]
) -> tuple[str, ...] | None:
    """Return the Python and ABI tags for the CPythons that all the fixes leave, or None."""
    if not fixes:
        return None
    minors = sorted(frozenset.intersection(*(fix.minors for fix in fixes)))
    # A file name cannot pair each of several versions with its own ABI, and pip takes no ABI with
    # the platform `any`.
    abi = f"cp3{minors[0]}" if len(minors) == 1 and "any" not in platforms else "none"
    return tuple(f"cp3{minor}-{abi}" for minor in minors) or None


def wanted_requirements(
    wheel: "Contents | Outline", options: Options, pins: Sequence[Pin] = ()
) -> tuple[str, ...] | None:
    """Return the requirements as the options and `pins` edit them, or None if they stay."""
    pinned = {pin.old: pin.new for pin in pins}
    edited = (pinned.get(text, text) for text in edited_requirements(wheel.requirements, options))
    wanted = (*edited, *sorted({pin.new for pin in pins if not pin.old}))
    return None if sorted(wanted) == sorted(wheel.requirements) else wanted
