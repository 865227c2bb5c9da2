"""The register of systems: the only way from the core to one. Each is imported when first used."""

import posixpath
import struct
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wheelfix.errors import DamagedBinaryError
from wheelfix.host.source import BoundedSource, Source, open_source
from wheelfix.model.binary import Binary, Image, Part
from wheelfix.model.report import PackageReport, PatchelfInfo
from wheelfix.systems.base import Recogniser

if TYPE_CHECKING:
    from wheelfix.pipeline.run import Run
    from wheelfix.settings.options import Options


class Registration(NamedTuple):
    """What must be known of a system without importing it."""

    name: str
    magics: tuple[bytes, ...]  # how its binaries start
    platforms: tuple[str, ...]  # how its wheel tags and conda subdirs start
    plat_pattern: str  # what --plat may be
    policies: tuple[str, ...]  # the built-in ones for its wheels
    rules: str  # the package that has its own rules, and its checks for the common ones
    recogniser: Callable[[], Recogniser]
    # Set for a system whose programs travel as data in packages for any other, as pip's launchers
    # do: how the names of its libraries end.
    guest_libraries: tuple[str, ...] = ()
    # Of site-packages and of commands in a conda prefix, where they are the same for every Python.
    python_folders: tuple[str, str] | None = None


def _linux() -> Recogniser:
    from wheelfix.systems.linux.recogniser import LinuxRecogniser

    return LinuxRecogniser()


def _macos() -> Recogniser:
    from wheelfix.systems.macos.recogniser import MacRecogniser

    return MacRecogniser()


def _windows() -> Recogniser:
    from wheelfix.systems.windows.recogniser import WindowsRecogniser

    return WindowsRecogniser()


SYSTEMS = {
    entry.name: entry
    for entry in (
        Registration(
            name="Linux",
            magics=(b"\x7fELF",),
            platforms=("linux", "manylinux", "musllinux"),
            plat_pattern=(
                r"((many|musl)linux_\d{1,4}_\d{1,4}|manylinux(1|2010|2014)|linux)(_[a-z]\w+)?"
            ),
            policies=("manylinux", "musllinux"),
            rules="wheelfix.systems.linux.rules",
            recogniser=_linux,
        ),
        Registration(
            name="macOS",
            magics=(
                b"\xcf\xfa\xed\xfe",
                b"\xce\xfa\xed\xfe",
                b"\xfe\xed\xfa\xcf",
                b"\xfe\xed\xfa\xce",
                b"\xca\xfe\xba\xbe",
                b"\xca\xfe\xba\xbf",
            ),
            platforms=("macosx", "osx-"),
            plat_pattern=r"macosx_\d{1,4}_\d{1,4}_\w+",
            policies=("macos",),
            rules="wheelfix.systems.macos.rules",
            recogniser=_macos,
        ),
        Registration(
            name="Windows",
            magics=(b"MZ",),
            platforms=("win",),
            plat_pattern="win32|win_amd64|win_arm64",
            policies=("windows",),
            rules="wheelfix.systems.windows.rules",
            recogniser=_windows,
            guest_libraries=(".dll", ".pyd"),
            python_folders=("Lib/site-packages", "Scripts"),
        ),
    )
}
# The first is also the policy of a wheel that is for no system in particular.
WHEEL_POLICIES = tuple(policy for entry in SYSTEMS.values() for policy in entry.policies)
PLAT_PATTERN = "|".join(entry.plat_pattern for entry in SYSTEMS.values())
_MAGICS = tuple(magic for entry in SYSTEMS.values() for magic in entry.magics)


def looks_like_binary(head: bytes | bytearray) -> bool:
    return head.startswith(_MAGICS)


def is_software(path: str, head: bytes) -> bool:
    """Is it a binary, and more than a guest that may lie in any folder?"""
    for entry in SYSTEMS.values():
        if head.startswith(entry.magics):
            return not entry.guest_libraries or path.lower().endswith(entry.guest_libraries)
    return False


def is_a_guest(image: Image, of_system: str = "") -> bool:
    """With no system given: may it be one?"""
    entry = SYSTEMS.get(image.system)
    return bool(entry and entry.guest_libraries) and image.system != of_system


def _recogniser_of(head: bytes) -> Recogniser | None:
    for entry in SYSTEMS.values():
        if head.startswith(entry.magics):
            return entry.recogniser()
    return None


def read_binary(source: Source, label: str) -> Binary | None:
    """Return None for what no loader opens: text, object files, debug files, Java classes."""
    recogniser = _recogniser_of(source.read(0, min(4, source.size)))
    try:
        return recogniser.read(BoundedSource(source, label), label) if recogniser else None
    except DamagedBinaryError as error:
        raise DamagedBinaryError(f"{label} is a damaged binary: {error.problem}") from None
    except struct.error:
        raise DamagedBinaryError(f"{label} is a damaged binary: a table is cut short") from None


def read_binary_file(path: Path | str, label: str) -> Binary | None:
    with open_source(path) as source:
        return read_binary(source, label)


def parts_of(source: Source) -> list[Part]:
    """The code and data by which to compare binaries that have no build ID."""
    recogniser = _recogniser_of(source.read(0, min(4, source.size)))
    return recogniser.parts(source) if recogniser else []


def string_ranges(source: Source, arch: str) -> list[tuple[int, int]]:
    """The offset and size of each part of a binary that holds its strings, for one CPU."""
    recogniser = _recogniser_of(source.read(0, min(4, source.size)))
    return recogniser.string_ranges(source, arch) if recogniser else []


def string_references(source: Source, arch: str, offset: int, size: int) -> list[int]:
    """The offsets in a range of a binary's strings that its code or data points to."""
    recogniser = _recogniser_of(source.read(0, min(4, source.size)))
    return recogniser.string_references(source, arch, offset, size) if recogniser else []


def likely_ranges(first_block: bytes) -> list[tuple[int, int]]:
    """The offset and size of what a reader will probably ask for, in a file that starts so."""
    recogniser = _recogniser_of(first_block)
    return recogniser.likely_ranges(first_block) if recogniser else []


def shortened_names(file: str) -> list[str]:
    """For a report's labels: the forms of a binary's name, from the shortest."""
    from wheelfix.systems.unix import original_names, without_abi_suffix
    from wheelfix.systems.windows.names import without_long_hash, without_module_tag

    path = without_module_tag(without_abi_suffix(file))
    name = posixpath.basename(path)
    return [original_names(without_long_hash(name))[-1], name, path]


# The commands that belong to one system.

SITE_PLAT = "linux"  # what unmanylinuxize asks of --plat


def unmanylinuxize_one(run: "Run", wheel: Path) -> PackageReport:
    from wheelfix.systems.linux import site

    return site.unmanylinuxize_one(run, wheel)


def merge_two(run: "Run", first: Path, second: Path) -> PackageReport:
    from wheelfix.systems.macos import merge

    return merge.merge_two(run, first, second)


def examine_patchelf(options: "Options", scratch: Path) -> PatchelfInfo:
    from wheelfix.systems.linux.elf import doctor

    return doctor.examine_patchelf(options, scratch).info()
