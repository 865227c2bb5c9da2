"""The package holds one build of a library, and a binary's search path leads to another.

The loader follows the search path, unless the package's build is in the process by then.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from wheelfix.archives.wheel.python_imports import read_uses
from wheelfix.archives.wheel.python_source import is_too_large
from wheelfix.formats.reading import format_of
from wheelfix.host.source import same_bytes
from wheelfix.model.binary import Role
from wheelfix.model.closure import reachable
from wheelfix.model.graph import Mapped, SharedObject
from wheelfix.model.sources import FailureEffect, Use
from wheelfix.names import is_in_tests

if TYPE_CHECKING:
    from wheelfix.resolving.context.context import Context

_WAYS_TO_OPEN = (b"ctypes", b"cffi")


class Rivals:
    """Tells two builds apart, and which of them a binary got before the repair."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._differ: dict[tuple[SharedObject, SharedObject], bool] = {}
        self._uses: dict[str, list[Use]] = {}

    def differ(self, one: SharedObject, other: SharedObject) -> bool:
        """By their build IDs, or else by their code and data."""
        if one.same_code(other) or (one.image.build_id and other.image.build_id):
            return one.is_other_build_of(other)
        if (one, other) not in self._differ:
            self._differ[one, other] = self._parts_differ(one, other)
        return self._differ[one, other]

    def _parts_differ(self, one: SharedObject, other: SharedObject) -> bool:
        if not (one.shipped and other.shipped and self._context.contents.read_member):
            return False
        with self._context.open(one) as first, self._context.open(other) as second:
            mine, theirs = (
                sorted(format_of(first).parts(first)),
                sorted(format_of(second).parts(second)),
            )
            if not mine or not theirs:
                return False
            if [part.size for part in mine] != [part.size for part in theirs]:
                return True
            pairs = zip(mine, theirs, strict=True)
            return not all(same_bytes(first, a.offset, second, b.offset, a.size) for a, b in pairs)

    def comes_first(self, own: SharedObject, name: str, user: SharedObject) -> bool:
        """Does the package load its own build before the user asks for the name?"""
        bringers = self._with_users(self._finders(own, name))
        askers = self._with_users([user])
        if bringers & askers - {user}:
            return True
        entries = [each for each in askers if each.image.role is not Role.LIBRARY]
        if bringers and not entries:
            return True  # nothing shows when it is opened
        files = set(bringers)
        if name in self._context.loader.names_for(own, None):
            files.add(own)
        module_name = self._context.contents.module_name
        modules = (module_name(each.path) for each in entries if each.image.role is Role.EXTENSION)
        return any(self._python_loads(files, module) for module in modules)

    def _finders(self, own: SharedObject, name: str) -> Iterator[SharedObject]:
        """Those whose own search paths lead to it."""
        context = self._context
        for user in self._needing.get(posixpath.basename(name), ()):
            attempts = context.loader.attempts(name, Mapped(user), None)
            if any(context.tree.resolve(attempt.path) == own.path for attempt in attempts):
                yield user

    @cached_property
    def _needing(self) -> dict[str, list[SharedObject]]:
        needing: dict[str, list[SharedObject]] = {}
        for binary in self._context.files.own:
            for name in binary.image.linkage.needed:
                needing.setdefault(posixpath.basename(name), []).append(binary)
        return needing

    def _with_users(self, binaries: Iterable[SharedObject]) -> set[SharedObject]:
        def users(library: SharedObject) -> Iterator[SharedObject]:
            for name in (library.file_name, library.image.linkage.name or ""):
                yield from self._needing.get(posixpath.basename(name), ())

        return reachable(binaries, users)

    def _python_loads(self, binaries: set[SharedObject], module: str) -> bool:
        """Is one of them imported or opened first, by the packages above it or by its importer?"""
        contents, last = self._context.contents, module.rpartition(".")[2].encode()
        modules = {contents.module_name(b.path) for b in binaries if b.image.role is Role.EXTENSION}
        libraries = (b.file_name for b in binaries if b.image.role is Role.LIBRARY)
        stems = {name.partition(".")[0].encode() for name in libraries}

        def brings_one(name: str) -> bool:
            source = self._sources.get(name, b"")
            opens = any(way in source for way in _WAYS_TO_OPEN)
            return name in modules or (opens and any(stem in source for stem in stems))

        importers = (name for name, source in self._sources.items() if last in source)
        for start in (module, *importers):
            order = self._imported_with(start)
            if module in order and any(map(brings_one, order[: order.index(module)])):
                return True
        return False

    def _imported_with(self, start: str) -> list[str]:
        """In the order in which they start to run."""
        order: dict[str, None] = {}
        pending = _with_parents(start)[::-1]
        while pending:
            if (name := pending.pop()) not in order:
                order[name] = None
                uses = (
                    use
                    for use in self._uses_of(name)
                    if use.failure_effect is not FailureEffect.DEFERRED
                )
                names = [each for use in uses if use.is_import for each in _with_parents(use.name)]
                pending += reversed(names)
        return list(order)

    def _uses_of(self, name: str) -> list[Use]:
        if name in self._paths and name not in self._uses:
            folder = posixpath.dirname(self._paths[name])
            package = self._context.contents.module_name(f"{folder}/__init__.py")
            self._uses[name] = read_uses(self._sources[name], package) or []
        return self._uses.get(name, [])

    @cached_property
    def _paths(self) -> dict[str, str]:
        """Of the Python source, by the name of its module. Tests set no user's order."""
        contents, paths = self._context.contents, {}
        for path, member in contents.members.items() if contents.read_member else ():
            is_source = path.endswith(".py") and contents.in_site_packages(path)
            if is_source and not is_too_large(path, member.size) and not is_in_tests(path):
                paths[contents.module_name(path)] = path
        return paths

    @cached_property
    def _sources(self) -> dict[str, bytes]:
        members, read = self._context.contents.members, self._context.contents.read_member
        return {name: read(members[path]) for name, path in self._paths.items()} if read else {}


def _with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]
