"""Tell when dyld binds an imported symbol, from the tables that it binds by."""

from collections.abc import Iterable
from enum import Enum, auto

from wheelfix.formats.macho.layout import LC, Layout

_NAMES_A_SYMBOL = b"\x40"  # BIND_OPCODE_SET_SYMBOL_TRAILING_FLAGS_IMM, for a strong import


class Binding(Enum):
    """When dyld needs the definition of a symbol."""

    AT_LOAD = auto()
    LAZILY = auto()  # at its first call, unless the file is opened with RTLD_NOW
    NEVER = auto()  # it is in the symbol table, but the code that used it was stripped


def bindings(layout: Layout, names: Iterable[str]) -> dict[str, Binding]:
    """Return when each of these strong imports is bound.

    The tables are searched for the names, which is much quicker than decoding them.
    """
    at_load, lazy, start = None, b"", b""
    if chained := layout.only(LC.DYLD_CHAINED_FIXUPS):
        at_load = layout.source.read(*chained.fields("2I"))
    for command in layout.all(LC.DYLD_INFO, LC.DYLD_INFO_ONLY)[:1]:
        at_load = layout.source.read(*command.fields("2I", 16))
        lazy, start = layout.source.read(*command.fields("2I", 32)), _NAMES_A_SYMBOL

    def binding(name: str) -> Binding:
        entry = start + name.encode("latin-1") + b"\0"
        # With neither table, as before macOS 10.6, dyld binds by the symbol table.
        if at_load is None or entry in at_load:
            return Binding.AT_LOAD
        return Binding.LAZILY if entry in lazy else Binding.NEVER

    return {name: binding(name) for name in names}
