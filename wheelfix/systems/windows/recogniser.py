"""Tell Windows' files and tags."""

from collections.abc import Sequence

from wheelfix.host.source import Source
from wheelfix.model.binary import Binary
from wheelfix.model.package import Contents
from wheelfix.systems.base import Recogniser, System
from wheelfix.systems.windows.names import TAGS
from wheelfix.systems.windows.pe.layout import Layout
from wheelfix.systems.windows.pe.reader import read_pe, string_ranges
from wheelfix.systems.windows.pe.strings import references_into

_ARCHS = {tag: arch for arch, tag in TAGS.items()}
_ARCHS |= {"win-32": "x86", "win-64": "amd64", "win-arm64": "arm64"}


class WindowsRecogniser(Recogniser):
    def read(self, source: Source, label: str) -> Binary | None:
        return read_pe(source, label)

    def string_ranges(self, source: Source, arch: str) -> list[tuple[int, int]]:
        return string_ranges(source)

    def string_references(self, source: Source, arch: str, offset: int, size: int) -> list[int]:
        return references_into(Layout(source), offset, size)

    def claimed_archs(self, platforms: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_ARCHS[each] for each in platforms if each in _ARCHS))

    def asked_archs(self, plat: str) -> tuple[str, ...]:
        return self.claimed_archs([plat])

    def system(self, archs: tuple[str, ...], contents: Contents, plat: str) -> System:
        # Packages for other systems hold PE files too, and have no use for the rest.
        from wheelfix.systems.windows.system import Windows

        return Windows(archs, contents)
