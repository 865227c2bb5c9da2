"""Show that an edit left the code, the data and the overlay of a PE file as they were."""

from collections.abc import Iterable
from pathlib import Path

from wheelfix.formats.pe.checksum import checksum_of
from wheelfix.formats.pe.edit import kept_overlay
from wheelfix.formats.pe.imports import read_descriptors
from wheelfix.formats.pe.layout import Layout, Span, Table
from wheelfix.formats.pe.load_config import FLAGS_BYTES, read_load_config
from wheelfix.formats.pe.room import pointers_into_the_overlay
from wheelfix.host.source import CHUNK_BYTES, Source, open_source

_MAY_CHANGE = (Table.IMPORTS, Table.CERTIFICATE, Table.BOUND_IMPORTS)


def code_difference(original: Path, edited: Path) -> str | None:
    with open_source(original) as before, open_source(edited) as after:
        old, new = Layout(before), Layout(after)
        if fault := _header_difference(old, new):
            return fault
        fields = _editable_fields(old)
        for section in old.sections:
            size = min(section.virtual_size or section.file_size, section.file_size)
            if not _is_same(before, after, Span(section.offset, size), section.offset, fields):
                return "its code or data has changed"
        overlay, moved = kept_overlay(old), new.end_of_sections
        if after.size - moved != overlay.size or not _is_same(before, after, overlay, moved, ()):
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
        if (
            now._replace(virtual_size=was.virtual_size) != was
            or now.virtual_size < was.virtual_size
        ):
            return "one of its sections has moved"
    if any(old.table(table) != new.table(table) for table in Table if table not in _MAY_CHANGE):
        return "one of its tables has moved"
    if new.table(Table.CERTIFICATE).start or new.table(Table.BOUND_IMPORTS).start:
        return "it still has a signature or bound imports, which are void"
    return None


def _editable_fields(layout: Layout) -> list[Span]:
    fields = [Span(layout.offset_of(d.name_field, 4), 4) for d in read_descriptors(layout)]
    fields += [Span(at, 4) for at in pointers_into_the_overlay(layout)]
    if (config := read_load_config(layout)).flags:
        fields.append(Span(layout.offset_of(config.flags_address, FLAGS_BYTES), FLAGS_BYTES))
    return fields


def _is_same(before: Source, after: Source, span: Span, now_at: int, skip: Iterable[Span]) -> bool:
    for start in range(span.start, span.end, CHUNK_BYTES):
        size = min(CHUNK_BYTES, span.end - start)
        old, new = before.read(start, size), after.read(now_at + start - span.start, size)
        if old == new:
            continue
        masked = bytearray(new)
        for field in skip:
            part = slice(max(0, field.start - start), max(0, field.end - start))
            masked[part] = old[part]
        if masked != old:
            return False
    return True
