"""A PE file's strings: the DLL names that it could pass to LoadLibrary, and what points at one."""

import re
from collections.abc import Container, Iterator

from wheelfix.formats.pe.layout import DISCARDABLE, EXECUTABLE, HOLDS_DATA, Layout, Section, Table
from wheelfix.formats.strings import find_suffixes
from wheelfix.model.dlopen_names import DlopenName, Form

_LONGEST_BYTES = 400
_MOST_SECTIONS = 16
# The regex for .dll starts at the literal dot, for speed. Its second alternative is UTF-16.
_SUFFIX = rb"\.(?:[dD][lL][lL]\0|(\0)[dD]\0[lL]\0[lL]\0\0\0)"
_REVERSED_NAME = r"(?a)([\w+%.-]+)([/\\ ]?)"
_LEA_FROM_RIP = rb"(?s)\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](?=(....))"
_FORMS = {"": Form.ALONE, " ": Form.END_OF_TEXT, "/": Form.END_OF_PATH, "\\": Form.END_OF_PATH}


def data_sections(layout: Layout) -> list[Section]:
    """Return up to 16 data sections in which to look for string constants.

    Executable and discardable sections are left out. So is the one with the resources, since a file
    states its own name there.
    """
    resources = layout.table(Table.RESOURCES).start
    sections = [
        section
        for section in layout.sections
        if section.flags & (HOLDS_DATA | EXECUTABLE | DISCARDABLE) == HOLDS_DATA
        and not section.memory.holds(resources)
    ]
    return sections[:_MOST_SECTIONS]


def references_into(layout: Layout, offset: int, size: int) -> list[int]:
    """Return the offsets in a range of the file that a pointer, or x86 or x64 code, refers to."""
    holder = next(s for s in layout.sections if 0 <= offset - s.offset < s.file_size)
    offsets = {holder.address + at - holder.offset: at for at in range(offset, offset + size)}
    found: set[int] = set()
    for section in layout.sections:
        data = layout.source.read(section.offset, section.file_size) if section.file_size else b""
        for address in offsets:
            pointer = (layout.base + address).to_bytes(9, "little")[: 8 if layout.wide else 4]
            if pointer in data:
                found.add(address)
        if section.flags & EXECUTABLE and layout.arch == "amd64":
            for lea in re.finditer(_LEA_FROM_RIP, data):
                distance = int.from_bytes(lea[1], "little", signed=True)
                if (address := section.address + lea.end(1) + distance) in offsets:
                    found.add(address)
    return [offsets[address] for address in found]


def read_dlopen_names(layout: Layout, in_tables: Container[int]) -> tuple[DlopenName, ...]:
    """Return the strings in the file's data that look like names of DLLs.

    A string is left out if the address just after its NUL is in `in_tables`. The caller uses that
    to skip the names in the import and export tables.
    """
    found = (each for section in data_sections(layout) for each in _dlopen_names(layout, section))
    return tuple(dict.fromkeys(name for address, name in found if address not in in_tables))


def _dlopen_names(layout: Layout, section: Section) -> Iterator[tuple[int, DlopenName]]:
    """Yield each DLL name in a section, with the address just after its terminator."""
    found = find_suffixes(layout.source, section.offset, section.file_size, _SUFFIX, _LONGEST_BYTES)
    for before, suffix, end in found:
        if suffix[1]:
            text = before[len(before) % 2 :].decode("utf-16-le", "replace")
        else:
            text = before.decode("latin-1")
        if match := re.match(_REVERSED_NAME, text[::-1]):
            stem = match[1][::-1]
            # Identify a string by its end. A name in the import table may follow other data with
            # no NUL between them, so its start is uncertain.
            address = section.address + end - section.offset
            yield address, DlopenName(f"{stem.lower()}.dll", _FORMS[match[2]])
