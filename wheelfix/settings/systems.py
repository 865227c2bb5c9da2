"""The table of target systems: what must be known of each without importing its code."""

from collections.abc import Sequence
from typing import NamedTuple

from wheelfix.model.binary import Image, Role


class SystemInfo(NamedTuple):
    """The facts about one target system that are needed without importing its code."""

    name: str  # as messages spell it
    folder: str  # in wheelfix/systems/
    format: str  # of its binaries: a folder in wheelfix/formats/
    platforms: tuple[str, ...]  # how its wheel tags and conda subdirs start
    plat_pattern: str  # what --plat may be
    policies: tuple[str, ...]  # the built-in ones for its wheels
    # A conda prefix's site-packages and scripts folders, if they are the same for every Python.
    python_folders: tuple[str, str] | None = None


_SYSTEMS = (
    SystemInfo(
        name="Linux",
        folder="linux",
        format="elf",
        platforms=("linux", "manylinux", "musllinux"),
        plat_pattern=r"((many|musl)linux_\d{1,4}_\d{1,4}|manylinux(1|2010|2014)|linux)(_[a-z]\w+)?",
        policies=("manylinux", "musllinux"),
    ),
    SystemInfo(
        name="macOS",
        folder="macos",
        format="macho",
        platforms=("macosx", "osx-"),
        plat_pattern=r"macosx_\d{1,4}_\d{1,4}_\w+",
        policies=("macos",),
    ),
    SystemInfo(
        name="Windows",
        folder="windows",
        format="pe",
        platforms=("win",),
        plat_pattern="win32|win_amd64|win_arm64",
        policies=("windows",),
        python_folders=("Lib/site-packages", "Scripts"),
    ),
)
SYSTEMS = {info.name: info for info in _SYSTEMS}
# The first of these policies is also the default for a wheel that is for no particular system.
WHEEL_POLICIES = tuple(policy for info in _SYSTEMS for policy in info.policies)
PLAT_PATTERN = "|".join(info.plat_pattern for info in _SYSTEMS)


def systems_named_by(platforms: Sequence[str]) -> list[SystemInfo]:
    """Return the systems that any of these wheel tags or conda subdirs is for."""
    return [info for info in _SYSTEMS if any(p.startswith(info.platforms) for p in platforms)]


def default_system(file_format: str) -> SystemInfo:
    """Return the system to assume for a binary format when no tag names one: Linux for "elf"."""
    return next(info for info in _SYSTEMS if info.format == file_format)


def fixed_python_folders(subdirs: Sequence[str], images: Sequence[Image]) -> tuple[str, str] | None:
    """Return ("Lib/site-packages", "Scripts") for a Windows conda package, and otherwise None.

    On other systems these folders depend on the Python version. The system is that of the first
    subdir that names one, or else that of the package's modules and libraries.
    """
    for subdir in subdirs:
        if named := systems_named_by([subdir]):
            return named[0].python_folders
    formats = {image.format for image in images if image.role is not Role.EXECUTABLE}
    return default_system(formats.pop()).python_folders if len(formats) == 1 else None
