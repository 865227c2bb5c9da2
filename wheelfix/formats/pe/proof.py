"""Show that an edit left the code, the data and the overlay of a PE file as they were."""

from pathlib import Path

from wheelfix.formats.pe.checksum import checksum_of
from wheelfix.formats.pe.edit import kept_overlay
from wheelfix.formats.pe.imports import read_descriptors
from wheelfix.formats.pe.layout import Layout, Table
from wheelfix.formats.pe.load_config import FLAGS_BYTES, read_load_config
from wheelfix.formats.pe.room import pointers_into_the_overlay
from wheelfix.formats.spans import Span, same_except
from wheelfix.host.source import open_source, same_bytes

_MAY_CHANGE = (Table.IMPORTS, Table.CERTIFICATE, Table.BOUND_IMPORTS)


def code_difference(original: Path, edited: Path) -> str | None:
    """Verify that an edit kept the code, data and overlay. Return what is wrong, or None."""
    with open_source(original) as before, open_source(edited) as after:
        old, new = Layout(before), Layout(after)
        if fault := _header_difference(old, new):
            return fault
        fields = _editable_fields(old)
        for section in old.sections:
            size = min(section.virtual_size or section.file_size, section.file_size)
            if not same_except(before, after, Span.sized(section.offset, size), fields):
                return "its code or data has changed"
        overlay, moved = kept_overlay(old), new.end_of_sections
        is_as_long = after.size - moved == overlay.size
        if not is_as_long or not same_bytes(before, overlay.start, after, moved, overlay.size):
            return "the data that follows its sections has changed"
        old_pointers, new_pointers = pointers_into_the_overlay(old), pointers_into_the_overlay(new)
        for at, pointer in old_pointers.items():
            if overlay.holds(pointer) and new_pointers.get(at) != pointer + moved - overlay.start:
                return "it has lost the way to its symbols"
        if new.checksum != (checksum_of(after) if old.checksum else 0):
            return "its checksum is wrong"
    return None


def _header_difference(old: Layout, new: Layout) -> str | None:
    if len(new.sections) - len(old.sections) not in (0, 1):
        return "it has other sections"
    for was, now in zip(old.sections, new.sections, strict=False):
        has_shrunk = now.virtual_size < was.virtual_size
        if has_shrunk or now._replace(virtual_size=was.virtual_size) != was:
            return "one of its sections has moved"
    if any(old.table(table) != new.table(table) for table in Table if table not in _MAY_CHANGE):
        return "one of its tables has moved"
    if new.table(Table.CERTIFICATE).start or new.table(Table.BOUND_IMPORTS).start:
        return "it still has a signature or bound imports, which are void"
    return None


def _editable_fields(layout: Layout) -> list[Span]:
    """Return the file ranges of the existing fields that an edit may overwrite.

    Those are the pointers to DLL names and into the overlay, and DependentLoadFlags.
    """
    fields = [Span.sized(layout.offset_of(d.name_field, 4), 4) for d in read_descriptors(layout)]
    fields += [Span.sized(at, 4) for at in pointers_into_the_overlay(layout)]
    if (config := read_load_config(layout)).flags:
        fields.append(Span.sized(layout.offset_of(config.flags_address, FLAGS_BYTES), FLAGS_BYTES))
    return fields
