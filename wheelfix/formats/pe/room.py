"""Find room in a PE file for new names and tables: in a section's padding, or in a new section."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from wheelfix.errors import UnfixableError
from wheelfix.formats.pe.layout import (
    DISCARDABLE,
    EXECUTABLE,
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


class Room(NamedTuple):
    """Where new data goes in a PE file, and the header patches that make it part of the image."""

    address: int
    offset: int
    patches: dict[int, bytes]  # the new bytes for header fields, by file offset
    inserted: int = 0  # bytes to put between the sections and the overlay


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
            size_at = layout.section_table.start + number * SECTION.size + 8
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
    if obstacle := _obstacle(layout, address, offset):
        raise UnfixableError(
            f"has no room for the names of its DLLs: {obstacle}",
            "Link it again, and run no packer on it before the repair. Or pass --no-mangle-all.",
            file=label,
        )
    file_size = round_up(size, layout.file_alignment)
    inserted = offset + file_size - overlay
    flags = HOLDS_DATA | READABLE | rights
    image_size = round_up(address + size, layout.section_alignment)
    header = SECTION.pack(_NEW_SECTION, size, address, file_size, offset, flags)
    patches = {
        layout.section_table.end: header,
        layout.start + SECTION_COUNT_AT: struct.pack("<H", len(layout.sections) + 1),
        layout.start + IMAGE_SIZE_AT: struct.pack("<I", image_size),
    }
    for at, pointer in pointers_into_the_overlay(layout).items():
        patches[at] = struct.pack("<I", pointer + inserted)
    return Room(address, offset, patches, inserted)


def _obstacle(layout: Layout, address: int, offset: int) -> str:
    """Return why no section can be added at this address and file offset, or "" if one can.

    An example is "its header is too full for another section".
    """
    at = layout.section_table.end
    first_data = min(
        [layout.headers_size, *(section.offset for section in layout.sections if section.file_size)]
    )
    # Bound imports may come right after the section headers. An edit drops them, freeing the room.
    is_free = at + SECTION.size <= min(first_data, layout.source.size) and (
        layout.table(Table.BOUND_IMPORTS).start == at
        or not any(layout.source.read(at, SECTION.size))
    )
    if not is_free:
        return "its header is too full for another section"
    if layout.section_alignment < _PAGE and address != offset:
        return "it must be loaded just as it lies in the file"
    too_large = max(address, layout.source.size) >= _LARGEST_IMAGE
    if too_large or layout.file_alignment > _LARGEST_FILE_ALIGNMENT:
        return "it would be larger than Windows loads"
    return ""


def pointers_into_the_overlay(layout: Layout) -> dict[int, int]:
    """Find the fields that point to data after the last section, which is called the overlay.

    Map each field's file offset to the file offset that it holds. MinGW keeps its symbols in the
    overlay, and old linkers their debug data.
    """
    pointers = {layout.start + SYMBOL_TABLE_AT: layout.symbol_table}
    debug = layout.table(Table.DEBUG)
    for number in range(min(debug.size // _DEBUG_ENTRY.size, _MOST_DEBUG_ENTRIES)):
        at = layout.offset_of(debug.start + number * _DEBUG_ENTRY.size, _DEBUG_ENTRY.size)
        (pointer,) = _DEBUG_ENTRY.unpack(layout.source.read(at, _DEBUG_ENTRY.size))
        pointers[at + _DEBUG_ENTRY.size - 4] = pointer
    overlay = range(layout.end_of_sections, layout.source.size)
    return {at: pointer for at, pointer in pointers.items() if pointer in overlay}
