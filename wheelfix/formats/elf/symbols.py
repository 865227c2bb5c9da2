"""The dynamic string, symbol and version tables of an ELF file."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from operator import add, and_, gt
from typing import NamedTuple

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.elf.layout import DT, SHT, TABLE_TAGS, Layout
from wheelfix.formats.strings import StringTable
from wheelfix.model.binary import Import, as_imports

_LOCAL, _GLOBAL = 0, 1
# A value of st_info, and tables that translate an st_info byte to 1 or 0 by its binding or type.
_UNIQUE_OBJECT = 0xA1
_IS_NOT_LOCAL = bytes(info >> 4 != _LOCAL for info in range(256))
_IS_GLOBAL = bytes(info >> 4 == _GLOBAL for info in range(256))
_IS_FUNCTION = bytes(info & 15 == 2 for info in range(256))
_VISIBILITY = 3  # in st_other, where the default is 0
_VERSION_INDEX, _VERSION_IS_HIDDEN = 0x7FFF, 0x8000
_VERSION_IS_FILE_NAME, _VERSION_IS_WEAK = 1, 2
_FIRST_VERSION = 2  # the index of the oldest version that a library defines
VERSION_TABLE_BYTES = 1 << 17
_EM_S390 = 22
_UNVERSIONED: tuple[str, ...] = ("",)


class NeededVersion(NamedTuple):
    """A symbol version, such as GLIBC_2.17, that a file asks one of its libraries for."""

    name: str
    library: str
    is_weak: bool  # the file loads even if the library lacks this version
    hash: int


class Symbols(NamedTuple):
    """The dynamic symbols that an ELF file imports and exports."""

    imports: tuple[Import, ...]  # without the weak ones
    exports: dict[str, tuple[str, ...]]  # with their versions
    hidden: dict[str, bool]  # see `ElfImage.hidden`


def chain(order: str, data: bytes, start: int, fields: str) -> Iterator[tuple[int, ...]]:
    """Walk a linked list of records, and yield each one's offset followed by its fields.

    `fields` is a struct format whose last field, which is not yielded, is the distance to the next.
    """
    row = struct.Struct(order + fields)
    while True:
        *values, distance = row.unpack_from(data, start)
        yield start, *values
        if not distance:
            return
        start += distance


def _by_version(offsets: Iterable[int], indexes: list[int]) -> dict[int, list[int]]:
    """Group the offsets of symbols' names by their version index."""
    if len(set(indexes)) == 1:
        return {indexes[0]: list(offsets)}
    grouped: dict[int, list[int]] = {index: [] for index in indexes}
    for offset, index in zip(offsets, indexes, strict=True):
        grouped[index].append(offset)
    return grouped


class Tables:
    """Reads an ELF file's dynamic strings, symbols and symbol versions."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._order = layout.codec.order
        tags = layout.tags
        size = tags.get(DT.STRSZ, 0) if DT.STRTAB in tags else 0
        self.names = StringTable(layout.read_mapped(tags.get(DT.STRTAB, 0), size))

    def path(self, offset: int) -> str:
        """Return the dynamic string at this offset, decoded as a file name."""
        return self.names.at([offset])[0].encode("latin-1").decode("utf-8", "surrogateescape")

    @cached_property
    def needed_versions(self) -> dict[int, NeededVersion]:
        """The symbol versions that the file needs, by the index that its symbols use."""
        found = {}
        if DT.VERNEED in self._layout.tags:
            data = self._layout.read_at_most(self._layout.tags[DT.VERNEED], VERSION_TABLE_BYTES)
            records_left = len(data) // 16
            for at, file, first in chain(self._order, data, 0, "4xIII"):
                library = self.path(file)
                for _, hashed, flags, index, name in chain(self._order, data, at + first, "IHHII"):
                    found[index & _VERSION_INDEX] = NeededVersion(
                        self.names.at([name])[0], library, bool(flags & _VERSION_IS_WEAK), hashed
                    )
                    records_left -= 1
                if records_left < 0:
                    raise DamagedBinaryError("its version records overlap")
        return found

    @cached_property
    def defined_versions(self) -> dict[int, str]:
        """The names of the symbol versions that the file defines, by index."""
        found = {}
        if DT.VERDEF in self._layout.tags:
            data = self._layout.read_at_most(self._layout.tags[DT.VERDEF], VERSION_TABLE_BYTES)
            for at, flags, index, first in chain(self._order, data, 0, "2xHH6xII"):
                if not flags & _VERSION_IS_FILE_NAME:
                    name = struct.unpack_from(f"{self._order}I", data, at + first)
                    found[index & _VERSION_INDEX] = self.names.at(name)[0]
        return found

    def symbols(self) -> Symbols:
        """Read the non-weak symbols that the file imports, and those it exports, with versions."""
        layout, count = self._layout, len(self.infos)
        if not count:
            return Symbols((), {}, {})
        # Work on one field of all symbols at once. A Python loop over the symbols would take most
        # of the time of reading a file.
        offsets, bindings, sections = self._columns
        indexes: Sequence[int] = bytes(count)
        if DT.VERSYM in layout.tags:
            versions = layout.read_mapped(layout.tags[DT.VERSYM], 2 * count)
            indexes = layout.codec.numbers("H", versions)
        is_defined = bytes(map(bool, sections))
        is_exported = bytes(map(and_, is_defined, bindings.translate(_IS_NOT_LOCAL)))
        is_imported = map(gt, bindings.translate(_IS_GLOBAL), is_defined)
        imported = [number for number in compress(range(count), is_imported) if offsets[number]]
        exported = _by_version(compress(offsets, is_exported), [*compress(indexes, is_exported)])
        imports = self._imports([offsets[n] for n in imported], [indexes[n] for n in imported])
        return Symbols(imports, self._exports(exported), self._hidden(exported))

    @property
    def infos(self) -> bytes:
        """The st_info byte of each symbol, which holds its binding and type."""
        return self._columns[1]

    def function_addresses(self) -> list[int]:
        """Return the addresses of the functions that a 64-bit file exports."""
        layout, infos = self._layout, self.infos
        table = layout.read_mapped(layout.tags.get(DT.SYMTAB, 0), len(infos) * 24)
        values = layout.codec.numbers("Q", table)[1::3]
        return list(compress(values, infos.translate(_IS_FUNCTION)))

    def unique_objects(self) -> dict[int, str]:
        """Return the names of the STB_GNU_UNIQUE variables that the file defines, by index."""
        offsets, infos, sections = self._columns
        numbers, number = [], -1
        while (number := infos.find(_UNIQUE_OBJECT, number + 1)) >= 0:
            if sections[number]:
                numbers.append(number)
        return dict(zip(numbers, self.names.at([offsets[n] for n in numbers]), strict=True))

    def preemptible(self, numbers: Iterable[int]) -> list[str]:
        """Return the names of the symbols at these indexes that another file could interpose.

        Those are the ones that this file defines with default visibility.
        """
        layout, (offsets, infos, sections) = self._layout, self._columns
        size = layout.codec.symbol.size
        data = layout.read_mapped(layout.tags[DT.SYMTAB], len(infos) * size)
        others = data[5 if layout.codec.wide else 13 :: size]
        defined = (n for n in sorted(numbers) if n < len(infos) and sections[n])
        return self.names.at([offsets[n] for n in defined if not others[n] & _VISIBILITY])

    def import_index(self, name: str) -> int | None:
        """Return the index of the first undefined symbol with this name, or None."""
        offsets, _, sections = self._columns
        for number, each in enumerate(self.names.at(offsets)):
            if each == name and not sections[number]:
                return number
        return None

    @cached_property
    def _columns(self) -> tuple[Sequence[int], bytes, Sequence[int]]:
        """The name offsets, st_info bytes and section indexes of all symbols."""
        if not (count := self._count()):
            return (), b"", ()
        layout, codec, size = self._layout, self._layout.codec, self._layout.codec.symbol.size
        data = layout.read_mapped(layout.tags[DT.SYMTAB], count * size)
        info = 4 if codec.wide else 12
        sections = codec.numbers("H", data)[info // 2 + 1 :: size // 2]
        return codec.numbers("I", data)[:: size // 4], data[info::size], sections

    def _imports(self, offsets: list[int], indexes: list[int]) -> tuple[Import, ...]:
        names, needed = self.names.at(offsets), self.needed_versions
        ends = {}
        for index in set(indexes):
            version = needed.get(index & _VERSION_INDEX)
            ends[index] = (version.name, version.library) if version else ("", "")
        return as_imports(map(add, zip(names), map(ends.__getitem__, indexes)))

    def _hidden(self, offsets_by_version: dict[int, list[int]]) -> dict[str, bool]:
        """Map each export that has no default version (name@V, but no name@@V) to a flag.

        The flag is true if the symbol is defined in the first of the file's versions. Only then
        does glibc bind an import with no version to it.
        """
        hidden: dict[str, bool] = {}
        for index, offsets in offsets_by_version.items():
            if index & _VERSION_IS_HIDDEN:
                is_first = index & _VERSION_INDEX <= _FIRST_VERSION
                for name in self.names.at(offsets):
                    hidden[name] = is_first or hidden.get(name, False)
        for index, offsets in offsets_by_version.items():
            if hidden and not index & _VERSION_IS_HIDDEN:
                for name in hidden.keys() & self.names.at(offsets):
                    del hidden[name]
        return hidden

    def _exports(self, offsets_by_version: dict[int, list[int]]) -> dict[str, tuple[str, ...]]:
        exports: dict[str, tuple[str, ...]] = {}
        for index, offsets in offsets_by_version.items():
            version = self.defined_versions.get(index & _VERSION_INDEX)
            versions: tuple[str, ...] = (version,) if version else _UNVERSIONED
            group = dict.fromkeys(self.names.at(offsets), versions)
            for name in group.keys() & exports.keys():
                group[name] = exports[name][:64] + versions
            exports.update(group)
        return exports

    def _count(self) -> int:
        """Work out how many dynamic symbols there are, which no dynamic entry states."""
        layout = self._layout
        start, size = layout.tags.get(DT.SYMTAB), layout.codec.symbol.size
        if start is None:
            return 0
        for section in layout.sections:
            if section.type == SHT.DYNSYM and section.address == start:
                return section.size // size
        if DT.HASH in layout.tags:
            wide = layout.header.machine == _EM_S390 and layout.codec.wide
            row = struct.Struct(self._order + ("8xQ" if wide else "4xI"))
            return int(row.unpack(layout.read_mapped(layout.tags[DT.HASH], row.size))[0])
        if count := self._count_by_gnu_hash():
            return count
        later = [at - start for tag, at in layout.dynamic if tag in TABLE_TAGS and at > start]
        return min([*later, layout.file_range(start)[1]]) // size

    def _count_by_gnu_hash(self) -> int:
        layout = self._layout
        table = layout.tags.get(DT.GNU_HASH)
        if table is None:
            return 0
        buckets, first, bloom = struct.unpack(f"{self._order}3I", layout.read_mapped(table, 12))
        table += 16 + bloom * layout.codec.word_size
        starts = layout.read_mapped(table, 4 * buckets)
        last = max(struct.unpack(f"{self._order}{buckets}I", starts), default=0)
        if not last or last < first:
            return 0  # nothing is exported, and the table says nothing about imports
        hashes = layout.read_at_most(table + 4 * (buckets + last - first), 1 << 16)
        for hashed in layout.codec.numbers("I", hashes):
            last += 1
            if hashed & 1:
                break
        return int(last)
