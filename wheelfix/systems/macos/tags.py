"""macOS platform tags."""

import re
from collections.abc import Collection
from typing import NamedTuple

_SLICES = {
    "universal2": ("x86_64", "arm64"),
    "intel": ("x86_64", "i386"),
    "fat": ("i386", "ppc"),
    "fat3": ("x86_64", "i386", "ppc"),
    "fat64": ("x86_64", "ppc64"),
    "universal": ("x86_64", "i386", "ppc", "ppc64"),
}
_FIRST_WITH_ARM64 = (11, 0)


def slices(name: str) -> tuple[str, ...]:
    """Return the CPUs that the last part of a tag stands for, such as two for universal2."""
    return _SLICES.get(name, (name,))


class MacTag(NamedTuple):
    """A parsed macosx platform tag: the oldest macOS version, and the CPUs."""

    version: tuple[int, int]
    archs: tuple[str, ...]

    def oldest_system(self, arch: str) -> tuple[int, int]:
        """Return the oldest macOS that the tag allows on this CPU: at least 11 on arm64."""
        return max(self.version, _FIRST_WITH_ARM64) if arch == "arm64" else self.version

    def __str__(self) -> str:
        name = next((k for k, v in _SLICES.items() if set(v) == set(self.archs)), self.archs[0])
        return f"macosx_{self.version[0]}_{self.version[1]}_{name}"


def parse_mac_tag(tag: str) -> MacTag | None:
    """Parse a tag such as macosx_11_0_arm64. Return None for any other kind of tag."""
    match = re.fullmatch(r"macosx_(\d{1,4})_(\d{1,4})_(\w+)", tag)
    return MacTag((int(match[1]), int(match[2])), slices(match[3])) if match else None


def tag_version(version: tuple[int, int]) -> tuple[int, int]:
    """Round a macOS version down to one that a tag can state: from 11 on, the major version."""
    return (version[0], 0) if version[0] >= 11 else version


def earned_tag(archs: Collection[str], minimums: Collection[tuple[str, tuple[int, int]]]) -> MacTag:
    """Return the oldest tag for `archs` that binaries with these (CPU, minimum macOS) pairs allow.

    It is never below 10.9, or 11.0 for arm64 alone.
    """
    floor = _FIRST_WITH_ARM64 if set(archs) == {"arm64"} else (10, 9)
    # Every arm64 Mac has macOS 11 or later, so an arm64 slice that needs only 11 does not raise a
    # universal2 tag.
    relevant = [
        tag_version(version)
        for arch, version in minimums
        if arch != "arm64" or tag_version(version) > _FIRST_WITH_ARM64
    ]
    return MacTag(max([*relevant, floor]), tuple(archs))
