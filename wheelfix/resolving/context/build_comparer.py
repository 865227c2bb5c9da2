"""Compare the package's build of a library with another that a binary's search path leads to.

The loader follows the search path, unless the package's build is in the process by then.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from wheelfix.archives.wheel.python_imports import read_uses
from wheelfix.archives.wheel.python_source import is_python
from wheelfix.formats.reading import format_of
from wheelfix.host.source import same_bytes
from wheelfix.model.closure import reachable
from wheelfix.model.graph import Loaded, SharedObject
from wheelfix.model.sources import FailureEffect, Use
from wheelfix.names import is_in_tests, with_parents

if TYPE_CHECKING:
    from wheelfix.resolving.context.context import Context

_WAYS_TO_OPEN = (b"ctypes", b"cffi")


class BuildComparer:
    """Compares two builds of one library, and tells whether the package's build loads first."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._differ: dict[tuple[SharedObject, SharedObject], bool] = {}
        self._uses: dict[str, list[Use]] = {}

    def differ(self, one: SharedObject, other: SharedObject) -> bool:
        """Return whether two libraries are different builds, by build ID or else by their code.

        Return False if they cannot be compared.
        """
        if one.same_code(other) or (one.image.build_id and other.image.build_id):
            return one.is_other_build_of(other)
        if (one, other) not in self._differ:
            self._differ[one, other] = self._parts_differ(one, other)
        return self._differ[one, other]

    def _parts_differ(self, one: SharedObject, other: SharedObject) -> bool:
        if not (one.shipped and other.shipped and self._context.contents.read_member):
            return False
        with self._context.open(one) as first, self._context.open(other) as second:
            mine, theirs = (sorted(format_of(each).parts(each)) for each in (first, second))
            if not mine or not theirs:
                return False
            if [part.size for part in mine] != [part.size for part in theirs]:
                return True
            pairs = zip(mine, theirs, strict=True)
            return not all(same_bytes(first, a.offset, second, b.offset, a.size) for a, b in pairs)

    def comes_first(self, own: SharedObject, name: str, user: SharedObject) -> bool:
        """Return whether the package's build `own` is probably loaded before `user` needs `name`.

        The loader then reuses `own`, wherever the search paths of `user` lead. The evidence is the
        package's other binaries, and the order of its Python imports.
        """
        loaders = self._with_users(self._users_finding(own, name))
        requesters = self._with_users([user])
        if loaders & requesters - {user}:
            return True
        entries = [each for each in requesters if not each.is_library]
        if loaders and not entries:
            return True  # no module or program links `user`, so its place in the order is unknown
        files = set(loaders)
        if name in self._context.loader.names_for(own, None):
            files.add(own)
        module_name = self._context.contents.module_name
        modules = (module_name(each.path) for each in entries if each.is_module)
        return any(self._python_loads(files, module) for module in modules)

    def _users_finding(self, own: SharedObject, name: str) -> Iterator[SharedObject]:
        """Yield the package's binaries that need `name`, and whose search paths lead to `own`."""
        context = self._context
        for user in self._needing.get(posixpath.basename(name), ()):
            attempts = context.loader.attempts(name, Loaded(user), None)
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
        """Return `binaries`, and the package's binaries that link to them, directly or not."""

        def users(library: SharedObject) -> Iterator[SharedObject]:
            for name in (library.file_name, library.image.linkage.name or ""):
                yield from self._needing.get(posixpath.basename(name), ())

        return reachable(binaries, users)

    def _python_loads(self, binaries: set[SharedObject], module: str) -> bool:
        """Return whether Python source imports or opens one of the binaries before `module`."""
        contents, last = self._context.contents, module.rpartition(".")[2].encode()
        modules = {contents.module_name(b.path) for b in binaries if b.is_module}
        libraries = (b.file_name for b in binaries if b.is_library)
        stems = {name.partition(".")[0].encode() for name in libraries}

        def loads_one(name: str) -> bool:
            source = self._sources.get(name, b"")
            opens = any(way in source for way in _WAYS_TO_OPEN)
            return name in modules or (opens and any(stem in source for stem in stems))

        importers = (name for name, source in self._sources.items() if last in source)
        for start in (module, *importers):
            order = self._imported_with(start)
            if module in order and any(map(loads_one, order[: order.index(module)])):
                return True
        return False

    def _imported_with(self, start: str) -> list[str]:
        """Return `start` and the modules that importing it imports at once, in import order."""
        order: dict[str, None] = {}
        pending = with_parents(start)[::-1]
        while pending:
            if (name := pending.pop()) not in order:
                order[name] = None
                imports = filter(_is_imported_at_once, self._uses_of(name))
                pending += reversed([each for use in imports for each in with_parents(use.name)])
        return list(order)

    def _uses_of(self, name: str) -> list[Use]:
        if name in self._paths and name not in self._uses:
            package = self._context.contents.package_name(self._paths[name])
            self._uses[name] = read_uses(self._sources[name], package) or []
        return self._uses.get(name, [])

    @cached_property
    def _paths(self) -> dict[str, str]:
        """The path of each .py file in site-packages, by module name.

        Files in test folders, which users do not run, and files too large to read are left out.
        """
        contents, paths = self._context.contents, {}
        for path, member in contents.members.items() if contents.read_member else ():
            is_source = is_python(path, member.size) and contents.in_site_packages(path)
            if is_source and not is_in_tests(path):
                paths[contents.module_name(path)] = path
        return paths

    @cached_property
    def _sources(self) -> dict[str, bytes]:
        members, read = self._context.contents.members, self._context.contents.read_member
        return {name: read(members[path]) for name, path in self._paths.items()} if read else {}


def _is_imported_at_once(use: Use) -> bool:
    return use.is_import and use.failure_effect is not FailureEffect.DEFERRED
