"""Find the pointers that an ELF file's relocations create. Tables are read in chunks."""

from collections.abc import Collection, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from wheelfix.formats.elf.cpus import CPUS
from wheelfix.formats.elf.layout import DT, RELOCATION_SIZES, Layout

_ROWS_AT_ONCE, _WORDS_AT_ONCE = 1 << 14, 1 << 9


class _Relocations(NamedTuple):
    """A chunk of a relocation table, with one sequence for each field."""

    places: Sequence[int]
    infos: Sequence[int]
    addends: Sequence[int]  # empty for DT_REL, whose addends are in the relocated words


def words_at(layout: Layout, address: int, count: int) -> Sequence[int]:
    """Read `count` unrelocated words at an address, or fewer if its segment ends first."""
    codec = layout.codec
    data = layout.read_at_most(address, count * codec.word_size)
    return codec.numbers("Q" if codec.wide else "I", data)


def pointers_at(layout: Layout, arch: str, address: int, count: int) -> list[int]:
    """Read an array of pointers, relocated as if the file were loaded at address 0.

    A pointer to another file's symbol reads as 0.
    """
    step = layout.codec.word_size
    values = list(words_at(layout, address, count))
    # Some linkers also store the pointer's value in the word itself, so only the words that are
    # zero need a search of the relocations.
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
    """Return those of `addresses` that a pointer in the file points to, by relative relocation."""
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
    """Yield the address of each word that a relative relocation makes a pointer to `address`."""
    yield from (place for place in _packed_places(layout) if address in words_at(layout, place, 1))
    for places, infos, addends in _relocations(layout):
        for row in compress(range(len(places)), map(CPUS[arch].relative.__eq__, infos)):
            if address in (addends[row : row + 1] or words_at(layout, places[row], 1)):
                yield places[row]


def places_of_symbol(layout: Layout, number: int) -> Iterator[int]:
    """Yield the address of each word, such as a GOT entry, that is relocated with a symbol.

    `number` is the symbol's index in .dynsym. The file's relocations must have addends (DT_RELA).
    """
    for table in (DT.RELA, DT.JMPREL):
        for words in _table(layout, table, 3):
            rows = zip(words[::3], words[1::3], strict=True)
            yield from (place for place, info in rows if _symbol_of(layout, info) == number)


def relocated_symbols(layout: Layout) -> set[int]:
    """Return the .dynsym indexes of the symbols that DT_RELA and DT_REL relocations name.

    Those are the relocations of data and the GOT, without the PLT's.
    """
    return {_symbol_of(layout, info) for rows in _relocations(layout) for info in set(rows.infos)}


def called_symbols(layout: Layout) -> set[int]:
    """Return the .dynsym indexes of the symbols that the PLT's relocations (DT_JMPREL) name."""
    width = 2 if layout.tags.get(DT.PLTREL) == DT.REL else 3
    rows = _table(layout, DT.JMPREL, width)
    return {_symbol_of(layout, info) for words in rows for info in words[1::width]}


def _symbol_of(layout: Layout, info: int) -> int:
    return info >> (32 if layout.codec.wide else 8)


def _symbol_value(layout: Layout, number: int) -> int:
    codec = layout.codec
    address = layout.tags.get(DT.SYMTAB, 0) + number * codec.symbol.size + codec.word_size
    return int(codec.word.unpack(layout.read_mapped(address, codec.word_size))[0])


def _relocations(layout: Layout) -> Iterator[_Relocations]:
    for table, width in ((DT.RELA, 3), (DT.REL, 2)):
        for words in _table(layout, table, width):
            addends = words[2::width] if table == DT.RELA else ()
            yield _Relocations(words[::width], words[1::width], addends)


def _packed_places(layout: Layout) -> Iterator[int]:
    """Yield the addresses that DT_RELR relocates.

    An even word there is an address, and an odd one is a bitmap of the words that follow it.
    """
    step, place = layout.codec.word_size, 0
    for words in _table(layout, DT.RELR, 1):
        for word in words:
            if word & 1:
                yield from (place + n * step for n in range(8 * step - 1) if word >> (n + 1) & 1)
                place += (8 * step - 1) * step
            else:
                yield word
                place = word + step


def _table(layout: Layout, table: DT, width: int) -> Iterator[Sequence[int]]:
    """Yield a relocation table's words in chunks of whole entries, each of `width` words."""
    row = width * layout.codec.word_size
    count = layout.tags.get(RELOCATION_SIZES[table], 0) // row if table in layout.tags else 0
    for first in range(0, count, _ROWS_AT_ONCE):
        rows = min(_ROWS_AT_ONCE, count - first)
        words = words_at(layout, layout.tags[table] + first * row, rows * width)
        yield words[: len(words) // width * width]
