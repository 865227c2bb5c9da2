"""The headers and sections of a PE file, and the bytes that an address stands for."""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.spans import Span
from wheelfix.formats.strings import names_at
from wheelfix.grouping import grouped
from wheelfix.host.source import Source, require_range, round_up

MACHINES = {0x14C: "x86", 0x8664: "amd64", 0xAA64: "arm64"}
SECTION = struct.Struct("<8s4I12xI")
_FILE_HEADER = struct.Struct("<4x2H2I4x2H")
_WIDE_BY_MAGIC = {0x10B: False, 0x20B: True}
_IS_IMAGE, _IS_DLL = 0x2, 0x2000
_USER_SUBSYSTEMS = (2, 3)  # windows and console. The rest are drivers and firmware
_BATCH_ROWS = 128

# Offsets from the PE signature.
SECTION_COUNT_AT, SYMBOL_TABLE_AT, _LINKER_AT, _ALIGNMENTS_AT = 6, 12, 26, 56
IMAGE_SIZE_AT, HEADERS_SIZE_AT, CHECKSUM_AT = 80, 84, 88

HOLDS_DATA, DISCARDABLE = 0x40, 0x0200_0000
EXECUTABLE, READABLE, WRITABLE = 0x2000_0000, 0x4000_0000, 0x8000_0000


class Table(IntEnum):
    """The indexes of the entries in a PE file's data directory."""

    EXPORTS = 0
    IMPORTS = 1
    RESOURCES = 2
    CERTIFICATE = 4  # its address is an offset in the file
    DEBUG = 6
    LOAD_CONFIG = 10
    BOUND_IMPORTS = 11
    DELAY_IMPORTS = 13
    DOT_NET = 14


class Section(NamedTuple):
    """A PE section header. Its address is relative to the image's base."""

    name: bytes
    virtual_size: int
    address: int
    file_size: int
    offset: int
    flags: int

    @property
    def memory(self) -> Span:
        """The range of relative addresses that the section takes."""
        return Span(self.address, self.address + max(self.virtual_size, self.file_size))


def is_pe_file(source: Source) -> bool:
    """Does a file that starts with MZ have a PE header for x86, x64 or ARM64?

    Many other files start so too: text, DOS programs, and PE files for other machines.
    """
    if source.size < 64:
        return False
    start = int.from_bytes(source.read(60, 4), "little")
    if start + 6 > source.size:
        return False
    signature, machine = struct.unpack("<4sH", source.read(start, 6))
    return signature == b"PE\0\0" and machine in MACHINES


def read_sections(source: Source) -> list[Section]:
    """Return a PE file's section headers, unchecked. The file's first bytes are enough."""
    start = int.from_bytes(source.read(60, 4), "little")
    _, count, _, _, optional_size, _ = _FILE_HEADER.unpack(source.read(start, _FILE_HEADER.size))
    rows = source.read(start + _FILE_HEADER.size + optional_size, count * SECTION.size)
    return [Section(*row) for row in SECTION.iter_unpack(rows)]


class Layout:
    """A PE file's headers and sections, and the mapping of its relative addresses to bytes.

    The file must pass `is_pe_file`. Raises DamagedBinaryError or struct.error.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.start = int.from_bytes(source.read(60, 4), "little")
        fields = _FILE_HEADER.unpack(source.read(self.start, _FILE_HEADER.size))
        machine, count, self.time_stamp, self.symbol_table, optional_size, self._flags = fields
        self.arch = MACHINES[machine]
        header = source.read(self.start, _FILE_HEADER.size + optional_size)
        (magic,) = struct.unpack_from("<H", header, _FILE_HEADER.size)
        if _WIDE_BY_MAGIC.get(magic) != (self.arch != "x86"):
            raise DamagedBinaryError("its optional header does not suit its machine")
        self.wide = _WIDE_BY_MAGIC[magic]
        self.linker: tuple[int, int] = struct.unpack_from("BB", header, _LINKER_AT)
        self.base: int = struct.unpack_from("<Q" if self.wide else "<4xI", header, 48)[0]
        self.section_alignment, self.file_alignment = struct.unpack_from(
            "<2I", header, _ALIGNMENTS_AT
        )
        self.headers_size: int
        self.image_size, self.headers_size, self.checksum, self._subsystem = struct.unpack_from(
            "<3IH", header, IMAGE_SIZE_AT
        )
        tables_at = 136 if self.wide else 120
        self._tables_at = self.start + tables_at
        table_count = min(16, struct.unpack_from("<I", header, tables_at - 4)[0])
        self._tables = [
            Span.sized(*struct.unpack_from("<2I", header, tables_at + 8 * number))
            for number in range(table_count)
        ]
        self.section_table = Span.sized(self.start + len(header), count * SECTION.size)
        self.sections = read_sections(source)
        self._require_sound_sections()
        headers = Section(b"", 0, 0, min(self.headers_size, source.size), 0, READABLE)
        self._mapped = [headers, *self.sections]
        self._addresses = [section.address for section in self._mapped]

    def _require_sound_sections(self) -> None:
        if self.section_alignment.bit_count() != 1 or self.file_alignment.bit_count() != 1:
            raise DamagedBinaryError("its alignment is no power of two")
        end = 0
        for section in self.sections:
            if section.file_size:
                require_range(self.source, section.offset, section.file_size)
            if section.address < end:
                raise DamagedBinaryError("its sections overlap, or are out of order")
            end = section.address + (section.virtual_size or section.file_size)
        if end > round_up(self.image_size, self.section_alignment):
            raise DamagedBinaryError("a section lies outside the size that its header states")

    @property
    def is_dll(self) -> bool:
        """Does the header mark the file as a DLL?"""
        return bool(self._flags & _IS_DLL)

    @property
    def is_windowed(self) -> bool:
        """Is the file built for the GUI subsystem, rather than the console?"""
        return bool(self._subsystem == _USER_SUBSYSTEMS[0])

    @property
    def is_user_mode(self) -> bool:
        """Is the file a DLL or an ordinary program, rather than a driver, firmware or object?"""
        return bool(self._flags & _IS_IMAGE) and (
            self._subsystem in _USER_SUBSYSTEMS or self.is_dll
        )

    @property
    def end_of_sections(self) -> int:
        """The file offset at which the sections end and the overlay (appended data) starts."""
        return max(s.offset + s.file_size for s in self._mapped if s.file_size or not s.address)

    def table(self, which: Table) -> Span:
        """Return the addresses of a table in the data directory, or Span(0, 0) if it is absent."""
        is_present = which < len(self._tables) and self._tables[which].start
        return self._tables[which] if is_present else Span(0, 0)

    def table_entry_at(self, which: Table) -> int:
        """Return the file offset of a table's entry in the data directory."""
        return self._tables_at + 8 * which

    def section_of(self, address: int) -> Section:
        """Return the section that holds an address. The headers count as a section."""
        section = self._mapped[max(0, bisect_right(self._addresses, address) - 1)]
        if not section.memory.holds(address):
            raise DamagedBinaryError(f"it refers to the address {address:#x}, outside its sections")
        return section

    def offset_of(self, address: int, size: int) -> int:
        """Return the file offset of a relative address.

        Raises DamagedBinaryError unless its section has `size` bytes in the file from there.
        """
        section = self.section_of(address)
        if address + size > section.address + section.file_size:
            raise DamagedBinaryError("a table runs past the end of its section")
        return section.offset + address - section.address

    def read(self, address: int, size: int) -> bytes:
        """Read exactly `size` bytes, starting at an address."""
        return self.source.read(self.offset_of(address, size), size) if size else b""

    def read_at_most(self, address: int, size: int) -> bytes:
        """Read `size` bytes starting at an address, or fewer if its section ends first."""
        section = self.section_of(address)
        return self.read(address, max(0, min(size, section.address + section.file_size - address)))

    def rows(self, address: int, row: struct.Struct) -> Iterator[tuple[Any, ...]]:
        """Yield the rows of a table of unknown length, from an address to its section's end."""
        while True:
            data = self.read_at_most(address, _BATCH_ROWS * row.size)
            yield from row.iter_unpack(data[: len(data) - len(data) % row.size])
            if len(data) < _BATCH_ROWS * row.size:
                return
            address += len(data)

    def names(self, addresses: Sequence[int]) -> list[str]:
        """Return the NUL-terminated name at each of these addresses."""
        if not addresses:
            return []
        section = self.section_of(min(addresses))
        if section.memory.holds(max(addresses)):
            offsets = [address - section.address for address in addresses]
            return names_at(self.source, section.offset, section.file_size, offsets)
        found: dict[int, str] = {}
        for alike in grouped(addresses, self.section_of).values():
            found.update(zip(alike, self.names(alike), strict=True))
        return [found[address] for address in addresses]
