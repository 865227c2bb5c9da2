"""Find the DLL names that a PE file could pass to LoadLibrary."""

import re
from collections.abc import Container, Iterator

from wheelfix.host.source import CHUNK_BYTES
from wheelfix.model.mentions import Form, Mention
from wheelfix.patterns import lazy_pattern
from wheelfix.systems.windows.pe.layout import (
    DISCARDABLE,
    EXECUTABLE,
    HOLDS_DATA,
    Layout,
    Section,
    Table,
)

_LONGEST_BYTES = 400
_MOST_SECTIONS = 16
# It starts at the literal dot, for speed. The second form is UTF-16.
_SUFFIX = lazy_pattern(rb"\.(?:[dD][lL][lL]\0|(\0)[dD]\0[lL]\0[lL]\0\0\0)")
_REVERSED_NAME = lazy_pattern(r"([\w+%.-]+)([/\\ ]?)", re.ASCII)
_FORMS = {"": Form.ALONE, " ": Form.END_OF_TEXT, "/": Form.END_OF_PATH, "\\": Form.END_OF_PATH}


def data_sections(layout: Layout) -> list[Section]:
    """Without the resources, where a file states its own name."""
    resources = layout.table(Table.RESOURCES).start
    sections = [
        section
        for section in layout.sections
        if section.flags & (HOLDS_DATA | EXECUTABLE | DISCARDABLE) == HOLDS_DATA
        and not section.memory.holds(resources)
    ]
    return sections[:_MOST_SECTIONS]


def read_mentions(layout: Layout, in_tables: Container[int]) -> tuple[Mention, ...]:
    """`in_tables` has the address after each name that only the loader reads."""
    found = (each for section in data_sections(layout) for each in _mentions(layout, section))
    return tuple(dict.fromkeys(mention for address, mention in found if address not in in_tables))


def _mentions(layout: Layout, section: Section) -> Iterator[tuple[int, Mention]]:
    for start in range(0, section.file_size, CHUNK_BYTES):
        first = max(0, start - _LONGEST_BYTES)
        end = min(section.file_size, start + CHUNK_BYTES + _LONGEST_BYTES)
        data = layout.source.read(section.offset + first, end - first)
        for suffix in _SUFFIX.finditer(data, start - first):
            before = data[max(0, suffix.start() - _LONGEST_BYTES) : suffix.start()]
            if suffix[1]:
                text = before[len(before) % 2 :].decode("utf-16-le", "replace")
            else:
                text = before.decode("latin-1")
            if match := _REVERSED_NAME.match(text[::-1]):
                stem = match[1][::-1]
                # A table's name may follow other data with no NUL between, so its end marks it.
                address = section.address + first + suffix.end()
                yield address, Mention(f"{stem.lower()}.dll", _FORMS[match[2]])
