"""The Mach-O format, as the rest of wheelfix reads it."""

from wheelfix.formats.base import Format
from wheelfix.formats.macho.layout import Layout, read_layout
from wheelfix.formats.macho.reader import read_macho
from wheelfix.formats.macho.slices import read_slices
from wheelfix.formats.macho.strings import string_ranges
from wheelfix.host.source import Source
from wheelfix.model.binary import Binary


class MachOFormat(Format):
    """Parses macOS binaries, thin or fat, and finds the sections that hold their strings."""

    def read(self, source: Source, label: str, *, with_code: bool) -> Binary | None:
        return read_macho(source, label, with_code=with_code)

    def string_ranges(self, source: Source, arch: str) -> list[tuple[int, int]]:
        if not (layout := _layout_for(source, arch)):
            return []
        return [(layout.source.offset + offset, size) for offset, size in string_ranges(layout)]

    def string_references(self, source: Source, arch: str, offset: int, size: int) -> list[int]:
        from wheelfix.formats.macho.references import references_into

        if not (layout := _layout_for(source, arch)):
            return []
        start = layout.source.offset
        return [start + at for at in references_into(layout, offset - start, size)]


def _layout_for(source: Source, arch: str) -> Layout | None:
    for part in read_slices(source):
        if part.cpu.arch == arch and (layout := read_layout(part)):
            return layout
    return None


FORMAT = MachOFormat()
