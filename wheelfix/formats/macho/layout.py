"""Where things are in one Mach-O slice: header, load commands, segments and signature."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.macho.slices import THIN_MAGICS, Cpu, Slice, magic_of
from wheelfix.formats.spans import Span
from wheelfix.host.source import require_range

MH_EXECUTE, MH_DYLIB, MH_BUNDLE = 2, 6, 8
SIGNATURE_COMMAND_BYTES, UUID_COMMAND_BYTES = 16, 24


class LC(IntEnum):
    """The kinds of load command."""

    SEGMENT = 0x1
    SYMTAB = 0x2
    UNIXTHREAD = 0x5
    DYSYMTAB = 0xB
    LOAD_DYLIB = 0xC
    ID_DYLIB = 0xD
    LOAD_DYLINKER = 0xE
    LOAD_WEAK_DYLIB = 0x80000018
    SEGMENT_64 = 0x19
    UUID = 0x1B
    RPATH = 0x8000001C
    CODE_SIGNATURE = 0x1D
    SEGMENT_SPLIT_INFO = 0x1E
    REEXPORT_DYLIB = 0x8000001F
    LAZY_LOAD_DYLIB = 0x20
    DYLD_INFO = 0x22
    DYLD_INFO_ONLY = 0x80000022
    LOAD_UPWARD_DYLIB = 0x80000023
    VERSION_MIN_MACOSX = 0x24
    VERSION_MIN_IPHONEOS = 0x25
    FUNCTION_STARTS = 0x26
    MAIN = 0x80000028
    DATA_IN_CODE = 0x29
    DYLIB_CODE_SIGN_DRS = 0x2B
    VERSION_MIN_TVOS = 0x2F
    VERSION_MIN_WATCHOS = 0x30
    BUILD_VERSION = 0x32
    DYLD_EXPORTS_TRIE = 0x80000033
    DYLD_CHAINED_FIXUPS = 0x80000034


# For each command that lists tables as (offset, size) pairs, how many pairs it has.
_TABLE_COUNTS = {
    LC.DYLD_INFO: 5,
    LC.DYLD_INFO_ONLY: 5,
    LC.SEGMENT_SPLIT_INFO: 1,
    LC.FUNCTION_STARTS: 1,
    LC.DATA_IN_CODE: 1,
    LC.DYLIB_CODE_SIGN_DRS: 1,
    LC.DYLD_EXPORTS_TRIE: 1,
    LC.DYLD_CHAINED_FIXUPS: 1,
}
_ZERO_FILLED = (0x1, 0xC, 0x12)  # section types
_MOST_COMMAND_BYTES = 4 << 20
_SMALLEST_PAGE = 4096
_MACOS = 1


class Command(NamedTuple):
    """A Mach-O load command, as raw bytes."""

    kind: int
    data: bytes  # all of it, with its kind and size
    order: str

    def fields(self, layout: str, offset: int = 8) -> tuple[int, ...]:
        """Unpack the struct format `layout` at an offset in the command.

        The default offset skips the command's first two fields, cmd and cmdsize.
        """
        try:
            return struct.unpack_from(self.order + layout, self.data, offset)
        except struct.error:
            raise DamagedBinaryError(f"its load command {self.kind:#x} is cut short") from None


class Section(NamedTuple):
    """A section of a Mach-O segment."""

    name: bytes
    memory: Span
    offset: int  # zero where it has no bytes in the file


class Segment(NamedTuple):
    """A Mach-O segment, with its sections and the load command that describes it."""

    name: bytes
    memory: Span
    file: Span
    rights: int  # initprot, the permissions that it is first mapped with
    flags: int
    sections: tuple[Section, ...]
    command: Command


class Layout:
    """The header, load commands and segments of a Mach-O slice, checked for consistency."""

    def __init__(self, source: Slice) -> None:
        self.source = source
        self.order, self.wide = THIN_MAGICS[magic_of(source)]
        self.header = source.read(0, 32 if self.wide else 28)
        cpu_type, subtype, self.file_type, count, size, self.flags = struct.unpack_from(
            f"{self.order}6I", self.header, 4
        )
        self.cpu = Cpu(cpu_type, subtype)
        self._check_header(size)
        self.commands = list(self._split(source.read(len(self.header), size), count))
        self.commands_end = len(self.header) + size
        self.segments = [self._segment(c) for c in self.all(LC.SEGMENT, LC.SEGMENT_64)]
        signature = self.only(LC.CODE_SIGNATURE)
        self.signature = Span.sized(*signature.fields("2I")) if signature else None
        self.content_start = self._check_contents()  # load commands may grow up to here

    @property
    def must_be_signed(self) -> bool:
        """Must an edit sign the slice? It must if the slice was signed, or is for arm64."""
        return self.signature is not None or self.cpu.arch.startswith("arm64")

    @cached_property
    def sdk(self) -> tuple[int, int]:
        """The version of the macOS SDK that the slice was built with, or (0, 0) if not stated."""
        stated = (command.fields("3I") for command in self.all(LC.BUILD_VERSION))
        found = [sdk for platform, _, sdk in stated if platform == _MACOS]
        found += (command.fields("2I")[1] for command in self.all(LC.VERSION_MIN_MACOSX))
        version = max(found, default=0)
        return version >> 16, version >> 8 & 0xFF

    @property
    def signature_bounds(self) -> Span:
        """The range of the signature, or an empty range at the slice's end if there is none."""
        return self.signature or Span(self.source.size, self.source.size)

    def all(self, *kinds: int) -> list[Command]:
        """Return the load commands of these kinds, in the file's order."""
        return [command for command in self.commands if command.kind in kinds]

    def only(self, kind: LC) -> Command | None:
        """Return the one load command of this kind, or None. Two raise DamagedBinaryError."""
        found = self.all(kind)
        if len(found) > 1:
            raise DamagedBinaryError(f"it has more than one LC_{kind.name}")
        return found[0] if found else None

    def segment(self, name: bytes) -> Segment | None:
        """Return the first segment with this name, or None."""
        return next((segment for segment in self.segments if segment.name == name), None)

    def _check_header(self, command_bytes: int) -> None:
        arch = self.source.cpu.arch
        if self.cpu.arch != arch:
            raise DamagedBinaryError(f"its {arch} slice holds code for {self.cpu.arch}")
        if self.cpu.wide != self.wide:
            raise DamagedBinaryError(f"its header has the wrong width for {arch}")
        if self.source.offset % _SMALLEST_PAGE:
            raise DamagedBinaryError(f"its {arch} slice does not start on a page")
        if command_bytes > _MOST_COMMAND_BYTES:
            raise DamagedBinaryError(f"it claims {command_bytes} bytes of load commands")

    def _split(self, table: bytes, count: int) -> Iterator[Command]:
        offset = 0
        for index in range(count):
            if offset + 8 > len(table):
                raise DamagedBinaryError(f"it claims {count} load commands, and has {index}")
            kind, size = struct.unpack_from(f"{self.order}2I", table, offset)
            fits = 8 <= size <= len(table) - offset
            if not fits or size % 4:
                raise DamagedBinaryError(f"its load command {index} has the impossible size {size}")
            yield Command(kind, table[offset : offset + size], self.order)
            offset += size

    def _segment(self, command: Command) -> Segment:
        if (command.kind == LC.SEGMENT_64) != self.wide:
            raise DamagedBinaryError("it mixes 32-bit and 64-bit segments")
        head, row = ("4Q4x3I", "32x2QI12xI12x") if self.wide else ("4I4x3I", "32x3I12xI8x")
        address, memory_size, offset, file_size, rights, count, flags = command.fields(head, 24)
        first, step = 24 + struct.calcsize(f"={head}"), struct.calcsize(f"={row}")
        sections = []
        for start in range(first, first + count * step, step):
            section_address, size, at, kind = command.fields(row, start)
            is_in_file = size > 0 and kind & 0xFF not in _ZERO_FILLED
            name = command.data[start : start + 16].partition(b"\0")[0]
            sections.append(
                Section(name, Span.sized(section_address, size), at if is_in_file else 0)
            )
        return Segment(
            command.data[8:24].partition(b"\0")[0],
            Span.sized(address, memory_size),
            Span.sized(offset, file_size),
            rights,
            flags,
            tuple(sections),
            command,
        )

    def _tables(self) -> Iterator[Span]:
        """Yield the range of each table in __LINKEDIT, other than the signature."""
        for command in self.commands:
            if command.kind == LC.SYMTAB:
                symbols, count, strings, size = command.fields("4I")
                yield Span.sized(symbols, count * (16 if self.wide else 12))
                yield Span.sized(strings, size)
            elif command.kind == LC.DYSYMTAB:
                for position, entry_bytes in ((56, 4), (64, 8), (72, 8)):
                    offset, count = command.fields("2I", position)
                    yield Span.sized(offset, count * entry_bytes)
            elif command.kind in _TABLE_COUNTS:
                for index in range(_TABLE_COUNTS[LC(command.kind)]):
                    yield Span.sized(*command.fields("2I", 8 + 8 * index))

    def _check_contents(self) -> int:
        """Return the offset of the first code or data after the load commands.

        Raises DamagedBinaryError if the contents overlap the commands or the signature, or lie
        outside the slice.
        """
        mapped = [segment for segment in self.segments if segment.file.size]
        tables = [table for table in self._tables() if table.size]
        for span in [segment.file for segment in mapped] + tables:
            require_range(self.source, span.start, span.size)
        if not mapped:
            raise DamagedBinaryError("it has no segments")
        start = _start_of_contents(mapped, tables)
        if start < self.commands_end:
            raise DamagedBinaryError("its load commands overlap its code")
        if self.signature:
            require_range(self.source, self.signature.start, self.signature.size)
            if self.signature.start < max(start, _end_of_contents(mapped, tables)):
                raise DamagedBinaryError("its code signature overlaps its contents")
        return start


def _start_of_contents(segments: list[Segment], tables: list[Span]) -> int:
    starts = [table.start for table in tables]
    for segment in segments:
        # The segment that starts the file holds the header too.
        starts.append(segment.file.start or segment.file.end)
        starts += (section.offset for section in segment.sections if section.offset)
    return min(starts)


def _end_of_contents(segments: list[Segment], tables: list[Span]) -> int:
    ends = [table.end for table in tables]
    for segment in segments:
        # __LINKEDIT holds the signature too, so only its tables count.
        ends.append(segment.file.start if segment.name == b"__LINKEDIT" else segment.file.end)
    return max(ends)


def read_layout(source: Slice) -> Layout | None:
    """Parse a slice. Return None if dyld never loads it: an object file, archive or debug data."""
    if magic_of(source) not in THIN_MAGICS:
        return None
    order, _ = THIN_MAGICS[magic_of(source)]
    (file_type,) = struct.unpack(f"{order}I", source.read(12, 4))
    return Layout(source) if file_type in (MH_EXECUTE, MH_DYLIB, MH_BUNDLE) else None
