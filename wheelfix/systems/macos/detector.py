"""Recognise the platform tags and conda subdirs of macOS."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from wheelfix.model.package import Contents
from wheelfix.resolving.context.system import System
from wheelfix.systems.detector import SystemDetector
from wheelfix.systems.macos.system import MacOS
from wheelfix.systems.macos.tags import parse_mac_tag

if TYPE_CHECKING:
    from wheelfix.planning.relinker import Relinker

_CONDA_SUBDIRS = {"osx-64": "x86_64", "osx-arm64": "arm64"}


class MacDetector(SystemDetector):
    """Recognises packages for macOS, and creates the objects that handle them."""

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

    def relinker(self) -> "Relinker":
        from wheelfix.systems.apple.relink import MachORelinker

        return MachORelinker()


DETECTOR = MacDetector()
