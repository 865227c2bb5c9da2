"""Change how the loader binds some symbols, in their own rows of the dynamic symbol table.

A file may also have to set a runtime up when it loads. glibc's `_init` calls the weak import
`__gmon_start__` if anything defines it, which only a program built for gprof does. Naming the
runtime's initializer in that symbol's place has it called, with no new code or relocation.
"""

import struct
from pathlib import Path
from typing import NamedTuple

from wheelfix.formats.elf.image import Rebinding
from wheelfix.formats.elf.layout import DT, Layout
from wheelfix.formats.elf.runtime_copy import load_hook
from wheelfix.formats.elf.section_map import Span
from wheelfix.formats.elf.symbols import Tables
from wheelfix.host.os_calls import write_at
from wheelfix.host.source import open_source, same_bytes

_GLOBAL, _WEAK, _TYPE = 0x10, 0x20, 0x0F  # in st_info
_PROTECTED = 3  # in st_other
# GCC's start-up code imports this, and calls it only in a file that has the section.
_SPARE_NAME, _SPARE_IS_USED_BY = "_ITM_deregisterTMCloneTable", ".tm_clone_table"


class _Symbol(NamedTuple):
    name: int
    info: int
    other: int
    section: int
    value: int
    size: int


def rebind(path: Path, rebinding: Rebinding) -> None:
    """Edit a staged file in place."""
    with open_source(path) as source:
        patches = _patches(Layout(source), rebinding)
    with open(path, "r+b", buffering=0) as file:
        for offset, data in patches.items():
            write_at(file, offset, data)


def binding_difference(
    original: Path, edited: Path, rebinding: Rebinding, *, is_the_only_edit: bool
) -> str | None:
    """What is wrong with a file in which these symbols, and no others, were to be rebound."""
    with open_source(original) as old, open_source(edited) as new:
        layout, result = Layout(old), Layout(new)
        names, rows = _Table(result).read()
        if rebinding.initializer:
            hook = load_hook(layout, Tables(layout))
            if hook is None or names[hook : hook + 1] != [rebinding.initializer]:
                return "it would not set its runtime up when it loads"
        wanted = (_rebound(*each, rebinding) for each in zip(*_Table(layout).read(), strict=True))
        if [*map(_how_bound, wanted)] != [*map(_how_bound, rows)]:
            return "its symbols do not have the bindings that were asked for"
        if not is_the_only_edit:
            return None
        patches = sorted(_patches(layout, rebinding).items())
        rest = Span(0, old.size).without(Span(at, at + len(data)) for at, data in patches)
        if old.size != new.size or not all(
            same_bytes(old, span.start, new, span.start, span.size) for span in rest
        ):
            return "more changed than the bindings of its symbols"
    return None


def _how_bound(row: _Symbol) -> tuple[int, int, bool, bool]:
    """Without the numbers themselves, which patchelf and strip may change."""
    return row.info, row.other, bool(row.section), bool(row.value)


def _patches(layout: Layout, rebinding: Rebinding) -> dict[int, bytes]:
    """The new bytes, by their offsets in the file."""
    table, patches = _Table(layout), {}
    names, rows = table.read()
    for number, (name, row) in enumerate(zip(names, rows, strict=True)):
        if (new := _rebound(name, row, rebinding)) != row:
            patches[table.offset(number)] = table.pack(new)
    initializer = rebinding.initializer
    if not initializer or (hook := load_hook(layout, Tables(layout))) is None:
        return patches
    if initializer in names:
        start = rows[names.index(initializer)].name
    elif start := _spare_name(layout, names, rows):
        offset = layout.file_range(layout.tags[DT.STRTAB] + start)[0]
        patches[offset] = initializer.encode().ljust(len(_SPARE_NAME), b"\0")
    else:
        return patches
    return patches | {table.offset(hook): table.pack(rows[hook]._replace(name=start))}


def _spare_name(layout: Layout, names: list[str], rows: list[_Symbol]) -> int:
    """The offset of a string that may be written over, since the table has no room. Or else 0."""
    if _SPARE_NAME not in names or any(
        name == _SPARE_IS_USED_BY and section.size for name, section in layout.loaded_sections
    ):
        return 0
    spare = rows[names.index(_SPARE_NAME)]
    # A linker stores a name that is the tail of another only once.
    is_shared = any(0 < row.name - spare.name < len(_SPARE_NAME) for row in rows)
    return 0 if spare.section or is_shared else spare.name


def _rebound(name: str, row: _Symbol, rebinding: Rebinding) -> _Symbol:
    if not row.section:
        return row
    kind = row.info & _TYPE
    if name in rebinding.imported:
        # It stays in the hash table, where the loader passes over a symbol with no value.
        return _Symbol(row.name, kind | (_WEAK if name in rebinding.weak else _GLOBAL), 0, 0, 0, 0)
    if name in rebinding.weak:
        row = row._replace(info=kind | _WEAK)
    if name in rebinding.protected:
        row = row._replace(other=row.other | _PROTECTED)
    return row


class _Table:
    """The dynamic symbol table, whose fields have another order in a 32-bit file."""

    def __init__(self, layout: Layout) -> None:
        self._layout, wide = layout, layout.codec.wide
        self.row = struct.Struct(layout.codec.order + ("IBBHQQ" if wide else "IIIBBH"))
        self._fields = _Symbol._fields if wide else ("name", "value", "size", *_Symbol._fields[1:4])

    def read(self) -> tuple[list[str], list[_Symbol]]:
        """The symbols' names, and their rows."""
        layout, tables = self._layout, Tables(self._layout)
        data = layout.read_mapped(layout.tags[DT.SYMTAB], len(tables.infos) * self.row.size)
        rows = [
            _Symbol(**dict(zip(self._fields, row, strict=True)))
            for row in self.row.iter_unpack(data)
        ]
        return tables.names.at([row.name for row in rows]), rows

    def pack(self, row: _Symbol) -> bytes:
        return self.row.pack(*(getattr(row, field) for field in self._fields))

    def offset(self, number: int) -> int:
        return self._layout.file_range(self._layout.tags[DT.SYMTAB] + number * self.row.size)[0]
