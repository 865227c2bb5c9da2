"""Lay out the segment that an edit appends, and the program headers that go with it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from wheelfix.host.source import round_up
from wheelfix.systems.linux.elf.anatomy import (
    TABLE_TYPES,
    Anatomy,
    DeclinedError,
    Span,
    in_file,
    in_memory,
)
from wheelfix.systems.linux.elf.layout import DT, PF_R, PF_W, PT, ProgramHeader, Section
from wheelfix.systems.linux.elf.references import NUMBER_TAGS, symbols_in
from wheelfix.systems.linux.elf.room import FOLLOWERS, find_room, sections_in

_LEAST_ALIGNMENT = 16
_MOST_TRAILING_PADDING = 1 << 16


class Placement(NamedTuple):
    moved: dict[Section, Section]  # each as it was, and as it will be
    programs: list[ProgramHeader]
    kept_bytes: int  # how much of the old file comes before the segment


def place(anatomy: Anatomy, strings_size: int, dynamic_size: int, page: int) -> Placement:
    """Nothing moves if the two tables fit where they are."""
    layout, strings, dynamic = anatomy.layout, anatomy.strings, anatomy.dynamic
    stated = next(program for program in layout.programs if program.type == PT.DYNAMIC)
    dynamic_fits = dynamic_size <= min(dynamic.size, stated.file_size)
    if dynamic_fits and strings_size == strings.size:
        return Placement({}, layout.programs, layout.source.size)
    evicted, dropped = find_room(anatomy)
    # The strings come first: llvm-strip misplaces a segment that starts with a PT_NOTE.
    sizes = {strings: strings_size}
    for section in sorted(evicted - {strings}, key=lambda section: section.address):
        sizes[section] = section.size
    if not dynamic_fits:
        sizes[dynamic] = max(dynamic_size, dynamic.size)
    staying = [load for load in layout.loads if load not in dropped]
    _require_movable(anatomy, sizes, staying)
    kept_bytes = _kept_bytes(anatomy, sizes, dropped)
    moved, segment = _lay_out(anatomy, sizes, kept_bytes, in_memory(staying[-1]).end, page)
    programs = [program for program in layout.programs if program not in dropped]
    programs.insert(programs.index(staying[-1]) + 1, segment)
    table = anatomy.program_table
    new_table = Span(table.start, table.start + len(programs) * layout.codec.program.size)
    followed = [_follow(anatomy, program, moved, new_table) for program in programs]
    return Placement(moved, followed, kept_bytes)


def _require_movable(
    anatomy: Anatomy, sections: Collection[Section], staying: list[ProgramHeader]
) -> None:
    layout = anatomy.layout
    for section in sections:
        anatomy.require_mapped(section)
        anatomy.require_whole(section)
    spans = [in_memory(section) for section in sections]
    for tag, value in layout.dynamic:
        may_point = tag not in NUMBER_TAGS and tag not in TABLE_TYPES
        if may_point and any(span.holds(value) for span in spans):
            raise DeclinedError("has an unknown dynamic entry that points at a table")
    if any(symbols_in(layout, anatomy.tables[DT.SYMTAB], sections)):
        raise DeclinedError("has a dynamic symbol in a section that would move")
    for load in staying:
        held = sections_in(anatomy, load)
        if load.offset and held and all(section in sections for section in held):
            raise DeclinedError("would be left with an empty segment, which strip mishandles")


def _kept_bytes(anatomy: Anatomy, moved: Collection[Section], dropped: list[ProgramHeader]) -> int:
    """An earlier edit's segment is cut off where it ends the file, so that edits do not pile up."""
    layout, size = anatomy.layout, anatomy.layout.source.size
    if not dropped:
        return size
    last = max(map(in_file, dropped))
    if size - last.end > _MOST_TRAILING_PADDING or not anatomy.is_unused(Span(last.end, size)):
        return size
    staying = [in_file(section) for section in anatomy.stored if section not in moved]
    staying += [in_file(load) for load in layout.loads if load not in dropped]
    return max(last.start, *(span.end for span in (*staying, *anatomy.headers)))


def _lay_out(
    anatomy: Anatomy, sizes: Mapping[Section, int], kept_bytes: int, top: int, page: int
) -> tuple[dict[Section, Section], ProgramHeader]:
    alignment = max(_LEAST_ALIGNMENT, *(section.align for section in sizes))
    if page % alignment:
        raise DeclinedError("has a table with an odd alignment")
    start = position = round_up(kept_bytes, alignment)
    # The address is fitted to the offset, so the file needs no padding for a large page.
    address = round_up(top, page) + start % page
    moved = {}
    for section, size in sizes.items():
        if section != anatomy.strings:
            # This also keeps the distance between the notes that one PT_NOTE covers.
            position += (section.address - position) % alignment
        moved[section] = section._replace(
            offset=position, address=address + position - start, size=size
        )
        position += size
    size = position - start
    if (max(address, start) + size) >> (8 * anatomy.layout.codec.word_size - 1):
        raise DeclinedError("leaves no addresses for another segment")
    rights = PF_R | PF_W if anatomy.dynamic in sizes else PF_R
    return moved, ProgramHeader(PT.LOAD, rights, start, address, address, size, size, page)


def _follow(
    anatomy: Anatomy, program: ProgramHeader, moved: Mapping[Section, Section], table: Span
) -> ProgramHeader:
    """The header as it must be once the sections have moved, and `table` holds the headers."""
    if program.type == PT.PHDR:
        return program._replace(file_size=table.size, memory_size=table.size)
    # What is left of the range of a PT_GNU_RELRO is still to be protected.
    if program.type in (PT.LOAD, PT.GNU_RELRO):
        return program
    span = in_memory(program)
    is_overwritten = in_file(program).meets(table) and table.end > anatomy.program_table.end
    if not is_overwritten and not any(span.meets(in_memory(section)) for section in moved):
        return program
    first = next((section for section in moved if section.address == program.address), None)
    moves_whole = all(section in moved for section in sections_in(anatomy, program))
    if program.type not in FOLLOWERS or not first or not moves_whole:
        raise DeclinedError("has a program header that cannot follow what would move")
    new = moved[first]
    program = program._replace(offset=new.offset, address=new.address, physical=new.address)
    if program.type == PT.DYNAMIC:
        return program._replace(file_size=new.size, memory_size=new.size)
    return program
