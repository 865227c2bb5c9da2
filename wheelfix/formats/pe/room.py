"""Find room in a PE file for new names and tables: in a section's padding, or in a new section."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from wheelfix.errors import UnfixableError
from wheelfix.formats.pe.layout import (
    DISCARDABLE,
    EXECUTABLE,
    HEADERS_SIZE_AT,
    HOLDS_DATA,
    IMAGE_SIZE_AT,
    READABLE,
    SECTION,
    SECTION_COUNT_AT,
    SYMBOL_TABLE_AT,
    WRITABLE,
    Layout,
    Section,
    Table,
)
from wheelfix.host.source import round_up

_NEW_SECTION = b".wfix"
_PAGE, _LARGEST_FILE_ALIGNMENT, _LARGEST_IMAGE = 4096, 1 << 16, 1 << 31
_DEBUG_ENTRY = struct.Struct("<24xI")  # a debug entry's last field, its data's file offset
_MOST_DEBUG_ENTRIES = 1000
_VIRTUAL_SIZE_AT, _FILE_OFFSET_AT = 8, 20  # in a section's header


class Room(NamedTuple):
    """Where new data goes in a PE file, and the header patches that make it part of the image."""

    address: int
    offset: int
    patches: dict[int, bytes]  # the new bytes for header fields, by file offset
    inserted: int = 0  # bytes to put between the sections and the overlay
    header_growth: int = 0  # bytes to put after the section table. No offset above counts them


def find_room(layout: Layout, size: int, label: str, *, writable: bool) -> Room:
    """Find a place for `size` new bytes: in a section's padding, or else in a new section.

    Pass `writable` for bytes that the loader writes to, which always get a new section. If a needed
    section cannot be added, raise UnfixableError, which calls the file `label`.
    """
    padding = None if writable else next(_in_padding(layout, size), None)
    return padding or _in_a_new_section(layout, size, label, WRITABLE if writable else 0)


def _in_padding(layout: Layout, size: int) -> Iterator[Room]:
    """Yield each place after a section's data that has `size` unused bytes."""
    limits = [section.address for section in layout.sections[1:]] + [layout.image_size]
    for number, (section, limit) in enumerate(zip(layout.sections, limits, strict=False)):
        start = round_up(section.virtual_size, 8)
        end = start + size
        fits = section.virtual_size and end <= min(section.file_size, limit - section.address)
        if not fits or not _stays_readable(layout, section):
            continue
        used = section.virtual_size
        if not any(layout.source.read(section.offset + used, end - used)):
            size_at = layout.section_table.start + number * SECTION.size + _VIRTUAL_SIZE_AT
            patches = {size_at: struct.pack("<I", end)}
            yield Room(section.address + start, section.offset + start, patches)


def _stays_readable(layout: Layout, section: Section) -> bool:
    """Is the section readable data that is not executable or discardable, and has no resources?

    A tool that changes the resources writes their whole section again.
    """
    kind = section.flags & (HOLDS_DATA | READABLE | EXECUTABLE | DISCARDABLE)
    has_resources = section.memory.holds(layout.table(Table.RESOURCES).start)
    return kind == HOLDS_DATA | READABLE and not has_resources


def _in_a_new_section(layout: Layout, size: int, label: str, rights: int) -> Room:
    overlay = layout.end_of_sections
    address = round_up(layout.image_size, layout.section_alignment)
    offset = round_up(overlay, layout.file_alignment)
    is_full = _header_slack(layout) < SECTION.size
    growth = round_up(SECTION.size, layout.file_alignment) if is_full else 0
    if obstacle := _obstacle(layout, address, offset, growth):
        raise UnfixableError(
            f"has no room for the names of its DLLs: {obstacle}",
            "Link it again, and run no packer on it before the repair. Or pass --no-mangle-all.",
            file=label,
        )
    file_size = round_up(size, layout.file_alignment)
    inserted = offset + file_size - overlay
    flags = HOLDS_DATA | READABLE | rights
    image_size = round_up(address + size, layout.section_alignment)
    header = SECTION.pack(_NEW_SECTION, size, address, file_size, offset + growth, flags)
    patches = {
        layout.section_table.end: header,
        layout.start + SECTION_COUNT_AT: struct.pack("<H", len(layout.sections) + 1),
        layout.start + IMAGE_SIZE_AT: struct.pack("<I", image_size),
        layout.start + HEADERS_SIZE_AT: struct.pack("<I", layout.headers_size + growth),
    }
    for at, pointer in file_pointers(layout).items():
        shift = growth + inserted if pointer >= overlay else growth
        patches[at] = struct.pack("<I", pointer + shift)
    return Room(address, offset, patches, inserted, growth)


def _header_slack(layout: Layout) -> int:
    """Return how many bytes of the headers follow the section table."""
    offsets = (section.offset for section in layout.sections if section.file_size)
    return min(layout.headers_size, layout.source.size, *offsets) - layout.section_table.end


def _obstacle(layout: Layout, address: int, offset: int, growth: int) -> str:
    """Return why no section can be added at this address and file offset, or "" if one can.

    `growth` is how many bytes the headers must gain. An example of a result is "its header is too
    full for another section".
    """
    if not _is_free_after_the_section_table(layout) or (growth and not _can_grow(layout, growth)):
        return "its header is too full for another section"
    if layout.section_alignment < _PAGE and (growth or address != offset):
        return "it must be loaded just as it lies in the file"
    too_large = max(address, layout.source.size) >= _LARGEST_IMAGE
    if too_large or layout.file_alignment > _LARGEST_FILE_ALIGNMENT:
        return "it would be larger than Windows loads"
    return ""


def _is_free_after_the_section_table(layout: Layout) -> bool:
    at, size = layout.section_table.end, min(SECTION.size, _header_slack(layout))
    if size < 0:
        return False
    # Bound imports may come right after the section headers. An edit drops them, freeing the room.
    return layout.table(Table.BOUND_IMPORTS).start == at or not any(layout.source.read(at, size))


def _can_grow(layout: Layout, growth: int) -> bool:
    """Can the headers gain these bytes? They are loaded too, and must end before any section."""
    ends_with_the_slack = layout.headers_size == layout.section_table.end + _header_slack(layout)
    first_address = min((section.address for section in layout.sections), default=0)
    return ends_with_the_slack and layout.headers_size + growth <= first_address


def file_pointers(layout: Layout) -> dict[int, int]:
    """Find the fields that hold a file offset: those of the sections, symbols and debug data.

    Map each field's file offset to the offset that it holds. MinGW keeps its symbols after the last
    section, in what is called the overlay, and old linkers their debug data.
    """
    pointers = {layout.start + SYMBOL_TABLE_AT: layout.symbol_table}
    for number, section in enumerate(layout.sections):
        at = layout.section_table.start + number * SECTION.size + _FILE_OFFSET_AT
        pointers[at] = section.offset if section.file_size else 0
    debug = layout.table(Table.DEBUG)
    for number in range(min(debug.size // _DEBUG_ENTRY.size, _MOST_DEBUG_ENTRIES)):
        at = layout.offset_of(debug.start + number * _DEBUG_ENTRY.size, _DEBUG_ENTRY.size)
        (pointer,) = _DEBUG_ENTRY.unpack(layout.source.read(at, _DEBUG_ENTRY.size))
        pointers[at + _DEBUG_ENTRY.size - 4] = pointer
    movable = range(layout.section_table.end, layout.source.size)
    return {at: pointer for at, pointer in pointers.items() if pointer in movable}
