"""Parse the ELF notes in a section or a segment."""

import struct
from collections.abc import Iterator

from wheelfix.formats.elf.layout import Layout, Section
from wheelfix.host.source import round_up

MOST_NOTE_BYTES = 1 << 16
# Notes with these owner names are safe to move. Any other note may hold an offset from itself to
# some data, which a move would make wrong.
_PLAIN_OWNERS = frozenset({b"GNU", b"Go", b"FDO", b"Android"})


def notes_in(data: bytes, order: str, align: int) -> Iterator[tuple[bytes, int, bytes]]:
    """Yield the owner, type and contents of each note in these bytes."""
    at, align = 0, 8 if align == 8 else 4
    while at + 12 <= len(data):
        name_size, size, kind = struct.unpack_from(f"{order}3I", data, at)
        body = round_up(at + 12 + name_size, align)
        yield data[at + 12 : at + 12 + name_size].rstrip(b"\0"), kind, data[body : body + size]
        at = round_up(body + size, align)


def has_only_plain_notes(layout: Layout, section: Section) -> bool:
    """Is every note in the section owned by GNU, Go, FDO or Android, and so safe to move?

    A section of over 64 kB gives False.
    """
    if section.size > MOST_NOTE_BYTES:
        return False
    data = layout.source.read(section.offset, section.size)
    notes = notes_in(data, layout.codec.order, section.align)
    return all(owner in _PLAIN_OWNERS for owner, _, _ in notes)
