"""Tell macOS's files and tags."""

from collections.abc import Sequence

from wheelfix.host.source import Source
from wheelfix.model.binary import Binary
from wheelfix.model.package import Contents
from wheelfix.systems.base import Recogniser, System
from wheelfix.systems.macos.macho.reader import read_macho, string_ranges
from wheelfix.systems.macos.system import MacOS
from wheelfix.systems.macos.tags import parse_mac_tag

_CONDA_SUBDIRS = {"osx-64": "x86_64", "osx-arm64": "arm64"}


class MacRecogniser(Recogniser):
    def read(self, source: Source, label: str) -> Binary | None:
        return read_macho(source, label)

    def string_ranges(self, source: Source, arch: str) -> list[tuple[int, int]]:
        return string_ranges(source, arch)

    def claimed_archs(self, platforms: Sequence[str]) -> tuple[str, ...]:
        archs: list[str] = []
        for platform in platforms:
            if tag := parse_mac_tag(platform):
                archs += tag.archs
            elif platform in _CONDA_SUBDIRS:
                archs.append(_CONDA_SUBDIRS[platform])
        return tuple(dict.fromkeys(archs))

    def system(self, archs: tuple[str, ...], contents: Contents, plat: str) -> System:
        return MacOS(archs)
