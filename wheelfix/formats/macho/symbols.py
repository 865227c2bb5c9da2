"""The external symbols of a Mach-O slice."""

import struct
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from wheelfix.formats.macho.binds import sort_by_binding
from wheelfix.formats.macho.exports import read_export_trie
from wheelfix.formats.macho.layout import LC, Layout
from wheelfix.formats.strings import names_at
from wheelfix.model.binary import Import

_MH_TWOLEVEL = 0x80
_N_WEAK_REF, _N_REF_TO_WEAK = 0x40, 0x80
_MAX_LIBRARY_ORDINAL, _DYNAMIC_LOOKUP, _THE_PROGRAM = 0xFD, 0xFE, 0xFF
# This import is ignored: linkers list it even if it is unused, and lld may name the wrong library.
_BINDER = "dyld_stub_binder"


class Symbols(NamedTuple):
    """The symbols that a Mach-O slice imports and exports."""

    imports: tuple[Import, ...]  # the non-weak imports that name their library
    from_anywhere: tuple[str, ...]  # the non-weak ones that name none, such as Python's C API
    exports: Mapping[str, tuple[str, ...]]
    coalesced: frozenset[str] = frozenset()  # the imports that may come from another library too
    lazy: frozenset[str] = frozenset()  # those of `from_anywhere` that may be bound when called


def read_symbols(layout: Layout, needed: Sequence[str]) -> Symbols:
    """Read a slice's strong imports and its exports. `needed` lists its dependencies in order."""
    exports: Mapping[str, tuple[str, ...]] | None = read_export_trie(layout)
    table, ranges = layout.only(LC.SYMTAB), layout.only(LC.DYSYMTAB)
    if table is None or ranges is None:
        return Symbols((), (), exports or {})
    symbols_at, count, strings_at, strings_size = table.fields("4I")
    first_defined, defined, first_undefined, undefined = ranges.fields("4I", 16)
    row = struct.Struct(f"{layout.order}I2xH{8 if layout.wide else 4}x")

    def rows(first: int, size: int) -> list[tuple[int, int]]:
        """Return the name offset and n_desc of `size` symbols, from index `first` on."""
        size = min(size, count - first)
        if size <= 0:
            return []
        data = layout.source.read(symbols_at + first * row.size, size * row.size)
        return list(row.iter_unpack(data))

    imported = rows(first_undefined, undefined)
    bound, flat = _strong_imports(layout, imported, needed)
    named = partial(names_at, layout.source, strings_at, strings_size)
    names = named([at for at, _ in bound])
    imports = tuple(
        Import(name, "", library)
        for name, (_, library) in zip(names, bound, strict=True)
        if name != _BINDER
    )
    if exports is None:
        exports = dict.fromkeys(named([at for at, _ in rows(first_defined, defined)]), ("",))
    from_anywhere, lazy = [name for name in named(flat) if name != _BINDER], frozenset[str]()
    # Most modules look up only Python's symbols, and for those the bind tables need not be read.
    if not all(name.startswith(("_Py", "__Py")) for name in from_anywhere):
        from_anywhere, lazy = sort_by_binding(layout, from_anywhere)
    coalesced = frozenset(named(_coalesced(layout, imported)))
    return Symbols(imports, tuple(from_anywhere), exports, coalesced, lazy)


def _coalesced(layout: Layout, imported: Sequence[tuple[int, int]]) -> list[int]:
    """Return the name offsets of the imports that dyld looks up among all weak definitions.

    Without chained fixups, such a symbol must be in the library that it names as well.
    """
    if not layout.all(LC.DYLD_CHAINED_FIXUPS):
        return []
    return [at for at, description in imported if description & _N_REF_TO_WEAK]


def exported_addresses(layout: Layout) -> list[int]:
    """Return the addresses of the external symbols that a 64-bit slice defines."""
    table, ranges = layout.only(LC.SYMTAB), layout.only(LC.DYSYMTAB)
    if table is None or ranges is None:
        return []
    (symbols_at, count), (first, defined) = table.fields("2I"), ranges.fields("2I", 16)
    row = struct.Struct(f"{layout.order}8xQ")
    size = max(0, min(defined, count - first)) * row.size
    data = layout.source.read(symbols_at + first * row.size, size) if size else b""
    return [address for (address,) in row.iter_unpack(data)]


def _strong_imports(
    layout: Layout, imported: Sequence[tuple[int, int]], needed: Sequence[str]
) -> tuple[list[tuple[int, str]], list[int]]:
    """Split the non-weak imports into those that name a library and those that name none.

    Return a list of (name offset, install name), and a list of name offsets. The second has the
    flat-namespace imports and those from the main program. `imported` has each undefined symbol's
    name offset and n_desc.
    """
    # In a two-level namespace, an import names its library by its position in `needed`, from 1.
    # Two special numbers mean any library and the main program.
    two_level = layout.flags & _MH_TWOLEVEL
    last = min(len(needed), _MAX_LIBRARY_ORDINAL) if two_level else 0
    bound, flat = [], []
    for at, description in imported:
        ordinal = description >> 8
        if description & _N_WEAK_REF:
            continue
        if 1 <= ordinal <= last:
            bound.append((at, needed[ordinal - 1]))
        elif not two_level or ordinal in (_DYNAMIC_LOOKUP, _THE_PROGRAM):
            flat.append(at)
    return bound, flat
