"""The external symbols of a Mach-O slice."""

import struct
from collections.abc import Sequence

from wheelfix.model.binary import Import
from wheelfix.systems.macos.macho.layout import LC, Layout
from wheelfix.systems.strings import StringTable

_MH_TWOLEVEL = 0x80
_N_WEAK_REF = 0x40
_MAX_LIBRARY_ORDINAL = 0xFD
# Linkers list it whether or not it is used, and LLVM's may name the wrong library for it.
_BINDER = "dyld_stub_binder"


def read_symbols(
    layout: Layout, needed: Sequence[str]
) -> tuple[tuple[Import, ...], dict[str, tuple[str, ...]]]:
    """The strong imports that name their library, and the exports."""
    table, ranges = layout.only(LC.SYMTAB), layout.only(LC.DYSYMTAB)
    if table is None or ranges is None:
        return (), {}
    symbols_at, count, strings_at, strings_size = table.fields("4I")
    first_defined, defined, first_undefined, undefined = ranges.fields("4I", 16)
    row = struct.Struct(f"{layout.order}I2xH{8 if layout.wide else 4}x")

    def rows(first: int, size: int) -> list[tuple[int, int]]:
        """Where the name of each symbol is, and its n_desc."""
        size = min(size, count - first)
        if size <= 0:
            return []
        data = layout.source.read(symbols_at + first * row.size, size * row.size)
        return list(row.iter_unpack(data))

    exported, imported = rows(first_defined, defined), rows(first_undefined, undefined)
    strings = StringTable(layout.source.read(strings_at, strings_size))
    # A symbol's library is given by its position, from 1. Other numbers mean "anywhere".
    two_level = struct.unpack_from(f"{layout.order}I", layout.header, 24)[0] & _MH_TWOLEVEL
    last = min(len(needed), _MAX_LIBRARY_ORDINAL) if two_level else 0
    bound = []
    for at, description in imported:
        ordinal = description >> 8
        if 1 <= ordinal <= last and not description & _N_WEAK_REF:
            bound.append((at, needed[ordinal - 1]))
    names = strings.at([at for at, _ in bound])
    imports = tuple(
        Import(name, "", library)
        for name, (_, library) in zip(names, bound, strict=True)
        if name != _BINDER
    )
    return imports, dict.fromkeys(strings.at([at for at, _ in exported]), ("",))
