"""The Mach-O format, as the rest of wheelfix reads it."""

from wheelfix.formats.base import Format
from wheelfix.formats.macho.layout import read_layout
from wheelfix.formats.macho.reader import read_macho
from wheelfix.formats.macho.slices import read_slices
from wheelfix.host.source import Source
from wheelfix.model.binary import Binary

_SECTIONS_WITH_STRINGS = (b"__cstring", b"__const", b"__data")
_MOST_SECTIONS = 16


class MachOFormat(Format):
    """Parses macOS binaries, thin or fat, and finds the sections that hold their strings."""

    def read(self, source: Source, label: str) -> Binary | None:
        return read_macho(source, label)

    def string_ranges(self, source: Source, arch: str) -> list[tuple[int, int]]:
        for part in read_slices(source):
            if part.cpu.arch == arch and (layout := read_layout(part)):
                sections = (section for segment in layout.segments for section in segment.sections)
                wanted = [s for s in sections if s.offset and s.name in _SECTIONS_WITH_STRINGS]
                return [(part.offset + s.offset, s.memory.size) for s in wanted][:_MOST_SECTIONS]
        return []

    def string_references(self, source: Source, arch: str, offset: int, size: int) -> list[int]:
        from wheelfix.formats.macho.references import references_into

        for part in read_slices(source):
            if part.cpu.arch == arch and (layout := read_layout(part)):
                found = references_into(layout, offset - part.offset, size)
                return [part.offset + at for at in found]
        return []


FORMAT = MachOFormat()
