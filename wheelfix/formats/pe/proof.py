"""Show that an edit left the code, the data and the overlay of a PE file as they were."""

from pathlib import Path

from wheelfix.formats.pe.checksum import checksum_of
from wheelfix.formats.pe.edit import kept_overlay
from wheelfix.formats.pe.imports import read_descriptors
from wheelfix.formats.pe.layout import Layout, Table
from wheelfix.formats.pe.load_config import FLAGS_BYTES, read_load_config
from wheelfix.formats.pe.room import file_pointers
from wheelfix.formats.spans import Span
from wheelfix.host.source import open_source, same_bytes

_MAY_CHANGE = (Table.IMPORTS, Table.CERTIFICATE, Table.BOUND_IMPORTS)


def code_difference(original: Path, edited: Path) -> str | None:
    """Verify that an edit kept the code, data and overlay. Return what is wrong, or None."""
    with open_source(original) as before, open_source(edited) as after:
        old, new = Layout(before), Layout(after)
        if fault := _header_difference(old, new):
            return fault
        if not _has_same_sections(old, new):
            return "its code or data has changed"
        overlay, moved = kept_overlay(old), new.end_of_sections
        is_as_long = after.size - moved == overlay.size
        if not is_as_long or not same_bytes(before, overlay.start, after, moved, overlay.size):
            return "the data that follows its sections has changed"
        if not _has_same_pointers(old, new):
            return "it has lost the way to its symbols"
        if new.checksum != (checksum_of(after) if old.checksum else 0):
            return "its checksum is wrong"
    return None


def _header_difference(old: Layout, new: Layout) -> str | None:
    if len(new.sections) - len(old.sections) not in (0, 1):
        return "it has other sections"
    for was, now in zip(old.sections, new.sections, strict=False):
        has_shrunk = now.virtual_size < was.virtual_size
        offset = was.offset + _growth(old, new) if was.file_size else was.offset
        if has_shrunk or now != was._replace(virtual_size=now.virtual_size, offset=offset):
            return "one of its sections has moved"
    if any(old.table(table) != new.table(table) for table in Table if table not in _MAY_CHANGE):
        return "one of its tables has moved"
    if new.table(Table.CERTIFICATE).start or new.table(Table.BOUND_IMPORTS).start:
        return "it still has a signature or bound imports, which are void"
    return None


def _growth(old: Layout, new: Layout) -> int:
    """Return how far larger headers have pushed the sections along in the file."""
    return new.headers_size - old.headers_size


def _has_same_sections(old: Layout, new: Layout) -> bool:
    fields, growth = _editable_fields(old), _growth(old, new)
    for section in old.sections:
        size = min(section.virtual_size or section.file_size, section.file_size)
        for at, end in Span.sized(section.offset, size).without(fields):
            if not same_bytes(old.source, at, new.source, at + growth, end - at):
                return False
    return True


def _has_same_pointers(old: Layout, new: Layout) -> bool:
    """Does each field that holds a file offset still lead to the same bytes?"""
    overlay, growth, now = kept_overlay(old), _growth(old, new), file_pointers(new)
    for at, pointer in file_pointers(old).items():
        shift = new.end_of_sections - overlay.start if overlay.holds(pointer) else growth
        field = at + growth if at > old.section_table.end else at
        if pointer < overlay.end and now.get(field) != pointer + shift:
            return False
    return True


def _editable_fields(layout: Layout) -> list[Span]:
    """Return the file ranges of the existing fields that an edit may overwrite.

    Those are the pointers to DLL names, the file offsets, and DependentLoadFlags.
    """
    fields = [Span.sized(layout.offset_of(d.name_field, 4), 4) for d in read_descriptors(layout)]
    fields += [Span.sized(at, 4) for at in file_pointers(layout)]
    if (config := read_load_config(layout)).flags:
        fields.append(Span.sized(layout.offset_of(config.flags_address, FLAGS_BYTES), FLAGS_BYTES))
    return fields
