"""Change what a PE file imports. New names go in new space, so no address changes."""

import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelfix.errors import UnfixableError
from wheelfix.formats.pe.checksum import checksum_of
from wheelfix.formats.pe.imports import DESCRIPTOR, Descriptor, read_descriptors
from wheelfix.formats.pe.layout import CHECKSUM_AT, Layout, Table
from wheelfix.formats.pe.load_config import FLAGS_BYTES, read_load_config
from wheelfix.formats.pe.room import Room, find_room
from wheelfix.formats.spans import Span
from wheelfix.host.source import chunks, open_source, round_up

_SLOT_BYTES = 8  # a lookup list of one import takes two slots, in either word size
_CERTIFICATE_ALIGNMENT = 8


class Changes(NamedTuple):
    """An edit of a PE file: DLLs to rename or add, and whether to clear DependentLoadFlags."""

    renames: Mapping[str, str] = {}  # from a needed name to a file name
    # DLLs to add to the imports, each with an ordinal that it exports. That ordinal is imported,
    # since the loader skips a DLL from which nothing is.
    additions: Mapping[str, int] = {}
    clears_load_flags: bool = False


def edit_pe(original: Path, target: Path, changes: Changes, label: str) -> None:
    """Write `original` to `target` with these changes, and with no signature or bound imports.

    If the edit cannot be made, as for an ARM64X file, write nothing and raise UnfixableError, which
    calls the file `label`.
    """
    with open_source(original) as source:
        layout = Layout(source)
        overlay = kept_overlay(layout)
        room, patches, content = _plan(layout, changes, label)
        split = min(layout.section_table.end, overlay.start)
        with target.open("wb") as file:
            file.writelines(chunks(source, 0, split))
            file.write(bytes(room.header_growth))
            file.writelines(chunks(source, split, overlay.start - split))
            file.write(bytes(room.inserted))
            file.writelines(chunks(source, overlay.start, overlay.size))
            for offset, data in (*patches.items(), (room.offset, content)):
                file.seek(offset + room.header_growth if offset > split else offset)
                file.write(data)
    if layout.checksum:
        with open_source(target) as edited:
            checksum = checksum_of(edited)
        with target.open("r+b") as file:
            file.seek(layout.start + CHECKSUM_AT)
            file.write(struct.pack("<I", checksum))


def kept_overlay(layout: Layout) -> Span:
    """Return the file range of the data appended after the last section, which an edit keeps.

    An Authenticode signature at the end is left out, since an edit makes it invalid.
    """
    start, end = layout.end_of_sections, layout.source.size
    certificate = layout.table(Table.CERTIFICATE)
    if start <= certificate.start <= end and end - certificate.end < _CERTIFICATE_ALIGNMENT:
        end = certificate.start
    return Span(start, end)


def _plan(layout: Layout, changes: Changes, label: str) -> tuple[Room, dict[int, bytes], bytes]:
    """Work out an edit of a PE file's imports, without writing anything.

    Return (where the new data goes, the bytes to overwrite by file offset, the new data). The new
    data is the new DLL names, and a longer import table if DLLs are added.
    """
    config, descriptors = read_load_config(layout), read_descriptors(layout)
    if config.is_hybrid:
        problem = "is an ARM64X or ARM64EC file, whose second set of headers an edit would miss"
        raise UnfixableError(problem, "Link it for arm64 alone.", file=label)
    names = list(dict.fromkeys((*changes.renames.values(), *changes.additions)))
    texts = [name.encode("latin-1") + b"\0" for name in names]
    names_size = round_up(sum(map(len, texts)), _SLOT_BYTES)
    size = names_size + _table_size(descriptors, changes)
    room = Room(0, 0, {})
    if size:
        room = find_room(layout, size, label, writable=bool(changes.additions))
    starts = (room.address + sum(map(len, texts[:number])) for number in range(len(texts)))
    addresses = dict(zip(names, starts, strict=True))
    content = b"".join(texts).ljust(names_size, b"\0")

    patches = dict(room.patches)
    for table in (Table.CERTIFICATE, Table.BOUND_IMPORTS):
        if layout.table(table).start:
            patches[layout.table_entry_at(table)] = bytes(8)
    if changes.clears_load_flags and config.flags:
        patches[layout.offset_of(config.flags_address, FLAGS_BYTES)] = bytes(FLAGS_BYTES)
    for descriptor in descriptors:
        if new_name := changes.renames.get(descriptor.library):
            pointer = struct.pack("<I", (addresses[new_name] + descriptor.bias) & 0xFFFF_FFFF)
            patches[layout.offset_of(descriptor.name_field, 4)] = pointer
    if changes.additions:
        longer, span = _longer_table(
            layout, descriptors, changes, addresses, room.address + names_size
        )
        patches[layout.table_entry_at(Table.IMPORTS)] = struct.pack("<2I", span.start, span.size)
        content += longer
    return room, patches, content


def _table_size(descriptors: Sequence[Descriptor], changes: Changes) -> int:
    """Return the bytes needed for a new import table and its lookup lists; 0 if no DLL is added."""
    if not changes.additions:
        return 0
    count = sum(not descriptor.is_delayed for descriptor in descriptors) + len(changes.additions)
    return 4 * _SLOT_BYTES * len(changes.additions) + (count + 1) * DESCRIPTOR.size


def _longer_table(
    layout: Layout,
    descriptors: Sequence[Descriptor],
    changes: Changes,
    names: Mapping[str, int],
    address: int,
) -> tuple[bytes, Span]:
    """Build a new import table with the old DLLs and the added ones, to be loaded at `address`.

    Return its bytes, which start with the added DLLs' lookup lists, and the addresses of the table
    proper. `names` has the address of each new DLL name.
    """
    rows = []
    start = layout.table(Table.IMPORTS).start
    for number, descriptor in enumerate(d for d in descriptors if not d.is_delayed):
        old = layout.read(start + number * DESCRIPTOR.size, DESCRIPTOR.size)
        lookups, stamp, chain, name, slots = DESCRIPTOR.unpack(old)
        if new_name := changes.renames.get(descriptor.library):
            name = names[new_name]
        rows.append(DESCRIPTOR.pack(lookups, stamp, chain, name, slots))
    by_ordinal, lists = 1 << (63 if layout.wide else 31), b""
    for library, ordinal in changes.additions.items():
        one_import = (by_ordinal | ordinal).to_bytes(2 * _SLOT_BYTES, "little")
        lookups = address + len(lists)
        rows.append(DESCRIPTOR.pack(lookups, 0, 0, names[library], lookups + len(one_import)))
        lists += one_import + one_import
    table = b"".join(rows) + bytes(DESCRIPTOR.size)
    return lists + table, Span.sized(address + len(lists), len(table))
