"""Work out how much a wheel's Python source relies on native files that cannot be loaded.

Only the files that spell a name in question are parsed. A file that cannot be parsed is taken to
need whatever it may name.
"""

import os
import posixpath
import re
from collections.abc import Collection, Iterator
from functools import cached_property

from wheelfix.archives.wheel.python_imports import read_calls, read_uses, read_uses_in_part
from wheelfix.archives.wheel.python_source import is_too_large
from wheelfix.errors import if_readable
from wheelfix.model.closure import reachable
from wheelfix.model.graph import SharedObject
from wheelfix.model.package import Member
from wheelfix.model.sources import ANY_MODULE, FailureEffect, Use, worst_effect
from wheelfix.resolving.context.context import Context

# Users do not import the modules below these names, so their imports are ignored.
TESTS = frozenset({"test", "tests", "conftest"})
NOT_IMPORTED = TESTS | {"example", "examples", "benchmarks"}
_SEARCHES_BEFORE_AN_INDEX = 32
_ANY_SUFFIX = r"\.?(\*|%s|\{\w*\})?$"  # as in libfoo.* or libfoo%s
_WAYS_TO_OPEN = (b"ctypes", b"cffi", b"load_library")


class FailureEffects:
    """Tells what becomes of a wheel's Python code if a module, library or program is unusable."""

    def __init__(
        self, context: Context, loadable: Collection[str], ignored: frozenset[str] = NOT_IMPORTED
    ) -> None:
        """`loadable` has the names of the extension modules that do load.

        The source below a subpackage or module with an `ignored` name is not read.
        """
        self._context, self._loadable, self._ignored = context, loadable, ignored
        self._searches = 0
        self._parsed: dict[Member, list[Use] | None] = {}
        self._parsed_in_part: dict[tuple[Member, bytes | None], list[Use] | None] = {}
        self.unread: dict[Member, str] = {}  # each unparsed file, and something it is taken to need

    def on_module(self, name: str) -> FailureEffect | None:
        """Return the worst effect on the wheel's Python code if extension module `name` fails.

        Return None if no source is seen to import it. Tests, examples and benchmarks are ignored.
        """
        # Each failing module, with the importers that fail with it.
        needed_by: dict[str, set[str]] = {name: set()}
        survived: dict[str, set[FailureEffect]] = {}
        pending = [name]
        for failing in pending:
            for importer, use in self.importers_of(failing):
                failure_effect = use.failure_effect
                if failure_effect is not FailureEffect.REQUIRED:
                    survived.setdefault(failing, set()).add(failure_effect)
                    continue
                needed_by[failing].add(importer)
                if importer not in needed_by:
                    needed_by[importer] = set()
                    pending.append(importer)
        if _fails_a_user(name, needed_by, survived):
            return FailureEffect.REQUIRED
        return worst_effect({effect for effects in survived.values() for effect in effects})

    def on_file(self, binary: SharedObject) -> FailureEffect | None:
        """Return the worst effect on the wheel's Python code if a library or program is unusable.

        Return None if no string in the Python source names the file. Tests, examples and benchmarks
        are ignored.
        """
        return worst_effect({use.failure_effect for _, use in self.namers_of(binary)})

    def namers_of(self, binary: SharedObject) -> Iterator[tuple[str, Use]]:
        """Yield each module with a string that names the file, and that string."""
        for member, source in self._sources.items():
            at_worst = Use(binary.file_name, FailureEffect.REQUIRED, is_import=False)
            for word, spellings in self._spellings(binary, source):
                for use in self._uses(member, at_worst, os.fsencode(word)):
                    text = posixpath.basename(use.name)
                    if not use.is_import and (
                        text in spellings or re.sub(_ANY_SUFFIX, "", text) in spellings
                    ):
                        yield self._context.contents.module_name(member.path), use

    def _spellings(
        self, binary: SharedObject, source: bytes | None
    ) -> Iterator[tuple[str, set[str]]]:
        """Yield the strings by which the source may name a file, with the word that they share."""
        name, bare = binary.file_name, binary.file_name.partition(".")[0]
        stem = bare.removeprefix(self._context.naming.prefix)
        if source is None:
            yield stem, {name}
            return
        if os.fsencode(stem) in source:
            # Code often adds each system's suffix at run time, and its prefix if it opens the file.
            spellings = {name, bare} if bare != stem else {name}
            if _opens_libraries(source):
                spellings |= {stem, bare}
            if any(os.fsencode(spelling) in source for spelling in spellings):
                yield stem, spellings
        pattern = f"*{posixpath.splitext(name)[1]}"
        if binary.is_library and os.fsencode(pattern) in source and _opens_libraries(source):
            folder = os.fsencode(posixpath.basename(binary.directory))
            if re.search(rb"""["'/]%b["'/]""" % re.escape(folder), source):
                yield pattern, {pattern}  # it opens every library of the folder

    def importers_of(self, name: str) -> Iterator[tuple[str, Use]]:
        """Yield each Python module that imports the module `name`, and that import."""
        last = name.rpartition(".")[2]
        for importer, member in self._mentioning(last):
            if _is_within(importer, name):
                continue
            uses = self._uses(member, Use(name, FailureEffect.REQUIRED))
            extends_its_path = b"__path__." in (self._sources[member] or b"")
            is_listed = any(
                not use.is_import and use.name.rpartition(".")[2] == last for use in uses
            )
            for use in uses:
                # Some source still imports a module of its own folder by its bare name, as in
                # Python 2.
                is_meant = _is_within(use.name, name) or use.name == last
                is_meant = is_meant or (extends_its_path and use.name.endswith(f".{last}"))
                if use.is_import and (is_meant or (is_listed and use.name == ANY_MODULE)):
                    yield importer, use._replace(failure_effect=self._failure_effect_of(use))

    def callers_of(self, module: str, function: str) -> Iterator[tuple[str, bool]]:
        """Yield each module that seems to call another's function, and whether it is on import."""
        call = re.compile(rb"\b%b\(" % re.escape(os.fsencode(function)))
        for caller, member in self._mentioning(module.rpartition(".")[2]) if function else ():
            source = self._sources[member]
            if source and caller != module and call.search(source):
                yield caller, function in read_calls(source)

    def _mentioning(self, word: str) -> Iterator[tuple[str, Member]]:
        """Yield the name and file of each module that has a word in its text, or was not read."""
        text = os.fsencode(word)
        self._searches += 1
        if self._searches > _SEARCHES_BEFORE_AN_INDEX and word.isascii() and word.isidentifier():
            members = [*self._by_word.get(text, ()), *self._by_word.get(None, ())]
        else:
            members = [m for m, source in self._sources.items() if source is None or text in source]
        return ((self._context.contents.module_name(member.path), member) for member in members)

    @cached_property
    def _by_word(self) -> dict[bytes | None, list[Member]]:
        """The files that have each word, and under None those that are no readable source."""
        index: dict[bytes | None, list[Member]] = {}
        for member, source in self._sources.items():
            is_text = source is not None and member.path.endswith(".py")
            for word in set(re.findall(rb"\w+", source or b"")) if is_text else [None]:
                index.setdefault(word, []).append(member)
        return index

    def _failure_effect_of(self, use: Use) -> FailureEffect:
        """Return the effect if an import fails: GUARDED for a fallback whose first choice loads."""
        loads = (any(_is_within(n, m) for m in self._loadable) for n in use.instead_of)
        return FailureEffect.GUARDED if use.instead_of and all(loads) else use.failure_effect

    def _uses(self, member: Member, at_worst: Use, word: bytes | None = None) -> list[Use]:
        """Return a Python file's imports, and those of its strings that may be file names.

        If the file can be parsed only in part, the result covers just the strings that contain
        `word`, or just the imports if `word` is None. If it cannot be parsed at all, the result is
        `[at_worst]` and the file is added to `unread`.
        """
        source, uses = self._sources[member], None
        if source is not None and member.path.endswith(".py"):
            uses = self._parse(member, source, word)
        if uses is None:
            self.unread.setdefault(member, at_worst.name)
            return [at_worst]
        return uses

    def _parse(self, member: Member, source: bytes, word: bytes | None) -> list[Use] | None:
        package = self._context.contents.package_name(member.path)
        if member not in self._parsed:
            self._parsed[member] = read_uses(source, package)
        if (uses := self._parsed[member]) is not None:
            return uses
        if (member, word) not in self._parsed_in_part:
            self._parsed_in_part[member, word] = read_uses_in_part(source, package, word)
        return self._parsed_in_part[member, word]

    @cached_property
    def _sources(self) -> dict[Member, bytes | None]:
        """The bytes of each Python file, and of bytecode with no source; None if too large.

        Only files in site-packages count, and not the package's tests, examples or benchmarks.
        """
        contents, sources = self._context.contents, {}
        for path, member in contents.members.items():
            is_bytecode = path.endswith(".pyc") and "/__pycache__/" not in path
            is_code = path.endswith(".py") or (is_bytecode and path[:-1] not in contents.members)
            if not is_code or not contents.in_site_packages(path):
                continue
            if self._ignored.isdisjoint(contents.module_name(path).split(".")[1:]):
                is_read = not is_too_large(path.removesuffix("c"), member.size)
                sources[member] = self.read(member) if is_read else None
        return sources

    def read(self, member: Member) -> bytes:
        """Return the bytes of a file in the package; empty if it may not be read."""
        if read := self._context.contents.read_member:
            return read(member)
        with if_readable(), open(self._context.tree.on_disk(member.path) or "", "rb") as file:
            return file.read()
        return b""


def _opens_libraries(source: bytes) -> bool:
    return any(way in source for way in _WAYS_TO_OPEN)


def _is_within(name: str, module: str) -> bool:
    return name == module or name.startswith(f"{module}.")


def _fails_a_user(name: str, needed_by: dict[str, set[str]], survived: Collection[str]) -> bool:
    """Return whether the failure of module `name` breaks a module that users may import directly.

    `needed_by` maps each failing module to the importers that fail with it. `survived` has the
    failing modules that some code imports lazily or under a `try`. Users are assumed to import any
    of the failing importers, except a submodule that is in `survived`, or that a module in
    `survived` contains or imports, even indirectly.
    """
    sources = needed_by.keys() - {name}
    if any("." not in source for source in sources):
        return True

    def brought_in_by(module: str) -> Iterator[str]:
        for other, importers in needed_by.items():
            if module in importers or _is_within(other, module):
                yield other

    return not sources <= reachable(survived, brought_in_by)
