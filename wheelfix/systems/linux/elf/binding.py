"""Make unique symbols weak, which is one byte for each in the dynamic symbol table.

A copy of a runtime may also have to set them up when it loads. glibc's `_init` calls the weak
import `__gmon_start__` if anything defines it, which only a program built for gprof does. Naming
the runtime's initializer in that symbol's place has it called, with no new code or relocation.
"""

from collections.abc import Collection
from pathlib import Path

from wheelfix.host.os_calls import write_at
from wheelfix.host.source import open_source, same_bytes
from wheelfix.systems.linux.elf.anatomy import Span, in_memory
from wheelfix.systems.linux.elf.layout import DT, Layout
from wheelfix.systems.linux.elf.pointers import relocated_symbols
from wheelfix.systems.linux.elf.symbols import Tables

_WEAK_OBJECT = 0x21  # as st_info
_HOOK, _NAME_BYTES = "__gmon_start__", 4


def load_hook(layout: Layout, tables: Tables) -> int | None:
    """The number of the symbol that `_init` calls, if the loader runs the C library's `_init`."""
    spans = (in_memory(section) for name, section in layout.loaded_sections if name == ".init")
    if not any(span.holds(layout.tags.get(DT.INIT, 0)) for span in spans):
        return None
    number = tables.number_of(_HOOK, defined=False)
    return number if number in relocated_symbols(layout) else None


def weaken(path: Path, names: Collection[str], initializer: str = "") -> None:
    """Edit a staged file in place."""
    with open_source(path) as source:
        patches = _patches(Layout(source), names, initializer)
    with open(path, "r+b", buffering=0) as file:
        for offset, data in patches.items():
            write_at(file, offset, data)


def binding_difference(
    original: Path,
    edited: Path,
    names: Collection[str],
    initializer: str = "",
    *,
    is_the_only_edit: bool,
) -> str | None:
    """What is wrong with a file in which these symbols, and no others, were to become weak."""
    with open_source(original) as old, open_source(edited) as new:
        layout = Layout(old)
        tables = Tables(layout)
        numbers, wanted = _numbers(tables, names), bytearray(tables.infos)
        for number in numbers:
            wanted[number] = _WEAK_OBJECT
        after = Tables(Layout(new))
        if after.infos != wanted:
            return "its symbols do not have the bindings that were asked for"
        if initializer:
            hook = load_hook(layout, tables)
            if hook is None or after.number_of(initializer, defined=False) != hook:
                return "it would not set its runtime up when it loads"
        if not is_the_only_edit:
            return None
        patches = sorted(_patches(layout, names, initializer).items())
        rest = Span(0, old.size).without(Span(at, at + len(data)) for at, data in patches)
        if old.size != new.size or not all(
            same_bytes(old, span.start, new, span.start, span.size) for span in rest
        ):
            return "more changed than the bindings of its symbols"
    return None


def _numbers(tables: Tables, names: Collection[str]) -> list[int]:
    return [number for number, name in tables.unique_objects().items() if name in names]


def _patches(layout: Layout, names: Collection[str], initializer: str) -> dict[int, bytes]:
    """The new bytes, by their offsets in the file."""
    tables, info = Tables(layout), 4 if layout.codec.wide else 12
    patches = {_row(layout, n) + info: bytes([_WEAK_OBJECT]) for n in _numbers(tables, names)}
    if initializer:
        hook, function = load_hook(layout, tables), tables.number_of(initializer, defined=True)
        if hook is not None and function is not None:
            patches[_row(layout, hook)] = layout.read_mapped(
                _address(layout, function), _NAME_BYTES
            )
    return patches


def _address(layout: Layout, number: int) -> int:
    return layout.tags[DT.SYMTAB] + number * layout.codec.symbol.size


def _row(layout: Layout, number: int) -> int:
    return layout.file_range(_address(layout, number))[0]
