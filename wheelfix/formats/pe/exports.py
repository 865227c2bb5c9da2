"""What a PE file exports, and which of that it only forwards to another DLL."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.pe.imports import dll_name
from wheelfix.formats.pe.layout import Layout, Table
from wheelfix.model.binary import Import

_DIRECTORY = struct.Struct("<12x7I")
_MOST_EXPORTS = 1 << 20


class Exports(NamedTuple):
    """The names and ordinals that a PE file exports, and where the forwarded ones lead."""

    names: tuple[str, ...] = ()
    ordinals: frozenset[int] = frozenset()
    forwards: Mapping[str, Import] = {}  # by name, and by ordinal as in #7
    name_address: int = 0  # the address of the DLL's own name, which no loader reads
    addresses: tuple[int, ...] = ()


def read_exports(layout: Layout) -> Exports:
    """Read a PE file's exported names and ordinals, and where the forwarded ones lead."""
    directory = layout.table(Table.EXPORTS)
    if not directory.start:
        return Exports()
    fields = _DIRECTORY.unpack(layout.read(directory.start, _DIRECTORY.size))
    own_name, first, count, name_count, addresses_at, names_at, indexes_at = fields
    if max(count, name_count) > _MOST_EXPORTS:
        raise DamagedBinaryError("it claims more exports than any linker writes")
    addresses = struct.unpack(f"<{count}I", layout.read(addresses_at, 4 * count))
    names = layout.names(struct.unpack(f"<{name_count}I", layout.read(names_at, 4 * name_count)))
    ordinals = frozenset(first + index for index, address in enumerate(addresses) if address)
    # An export whose address is inside the directory is a forwarder: a string naming its target.
    start, end = directory.start, directory.end
    forwarded = {i: address for i, address in enumerate(addresses) if start <= address < end}
    forwards = {}
    if forwarded:
        texts = layout.names(list(forwarded.values()))
        targets = {i: _target(text) for i, text in zip(forwarded, texts, strict=True)}
        indexes = struct.unpack(f"<{name_count}H", layout.read(indexes_at, 2 * name_count))
        forwards = {f"#{first + index}": target for index, target in targets.items()}
        forwards |= {n: targets[i] for n, i in zip(names, indexes, strict=True) if i in targets}
    return Exports(tuple(names), ordinals, forwards, own_name, addresses)


def _target(text: str) -> Import:
    """Parse a forwarder string, such as NTDLL.RtlAllocateHeap."""
    library, dot, symbol = text.rpartition(".")
    if not dot:
        raise DamagedBinaryError("one of its exports is forwarded to no DLL")
    return Import(symbol, "", dll_name(library))
