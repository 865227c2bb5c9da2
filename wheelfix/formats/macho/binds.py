"""Tell when dyld binds an imported symbol, from the tables that it binds by."""

import re
from collections.abc import Sequence

from wheelfix.formats.macho.layout import LC, Layout

# BIND_OPCODE_SET_SYMBOL_TRAILING_FLAGS_IMM, and a strong import's name. Searching for these is much
# quicker than decoding the opcodes.
_NAMED_SYMBOL = r"\x40(_[^\0]*)"
_SYMBOL_POOL = slice(12, 16)  # the field of dyld_chained_fixups_header that has its offset
_POOL_FORMAT = slice(24, 28)


def sort_by_binding(layout: Layout, names: Sequence[str]) -> tuple[list[str], frozenset[str]]:
    """Return those of the strong imports that dyld binds, and those that it may bind lazily.

    The symbol table may also list an import that no code uses, and that is never bound.
    """
    if not (tables := _bound_names(layout)):
        return list(names), frozenset()
    at_load, lazy = tables
    bound = [name for name in names if name in at_load or name in lazy or not name.startswith("_")]
    return bound, frozenset(lazy.intersection(names) - at_load)


def _bound_names(layout: Layout) -> tuple[set[str], set[str]] | None:
    """Return the names that are bound at load and lazily, or None if no table says."""
    read = layout.source.read
    for command in layout.all(LC.DYLD_CHAINED_FIXUPS):
        data = read(*command.fields("2I"))
        if any(data[_POOL_FORMAT]):
            return None  # it is compressed
        pool = data[int.from_bytes(data[_SYMBOL_POOL], "little") :]
        return set(pool.decode("latin-1").split("\0")), set()
    for command in layout.all(LC.DYLD_INFO, LC.DYLD_INFO_ONLY):
        at_load, lazy = (read(*command.fields("2I", at)).decode("latin-1") for at in (16, 32))
        return set(re.findall(_NAMED_SYMBOL, at_load)), set(re.findall(_NAMED_SYMBOL, lazy))
    return None
