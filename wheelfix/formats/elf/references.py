"""Find what refers to an ELF file's dynamic strings or sections. Tables are read in chunks."""

import struct
from collections.abc import Collection, Iterable, Iterator, Sequence

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.elf.layout import DT, Layout, Section
from wheelfix.formats.elf.section_map import DeclinedError, SectionMap
from wheelfix.formats.elf.symbols import VERSION_TABLE_BYTES, chain
from wheelfix.formats.spans import Span

LINKAGE_TAGS = frozenset({DT.NEEDED, DT.SONAME, DT.RPATH, DT.RUNPATH})
# The values of these dynamic entries are sizes, counts, flags or string offsets, never addresses.
NUMBER_TAGS = LINKAGE_TAGS | {
    *(DT.PLTRELSZ, DT.RELASZ, DT.RELAENT, DT.STRSZ, DT.SYMENT, DT.RELSZ, DT.RELENT, DT.PLTREL),
    *(DT.INIT_ARRAYSZ, DT.FINI_ARRAYSZ, DT.FLAGS, DT.RELRSZ, DT.RELRENT, DT.RELACOUNT),
    *(DT.RELCOUNT, DT.FLAGS_1, DT.VERDEFNUM, DT.VERNEEDNUM, DT.AUXILIARY, DT.FILTER),
}
# The tags whose values are not .dynstr offsets, plus LINKAGE_TAGS, whose strings an edit rewrites.
# Any other tag may refer to a string that must be kept, as DT_AUDIT does.
_NEVER_STRINGS = frozenset({*range(DT.RELRENT), *DT}) - {DT.AUXILIARY, DT.FILTER}
_FILE_FIELD = 4  # the offset of vn_file, the library's name, in a DT_VERNEED record
_SYMBOLS_AT_ONCE = 1 << 15
_LONGEST_STRING = 1 << 20


def _string_at(section_map: SectionMap, offset: int) -> bytes:
    layout, table = section_map.layout, section_map.strings
    for size in (256, _LONGEST_STRING):
        data = layout.source.read(table.offset + offset, min(size, table.size - offset))
        text, end, _ = data.partition(b"\0")
        if end:
            return text
    raise DamagedBinaryError("a name lies outside its string table, or is over a megabyte long")


def text_at(section_map: SectionMap, offset: int) -> str:
    """Return the dynamic string at this offset, decoded as a file name."""
    return _string_at(section_map, offset).decode("utf-8", "surrogateescape")


def linkage_strings(section_map: SectionMap) -> set[int]:
    """Return the .dynstr offsets of the SONAME, the needed libraries' names and the RPATH.

    RUNPATH counts too, as do the library names in DT_VERNEED.
    """
    offsets = {value for tag, value in section_map.layout.dynamic if tag in LINKAGE_TAGS}
    return offsets.union(version_files(section_map).values())


def whole_strings(section_map: SectionMap, offsets: Iterable[int]) -> list[Span]:
    """Return the spans of the dynamic strings at these offsets, each with its NUL.

    A string that is only the tail of a longer one is left out.
    """
    layout, table, spans = section_map.layout, section_map.strings, []
    for offset in sorted(set(offsets) - {0}):
        text = _string_at(section_map, offset)
        if text and layout.source.read(table.offset + offset - 1, 1) == b"\0":
            spans.append(Span(offset, offset + len(text) + 1))
    return spans


def version_files(section_map: SectionMap) -> dict[int, int]:
    """Map the offset of each vn_file field in the DT_VERNEED table to the value that it holds.

    That value is the .dynstr offset of the name of a library whose symbol versions the file needs.
    """
    order, data = section_map.layout.codec.order, _version_table(section_map, DT.VERNEED)
    if not data:
        return {}
    return {at + _FILE_FIELD: file for at, file, _ in chain(order, data, 0, "4xIII")}


def names_within(section_map: SectionMap, spans: Collection[Span]) -> set[int]:
    """Return the offsets in these spans of .dynstr at which a symbol's or version's name starts.

    A dynamic entry's value counts too, if it might be such an offset. Linkers let a name share the
    tail of another string, such as an RPATH, so those bytes must stay.
    """
    layout = section_map.layout
    offsets = {offset for span in spans for offset in range(*span)}
    found = offsets.intersection(v for tag, v in layout.dynamic if tag not in _NEVER_STRINGS)
    for names in _all_names(section_map):
        # A loader reads a name past the table's end from the bytes after it, which an edit changes.
        if max(names, default=0) >= section_map.strings.size:
            raise DeclinedError("has a name that lies outside its string table")
        found |= offsets.intersection(names)
    return found


def _all_names(section_map: SectionMap) -> Iterator[Sequence[int]]:
    yield _version_names(section_map)
    codec = section_map.layout.codec
    for _, data in _symbol_chunks(section_map.layout, section_map.tables[DT.SYMTAB]):
        yield codec.numbers("I", data)[:: codec.symbol.size // 4]


def symbols_in(
    layout: Layout, table: Section, sections: Collection[Section]
) -> Iterator[tuple[int, int, Section]]:
    """Yield each symbol of the symbol table `table` that is defined in one of the sections.

    Each comes as (the file offset of its st_value field, that value, its section).
    """
    codec, size = layout.codec, layout.codec.symbol.size
    value_field, index_field = (8, 6) if codec.wide else (4, 14)
    low_byte = index_field if codec.order == "<" else index_field + 1
    indexes = {layout.sections.index(section): section for section in sections}
    for start, data in _symbol_chunks(layout, table):
        # Searching one byte of each symbol is a hundred times faster than unpacking them all.
        column = data[low_byte::size]
        for index, section in indexes.items():
            number = -1
            while (number := column.find(index & 0xFF, number + 1)) >= 0:
                at = number * size
                (value,) = codec.word.unpack_from(data, at + value_field)
                is_its = codec.symbol.unpack_from(data, at)[2] == index
                if is_its and 0 <= value - section.address < section.size:
                    yield start + at + value_field, value, section


def _symbol_chunks(layout: Layout, table: Section) -> Iterator[tuple[int, bytes]]:
    size = layout.codec.symbol.size
    if table.size % size:
        raise DeclinedError("has a symbol table of uncertain size")
    step, end = _SYMBOLS_AT_ONCE * size, table.offset + table.size
    for start in range(table.offset, end, step):
        yield start, layout.source.read(start, min(step, end - start))


def _version_table(section_map: SectionMap, tag: DT) -> bytes:
    if not (table := section_map.tables.get(tag)):
        return b""
    if table.size > VERSION_TABLE_BYTES:
        raise DeclinedError("has more symbol versions than any linker writes")
    return section_map.layout.source.read(table.offset, table.size)


def _version_names(section_map: SectionMap) -> list[int]:
    order, names = section_map.layout.codec.order, list[int]()
    for tag, record, entry in ((DT.VERNEED, "8xII", "8xII"), (DT.VERDEF, "12xII", "II")):
        if not (data := _version_table(section_map, tag)):
            continue
        most = len(names) + len(data) // struct.calcsize(entry)
        for at, first in chain(order, data, 0, record):
            names += (name for _, name in chain(order, data, at + first, entry))
            if len(names) > most:
                raise DamagedBinaryError("its version records overlap")
    return names
