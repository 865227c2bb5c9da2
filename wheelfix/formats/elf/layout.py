"""The headers of an ELF file, in both widths and byte orders."""

import struct
import sys
from array import array
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

from wheelfix.errors import DamagedBinaryError
from wheelfix.host.source import Source, round_up

ET_EXEC, ET_DYN = 2, 3
PF_X, PF_W, PF_R = 1, 2, 4
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_TLS = 1, 2, 4, 0x400
DF_1_NOOPEN, DF_1_NODEFLIB, DF_1_PIE = 0x40, 0x800, 0x08000000
SMALLEST_PAGE = 4096
_SHN_XINDEX = 0xFFFF


class PT(IntEnum):
    """The types of program header."""

    LOAD = 1
    DYNAMIC = 2
    INTERP = 3
    NOTE = 4
    PHDR = 6
    TLS = 7
    GNU_STACK = 0x6474E551
    GNU_RELRO = 0x6474E552
    GNU_PROPERTY = 0x6474E553


class SHT(IntEnum):
    """The types of section."""

    PROGBITS = 1
    SYMTAB = 2
    STRTAB = 3
    RELA = 4
    HASH = 5
    DYNAMIC = 6
    NOTE = 7
    NOBITS = 8
    REL = 9
    DYNSYM = 11
    RELR = 19
    GNU_HASH = 0x6FFFFFF6
    VERDEF = 0x6FFFFFFD
    VERNEED = 0x6FFFFFFE
    VERSYM = 0x6FFFFFFF


class DT(IntEnum):
    """The tags of dynamic entries."""

    NULL = 0
    NEEDED = 1
    PLTRELSZ = 2
    PLTGOT = 3
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    RELAENT = 9
    STRSZ = 10
    SYMENT = 11
    INIT = 12
    FINI = 13
    SONAME = 14
    RPATH = 15
    REL = 17
    RELSZ = 18
    RELENT = 19
    PLTREL = 20
    DEBUG = 21
    TEXTREL = 22
    JMPREL = 23
    INIT_ARRAY = 25
    FINI_ARRAY = 26
    INIT_ARRAYSZ = 27
    FINI_ARRAYSZ = 28
    RUNPATH = 29
    FLAGS = 30
    RELRSZ = 35
    RELR = 36
    RELRENT = 37
    CREL = 0x40000026
    ANDROID_REL = 0x6000000F
    ANDROID_RELA = 0x60000011
    ANDROID_RELR = 0x6FFFE000
    GNU_HASH = 0x6FFFFEF5
    VERSYM = 0x6FFFFFF0
    RELACOUNT = 0x6FFFFFF9
    RELCOUNT = 0x6FFFFFFA
    FLAGS_1 = 0x6FFFFFFB
    VERDEF = 0x6FFFFFFC
    VERDEFNUM = 0x6FFFFFFD
    VERNEED = 0x6FFFFFFE
    VERNEEDNUM = 0x6FFFFFFF
    AUXILIARY = 0x7FFFFFFD
    FILTER = 0x7FFFFFFF


# The dynamic entries whose value is the address of one of the loader's tables.
TABLE_TAGS = frozenset(
    {DT.HASH, DT.STRTAB, DT.SYMTAB, DT.RELA, DT.REL, DT.JMPREL, DT.RELR}
    | {DT.GNU_HASH, DT.VERSYM, DT.VERDEF, DT.VERNEED}
)
# For each table of relocations, the dynamic entry that gives its size in bytes.
RELOCATION_SIZES = {
    DT.RELA: DT.RELASZ,
    DT.REL: DT.RELSZ,
    DT.JMPREL: DT.PLTRELSZ,
    DT.RELR: DT.RELRSZ,
}
# An edit may drop these entries, which only let a loader apply the relocations faster.
HINT_TAGS = frozenset({DT.RELACOUNT, DT.RELCOUNT})
_TABLE_SECTIONS = frozenset(SHT) - {SHT.PROGBITS, SHT.NOBITS}
_UNTYPED_TABLES = (".interp", ".gnu.version")  # Go gives these tables no section type of their own


class Header(NamedTuple):
    """The ELF header, which starts the file."""

    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    program_offset: int
    section_offset: int
    flags: int
    size: int
    program_size: int
    program_count: int
    section_size: int
    section_count: int
    names_index: int


class ProgramHeader(NamedTuple):
    """An ELF program header, with its fields in the 64-bit order whatever the file's width."""

    type: int
    flags: int
    offset: int
    address: int
    physical: int
    file_size: int
    memory_size: int
    align: int


class Section(NamedTuple):
    """An ELF section header. `name` is an offset into the table of section names."""

    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int


class Codec:
    """Packs and unpacks ELF structures for one word size and byte order."""

    def __init__(self, ident: bytes) -> None:
        if ident[4] not in (1, 2) or ident[5] not in (1, 2):
            raise DamagedBinaryError("its header names no known word size or byte order")
        self.wide = ident[4] == 2
        self.order = "<" if ident[5] == 1 else ">"
        self.byte_order: Literal["little", "big"] = "little" if ident[5] == 1 else "big"
        word = "Q" if self.wide else "I"
        self.word_size = 8 if self.wide else 4
        self.word = struct.Struct(self.order + word)
        self.header = struct.Struct(f"{self.order}16sHHI3{word}I6H")
        self.program = struct.Struct(f"{self.order}II6{word}")
        self.section = struct.Struct(f"{self.order}II4{word}II2{word}")
        self.dynamic = struct.Struct(f"{self.order}2{word}")
        # This unpacks only a symbol's st_name, st_info and st_shndx.
        self.symbol = struct.Struct(self.order + ("IBxH16x" if self.wide else "I8xBxH"))

    def numbers(self, code: str, data: bytes) -> "array[int]":
        """Decode integers of this `array` type code, ignoring an incomplete one at the end."""
        values = array(code)
        values.frombytes(data[: len(data) & -values.itemsize])
        if self.byte_order != sys.byteorder:
            values.byteswap()
        return values

    def unpack_program(self, fields: tuple[int, ...]) -> ProgramHeader:
        """Make a program header from its raw fields, whose order differs in a 32-bit file."""
        return ProgramHeader._make(
            fields if self.wide else (fields[0], fields[6], *fields[1:6], fields[7])
        )

    def pack_program(self, header: ProgramHeader) -> bytes:
        """Encode a program header for this word size and byte order."""
        if self.wide:
            return self.program.pack(*header)
        return self.program.pack(header.type, *header[2:7], header.flags, header.align)


class Layout:
    """An ELF file's headers, parsed on first use, and the mapping of its addresses to bytes."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.codec = Codec(source.read(0, 16))
        self.header = Header(*self.codec.header.unpack(source.read(0, self.codec.header.size)))

    def _table(
        self, offset: int, count: int, size: int, row: struct.Struct
    ) -> list[tuple[int, ...]]:
        if not offset or not count:
            return []
        if size != row.size:
            raise DamagedBinaryError(f"a table of headers has entries of {size} bytes")
        return list(row.iter_unpack(self.source.read(offset, count * size)))

    @cached_property
    def programs(self) -> list[ProgramHeader]:
        """All program headers, in the order of their table."""
        h = self.header
        rows = self._table(h.program_offset, h.program_count, h.program_size, self.codec.program)
        return [self.codec.unpack_program(row) for row in rows]

    @cached_property
    def loads(self) -> list[ProgramHeader]:
        """The PT_LOAD headers, in the order of their table."""
        return [program for program in self.programs if program.type == PT.LOAD]

    def program(self, kind: PT) -> ProgramHeader | None:
        """Return the first program header of this type, or None."""
        return next((program for program in self.programs if program.type == kind), None)

    @cached_property
    def sections(self) -> list[Section]:
        """All section headers. The list is empty for a file that has none."""
        h, row = self.header, self.codec.section
        count = h.section_count
        # From 65,280 sections on, the count is in the size field of section 0.
        if not count and h.section_size == row.size and h.section_offset < self.source.size:
            count = sum(Section(*r).size for r in self._table(h.section_offset, 1, row.size, row))
        return [Section(*r) for r in self._table(h.section_offset, count, h.section_size, row)]

    @property
    def names_index(self) -> int:
        """The index of the section that holds the names of the sections."""
        is_elsewhere = self.header.names_index == _SHN_XINDEX and self.sections
        return self.sections[0].link if is_elsewhere else self.header.names_index

    @cached_property
    def named_sections(self) -> list[tuple[str, Section]]:
        """Each section's name and header."""
        names = b""
        if self.names_index < len(self.sections):
            table = self.sections[self.names_index]
            names = self.source.read(table.offset, table.size)
        return [
            (names[each.name : each.name + 128].partition(b"\0")[0].decode("latin-1"), each)
            for each in self.sections
        ]

    @property
    def has_debug_sections(self) -> bool:
        """Does the file have debug sections that strip would remove?

        A loaded one, such as Rust's .debug_gdb_scripts, survives stripping and does not count.
        """
        unloaded = (name for name, section in self.named_sections if not section.flags & SHF_ALLOC)
        return any(name.startswith((".debug_", ".zdebug_")) for name in unloaded)

    @cached_property
    def loaded_sections(self) -> list[tuple[str, Section]]:
        """The name and header of each section that is loaded into memory and is not empty."""
        return [(name, s) for name, s in self.named_sections if s.flags & SHF_ALLOC and s.size]

    @cached_property
    def program_sections(self) -> list[tuple[str, Section]]:
        """The loaded sections of code and data, without the tables that only the loader reads."""
        return [
            (name, section)
            for name, section in self.loaded_sections
            if section.type not in _TABLE_SECTIONS and not name.startswith(_UNTYPED_TABLES)
        ]

    @cached_property
    def dynamic(self) -> list[tuple[int, int]]:
        """The tag and value of each dynamic entry, up to DT_NULL."""
        program = self.program(PT.DYNAMIC)
        if program is None:
            return []
        row = self.codec.dynamic
        size = min(program.file_size, 1 << 20) // row.size * row.size
        entries = []
        for tag, value in row.iter_unpack(self.read_mapped(program.address, size)):
            if tag == DT.NULL:
                break
            entries.append((tag, value))
        return entries

    @cached_property
    def tags(self) -> dict[int, int]:
        """The values of the dynamic entries by tag. Of a repeated tag, the last value counts."""
        return dict(self.dynamic)

    @property
    def loads_by_address(self) -> list[ProgramHeader]:
        """The PT_LOAD headers, sorted by address."""
        return sorted(self.loads, key=lambda load: load.address)

    @property
    def headers_start(self) -> int | None:
        """The address at which the ELF header is loaded, as `__ehdr_start` gives it.

        None if it is not loaded, or if adding e_phoff to it does not lead to the program headers.
        """
        first, offset = self.loads[0], self.header.program_offset
        skews = (p.address - p.offset for p in self.loads if 0 <= offset - p.offset < p.file_size)
        return first.address if not first.offset and first.address in skews else None

    def load_at(self, address: int) -> ProgramHeader | None:
        """Return the PT_LOAD whose 4K pages include an address, or None if it is not mapped.

        Where two share a page, return the later one, which is mapped over the other.
        """
        for load in reversed(self.loads):
            start = load.address // SMALLEST_PAGE * SMALLEST_PAGE
            if start <= address < round_up(load.address + load.memory_size, SMALLEST_PAGE):
                return load
        return None

    def file_range(self, address: int) -> tuple[int, int]:
        """Return (an address's file offset, the bytes left in its segment from there).

        Raises DamagedBinaryError if no bytes of the file are loaded at the address.
        """
        # A later segment is mapped over an earlier one.
        for load in reversed(self.loads):
            if load.address <= address < load.address + load.file_size:
                skipped = address - load.address
                return load.offset + skipped, load.file_size - skipped
        # Whole pages are mapped, and old patchelf left tables in the rest of a segment's last one.
        for load in reversed(self.loads):
            end = round_up(load.address + load.file_size, SMALLEST_PAGE)
            if load.address <= address < end and load.file_size == load.memory_size:
                return load.offset + address - load.address, end - address
        raise DamagedBinaryError(f"it refers to the address {address:#x}, which it does not load")

    def address_of(self, offset: int) -> int | None:
        """Return the address at which a file offset is loaded, or None if it is not loaded."""
        for load in self.loads:
            if 0 <= offset - load.offset < load.file_size:
                return offset + load.address - load.offset
        return None

    def read_mapped(self, address: int, size: int) -> bytes:
        """Read exactly `size` bytes, starting at an address."""
        return self.source.read(self.file_range(address)[0], size) if size else b""

    def read_at_most(self, address: int, size: int) -> bytes:
        """Read `size` bytes starting at an address, or fewer if its segment ends first."""
        offset, available = self.file_range(address)
        return self.source.read(offset, min(size, available))
