"""Find room in an ELF file for the program header of a new segment.

The header of an earlier edit's segment is reused, or else the table grows by one entry.
"""

from typing import NamedTuple

from wheelfix.formats.elf.layout import PF_X, PT, SHF_ALLOC, SHF_TLS, SHT, ProgramHeader, Section
from wheelfix.formats.elf.notes import has_only_plain_notes
from wheelfix.formats.elf.section_map import DeclinedError, SectionMap, in_file, in_memory
from wheelfix.formats.spans import Span

# The program headers that only say where some sections are, and so can follow them.
SECTION_MARKERS = frozenset({PT.DYNAMIC, PT.INTERP, PT.NOTE, PT.GNU_PROPERTY})
_MOST_MOVED = 64


class Room(NamedTuple):
    """How to free a program header for a new segment: sections to move, and segments to drop."""

    evicted: set[Section]  # the sections that must move into the new segment
    dropped: list[ProgramHeader]  # the segments that the new one replaces
    moves_headers: bool = False  # the program headers move into the new segment, and do not grow


def find_room(section_map: SectionMap) -> Room:
    """Decide how to free a program header for a new segment. Raises DeclinedError.

    If an earlier edit appended segments of tables, the new one replaces them. Otherwise the
    sections just after the program headers move into it, so that their table can grow in place.
    """
    if dropped := _earlier_segments(section_map):
        evicted = {section for load in dropped for section in sections_in(section_map, load)}
    else:
        evicted = _evicted_from(section_map, _space_for_headers(section_map))
    if len(evicted) > _MOST_MOVED:
        raise DeclinedError("has too many sections to move")
    return Room(evicted, dropped)


def sections_in(section_map: SectionMap, program: ProgramHeader) -> list[Section]:
    """Return the loaded sections that overlap a program header's addresses."""
    start, end = in_memory(program)
    return [s for s in section_map.loaded if s.address < end and start < s.address + s.size]


def _can_move(section_map: SectionMap, section: Section) -> bool:
    """Can the section be moved to another address without breaking the file?

    True for the dynamic section, the symbol, string, hash and version tables, .interp, and notes of
    well-known owners such as GNU.
    """
    if section == section_map.dynamic or section in section_map.tables.values():
        return True
    if section.flags != SHF_ALLOC or not section.size:
        return False
    if section == section_map.interpreter:
        return True
    return section.type == SHT.NOTE and has_only_plain_notes(section_map.layout, section)


def _earlier_segments(section_map: SectionMap) -> list[ProgramHeader]:
    """Return the PT_LOADs that an earlier edit, as by patchelf, appended for its tables, or [].

    They are the file's last segments, if those hold only movable tables and .dynstr is among them.
    A linker puts .dynstr before the data, so only an editor makes such segments.
    """
    found = []
    for load in reversed(section_map.layout.loads[1:]):
        if not _holds_only_tables(section_map, load):
            break
        found.append(load)
    has_strings = any(in_memory(load).holds(section_map.strings.address) for load in found)
    return found if has_strings else []


def _holds_only_tables(section_map: SectionMap, load: ProgramHeader) -> bool:
    layout, span = section_map.layout, in_memory(load)
    if load.flags & PF_X or load.file_size != load.memory_size:
        return False
    if in_file(load).meets(section_map.program_table):
        return False
    if not all(_can_move(section_map, section) for section in sections_in(section_map, load)):
        return False
    zero_filled = (s for s in layout.sections if s.type == SHT.NOBITS and not s.flags & SHF_TLS)
    others = (p for p in layout.programs if p is not load and p.type not in SECTION_MARKERS)
    if any(in_memory(part).meets(span) for parts in (zero_filled, others) for part in parts):
        return False
    return section_map.is_unused(in_file(load))


def _space_for_headers(section_map: SectionMap) -> Span:
    """Return the file range just after the program headers that must be freed to add to them.

    The table grows in place, since strip and objcopy break a file that has it anywhere else. The
    range also leaves room for the headers that a later patchelf would add.
    """
    layout, table = section_map.layout, section_map.program_table
    row = layout.codec.program.size
    if not any(in_file(load).covers(Span(table.start, table.end + row)) for load in layout.loads):
        raise DeclinedError("has no room for another program header")
    # Leave spare entries for a later run of patchelf, which adds one header for its segment and one
    # for each note. It assumes that sections are listed in file order, which is untrue after this
    # edit, so it would write those headers over the first section that did not move.
    spare = 1 + sum(section.type == SHT.NOTE for section in section_map.loaded)
    return Span(table.end, min(table.end + (1 + spare) * row, layout.source.size))


def _evicted_from(section_map: SectionMap, wanted: Span) -> set[Section]:
    """Return the sections that must move to free this range. Raises DeclinedError."""
    layout = section_map.layout
    evicted = {section for section in section_map.stored if in_file(section).meets(wanted)}
    for program in layout.programs:
        if program.type in SECTION_MARKERS and in_file(program).meets(wanted):
            evicted.update(sections_in(section_map, program))
    evicted.update(s for s in layout.sections if not s.size and wanted.holds(s.offset))
    movable = (_can_move(section_map, section) for section in evicted)
    if wanted.meets(section_map.section_table) or not all(movable):
        raise DeclinedError("has code or data right behind its program headers")
    if not section_map.is_unused(wanted):
        raise DeclinedError("has data that belongs to no section")
    return evicted
