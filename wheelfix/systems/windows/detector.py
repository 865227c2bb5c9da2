"""Recognise the platform tags and conda subdirs of Windows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from wheelfix.errors import UsageError
from wheelfix.formats.pe.names import TAGS
from wheelfix.model.package import Contents
from wheelfix.names import listing
from wheelfix.resolving.context.system import System
from wheelfix.systems.detector import SystemDetector
from wheelfix.systems.windows.system import Windows

if TYPE_CHECKING:
    from wheelfix.loadtest.environment import LoadTestEnv
    from wheelfix.planning.relinker import Relinker

_ARCHS = {tag: arch for arch, tag in TAGS.items()}
_ARCHS |= {"win-32": "x86", "win-64": "amd64", "win-arm64": "arm64"}


class WindowsDetector(SystemDetector):
    """Recognises packages for Windows, and creates the objects that handle them."""

    def claimed_archs(self, platforms: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_ARCHS[each] for each in platforms if each in _ARCHS))

    def asked_archs(self, plat: str) -> tuple[str, ...]:
        return self.claimed_archs([plat])

    def system(self, archs: tuple[str, ...], contents: Contents, plat: str) -> System:
        return Windows(archs, contents)

    def relinker(self) -> "Relinker":
        from wheelfix.systems.windows.relink import PeRelinker

        return PeRelinker()

    def load_test_env(self, system: System) -> "type[LoadTestEnv]":
        tags = listing(TAGS.get(arch, arch) for arch in system.archs)
        raise UsageError(
            f"--test cannot load a package for {tags}",
            "Leave out --test, --test-command and --test-cpu for it, and import it in your own "
            "tests.",
        )


DETECTOR = WindowsDetector()
