"""Look for a library that defines some undefined symbols, so that the remedy can name it."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from wheelfix.errors import WheelfixError
from wheelfix.formats.elf.reader import may_define_any
from wheelfix.host.source import open_source
from wheelfix.model.binary import Import
from wheelfix.model.exporters import Exporters
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.resolving.context.context import Context
from wheelfix.settings.libraries import LibraryRole
from wheelfix.systems.linux.platform import linux
from wheelfix.systems.linux.symbols import system_symbols

# Searching reads every library's strings, so a package full of faults gets only so many searches.
_MOST_SEARCHES = 5


class SymbolProvider(NamedTuple):
    """A library that defines some or all of the symbols that were looked for."""

    where: str
    name: str  # the SONAME or file name, for --add-needed
    symbols: Sequence[Import]  # those that it does define


class SymbolProviders:
    """Searches the system's runtimes, the package and this machine for a symbol's library."""

    def __init__(self, context: Context, graph: Graph) -> None:
        self._context, self._graph = context, graph
        self._searches = 0
        self._exporters = Exporters(graph.binaries)
        self._ranks = {binary: rank for rank, binary in enumerate(graph.binaries)}

    def find(self, user: SharedObject, symbols: Sequence[Import]) -> SymbolProvider | None:
        """Return the first library that defines all the symbols, else the one with most.

        Return None if no library defines any.
        """
        best = None
        for provider in chain(self._runtimes(symbols), self._libraries(user, symbols)):
            if len(provider.symbols) == len(symbols):
                return provider
            if len(provider.symbols) > (len(best.symbols) if best else 0):
                best = provider
        return best

    def _runtimes(self, symbols: Sequence[Import]) -> Iterator[SymbolProvider]:
        if linux(self._context).libc != "glibc":
            return  # a musllinux machine need not have any
        for name in self._context.policy.libraries.names_with(LibraryRole.RUNTIME):
            defined = system_symbols(name, "glibc") or ()
            found = [symbol for symbol in symbols if symbol.name in defined]
            yield SymbolProvider(f"the system's {name}", name, found)

    def _libraries(self, user: SharedObject, symbols: Sequence[Import]) -> Iterator[SymbolProvider]:
        names = [symbol.name for symbol in symbols]
        wanted = set(names)
        for library in self._candidates(user, names):
            if library.image.exports.keys().isdisjoint(wanted):
                continue
            if library.is_library and not self._context.is_sample(library):
                name = library.image.linkage.name or library.file_name
                found = list(filter(library.image.defines, symbols))
                yield SymbolProvider(library.label, name, found)

    def _candidates(self, user: SharedObject, names: list[str]) -> Iterator[SharedObject]:
        exporters = {binary for name in names for binary in self._exporters.of(name)}
        yield from sorted(exporters, key=self._ranks.__getitem__)
        self._searches += 1
        if self._searches > _MOST_SEARCHES:
            return
        for path in self._paths():
            try:
                if not self._may_define(path, names[:8]):
                    continue
                found = self._context.files.find(path, user.image.arch)
            except (OSError, WheelfixError):
                continue  # the search is only for a hint, so an unreadable file is no error
            if isinstance(found, SharedObject):
                yield found

    def _paths(self) -> Iterator[str]:
        context, tree = self._context, self._context.tree
        for paths in context.files.by_file_name.values():
            yield from paths
        beside = [copy.directory for copy in self._graph.copies]
        directories = (*context.search_order.offered, *beside, *context.search_order.last_resort)
        for directory in dict.fromkeys(filter(None, map(tree.resolve, directories))):
            for name in tree.names_in(directory):
                if name.startswith("lib") and context.naming.is_library(name):
                    yield f"{directory}/{name}"

    def _may_define(self, path: str, names: list[str]) -> bool:
        """May the library at `path` define any of the symbols `names`?

        A file on disk gets a quick scan of its strings. For a file in a package the answer is yes.
        """
        tree = self._context.tree
        if path in tree.members:
            return True
        on_disk = tree.on_disk(path)
        if not on_disk or os.path.islink(on_disk) or not os.path.isfile(on_disk):
            return False
        with open_source(on_disk) as source:
            return may_define_any(source, names)
