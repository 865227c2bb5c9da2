"""The Mach-O format, as the rest of wheelfix reads it."""

from wheelfix.formats.base import Format
from wheelfix.formats.macho.reader import read_macho, string_ranges
from wheelfix.host.source import Source
from wheelfix.model.binary import Binary


class MachOFormat(Format):
    """Reads Mach-O files."""

    def read(self, source: Source, label: str) -> Binary | None:
        return read_macho(source, label)

    def string_ranges(self, source: Source, arch: str) -> list[tuple[int, int]]:
        return string_ranges(source, arch)


FORMAT = MachOFormat()
