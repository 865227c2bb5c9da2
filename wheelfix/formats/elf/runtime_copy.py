"""Read how the loader will bind a file that exports a copy of the C++ runtime."""

from collections.abc import Collection

from wheelfix.formats.elf.image import RuntimeCopy
from wheelfix.formats.elf.layout import DT, Layout
from wheelfix.formats.elf.pointers import called_symbols, relocated_symbols
from wheelfix.formats.elf.symbols import Tables
from wheelfix.names import matches_any
from wheelfix.settings.libraries import known_libraries

_HOOK = "__gmon_start__"
_DT_SYMBOLIC, _DF_SYMBOLIC = 16, 0x2


def unique_state(layout: Layout, tables: Tables) -> tuple[str, ...]:
    """Return the names of the file's STB_GNU_UNIQUE variables that hold a C++ runtime's state.

    Those match `unique-symbols` in libraries.toml. The result is empty if no relocation names any
    of them, since the loader then never binds them to another file's.
    """
    globs = [g for family in known_libraries().with_unique_symbols for g in family.unique_symbols]
    found = {n: name for n, name in tables.unique_objects().items() if matches_any(name, globs)}
    # Under -Bsymbolic, lld binds even unique symbols at link time, and leaves no relocation.
    if not found or relocated_symbols(layout).isdisjoint(found):
        return ()
    return tuple(found.values())


def runtime_copy(layout: Layout, tables: Tables, exports: Collection[str]) -> RuntimeCopy | None:
    """Describe the file's own copy of a C++ runtime, or return None if it exports no such copy.

    A file has one if it exports any of a runtime's `core-symbols` in libraries.toml. The result
    says whether the linker bound the file's calls to that copy, and whether the file can be made to
    call an initializer at load.
    """
    families = known_libraries().with_unique_symbols
    core = {name for family in families for name in family.core_symbols if name in exports}
    if not core:
        return None
    has_load_hook = load_hook(layout, tables) is not None
    if _DT_SYMBOLIC in layout.tags or layout.tags.get(DT.FLAGS, 0) & _DF_SYMBOLIC:
        return RuntimeCopy(has_load_hook, calls_itself=True)
    in_data = tables.preemptible(relocated_symbols(layout))
    if core.isdisjoint((*in_data, *tables.preemptible(called_symbols(layout)))):
        return RuntimeCopy(has_load_hook, calls_itself=True, preemptible_data=tuple(in_data))
    return RuntimeCopy(has_load_hook)


def load_hook(layout: Layout, tables: Tables) -> int | None:
    """Return the .dynsym index of the `__gmon_start__` import that `_init` calls at load.

    Renaming that import makes the file call another function when it loads. Return None if it has
    no such import, or its DT_INIT is not the C library's usual `_init`.
    """
    start = layout.tags.get(DT.INIT, 0)
    sections = (section for name, section in layout.loaded_sections if name == ".init")
    if not any(0 <= start - section.address < section.size for section in sections):
        return None
    number = tables.import_index(_HOOK)
    return number if number in relocated_symbols(layout) else None
