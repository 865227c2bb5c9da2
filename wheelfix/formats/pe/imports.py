"""Read the DLLs and symbols that a PE file imports, including the delay-loaded ones."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.pe.layout import Layout, Table
from wheelfix.model.binary import Import

DESCRIPTOR = struct.Struct("<5I")  # lookups, time stamp, forwarder chain, name, slots
_DELAY_DESCRIPTOR = struct.Struct("<8I")
_MOST_DESCRIPTORS, _MOST_SYMBOLS = 10_000, 1_000_000
_HINT_BYTES = 2


class Descriptor(NamedTuple):
    """One DLL's entry in a PE file's import table or delay-load table."""

    library: str
    name_address: int
    name_field: int  # the address of the descriptor's field that points to the name
    lookups: int
    is_delayed: bool
    bias: int = 0  # the image's base for an old delay-load table of absolute addresses, or else 0


def dll_name(written: str) -> str:
    """Normalise a DLL name as the loader does: lower case, and .dll added if it has no suffix."""
    name = written.lower()
    return name.removesuffix(".") if "." in name else f"{name}.dll"


def read_descriptors(layout: Layout) -> list[Descriptor]:
    """Read the entries of the import table, followed by those of the delay-load table."""
    found = [*_plain_descriptors(layout), *_delayed_descriptors(layout)]
    names = layout.names([descriptor.name_address for descriptor in found])
    return [d._replace(library=dll_name(name)) for d, name in zip(found, names, strict=True)]


def _plain_descriptors(layout: Layout) -> Iterator[Descriptor]:
    table = layout.table(Table.IMPORTS)
    for address, (lookups, _, _, name, slots) in _rows_with_addresses(
        layout, Table.IMPORTS, DESCRIPTOR
    ):
        should_name_a_dll = address == table.start and table.size > DESCRIPTOR.size
        if should_name_a_dll and slots and not name:
            # The loader would see an empty table and bind no import, so the code would crash.
            raise DamagedBinaryError("its table of imports is not where its header says")
        if not name or not slots:
            return
        yield Descriptor("", name, address + 12, lookups or slots, is_delayed=False)


def _delayed_descriptors(layout: Layout) -> Iterator[Descriptor]:
    for address, row in _rows_with_addresses(layout, Table.DELAY_IMPORTS, _DELAY_DESCRIPTOR):
        attributes, name, _, _, lookups, *_ = row
        if not name:
            return
        is_old_form = not attributes & 1 and name >= layout.base
        bias = layout.base if is_old_form else 0
        yield Descriptor("", name - bias, address + 4, lookups - bias, True, bias)


def _rows_with_addresses(
    layout: Layout, table: Table, row: struct.Struct
) -> Iterator[tuple[int, tuple[int, ...]]]:
    start = layout.table(table).start
    for number, values in enumerate(layout.rows(start, row) if start else ()):
        if number == _MOST_DESCRIPTORS:
            raise DamagedBinaryError("its table of imports has no end")
        yield start + number * row.size, values


def read_imports(layout: Layout, descriptors: Sequence[Descriptor]) -> tuple[Import, ...]:
    """Read the symbols imported from these DLLs. An import by ordinal gets a name such as #7."""
    slot = struct.Struct("<Q" if layout.wide else "<I")
    by_ordinal = 1 << (8 * slot.size - 1)
    most = min(_MOST_SYMBOLS, layout.source.size // slot.size)
    ordinals, addresses, libraries = [], [], []
    for descriptor in descriptors:
        for (value,) in layout.rows(descriptor.lookups, slot):
            if not value:
                break
            if value & by_ordinal:
                ordinals.append(Import(f"#{value & 0xFFFF}", "", descriptor.library))
            else:
                addresses.append(value - descriptor.bias + _HINT_BYTES)
                libraries.append(descriptor.library)
            if len(ordinals) + len(addresses) > most:
                raise DamagedBinaryError("its lists of imports overlap, or have no end")
    named = zip(layout.names(addresses), libraries, strict=True)
    return *(Import(name, "", library) for name, library in named), *ordinals
