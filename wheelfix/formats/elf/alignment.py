"""Realign the ELF segments that an old patchelf misplaced. Code and data never move."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.elf.layout import DT, PT, SHF_ALLOC, SHT, TABLE_TAGS, Layout, ProgramHeader
from wheelfix.formats.elf.pages import Damage, damage_to, worst_damage
from wheelfix.formats.elf.reader import segments
from wheelfix.host.os_calls import write_at
from wheelfix.host.source import FileSource, chunks, round_up

_MOST_PADDING = 64 << 20


def realign_segments(path: Path, page: int) -> None:
    """Fix, in place, the segments of an ELF file that are misaligned for this page size.

    The file is left alone if that would mean moving a segment of code or data, as when it was
    linked for smaller pages. Only a linker can move those.
    """
    with open(path, "r+b", buffering=0) as file:
        # Each round realigns one segment, and moving one may leave the next misaligned.
        for _ in range(2 * len(layout_of(file).loads)):
            layout = layout_of(file)
            found = segments(layout)
            if worst_damage(found, page) in (Damage.NONE, Damage.LINKED_FOR_SMALL_PAGES):
                return
            for index, load in enumerate(layout.loads_by_address):
                damage = damage_to(found, index, page)
                if damage is not Damage.NONE:
                    write_programs(file, layout, _realign(file, layout, load, damage, page))
                    break


def layout_of(file: BinaryIO) -> Layout:
    """Parse the headers of an ELF file that is already open."""
    return Layout(FileSource(file.fileno(), 0, os.fstat(file.fileno()).st_size))


def write_programs(file: BinaryIO, layout: Layout, programs: list[ProgramHeader]) -> None:
    """Overwrite the file's ELF header with `layout.header`, and its program headers with these.

    The PT_LOADs are written in the order of their addresses.
    """
    # Loaders want the PT_LOADs in the order of their addresses.
    loads = iter(sorted((p for p in programs if p.type == PT.LOAD), key=lambda p: p.address))
    ordered = (next(loads) if program.type == PT.LOAD else program for program in programs)
    write_at(file, 0, layout.codec.header.pack(*layout.header))
    write_at(file, layout.header.program_offset, b"".join(map(layout.codec.pack_program, ordered)))


def _realign(
    file: BinaryIO, layout: Layout, load: ProgramHeader, damage: Damage, page: int
) -> list[ProgramHeader]:
    """Fix one segment's alignment, moving it if need be, and return the new program headers."""
    if damage is Damage.ALIGNMENT_FIELD:
        return [p._replace(align=page) if p is load else p for p in layout.programs]
    move = _Move(layout, load, page, keep_address=damage is Damage.OFFSET)
    position = move.offset(load.offset)
    for chunk in chunks(layout.source, load.offset, load.file_size):
        write_at(file, position, chunk)
        position += len(chunk)
    _write_dynamic(file, layout, move)
    _write_sections(file, layout, move)
    header = layout.header
    layout.header = header._replace(program_offset=move.offset(header.program_offset))
    return [move.program(program) for program in layout.programs]


class _Move:
    """The new offsets and addresses of a segment that is copied to the end of the file.

    If need be, the segment also goes to the end of the address space.
    """

    def __init__(self, layout: Layout, load: ProgramHeader, page: int, keep_address: bool) -> None:
        self._load, self._page = load, page
        end_of_file = layout.source.size
        address = load.address
        holds_headers = 0 <= layout.header.program_offset - load.offset < load.file_size
        # Kernels before 5.18 take a program's headers to be at its load address plus e_phoff. The
        # segment with the headers must therefore keep the first segment's address-minus-offset.
        is_pinned = holds_headers and layout.program(PT.INTERP) is not None
        skew = layout.loads[0].address - layout.loads[0].offset
        if not keep_address or is_pinned:
            top = max(other.address + other.memory_size for other in layout.loads)
            if is_pinned:
                top = max(top, end_of_file + skew)
            address = round_up(top, page) + load.address % page
        offset = address - skew if is_pinned else end_of_file + (address - end_of_file) % page
        too_high = (address + load.memory_size) >> (8 * layout.codec.word_size - 1)
        if too_high or not end_of_file <= offset <= 2 * end_of_file + _MOST_PADDING:
            raise DamagedBinaryError("its segments leave no room for the one that must move")
        self._by_address, self._by_offset = address - load.address, offset - load.offset

    def holds(self, address: int) -> bool:
        return 0 <= address - self._load.address < self._load.memory_size

    def address(self, address: int) -> int:
        return address + self._by_address if self.holds(address) else address

    def offset(self, offset: int) -> int:
        if 0 <= offset - self._load.offset < self._load.file_size:
            return offset + self._by_offset
        return offset

    def program(self, program: ProgramHeader) -> ProgramHeader:
        if program.type == PT.LOAD and program is not self._load:
            return program
        if not self.holds(program.address):
            return program
        return program._replace(
            offset=self._load.offset + self._by_offset + program.address - self._load.address,
            address=program.address + self._by_address,
            physical=program.address + self._by_address,
            align=self._page if program is self._load else program.align,
        )


def _write_dynamic(file: BinaryIO, layout: Layout, move: _Move) -> None:
    if dynamic := layout.program(PT.DYNAMIC):
        entries = [(t, move.address(v) if t in TABLE_TAGS else v) for t, v in layout.dynamic]
        data = b"".join(layout.codec.dynamic.pack(*entry) for entry in (*entries, (DT.NULL, 0)))
        write_at(file, move.offset(layout.file_range(dynamic.address)[0]), data)


def _write_sections(file: BinaryIO, layout: Layout, move: _Move) -> None:
    rows = []
    for section in layout.sections:
        is_loaded_from_file = section.flags & SHF_ALLOC and section.type != SHT.NOBITS
        if is_loaded_from_file and move.holds(section.address):
            section = section._replace(
                address=move.address(section.address), offset=move.offset(section.offset)
            )
        rows.append(layout.codec.section.pack(*section))
    write_at(file, layout.header.section_offset, b"".join(rows))


def set_alignments(path: Path, by_address: Mapping[int, int]) -> None:
    """Set p_align of a file's PT_LOAD segments in place, given as {address: alignment}."""
    with open(path, "r+b", buffering=0) as file:
        layout = layout_of(file)
        programs = [
            p._replace(align=by_address.get(p.address, p.align)) if p.type == PT.LOAD else p
            for p in layout.programs
        ]
        write_programs(file, layout, programs)
