"""Look for a library at hand that defines a symbol, to name in the remedy."""

import os
import posixpath
from collections.abc import Iterator, Sequence

from wheelfix.binaries.elf.reader import may_define_any
from wheelfix.binaries.source import open_source
from wheelfix.errors import DamagedBinaryError
from wheelfix.model.binary import Import, Role
from wheelfix.model.graph import Module, Origin
from wheelfix.platforms.symbols import system_symbols
from wheelfix.resolving.analysis import Analysis

_RUNTIMES = ("libstdc++.so.6", "libgcc_s.so.1", "libatomic.so.1", "libz.so.1", "libresolv.so.2")
# Searching reads every library's strings, so a package full of faults gets only so many searches.
_MOST_SEARCHES = 5


class Definers:
    def __init__(self, analysis: Analysis) -> None:
        self._scene, self._graph = analysis.scene, analysis.graph
        self._searches = 0

    def find(self, user: Module, symbols: Sequence[Import]) -> tuple[str, str] | None:
        """A library that defines one of the symbols, and the name to link it by."""
        libc = self._scene.target.libc
        for name in _RUNTIMES if libc == "glibc" else ():
            if any(symbol.name in (system_symbols(name, libc) or ()) for symbol in symbols):
                return f"the system's {name}", name
        for module in self._candidates(user, [symbol.name for symbol in symbols[:8]]):
            if module.image.role is Role.LIBRARY and any(map(module.image.defines, symbols)):
                return module.label, module.image.linkage.name or module.file_name
        return None

    def _candidates(self, user: Module, names: list[str]) -> Iterator[Module]:
        yield from self._graph.modules
        self._searches += 1
        for path in self._paths() if self._searches <= _MOST_SEARCHES else ():
            try:
                found = self._may_define(path, names) and self._scene.files.find(
                    path, user.image.arch
                )
            except (OSError, DamagedBinaryError):
                continue  # nobody asked for this file
            if isinstance(found, Module):
                yield found

    def _paths(self) -> Iterator[str]:
        files, places = self._scene.files, self._scene.places
        yield from (path for paths in files.by_file_name.values() for path in paths)
        beside = [posixpath.dirname(m.path) for m in self._graph.modules if m.origin is Origin.COPY]
        directories = (*places.asked, *places.environment, *beside, *places.last_resort)
        for directory in dict.fromkeys(filter(None, map(files.tree.resolve, directories))):
            names = files.tree.names_in(directory)
            yield from (f"{directory}/{n}" for n in names if n.startswith("lib") and ".so" in n)

    def _may_define(self, path: str, names: list[str]) -> bool:
        tree = self._scene.files.tree
        if path in tree.members:
            return True
        on_disk = tree.on_disk(path)
        if not on_disk or os.path.islink(on_disk) or not os.path.isfile(on_disk):
            return False
        with open_source(on_disk) as source:
            return may_define_any(source, names)
