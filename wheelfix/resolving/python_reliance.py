"""How much a wheel's Python source relies on native files that cannot be loaded.

Source is read only here, and only the files that spell a name in question are parsed.
"""

import posixpath
from collections.abc import Collection, Iterator
from functools import cached_property

from wheelfix.archives.wheel.python_imports import read_uses
from wheelfix.archives.wheel.python_source import is_python
from wheelfix.errors import if_readable
from wheelfix.model.closure import reachable
from wheelfix.model.graph import SharedObject
from wheelfix.model.package import Member
from wheelfix.model.sources import Reliance, Use
from wheelfix.resolving.context import Context

# Nothing that a user imports is in these.
_ASIDE = frozenset({"test", "tests", "example", "examples", "benchmarks", "conftest"})
_WAYS_TO_OPEN = (b"ctypes", b"cffi", b"load_library")


class PythonReliance:
    def __init__(self, context: Context, loadable: Collection[str]) -> None:
        """`loadable` has the names of the extension modules that do load."""
        self._context, self._loadable = context, loadable
        self._parsed: dict[Member, list[Use] | None] = {}

    def on_module(self, name: str) -> Reliance | None:
        """None where no source is seen to import it."""
        needed_by: dict[str, set[str]] = {name: set()}  # all that fail with it
        spared: dict[str, set[Reliance]] = {}
        pending = [name]
        for failing in pending:
            for importer, reliance in self._importers_of(failing):
                if reliance is not Reliance.REQUIRED:
                    spared.setdefault(failing, set()).add(reliance)
                    continue
                needed_by[failing].add(importer)
                if importer not in needed_by:
                    needed_by[importer] = set()
                    pending.append(importer)
        if _fails_a_user(name, needed_by, spared):
            return Reliance.REQUIRED
        return _strongest({reliance for ways in spared.values() for reliance in ways})

    def on_file(self, binary: SharedObject) -> Reliance | None:
        """For a library or a program, by the strings that name it."""
        stem = binary.file_name.partition(".")[0].removeprefix(self._context.naming.prefix)
        ways = set()
        for member, source in self._sources.items():
            if stem.encode() not in source:
                continue
            spellings = {binary.file_name}
            # Where libraries are opened, a name is often put together for each system.
            if any(way in source for way in _WAYS_TO_OPEN):
                spellings |= {stem, binary.file_name.partition(".")[0]}
            for use in self._uses(member, Use(stem, Reliance.REQUIRED, is_import=False)):
                text = posixpath.basename(use.name)
                if not use.is_import and (text in spellings or text.rstrip(".") in spellings):
                    ways.add(use.reliance)
        return _strongest(ways)

    def _importers_of(self, name: str) -> Iterator[tuple[str, Reliance]]:
        last = name.rpartition(".")[2]
        for member, source in self._sources.items():
            importer = self._context.contents.module_name(member.path)
            if last.encode() not in source or _is_within(importer, name):
                continue
            for use in self._uses(member, Use(name, Reliance.REQUIRED)):
                # Some source still imports its neighbour as Python 2 did.
                if use.is_import and (_is_within(use.name, name) or use.name == last):
                    yield importer, self._reliance_of(use)

    def _reliance_of(self, use: Use) -> Reliance:
        """A fallback is not reached if the first choice loads."""
        loads = (any(_is_within(n, m) for m in self._loadable) for n in use.instead_of)
        return Reliance.GUARDED if use.instead_of and all(loads) else use.reliance

    def _uses(self, member: Member, at_worst: Use) -> list[Use]:
        if member not in self._parsed:
            folder = posixpath.dirname(member.path)
            package = self._context.contents.module_name(f"{folder}/__init__.py")
            self._parsed[member] = read_uses(self._sources[member], package)
        uses = self._parsed[member]
        return [at_worst] if uses is None else uses

    @cached_property
    def _sources(self) -> dict[Member, bytes]:
        contents, sources = self._context.contents, {}
        for path, member in contents.members.items():
            if not is_python(path, member.size) or not contents.in_site_packages(path):
                continue
            if _ASIDE.isdisjoint(contents.module_name(path).split(".")[1:]):
                sources[member] = self.read(member)
        return sources

    def read(self, member: Member) -> bytes:
        if read := self._context.contents.read_member:
            return read(member)
        with if_readable(), open(self._context.tree.on_disk(member.path) or "", "rb") as file:
            return file.read()
        return b""


def _is_within(name: str, module: str) -> bool:
    return name == module or name.startswith(f"{module}.")


def _strongest(ways: Collection[Reliance]) -> Reliance | None:
    return min(ways, key=lambda reliance: reliance.value, default=None)


def _fails_a_user(name: str, needed_by: dict[str, set[str]], spared: Collection[str]) -> bool:
    """Users import source themselves, unless the package is seen to bring it in only on demand."""
    sources = needed_by.keys() - {name}
    if any("." not in source for source in sources):
        return True

    def brought_in_by(module: str) -> Iterator[str]:
        for other, importers in needed_by.items():
            if module in importers or _is_within(other, module):
                yield other

    return not sources <= reachable(spared, brought_in_by)
