"""Compare the libraries that an earlier repair copied in with their originals on this machine."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from wheelfix.archives.wheel.sboms import read_origins, without_version
from wheelfix.errors import DamagedBinaryError, LimitError
from wheelfix.formats.reading import format_of
from wheelfix.host.os_calls import split_directories
from wheelfix.host.paths import real_path
from wheelfix.host.source import Source, open_source, same_bytes
from wheelfix.model.graph import Loaded, SharedObject
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.search.lookup import Lookup


class _Original(NamedTuple):
    """The library on this machine that a fresh repair would copy, in place of an earlier copy."""

    library: Loaded
    is_named: bool  # an option such as --lib-path leads to it, so the user means to ship it


def stale_copies(context: Context) -> Iterator[tuple[SharedObject, Loaded | None]]:
    """Yield (copy, original) for each library bundled by an earlier repair that may be outdated.

    `original` is the copy's source on this machine, which is now a different build. It is None if
    no library here is known to be that source, so that the copy cannot be checked.
    """
    search = _Search(context)
    sources = search.sources()
    for copy in search.copies:
        if not (source := sources.get(copy)):
            yield copy, None
            continue
        # A wheel may hold two builds of one name, while the search finds only one original. Neither
        # copy is reported if either matches it.
        same_name = search.copies_named(search.names_of(copy), copy.image.arch)
        if not any(search.is_same_build(each, source.library.binary) for each in same_name):
            is_its_original = source.is_named or search.came_from(copy, source.library)
            yield copy, source.library if is_its_original else None


class _Search:
    """Finds the libraries that an earlier repair copied into a wheel, and their originals here."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._origins = read_origins(context.contents)
        self.copies = list(filter(self._is_a_copy, context.files.own))
        self._by_name: dict[tuple[str, str], list[SharedObject]] = {}
        for copy in self.copies:
            for name in self.names_of(copy):
                self._by_name.setdefault((name, copy.image.arch), []).append(copy)

    def _is_a_copy(self, binary: SharedObject) -> bool:
        if binary.label in self._origins.by_member:
            return not binary.is_program
        # A forwarder, which exports nothing, is a copy of no library.
        is_a_library = binary.is_library and bool(binary.image.exports)
        return is_a_library and binary.directory.endswith((".libs", ".dylibs"))

    def names_of(self, copy: SharedObject) -> list[str]:
        """Return the file names that a bundled library may have had before a repair hashed it."""
        names = self._context.naming.original_names(copy.file_name)
        return [*names, *self._context.naming.other_names(names[0])]

    def copies_named(self, names: Iterable[str], arch: str) -> list[SharedObject]:
        """Return the bundled libraries for one CPU whose originals may have one of these names."""
        found = (copy for name in names for copy in self._by_name.get((name, arch), ()))
        return list(dict.fromkeys(found))

    def sources(self) -> dict[SharedObject, _Original]:
        """Map each library that an earlier repair bundled to the one a fresh repair would copy.

        A copy for which none is found is left out.
        """
        sources = {copy: source for copy in self.copies if (source := self._source_of(copy))}
        # Follow each original's own dependencies too. Unlike a copy, it needs them by their
        # unhashed names, and may have search paths that lead to them.
        pending, followed = list(sources.values()), set[SharedObject]()
        for user in pending:
            if user.library.binary not in followed:
                followed.add(user.library.binary)
                for copy, source in self._sources_below(user):
                    if copy not in sources or source.is_named >= sources[copy].is_named:
                        sources[copy] = source
                        pending.append(source)
        return sources

    def _source_of(self, copy: SharedObject) -> _Original | None:
        """Look for a bundled library's original on this machine, first among those of --include."""
        names, requester = self.names_of(copy), Loaded(copy)
        for given in self._context.options.include:
            found = posixpath.basename(given) in names and self._find(given, requester)
            if found:
                return _Original(found, is_named=True)
        candidates = list(filter(None, (self._find(name, requester) for name in names)))
        if not candidates:
            return None
        found = min(candidates, key=self._rank)
        # An upgrade may leave the old file there, and point its SONAME at a new one.
        if soname := posixpath.basename(found.binary.image.linkage.name or ""):
            lookup = Lookup(self._context, soname, requester)
            found = _first_copyable(lookup.found_in([found.directory])) or found
        return _Original(found, self._is_named(found))

    def _sources_below(self, user: _Original) -> Iterator[tuple[SharedObject, _Original]]:
        """Yield (bundled copy, its original here) for each bundled library that `user` needs."""
        image, naming = user.library.binary.image, self._context.naming
        for name in image.linkage.needed:
            if self._context.platform.provides(name):
                continue
            if not (found := self._find(name, user.library)):
                continue
            is_the_systems = found.directory in self._context.search_order.last_resort
            is_named = self._is_named(found) or (user.is_named and not is_the_systems)
            names = (posixpath.basename(name), naming.as_needed(found.binary.file_name))
            for copy in self.copies_named(names, image.arch):
                yield copy, _Original(Loaded(found.binary, found.path, user.library), is_named)

    def _find(self, name: str, requester: Loaded) -> Loaded | None:
        return _first_copyable(Lookup(self._context, name, requester).on_machine())

    def _rank(self, found: Loaded) -> int:
        """Return how early the library's directory is in --lib-path, LD_LIBRARY_PATH and such.

        Lower is searched earlier. A library in none of them ranks after them all.
        """
        offered = self._context.search_order.offered
        return next((n for n, top in enumerate(offered) if is_under(found.path, top)), len(offered))

    def _is_named(self, found: Loaded) -> bool:
        """Is the library under a directory of --lib-path, --ldpaths or --sysroot?"""
        return any(is_under(found.path, top) for top in self._named_directories)

    @cached_property
    def _named_directories(self) -> list[str]:
        options = self._context.options
        given = list(filter(None, [*split_directories(options.ldpaths or ""), options.sysroot]))
        spelt = (spell(path) for path in given for spell in (os.path.abspath, real_path))
        return [*self._context.search_order.asked, *spelt]

    def came_from(self, copy: SharedObject, found: Loaded) -> bool:
        """Was the bundled `copy` made from the library `found`, or from an earlier build of it?

        True if the wheel's SBOMs name the system package that owns `found`. If no package owns it,
        the SBOMs' entry for the copy must name none either. With no such entry, `found` must be in
        a directory that the user supplied, as by --lib-path or LD_LIBRARY_PATH.
        """
        path = found.binary.path
        recorded = self._origins.by_member.get(copy.label)
        is_offered = self._rank(found) < len(self._context.search_order.offered)
        if recorded is None and not is_offered and not self._origins.others:
            return False
        owner = self._context.binary_cache.host_cache.owners.of([path]).get(path)
        package = without_version(owner.url) if owner else ""
        if recorded is not None:
            return package == recorded
        return package in self._origins.others if package else is_offered

    def is_same_build(self, copy: SharedObject, original: SharedObject) -> bool:
        """Are the two the same build, by their build IDs or else by their code and data?"""
        if copy.image.build_id or original.image.build_id:
            return copy.image.build_id == original.image.build_id
        if copy.image.stamp != original.image.stamp:
            return False
        with open_source(original.path) as source, self._context.open(copy) as copied:
            return self._has_same_parts(copied, source)

    def _has_same_parts(self, copy: Source, original: Source) -> bool:
        """Does the copy have the original's code and data, in the sections that no repair edits?

        Only code is compared if the earlier repair may have rewritten names in the data.
        """
        copied = {part.address: part for part in format_of(copy).unedited_parts(copy)}
        for part in format_of(original).unedited_parts(original) if copied else ():
            if not part.is_code and self._has_private_names:
                continue
            other = copied.get(part.address)
            if not other or other.size < part.size:
                return False
            if not same_bytes(original, part.offset, copy, other.offset, part.size):
                return False
        return True

    @cached_property
    def _has_private_names(self) -> bool:
        """May the earlier repair have overwritten names in the strings of what it bundled?

        It does so to rename an environment variable, or a library that is opened with dlopen.
        """
        files = self._context.files.by_file_name
        sonames = ((copy.image.linkage.name, copy.file_name) for copy in self.copies)
        if any(soname != file_name and soname in files for soname, file_name in sonames):
            return True  # another file has a copy's SONAME: the forwarder for a name that is opened
        contents = self._context.contents
        data = (member.name for member in contents.members.values() if not member.binary)
        has_settings = any(hook.settings for hook in contents.hooks().values())
        return has_settings or any(name in self._origins.by_member for name in data)


def _first_copyable(candidates: Iterable[Loaded]) -> Loaded | None:
    """Return the first library that a repair could copy; None if there is none or it is damaged."""
    try:
        return next((each for each in candidates if each.binary.is_copy), None)
    except (DamagedBinaryError, LimitError):
        return None  # a file that is only compared must not stop the repair
