"""Look up a symbol among those that a Mach-O slice exports."""

import struct
from collections.abc import Sequence

from wheelfix.binaries.macho.layout import LC, Layout
from wheelfix.errors import DamagedBinaryError

_MOST_TABLE_BYTES = 128 << 20
_DEFINED_AND_EXTERNAL = 0x0F  # N_SECT | N_EXT


def exports_any(layout: Layout, symbols: Sequence[bytes]) -> bool:
    for command in layout.all(LC.DYLD_EXPORTS_TRIE, LC.DYLD_INFO, LC.DYLD_INFO_ONLY):
        offset, size = command.fields("2I", 8 if command.kind == LC.DYLD_EXPORTS_TRIE else 40)
        if size:
            trie = _table(layout, offset, size)
            try:
                return any(_in_trie(trie, symbol) for symbol in symbols)
            except (IndexError, ValueError):
                raise DamagedBinaryError("its table of exported symbols is malformed") from None
    return _in_symbol_table(layout, symbols)


def _table(layout: Layout, offset: int, size: int) -> bytes:
    if size > _MOST_TABLE_BYTES:
        raise DamagedBinaryError(f"it claims a symbol table of {size} bytes")
    return layout.source.read(offset, size) if size else b""


def _in_trie(trie: bytes, symbol: bytes) -> bool:
    # Each step uses up part of the symbol, so a trie with a cycle cannot hold the search.
    node = 0
    while True:
        terminal_size, position = _uleb128(trie, node)
        if not symbol:
            return terminal_size > 0
        position += terminal_size + 1
        for _ in range(trie[position - 1]):
            end = trie.index(b"\0", position)
            edge = trie[position:end]
            node, position = _uleb128(trie, end + 1)
            if edge and symbol.startswith(edge):
                symbol = symbol[len(edge) :]
                break
        else:
            return False


def _uleb128(data: bytes, start: int) -> tuple[int, int]:
    """Return the number and the position after it."""
    value = 0
    for index in range(10):
        byte = data[start + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("the number has no end")


def _in_symbol_table(layout: Layout, symbols: Sequence[bytes]) -> bool:
    """Files linked for Mac OS X 10.5 and earlier have no trie."""
    command = layout.only(LC.SYMTAB)
    if command is None:
        return False
    offset, count, strings_offset, strings_size = command.fields("4I")
    entry = struct.Struct(layout.order + ("IB11x" if layout.wide else "IB7x"))
    entries = _table(layout, offset, count * entry.size)
    strings = _table(layout, strings_offset, strings_size)
    names = tuple(symbol + b"\0" for symbol in symbols)
    return any(
        kind == _DEFINED_AND_EXTERNAL and strings.startswith(names, name)
        for name, kind in entry.iter_unpack(entries)
    )
