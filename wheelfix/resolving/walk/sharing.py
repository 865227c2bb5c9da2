"""Follow a library's needs once, for all the entry points under which they must fare alike.

What a library gets can depend on its process in two ways: on the names that are loaded already,
and on the search paths that it inherits. A pool holds only libraries for which neither can differ.
An entry point that loads any other is refused, and is followed by itself. So is every dlopen.
"""

import os
import posixpath
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import NamedTuple

from wheelfix.errors import WheelfixError
from wheelfix.host.paths import is_absolute, slashed
from wheelfix.model.graph import Link, Location, Mapped, SharedNeeds, SharedObject, Supply
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import BAZEL_FARM
from wheelfix.resolving.search.resolver import Process, Resolver

Arrivals = dict[SharedObject, list[Link]]  # in the loader's order
_NOWHERE = object()  # the home of a binary that nothing else in its pool may load


class _Place(NamedTuple):
    """A directory that a binary hands down, with all that a search makes of it."""

    spelt: str
    real: str | None
    as_built: tuple[str | None, ...]  # the real directories that a repair would look in
    is_visible: bool
    is_certain: bool
    is_stated: bool  # False for an empty entry


class _Answer(NamedTuple):
    """What a name gives. Among needs that agree on this, it is all the same which comes first."""

    library: SharedObject | None
    replaced: SharedObject | None = None
    route: Route | None = None  # None where the loader's search finds it


class _Vacancies:
    """Names that none of a pool's places has, so that it is all the same which are inherited."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._places: set[_Place] = set()
        self._names: set[str] = set()
        self._held: set[str] = set()
        contents, installation = context.contents, context.installation
        # With any of these, a place can bear on a name that it does not list.
        self._is_usable = not (
            context.naming.ignores_case
            or installation.record.libraries
            or (contents.site_packages and installation.requirements)
        )

    def add_name(self, name: str) -> bool:
        """False if a place has it."""
        if not self._is_usable or name in self._held:
            return False
        self._names.add(name)
        return True

    def add_places(self, places: Iterable[_Place]) -> bool:
        """False if one has a name that was vacant."""
        for place in places if self._is_usable else ():
            if place not in self._places:
                names = self._names_in(place)
                if not self._names.isdisjoint(names):
                    return False
                self._places.add(place)
                self._held.update(names)
        return True

    def _names_in(self, place: _Place) -> list[str]:
        """As the loader sees it, and as the build did."""
        directories = [place.real, *place.as_built]
        return [
            name
            for each in set(directories)
            if each is not None
            for name in self._context.tree.names_in(each)
        ]


class SharedWalk:
    def __init__(self, context: Context, places: tuple[_Place, ...] | None) -> None:
        # What each of its entry points hands down. None where no need is to depend on that.
        self.places = places
        # What some of its libraries hand down in place of that. Whether such a one stands above
        # another library varies, so the pool cannot have both these and heirs that lack them.
        self.inner_places: tuple[_Place, ...] = ()
        self.has_heirs = False
        self.vacancies = _Vacancies(context)
        self.needs = SharedNeeds()
        self.openers: set[SharedObject] = set()  # those that open a library at run time
        self.above_an_opener: set[SharedObject] = set()  # those, and all that load one
        self.names_brought: dict[SharedObject, dict[str, Link]] = {}  # by each one's links
        self.homes: dict[SharedObject, Hashable] = {}
        self.answers: dict[str, _Answer] = {}
        self.refused: set[SharedObject] = set()

    def take(self, arrivals: Arrivals, openers: Iterable[SharedObject]) -> None:
        needs, known = self.needs, len(self.needs.components)
        needs.take(arrivals)
        self.openers.update(openers)
        for component in needs.components[known:]:
            below = (library for binary in component for library in needs.libraries[binary])
            if not (self.openers.isdisjoint(component) and self.above_an_opener.isdisjoint(below)):
                self.above_an_opener.update(component)


class SharedWalks:
    def __init__(self, resolver: Resolver, opens_any: Callable[[Mapped], bool]) -> None:
        self.resolver, self.context, self.opens_any = resolver, resolver.context, opens_any
        self._pools: dict[Hashable, SharedWalk] = {}
        sysroot = self.context.options.sysroot
        self._roots = ("", slashed(os.path.abspath(sysroot))) if sysroot else ("",)
        self._may_hide: dict[str | None, bool] = {}

    def load(self, entry: Mapped, process: Process) -> tuple[SharedWalk, Arrivals] | None:
        """The pool that takes an entry point, and the needs that are new to it. None if refused.

        `process` is to have nothing loaded, and is left so.
        """
        if process.hosts or self.context.options.add_needed:
            return None
        program = process.program
        places = self.places_of(entry)
        programs = self.places_of(program) if program and program is not entry else ()
        if places is None or programs is None:
            return None
        start = self.context.loader.start_of_process(entry, program)
        kind = entry.binary.image.role, process.variant, start, programs
        is_plain = not process.variant and not self.may_hide_the_systems((*places, *programs))
        for handed in (None, places) if is_plain else (places,):
            if (kind, handed) not in self._pools:
                self._pools[kind, handed] = SharedWalk(self.context, handed)
            pool = self._pools[kind, handed]
            if handed is None and not pool.vacancies.add_places(programs):
                continue
            if (arrivals := _Admission(self, pool, process).admit(entry)) is not None:
                return pool, arrivals
        return None

    def restore(self, pool: SharedWalk, entry: Mapped, process: Process) -> list[Mapped]:
        """Fill the process as a walk of its own would, with no search. Returns the openers.

        What a dlopen finds depends on all that is loaded, and on who loaded its caller.
        """
        loaded: dict[SharedObject, Mapped] = {}
        pending: deque[tuple[Mapped, Mapped | None]] = deque([(entry, None)])
        while pending:
            found, parent = pending.popleft()
            if (binary := found.binary) in loaded:
                continue
            mapped = self.resolver.loaded(binary, found.path, parent) if parent else entry
            loaded[binary] = mapped
            below = [(p, mapped) for p in pool.needs.providers[binary] if p.binary not in loaded]
            if self.context.loader.is_depth_first:
                pending.extendleft(reversed(below))
            else:
                pending.extend(below)
        brought: dict[str, Link] = {}
        for binary in reversed(loaded):  # so that the first to bring a name keeps it
            brought |= self._names_brought(pool, binary)
        process.by_name = brought | process.by_name
        process.links = {binary: pool.needs[binary] for binary in loaded}
        return [mapped for binary, mapped in loaded.items() if binary in pool.openers]

    def _names_brought(self, pool: SharedWalk, binary: SharedObject) -> dict[str, Link]:
        if binary not in pool.names_brought:
            pool.names_brought[binary] = {
                name: link
                for link in reversed(pool.needs[binary])
                if link.library
                for name in self.context.loader.names_for(link.library, link.name)
            }
        return pool.names_brought[binary]

    def places_of(self, holder: Mapped) -> tuple[_Place, ...] | None:
        """None where it bears on the searches below it in some other way."""
        context = self.context
        attempts = context.loader.handed_down(holder)
        if attempts is None or any(
            map(BAZEL_FARM.search, holder.binary.image.linkage.search_paths)
        ):
            return None
        places = []
        for attempt in attempts:
            path = context.relocated(attempt.path)
            spelt = posixpath.normpath(posixpath.dirname(attempt.path))
            real = context.tree.resolve(posixpath.dirname(path))
            is_visible = self.resolver.is_visible(attempt, path)
            as_built = tuple(
                context.tree.resolve(root + posixpath.dirname(attempt.path)) for root in self._roots
            )
            is_certain, is_stated = attempt.certain, bool(attempt.entry)
            places.append(_Place(spelt, real, as_built, is_visible, is_certain, is_stated))
        return tuple(dict.fromkeys(places))

    def may_hide_the_systems(self, places: tuple[_Place, ...]) -> bool:
        """Could a search there end before it comes to the system's own library?"""
        for place in places:
            if not is_absolute(place.spelt) or self._is_any_in_doubt:
                return True
            if place.real not in self._may_hide:
                names = self.context.tree.names_in(place.real) if place.real is not None else ()
                self._may_hide[place.real] = any(map(self.context.platform.provides, names))
            if self._may_hide[place.real]:
                return True
        return False

    def is_needed(self, binary: SharedObject) -> bool:
        """By one of the package's own binaries, as far as its names tell."""
        names = self.context.naming.as_needed(binary.file_name), binary.image.linkage.name or ""
        return not self._needed_names.isdisjoint(map(posixpath.basename, names))

    @cached_property
    def _needed_names(self) -> set[str]:
        names = {name for own in self.context.files.own for name in own.image.linkage.needed}
        return set(map(posixpath.basename, names))

    @cached_property
    def _is_any_in_doubt(self) -> bool:
        """Can a directory give one of the system's libraries without listing it?"""
        context = self.context
        promised = map(posixpath.basename, context.installation.record.libraries)
        return any(map(context.platform.provides, promised))


class _Admission:
    """One entry point's try for one pool. The pool takes all that it loads, or none."""

    def __init__(self, pools: SharedWalks, pool: SharedWalk, process: Process) -> None:
        self._pools, self._pool, self._process = pools, pool, process
        self._resolver, self._context = pools.resolver, pools.context
        self._arrivals: Arrivals = {}
        self._homes: dict[SharedObject, Hashable] = {}
        self._answers: dict[str, _Answer] = {}
        self._inner_places, self._has_heirs = pool.inner_places, pool.has_heirs

    def admit(self, entry: Mapped) -> Arrivals | None:
        pool = self._pool
        # The needs of an entry point that nothing loads are its own, and need agree with no others.
        is_a_top = entry.binary not in pool.needs and not self._pools.is_needed(entry.binary)
        if is_a_top:
            self._homes[entry.binary] = _NOWHERE
        elif not self._is_at_home(entry):
            return None
        pending, arrived = deque([entry]), []
        while pending:
            requester = pending.popleft()
            if requester.binary in pool.needs or requester.binary in self._arrivals:
                continue
            below = self._providers(requester, is_a_top and requester is entry)
            if below is None:
                # Otherwise each of these would come all the way down here again.
                pool.refused.update(mapped.binary for mapped in requester.ancestry())
                return None
            arrived.append(requester)
            if self._context.loader.is_depth_first:
                pending.extendleft(reversed(below))
            else:
                pending.extend(below)
        if self._takes_a_name_in_use(entry.binary):
            return None
        if is_a_top and not self._changes_nothing_below(self._arrivals[entry.binary]):
            return None
        # Only now is it sure that these are loaded, and that their strings count.
        pool.take(self._arrivals, [each.binary for each in arrived if self._pools.opens_any(each)])
        pool.homes.update(self._homes)
        pool.answers.update(self._answers)
        pool.inner_places, pool.has_heirs = self._inner_places, self._has_heirs
        return self._arrivals

    def _providers(self, requester: Mapped, is_a_top: bool) -> list[Mapped] | None:
        """None if the pool cannot have this binary."""
        binary, places = requester.binary, self._pools.places_of(requester)
        if binary in self._pool.refused or binary.image.deferred:
            return None
        if places is None or not self._may_hand_down(places):
            return None
        links, below = [], []
        for name in dict.fromkeys(binary.image.linkage.needed):
            try:
                link = self._resolver.link(requester, name, self._process)
            except WheelfixError:
                return None  # with other names loaded, the search may never come to that file
            if not is_a_top and not (self._inherits_alike(link, places) and self._agrees(link)):
                return None
            links.append(link)
            if provider := link.provider:
                loaded = self._resolver.loaded(provider.binary, provider.path, requester)
                if not self._is_at_home(loaded):
                    return None
                below.append(loaded)
        self._arrivals[binary] = links
        return below

    def _is_at_home(self, mapped: Mapped) -> bool:
        """Through a symlink in another directory, its search paths would start elsewhere."""
        home = self._resolver.home_of(mapped.directory)
        known = self._pool.homes.get(mapped.binary) or self._homes.setdefault(mapped.binary, home)
        return known == home

    def _may_hand_down(self, places: tuple[_Place, ...]) -> bool:
        of_the_pool = self._pool.places
        if of_the_pool is not None and places == of_the_pool[: len(places)]:
            return True
        if self._pools.may_hide_the_systems(places):
            return False
        if of_the_pool is None:
            return self._pool.vacancies.add_places(places)
        self._inner_places = self._inner_places or places
        return places == self._inner_places and not self._has_heirs

    def _inherits_alike(self, link: Link, own_places: tuple[_Place, ...]) -> bool:
        """Is all that its search may take from above the same in every process of the pool?"""
        loader = self._context.loader
        if link.found and link.found.way is Route.OWN:
            return True
        if not loader.inherits(link.user) or not loader.is_searched_for(link.name):
            return True
        if link.route is Route.SYSTEM and self._context.platform.provides(link.name):
            return True
        if self._pool.places is None:
            return self._pool.vacancies.add_name(link.name)
        if self._inner_places:
            return own_places == self._inner_places
        self._has_heirs = True
        return True

    def _changes_nothing_below(self, links: list[Link]) -> bool:
        """An entry point's needs are met first, and so each name that they bring is loaded."""
        loaded: set[str] = set()
        for link in links:
            if link.name in loaded:
                return False
            library = link.library
            names = list(self._context.loader.names_for(library, link.name)) if library else []
            loaded.update(names)
            for answer in filter(None, map(self._known_answer, names)):
                # What only a repair would load does not get in the way of what a search finds.
                is_found = answer.library is not None and answer.route is None
                if answer != _answer_to(link) and not (is_found and link.route.fails):
                    return False
        return True

    def _known_answer(self, name: str) -> _Answer | None:
        return self._pool.answers.get(name) or self._answers.get(name)

    def _agrees(self, link: Link) -> bool:
        """With every other need for its name, and for the names that its library answers to."""
        if (answer := _answer_to(link)) is None:
            return False
        names = self._context.loader.names_for(answer.library, link.name) if answer.library else ()
        for name in (link.name, *names):
            if (self._pool.answers.get(name) or self._answers.setdefault(name, answer)) != answer:
                return False
        return True

    def _takes_a_name_in_use(self, entry: SharedObject) -> bool:
        """An entry point is loaded first, and so answers to its name before any search."""
        for name in self._context.loader.names_for(entry, ""):
            answer = self._known_answer(name)
            if answer is None or answer == _Answer(entry):
                continue
            if answer.library is not entry or entry in self._pool.needs.in_a_cycle:
                return True
            users = {
                k.user for links in self._arrivals.values() for k in links if k.library is entry
            }
            if users:
                self._pool.refused |= users  # the others in the cycle would fare no better
                return True
        return False


def _answer_to(link: Link) -> _Answer | None:
    """None where an earlier link with the same answer would change this one."""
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
    if is_installed and link.candidate.supply is not Supply.INSTALLATION:
        return None
    return _Answer(library, link.replaced, route)
