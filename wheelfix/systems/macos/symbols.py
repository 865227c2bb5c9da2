"""What the libraries that are in every macOS process define, and since when."""

import posixpath
from collections.abc import Iterator, Mapping
from functools import cache

from wheelfix.formats.macho.image import macho
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.model.report import Route
from wheelfix.names import version_key
from wheelfix.settings.libraries import LibraryRole, known_libraries
from wheelfix.settings.symbol_lists import symbol_list

Version = tuple[int, int]


@cache
def _listed_libraries() -> list[str]:
    return known_libraries().names_with(LibraryRole.ALWAYS_LOADED)


def is_listed(install_name: str) -> bool:
    """Is there a list of the symbols of this system library in policies/symbols/?"""
    return posixpath.basename(install_name) in _listed_libraries()


def in_every_process(symbol: str) -> bool:
    """Does a library that every process has, such as libSystem, define the symbol?"""
    return any(symbol in (symbol_list(name) or ()) for name in _listed_libraries())


@cache
def _ages(library: str) -> Mapping[str, Version]:
    """Map each symbol that a listed library has not always had to the macOS that added it."""
    dated = ((symbol, age) for symbol, age in (symbol_list(library) or {}).items() if age)
    return {symbol: _version(age) for symbol, age in dated}


@cache
def _version(text: str) -> Version:
    major, minor = version_key(text)
    return major, minor


def newer_than_itself(graph: Graph, binary: SharedObject) -> dict[str, Version]:
    """Return a binary's strong imports that came after the macOS it is marked for, newest first.

    Each maps to the macOS that added it to the system.
    """
    image = macho(binary)
    found = {}
    for name, age in _dated_imports(graph, binary):
        if age <= (image.minimum_os or (0, 0)):
            continue
        may_be_anywhere = name in image.coalesced or name in image.from_anywhere
        if not may_be_anywhere or not _is_exported(graph, name, image.arch):
            found[name] = age
    return dict(sorted(found.items(), key=lambda item: (item[1], item[0]), reverse=True))


def _dated_imports(graph: Graph, binary: SharedObject) -> Iterator[tuple[str, Version]]:
    image = macho(binary)
    for link in graph.links_by_user.get(binary, ()):
        if link.route is Route.SYSTEM and is_listed(link.name):
            ages = _ages(posixpath.basename(link.name))
            asked = image.imports_by_library.get(link.name, ())
            yield from ((s.name, ages[s.name]) for s in asked if s.name in ages)
    if flat := [name for name in image.from_anywhere if not name.startswith(("_Py", "__Py"))]:
        for ages in map(_ages, _listed_libraries()):
            yield from ((name, ages[name]) for name in flat if name in ages)


def _is_exported(graph: Graph, name: str, arch: str) -> bool:
    return any(each.image.arch == arch and name in each.image.exports for each in graph.binaries)
