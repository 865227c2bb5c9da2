"""The addresses that an ELF file's relocations put into its data. No table is held whole."""

from collections.abc import Collection, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from wheelfix.formats.elf.cpus import CPUS
from wheelfix.formats.elf.layout import DT, Layout

_ROWS_AT_ONCE, _WORDS_AT_ONCE = 1 << 14, 1 << 9


class _Relocations(NamedTuple):
    """Some rows of a table, by column."""

    places: Sequence[int]
    infos: Sequence[int]
    addends: Sequence[int]  # empty where each is at its place


def words_at(layout: Layout, address: int, count: int) -> Sequence[int]:
    """As they are in the file, and fewer where its segment ends."""
    codec = layout.codec
    data = layout.read_at_most(address, count * codec.word_size)
    return codec.numbers("Q" if codec.wide else "I", data[: len(data) & -codec.word_size])


def pointers_at(layout: Layout, arch: str, address: int, count: int) -> list[int]:
    """An array of pointers as it is once loaded at address 0. One into another file is 0."""
    step = layout.codec.word_size
    values = list(words_at(layout, address, count))
    # Some linkers write each value at its place too, which saves the search.
    unknown = {address + step * number for number, value in enumerate(values) if not value}
    for places, infos, addends in _relocations(layout) if unknown else ():
        for row in compress(range(len(places)), map(unknown.__contains__, places)):
            value = addends[row] if addends else 0
            if infos[row] != CPUS[arch].relative:
                value += _symbol_value(layout, _symbol_of(layout, infos[row]))
            values[(places[row] - address) // step] = value
            unknown.discard(places[row])
        if not unknown:
            break
    return values


def pointers_into(layout: Layout, arch: str, addresses: Collection[int]) -> set[int]:
    """Those of the addresses that a relative relocation makes a pointer to."""
    step, start = layout.codec.word_size, 0
    near: Sequence[int] = ()  # the words from `start` on

    def stored_at(place: int) -> int:
        nonlocal start, near
        if (place - start) % step or not 0 <= place - start < len(near) * step:
            start, near = place, words_at(layout, place, _WORDS_AT_ONCE) or [0]
        return near[(place - start) // step]

    found = set(filter(addresses.__contains__, map(stored_at, _packed_places(layout))))
    for places, infos, addends in _relocations(layout):
        is_relative = map(CPUS[arch].relative.__eq__, infos)
        values = compress(addends or places, is_relative)
        found.update(filter(addresses.__contains__, values if addends else map(stored_at, values)))
    return found


def places_of_pointers(layout: Layout, arch: str, address: int) -> Iterator[int]:
    """Where a relative relocation makes a pointer to the address."""
    yield from (place for place in _packed_places(layout) if address in words_at(layout, place, 1))
    for places, infos, addends in _relocations(layout):
        for row in compress(range(len(places)), map(CPUS[arch].relative.__eq__, infos)):
            if address in (addends[row : row + 1] or words_at(layout, places[row], 1)):
                yield places[row]


def places_of_symbol(layout: Layout, number: int) -> Iterator[int]:
    """Where the loader writes a symbol's address, in a file whose relocations have addends."""
    for table, size in ((DT.RELA, DT.RELASZ), (DT.JMPREL, DT.PLTRELSZ)):
        for words in _table(layout, table, size, 3):
            rows = zip(words[::3], words[1::3], strict=True)
            yield from (place for place, info in rows if _symbol_of(layout, info) == number)


def relocated_symbols(layout: Layout) -> set[int]:
    """The numbers of the symbols that the loader looks up for the file's data and its GOT."""
    return {_symbol_of(layout, info) for rows in _relocations(layout) for info in set(rows.infos)}


def called_symbols(layout: Layout) -> set[int]:
    """The numbers of the symbols that the loader looks up for the PLT."""
    width = 2 if layout.tags.get(DT.PLTREL) == DT.REL else 3
    rows = _table(layout, DT.JMPREL, DT.PLTRELSZ, width)
    return {_symbol_of(layout, info) for words in rows for info in words[1::width]}


def _symbol_of(layout: Layout, info: int) -> int:
    return info >> (32 if layout.codec.wide else 8)


def _symbol_value(layout: Layout, number: int) -> int:
    codec = layout.codec
    address = layout.tags.get(DT.SYMTAB, 0) + number * codec.symbol.size + codec.word_size
    return int(codec.word.unpack(layout.read_mapped(address, codec.word_size))[0])


def _relocations(layout: Layout) -> Iterator[_Relocations]:
    for table, size, width in ((DT.RELA, DT.RELASZ, 3), (DT.REL, DT.RELSZ, 2)):
        for words in _table(layout, table, size, width):
            addends = words[2::width] if table == DT.RELA else ()
            yield _Relocations(words[::width], words[1::width], addends)


def _packed_places(layout: Layout) -> Iterator[int]:
    """In DT_RELR, an even word is a place, and an odd one is a bitmap of those that follow."""
    step, place = layout.codec.word_size, 0
    for words in _table(layout, DT.RELR, DT.RELRSZ, 1):
        for word in words:
            if word & 1:
                yield from (place + n * step for n in range(8 * step - 1) if word >> (n + 1) & 1)
                place += (8 * step - 1) * step
            else:
                yield word
                place = word + step


def _table(layout: Layout, table: DT, size: DT, width: int) -> Iterator[Sequence[int]]:
    row = width * layout.codec.word_size
    count = layout.tags.get(size, 0) // row if table in layout.tags else 0
    for first in range(0, count, _ROWS_AT_ONCE):
        rows = min(_ROWS_AT_ONCE, count - first)
        words = words_at(layout, layout.tags[table] + first * row, rows * width)
        yield words[: len(words) // width * width]
