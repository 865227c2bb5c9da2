"""Make dynamic symbols weak, protected or undefined, by patching the symbol table in place.

A file may also have to call the C++ runtime's initializer when it loads. glibc's `_init` calls the
weak import `__gmon_start__` if anything defines it, which only a program built for gprof does.
Renaming that import to the initializer has it called, with no new code or relocation.
"""

import struct
from pathlib import Path
from typing import NamedTuple

from wheelfix.formats.elf.image import Rebinding
from wheelfix.formats.elf.layout import DT, Layout
from wheelfix.formats.elf.runtime_copy import load_hook
from wheelfix.formats.elf.symbols import Tables
from wheelfix.formats.spans import Span, same_except
from wheelfix.host.os_calls import write_at
from wheelfix.host.source import open_source

_GLOBAL, _WEAK, _TYPE = 0x10, 0x20, 0x0F  # in st_info
_PROTECTED = 3  # in st_other
# GCC's start-up code imports this function, but calls it only in a file that has this section.
# In any other file, its name can be overwritten with the initializer's.
_SPARE_NAME, _SPARE_IS_USED_BY = "_ITM_deregisterTMCloneTable", ".tm_clone_table"


class _Symbol(NamedTuple):
    """One entry of the dynamic symbol table."""

    name: int
    info: int
    other: int
    section: int
    value: int
    size: int


def rebind(path: Path, rebinding: Rebinding) -> None:
    """Make an ELF file's dynamic symbols weak, protected or undefined, in place.

    If `rebinding` names an initializer, also make the file call that function when it loads. Where
    that cannot be done, no error is raised here, and `binding_difference` reports it.
    """
    with open_source(path) as source:
        patches = _patches(Layout(source), rebinding)
    with open(path, "r+b", buffering=0) as file:
        for offset, data in patches.items():
            write_at(file, offset, data)


def binding_difference(
    original: Path, edited: Path, rebinding: Rebinding, *, is_the_only_edit: bool
) -> str | None:
    """Check that `edited` has just the symbol changes in `rebinding`. Return the fault, or None.

    With `is_the_only_edit`, also verify that no other byte of the file changed.
    """
    with open_source(original) as old, open_source(edited) as new:
        layout, result = Layout(old), Layout(new)
        names, rows = _SymbolTable(result).read()
        if rebinding.initializer:
            hook = load_hook(layout, Tables(layout))
            if hook is None or names[hook : hook + 1] != [rebinding.initializer]:
                return "it would not set its runtime up when it loads"
        wanted = (
            _rebound(*each, rebinding) for each in zip(*_SymbolTable(layout).read(), strict=True)
        )
        if [*map(_binding, wanted)] != [*map(_binding, rows)]:
            return "its symbols do not have the bindings that were asked for"
        if not is_the_only_edit:
            return None
        patched = [Span.sized(at, len(data)) for at, data in _patches(layout, rebinding).items()]
        if old.size != new.size or not same_except(old, new, Span(0, old.size), patched):
            return "more changed than the bindings of its symbols"
    return None


def _binding(row: _Symbol) -> tuple[int, int, bool, bool]:
    """Return a symbol's (st_info, st_other, whether it is defined, whether its value is not 0).

    These can be compared across an edit. The section index and value cannot, since patchelf and
    strip change them.
    """
    return row.info, row.other, bool(row.section), bool(row.value)


def _patches(layout: Layout, rebinding: Rebinding) -> dict[int, bytes]:
    """Return {file offset: new bytes} for the symbols and names that a rebinding changes."""
    table, patches = _SymbolTable(layout), {}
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
    """Return the string table offset of _ITM_deregisterTMCloneTable, to write a new name over.

    The table has no room for another name, and GCC's start-up code imports this one without need.
    Return 0 if the file does not import it, has a non-empty .tm_clone_table and so uses it, or
    stores another symbol's name as its tail.
    """
    if _SPARE_NAME not in names or _SPARE_IS_USED_BY in dict(layout.loaded_sections):
        return 0
    spare = rows[names.index(_SPARE_NAME)]
    # A linker stores a name that is the tail of another only once.
    is_shared = any(0 < row.name - spare.name < len(_SPARE_NAME) for row in rows)
    return 0 if spare.section or is_shared else spare.name


def _rebound(name: str, row: _Symbol, rebinding: Rebinding) -> _Symbol:
    """Return a symbol's entry made weak, protected or undefined, if `rebinding` lists its name.

    A symbol that the file does not define is returned unchanged.
    """
    if not row.section:
        return row
    kind = row.info & _TYPE
    if name in rebinding.imported:
        # The hash table needs no change, since the loader skips a symbol that has no value.
        return _Symbol(row.name, kind | (_WEAK if name in rebinding.weak else _GLOBAL), 0, 0, 0, 0)
    if name in rebinding.weak:
        row = row._replace(info=kind | _WEAK)
    if name in rebinding.protected:
        row = row._replace(other=row.other | _PROTECTED)
    return row


class _SymbolTable:
    """Reads, locates and encodes the entries of a file's dynamic symbol table (.dynsym)."""

    def __init__(self, layout: Layout) -> None:
        self._layout, wide = layout, layout.codec.wide
        self.row = struct.Struct(layout.codec.order + ("IBBHQQ" if wide else "IIIBBH"))
        self._fields = _Symbol._fields if wide else ("name", "value", "size", *_Symbol._fields[1:4])

    def read(self) -> tuple[list[str], list[_Symbol]]:
        """Return the names and the entries of the dynamic symbols, as two lists in table order."""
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
