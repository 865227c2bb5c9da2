"""Make unique symbols weak, which is one byte for each in the dynamic symbol table."""

from collections.abc import Collection
from pathlib import Path

from wheelfix.host.os_calls import write_at
from wheelfix.host.source import open_source, same_bytes
from wheelfix.systems.linux.elf.anatomy import Span
from wheelfix.systems.linux.elf.layout import DT, Layout
from wheelfix.systems.linux.elf.symbols import Tables

_WEAK_OBJECT = 0x21  # as st_info


def weaken(path: Path, names: Collection[str]) -> None:
    """Edit a staged file in place."""
    with open_source(path) as source:
        layout = Layout(source)
        offsets = [_info_offset(layout, number) for number in _numbers(Tables(layout), names)]
    with open(path, "r+b", buffering=0) as file:
        for offset in offsets:
            write_at(file, offset, bytes([_WEAK_OBJECT]))


def binding_difference(
    original: Path, edited: Path, names: Collection[str], *, is_the_only_edit: bool
) -> str | None:
    """What is wrong with a file in which these symbols, and no others, were to become weak."""
    with open_source(original) as old, open_source(edited) as new:
        layout = Layout(old)
        tables = Tables(layout)
        numbers, wanted = _numbers(tables, names), bytearray(tables.infos)
        for number in numbers:
            wanted[number] = _WEAK_OBJECT
        if Tables(Layout(new)).infos != wanted:
            return "its symbols do not have the bindings that were asked for"
        if not is_the_only_edit:
            return None
        offsets = (_info_offset(layout, number) for number in numbers)
        rest = Span(0, old.size).without(Span(offset, offset + 1) for offset in offsets)
        if old.size != new.size or not all(
            same_bytes(old, span.start, new, span.start, span.size) for span in rest
        ):
            return "more changed than the bindings of its symbols"
    return None


def _numbers(tables: Tables, names: Collection[str]) -> list[int]:
    return [number for number, name in tables.unique_objects().items() if name in names]


def _info_offset(layout: Layout, number: int) -> int:
    row = layout.tags[DT.SYMTAB] + number * layout.codec.symbol.size
    return layout.file_range(row)[0] + (4 if layout.codec.wide else 12)
