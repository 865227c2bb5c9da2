"""Resolve a library's dependencies once, for all the entry points that must get the same ones.

What a library gets can depend on its process in two ways: on the names that are loaded already, and
on the search paths that it inherits. A shared walk holds only libraries for which neither can
differ. An entry point that loads any other is refused, and is walked separately. So is every
dlopen.
"""

import os
import posixpath
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from wheelfix.errors import WheelfixError
from wheelfix.host.paths import is_absolute, slashed
from wheelfix.model.graph import Link, Loaded, Location, SharedNeeds, SharedObject, Supplier
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import bazel_farm
from wheelfix.resolving.search.resolver import Process, Resolver

# The binaries that are new to a walk, with their links, in load order.
Arrivals = dict[SharedObject, list[Link]]
_NOWHERE = object()  # the directory key of a binary that nothing else in its walk may load


class _SearchDir(NamedTuple):
    """A search directory that libraries inherit, with each property that can affect a search."""

    spelt: str  # normalised, but with its symlinks
    real: str | None
    as_built: tuple[str | None, ...]  # the real directories that a repair would look in
    is_visible: bool
    is_certain: bool
    is_stated: bool  # False for an empty entry


class _Answer(NamedTuple):
    """What a needed name resolves to, in a form that can be compared between links.

    Links with equal answers can be resolved in any order.
    """

    library: SharedObject | None
    replaced: SharedObject | None = None
    route: Route | None = None  # None where the loader's search finds it


class _AbsentNames:
    """The needed library names that are in none of the inherited directories of a `SharedWalk`.

    For such a name it does not matter which of the directories a library inherits.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._dirs: set[_SearchDir] = set()
        self._names: set[str] = set()
        self._held: set[str] = set()
        contents, installation = context.contents, context.installation
        # A listing cannot prove a name absent if case is ignored, or if wheelfix.json or a required
        # project may supply a file that is not listed.
        self._is_usable = not (
            context.naming.ignores_case
            or installation.record.libraries
            or (contents.site_packages and installation.requirements)
        )

    def add_name(self, name: str) -> bool:
        """Record that no search directory holds `name`. If one may, return False instead."""
        if not self._is_usable or name in self._held:
            return False
        self._names.add(name)
        return True

    def add_dirs(self, dirs: Iterable[_SearchDir]) -> bool:
        """Add search directories. Return False if one holds a name that is recorded as absent."""
        for search_dir in dirs if self._is_usable else ():
            if search_dir not in self._dirs:
                names = self._names_in(search_dir)
                if not self._names.isdisjoint(names):
                    return False
                self._dirs.add(search_dir)
                self._held.update(names)
        return True

    def _names_in(self, search_dir: _SearchDir) -> list[str]:
        """Return the file names in a search directory, both as installed and on this machine."""
        existing = {each for each in (search_dir.real, *search_dir.as_built) if each is not None}
        return [name for each in existing for name in self._context.tree.names_in(each)]


class SharedWalk:
    """A part of the dependency graph that is resolved once, and reused for several entry points."""

    def __init__(self, context: Context, dirs: tuple[_SearchDir, ...] | None) -> None:
        """Start empty, for entry points whose libraries inherit the search directories `dirs`."""
        # The search directories that every entry point of this walk hands down. If None, the entry
        # points may differ, and no library here may be found through an inherited directory.
        self.dirs = dirs
        # The directories that some libraries of the walk hand down, where those differ from `dirs`.
        # Whether another library inherits them depends on the entry point. So a walk cannot have
        # both these and a library that relies on inherited directories, which `is_inherited_from`
        # records.
        self.inner_dirs: tuple[_SearchDir, ...] = ()
        self.is_inherited_from = False
        self.absent_names = _AbsentNames(context)
        self.needs = SharedNeeds()
        self.openers: set[SharedObject] = set()  # the binaries that open a library at run time
        self.above_an_opener: set[SharedObject] = set()  # the openers, and all that load one
        # For each binary, the names that its links load.
        self.names_brought: dict[SharedObject, dict[str, Link]] = {}
        self.dir_keys: dict[SharedObject, Hashable] = {}
        self.answers: dict[str, _Answer] = {}
        self.refused: set[SharedObject] = set()

    def take(self, arrivals: Arrivals, openers: Iterable[SharedObject]) -> None:
        """Add newly resolved binaries and their links. `openers` are those that call dlopen.

        Each binary that is or loads an opener is added to `above_an_opener`.
        """
        needs, known = self.needs, len(self.needs.components)
        needs.take(arrivals)
        self.openers.update(openers)
        for component in needs.components[known:]:
            below = (library for binary in component for library in needs.libraries[binary])
            if not (self.openers.isdisjoint(component) and self.above_an_opener.isdisjoint(below)):
                self.above_an_opener.update(component)


class SharedWalks:
    """Groups the entry points whose libraries resolve alike, so that those are resolved once.

    Each such set of entry points has one `SharedWalk`.
    """

    def __init__(self, resolver: Resolver, opens_any: Callable[[Loaded], bool]) -> None:
        self.resolver, self.context, self.opens_any = resolver, resolver.context, opens_any
        self._walks: dict[Hashable, SharedWalk] = {}
        sysroot = self.context.options.sysroot
        self._roots = ("", slashed(os.path.abspath(sysroot))) if sysroot else ("",)
        self._may_hide: dict[str | None, bool] = {}

    def load(self, entry: Loaded, process: Process) -> tuple[SharedWalk, Arrivals] | None:
        """Resolve an entry point's libraries, reusing those resolved for other entry points.

        Return (the `SharedWalk` that it joins, the binaries new to that with their `Link`s), or
        None if it must be resolved separately. `process` must have nothing loaded, and is left so.
        """
        if process.plugin_hosts or self.context.options.add_needed:
            return None
        program = process.program
        dirs = self.handed_down_by(entry)
        programs = self.handed_down_by(program) if program and program is not entry else ()
        if dirs is None or programs is None:
            return None
        start = self.context.loader.start_of_process(entry, program)
        kind = entry.binary.image.role, process.variant, start, programs
        is_plain = not process.variant and not self.may_hide_system_library((*dirs, *programs))
        for handed in (None, dirs) if is_plain else (dirs,):
            if (kind, handed) not in self._walks:
                self._walks[kind, handed] = SharedWalk(self.context, handed)
            walk = self._walks[kind, handed]
            if handed is None and not walk.absent_names.add_dirs(programs):
                continue
            if (arrivals := _Admission(self, walk, process).admit(entry)) is not None:
                return walk, arrivals
        return None

    def restore(self, walk: SharedWalk, entry: Loaded, process: Process) -> list[Loaded]:
        """Fill `process` with what `entry` loads, from the walk's links and without searching.

        Return the loaded binaries that open a library at run time. What a dlopen finds depends on
        all that is loaded, and on what loaded its caller.
        """
        loaded: dict[SharedObject, Loaded] = {}
        pending: deque[tuple[Loaded, Loaded | None]] = deque([(entry, None)])
        while pending:
            found, parent = pending.popleft()
            if (binary := found.binary) in loaded:
                continue
            mapped = self.resolver.loaded(binary, found.path, parent) if parent else entry
            loaded[binary] = mapped
            below = [(p, mapped) for p in walk.needs.providers[binary] if p.binary not in loaded]
            self.resolver.enqueue(pending, below)
        brought: dict[str, Link] = {}
        for binary in reversed(loaded):  # so that the first to bring a name keeps it
            brought |= self._names_brought(walk, binary)
        process.by_name = brought | process.by_name
        process.links = {binary: walk.needs[binary] for binary in loaded}
        return [mapped for binary, mapped in loaded.items() if binary in walk.openers]

    def _names_brought(self, walk: SharedWalk, binary: SharedObject) -> dict[str, Link]:
        if binary not in walk.names_brought:
            walk.names_brought[binary] = {
                name: link
                for link in reversed(walk.needs[binary])
                if link.library
                for name in self.context.loader.names_for(link.library, link.name)
            }
        return walk.names_brought[binary]

    def handed_down_by(self, holder: Loaded) -> tuple[_SearchDir, ...] | None:
        """Return the search directories that a binary hands down to the libraries it loads.

        Return None if it affects their searches in some other way.
        """
        context = self.context
        attempts = context.loader.handed_down(holder)
        if attempts is None or any(map(bazel_farm, holder.binary.image.linkage.search_paths)):
            return None
        dirs = []
        for attempt in attempts:
            path, directory = context.relocated(attempt.path), posixpath.dirname(attempt.path)
            spelt = posixpath.normpath(directory)
            real = context.tree.resolve(posixpath.dirname(path))
            is_visible = self.resolver.is_visible(attempt, path)
            as_built = tuple(context.tree.resolve(root + directory) for root in self._roots)
            is_certain, is_stated = attempt.certain, bool(attempt.entry)
            dirs.append(_SearchDir(spelt, real, as_built, is_visible, is_certain, is_stated))
        return tuple(dict.fromkeys(dirs))

    def may_hide_system_library(self, dirs: tuple[_SearchDir, ...]) -> bool:
        """Return whether one of `dirs` may hold a file with the name of a system library.

        Whether a library inherits such a directory decides which file it gets for that name, so the
        directory limits which entry points can share a walk.
        """
        for each in dirs:
            if not is_absolute(each.spelt) or self._is_system_library_promised:
                return True
            if each.real not in self._may_hide:
                names = self.context.tree.names_in(each.real) if each.real is not None else ()
                self._may_hide[each.real] = any(map(self.context.platform.provides, names))
            if self._may_hide[each.real]:
                return True
        return False

    def is_needed(self, binary: SharedObject) -> bool:
        """Return whether one of the package's binaries needs this one, judging by names alone."""
        names = self.context.naming.as_needed(binary.file_name), binary.image.linkage.name or ""
        return not self._needed_names.isdisjoint(map(posixpath.basename, names))

    @cached_property
    def _needed_names(self) -> set[str]:
        names = {name for own in self.context.files.own for name in own.image.linkage.needed}
        return set(map(posixpath.basename, names))

    @cached_property
    def _is_system_library_promised(self) -> bool:
        """Whether wheelfix.json records a library that has the name of a system library.

        A search can then find it in a directory whose listing does not show it.
        """
        context = self.context
        promised = map(posixpath.basename, context.installation.record.libraries)
        return any(map(context.platform.provides, promised))


class _Admission:
    """One attempt to add an entry point to a `SharedWalk`, with all that it loads or not at all."""

    def __init__(self, walks: SharedWalks, walk: SharedWalk, process: Process) -> None:
        self._walks, self._walk, self._process = walks, walk, process
        self._resolver, self._context = walks.resolver, walks.context
        self._arrivals: Arrivals = {}
        self._dir_keys: dict[SharedObject, Hashable] = {}
        self._answers: dict[str, _Answer] = {}
        self._inner_dirs, self._is_inherited_from = walk.inner_dirs, walk.is_inherited_from

    def admit(self, entry: Loaded) -> Arrivals | None:
        """Add the entry point to the `SharedWalk`, and return the new binaries with their `Link`s.

        Return None if a library would resolve differently for this entry point than for the others.
        """
        walk = self._walk
        # An entry point that no binary links to is in no other load group, so its own links need
        # not agree with those of the walk.
        is_unneeded = entry.binary not in walk.needs and not self._walks.is_needed(entry.binary)
        if is_unneeded:
            self._dir_keys[entry.binary] = _NOWHERE
        elif not self._has_one_directory(entry):
            return None
        pending, arrived = deque([entry]), []
        while pending:
            requester = pending.popleft()
            if requester.binary in walk.needs or requester.binary in self._arrivals:
                continue
            below = self._providers(requester, is_unneeded and requester is entry)
            if below is None:
                # Refuse its ancestors too, so that later entry points do not walk down to this
                # binary again only to fail.
                walk.refused.update(each.binary for each in requester.ancestry())
                return None
            arrived.append(requester)
            self._resolver.enqueue(pending, below)
        if self._takes_a_name_in_use(entry.binary):
            return None
        if is_unneeded and not self._changes_nothing_below(self._arrivals[entry.binary]):
            return None
        return self._commit(arrived)

    def _commit(self, arrived: list[Loaded]) -> Arrivals:
        walk = self._walk
        # Look for dlopen calls only now, when it is certain that these binaries are loaded.
        walk.take(self._arrivals, [each.binary for each in arrived if self._walks.opens_any(each)])
        walk.dir_keys.update(self._dir_keys)
        walk.answers.update(self._answers)
        walk.inner_dirs, walk.is_inherited_from = self._inner_dirs, self._is_inherited_from
        return self._arrivals

    def _providers(self, requester: Loaded, is_unneeded: bool) -> list[Loaded] | None:
        """Resolve a binary's needed libraries, and return them; None if the walk cannot share it.

        `is_unneeded` marks an entry point that nothing links to, whose links need not agree with
        others.
        """
        binary, dirs = requester.binary, self._walks.handed_down_by(requester)
        if binary in self._walk.refused or binary.image.deferred:
            return None
        if dirs is None or not self._may_hand_down(dirs):
            return None
        links, below = [], []
        for name in dict.fromkeys(binary.image.linkage.needed):
            try:
                link = self._resolver.link(requester, name, self._process)
            except WheelfixError:
                # A separate walk may reuse a loaded library, and never read the bad file.
                return None
            if not is_unneeded and not (self._inherits_alike(link, dirs) and self._agrees(link)):
                return None
            links.append(link)
            if provider := link.provider:
                loaded = self._resolver.loaded(provider.binary, provider.path, requester)
                if not self._has_one_directory(loaded):
                    return None
                below.append(loaded)
        self._arrivals[binary] = links
        return below

    def _has_one_directory(self, mapped: Loaded) -> bool:
        """Return whether a binary is loaded from the same directory throughout the walk.

        Through a symlink in another directory, its search paths would start elsewhere.
        """
        binary, key = mapped.binary, self._resolver.directory_key(mapped.directory)
        known = self._walk.dir_keys.get(binary) or self._dir_keys.setdefault(binary, key)
        return known == key

    def _may_hand_down(self, dirs: tuple[_SearchDir, ...]) -> bool:
        """Return whether the walk can take a library whose dependencies inherit the folders `dirs`.

        Those dependencies must resolve the same with and without `dirs`, since another entry point
        may reach them by another way. They do if every entry point already passes on `dirs`, for
        example. Otherwise `dirs` may be recorded, to check later libraries against.
        """
        of_the_walk = self._walk.dirs
        if of_the_walk is not None and dirs == of_the_walk[: len(dirs)]:
            return True
        if self._walks.may_hide_system_library(dirs):
            return False
        if of_the_walk is None:
            return self._walk.absent_names.add_dirs(dirs)
        self._inner_dirs = self._inner_dirs or dirs
        return dirs == self._inner_dirs and not self._is_inherited_from

    def _inherits_alike(self, link: Link, own_dirs: tuple[_SearchDir, ...]) -> bool:
        """Return whether inherited search paths resolve a link alike under every entry point.

        `own_dirs` are the directories that the link's own binary hands down.
        """
        loader = self._context.loader
        if link.found and link.found.way is Route.OWN:
            return True
        if not loader.inherits(link.user) or not loader.is_searched_for(link.name):
            return True
        if link.route is Route.SYSTEM and self._context.platform.provides(link.name):
            return True
        if self._walk.dirs is None:
            return self._walk.absent_names.add_name(link.name)
        if self._inner_dirs:
            return own_dirs == self._inner_dirs
        self._is_inherited_from = True
        return True

    def _changes_nothing_below(self, links: list[Link]) -> bool:
        """Return whether loading an entry point's needed libraries first changes no other `Link`.

        The loader reuses a name that is already loaded, so the libraries in `links` could displace
        those that the `SharedWalk` has resolved under the same names.
        """
        loaded: set[str] = set()
        for link in links:
            if link.name in loaded:
                return False
            library = link.library
            names = list(self._context.loader.names_for(library, link.name)) if library else []
            loaded.update(names)
            for answer in filter(None, map(self._known_answer, names)):
                # A library that loads only after a repair does not displace one that a search
                # finds, so those two answers may differ.
                is_found = answer.library is not None and answer.route is None
                if answer != _answer_to(link) and not (is_found and link.route.fails):
                    return False
        return True

    def _known_answer(self, name: str) -> _Answer | None:
        return self._walk.answers.get(name) or self._answers.get(name)

    def _agrees(self, link: Link) -> bool:
        """Record what a needed name resolves to, and return whether other binaries get the same.

        They must agree for the needed name, and for the library's other names, such as its SONAME.
        """
        if (answer := _answer_to(link)) is None:
            return False
        names = self._context.loader.names_for(answer.library, link.name) if answer.library else ()
        for name in (link.name, *names):
            if (self._walk.answers.get(name) or self._answers.setdefault(name, answer)) != answer:
                return False
        return True

    def _takes_a_name_in_use(self, entry: SharedObject) -> bool:
        """Return whether a needed name would resolve differently if `entry` were loaded first.

        That happens if another library in the `SharedWalk` has the entry point's SONAME, for
        example.
        """
        for name in self._context.loader.names_for(entry, ""):
            answer = self._known_answer(name)
            if answer is None or answer == _Answer(entry):
                continue
            if answer.library is not entry or entry in self._walk.needs.in_a_cycle:
                return True
            links = chain.from_iterable(self._arrivals.values())
            if users := {link.user for link in links if link.library is entry}:
                # They form a cycle with `entry`, and would be refused too.
                self._walk.refused |= users
                return True
        return False


def _answer_to(link: Link) -> _Answer | None:
    """Return what a link resolves to, or None if that could depend on the order of loading."""
    library, found, route = link.library, link.found, link.route
    if library is None:
        return _Answer(None)
    if found and found.way is not Route.SYSTEM:
        is_what_was_found = found.library.binary in (library, link.replaced)
        return _Answer(library, link.replaced) if is_what_was_found else None
    if route is Route.SYSTEM:
        return _Answer(library, None, route)
    if not route.fails or not link.user.shipped or not link.candidate:
        return None
    is_installed = library.location in (Location.PACKAGE, Location.COMPANION)
    if is_installed and link.candidate.supplier is not Supplier.INSTALLATION:
        return None
    return _Answer(library, link.replaced, route)
