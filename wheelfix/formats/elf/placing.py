"""Lay out the segment that the built-in ELF editor appends, and the new program headers."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from wheelfix.formats.elf.layout import DT, PF_R, PF_W, PT, ProgramHeader, Section
from wheelfix.formats.elf.references import NUMBER_TAGS, symbols_in
from wheelfix.formats.elf.room import SECTION_MARKERS, Room, find_room, sections_in
from wheelfix.formats.elf.section_map import (
    TABLE_TYPES,
    DeclinedError,
    SectionMap,
    in_file,
    in_memory,
)
from wheelfix.formats.spans import Span
from wheelfix.host.source import round_up

_LEAST_ALIGNMENT = 16
_MOST_TRAILING_PADDING = 1 << 16
_MOST_PADDING = 1 << 30


class Placement(NamedTuple):
    """The layout of an edited ELF file: where the moved sections and the program headers go."""

    moved: dict[Section, Section]  # each moved section's new header, by its old one
    programs: list[ProgramHeader]
    program_offset: int
    kept_bytes: int  # how much of the old file comes before the segment


def place(
    section_map: SectionMap, resized: Mapping[Section, int], page: int, pinned: Collection[int]
) -> Placement:
    """Decide which sections move into a new segment, and where. Raises DeclinedError.

    `resized` has the sections that must move, with their new sizes. If it is empty, no segment is
    added. `page` is the segment's alignment. `pinned` has the addresses of the sections that the
    file's code reads. If there are any, and the program header table cannot grow in place without
    displacing one, that table moves into the new segment.
    """
    layout = section_map.layout
    if not resized:
        return Placement({}, layout.programs, layout.header.program_offset, layout.source.size)
    if not pinned:
        return _place_in(find_room(section_map), section_map, resized, page)
    with suppress(DeclinedError):
        room = find_room(section_map)
        if not any(section.address in pinned for section in room.evicted):
            return _place_in(room, section_map, resized, page)
    return _place_in(Room(set(), [], moves_headers=True), section_map, resized, page)


def _place_in(
    room: Room, section_map: SectionMap, resized: Mapping[Section, int], page: int
) -> Placement:
    layout, strings = section_map.layout, section_map.strings
    # The strings come first: llvm-strip misplaces a segment that starts with a PT_NOTE.
    sizes = {strings: strings.size}
    for section in sorted(room.evicted - {strings}, key=lambda section: section.address):
        sizes[section] = section.size
    sizes.update(resized)
    staying = [load for load in layout.loads if load not in room.dropped]
    _require_movable(section_map, sizes, staying)
    kept_bytes = _kept_bytes(section_map, sizes, room.dropped)
    programs = [program for program in layout.programs if program not in room.dropped]
    table_size = (len(programs) + 1) * layout.codec.program.size
    top, headers = in_memory(staying[-1]).end, table_size if room.moves_headers else 0
    moved, segment = _lay_out(section_map, sizes, headers, kept_bytes, top, page)
    programs.insert(programs.index(staying[-1]) + 1, segment)
    offset = segment.offset if room.moves_headers else section_map.program_table.start
    table = Span(offset, offset + table_size)
    followed = [_updated_header(section_map, program, moved, table) for program in programs]
    return Placement(moved, followed, offset, kept_bytes)


def _require_movable(
    section_map: SectionMap, sections: Collection[Section], staying: list[ProgramHeader]
) -> None:
    """Raise DeclinedError unless these sections can be moved to a new segment.

    They cannot if, for example, a dynamic symbol points into one, or if one of the `staying`
    segments would be left empty.
    """
    layout = section_map.layout
    for section in sections:
        section_map.require_mapped(section)
        section_map.require_whole(section)
    spans = [in_memory(section) for section in sections]
    for tag, value in layout.dynamic:
        may_point = tag not in NUMBER_TAGS and tag not in TABLE_TYPES
        if may_point and any(span.holds(value) for span in spans):
            raise DeclinedError("has an unknown dynamic entry that points at a table")
    if any(symbols_in(layout, section_map.tables[DT.SYMTAB], sections)):
        raise DeclinedError("has a dynamic symbol in a section that would move")
    for load in staying:
        held = sections_in(section_map, load)
        if load.offset and held and all(section in sections for section in held):
            raise DeclinedError("would be left with an empty segment, which strip mishandles")


def _kept_bytes(
    section_map: SectionMap, moved: Collection[Section], dropped: list[ProgramHeader]
) -> int:
    """Return how many leading bytes of the old file to keep when the new segment is appended.

    That is all of them, unless the file ends with a `dropped` segment from an earlier edit. That
    one is cut off, so that edits do not pile up.
    """
    layout, size = section_map.layout, section_map.layout.source.size
    if not dropped:
        return size
    last = max(map(in_file, dropped))
    if size - last.end > _MOST_TRAILING_PADDING or not section_map.is_unused(Span(last.end, size)):
        return size
    staying = [in_file(section) for section in section_map.stored if section not in moved]
    staying += [in_file(load) for load in layout.loads if load not in dropped]
    return max(last.start, *(span.end for span in (*staying, *section_map.headers)))


def _lay_out(
    section_map: SectionMap,
    sizes: Mapping[Section, int],
    headers: int,
    kept_bytes: int,
    top: int,
    page: int,
) -> tuple[dict[Section, Section], ProgramHeader]:
    """Lay out the appended segment. Return ({old section header: new one}, its PT_LOAD).

    `sizes` maps each section that goes in it to its size. `headers` is the number of bytes to
    reserve at its start for the program headers, or 0 if they stay where they are. The segment
    comes after the offset `kept_bytes` in the file, and after the address `top` in memory.
    """
    alignment = max(_LEAST_ALIGNMENT, *(section.align for section in sizes))
    if page % alignment:
        raise DeclinedError("has a table with an odd alignment")
    start = round_up(kept_bytes, alignment)
    # Choose the address to match the offset modulo the page size, so the file needs no padding.
    address = round_up(top, page) + start % page
    if headers:
        # Older kernels, and some code, look for the program headers at the load address + e_phoff.
        first, last = section_map.layout.loads[0], section_map.layout.loads[-1]
        address = round_up(max(top, first.address + kept_bytes), page)
        # strip moves this segment up to the end of the one before it in the file. Choose an address
        # that matches that offset, so that strip need not change the address.
        address += round_up(in_file(last).end, section_map.layout.codec.word_size) % page
        start = address - first.address
        if first.offset or first.address % page or start - kept_bytes > _MOST_PADDING:
            raise DeclinedError("has no place for its program headers")
    moved, position = {}, start + headers
    for section, size in sizes.items():
        if section != section_map.strings:
            # Keep the section's old address modulo `alignment`. That keeps it aligned, and keeps
            # the distances between the notes that one PT_NOTE covers.
            position += (section.address - position) % alignment
        moved[section] = section._replace(
            offset=position, address=address + position - start, size=size
        )
        position += size
    size = position - start
    if (max(address, start) + size) >> (8 * section_map.layout.codec.word_size - 1):
        raise DeclinedError("leaves no addresses for another segment")
    rights = PF_R | PF_W if section_map.dynamic in sizes else PF_R
    return moved, ProgramHeader(PT.LOAD, rights, start, address, address, size, size, page)


def _updated_header(
    section_map: SectionMap, program: ProgramHeader, moved: Mapping[Section, Section], table: Span
) -> ProgramHeader:
    """Return a program header, such as PT_DYNAMIC, changed to follow its sections if they moved.

    `table` is where the program headers will be in the file, for PT_PHDR. Raises DeclinedError if
    the header cannot follow, as when only some of its sections move.
    """
    if program.type == PT.PHDR:
        address = program.address + table.start - program.offset
        program = program._replace(offset=table.start, address=address, physical=address)
        return program._replace(file_size=table.size, memory_size=table.size)
    # A PT_GNU_RELRO keeps its range, since the sections that stay in it must still be protected.
    if program.type in (PT.LOAD, PT.GNU_RELRO):
        return program
    span = in_memory(program)
    is_overwritten = in_file(program).meets(table) and table.end > section_map.program_table.end
    if not is_overwritten and not any(span.meets(in_memory(section)) for section in moved):
        return program
    first = next((section for section in moved if section.address == program.address), None)
    moves_whole = all(section in moved for section in sections_in(section_map, program))
    if program.type not in SECTION_MARKERS or not first or not moves_whole:
        raise DeclinedError("has a program header that cannot follow what would move")
    new = moved[first]
    program = program._replace(offset=new.offset, address=new.address, physical=new.address)
    if program.type in (PT.DYNAMIC, PT.INTERP):
        return program._replace(file_size=new.size, memory_size=new.size)
    return program
