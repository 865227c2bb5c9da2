"""Decide, for the plugins and data of each library, whether they are shipped or stay behind."""

import hashlib
import os
import posixpath
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from wheelfix.errors import UsageError
from wheelfix.host.os_calls import split_directories
from wheelfix.host.paths import slashed
from wheelfix.model.graph import Location, Mapped, Miss, SharedObject
from wheelfix.model.resources import Resource, Resources, Shipment
from wheelfix.model.sources import Setting
from wheelfix.names import matches_any
from wheelfix.patterns import lazy_pattern
from wheelfix.resolving.context import Context
from wheelfix.resolving.places import Places, files_in, overlap, spellings
from wheelfix.resolving.strings import capitals, holds, may_call
from wheelfix.settings.libraries import Family
from wheelfix.settings.values import split_shipment

_NAMES_A_PLACE = lazy_pattern("PATH|DIR|DATA|HOME|ROOT|PREFIX|PLUGIN|MODULE|FILE|CONF|DB|SHARE")
# These mean something to the whole process, so no library may have them to itself.
_EVERYONES = lazy_pattern(
    r"HOME|PATH|PWD|USER|SHELL|TERM|TZ(DIR)?|TE?MP(DIR)?|LANG(UAGE)?|(XDG|LC|LD|PYTHON)_?.*"
)
_MOST_GUESSES = 3


class _Choice(NamedTuple):
    """Part of what goes to one variable."""

    place: str  # what the variable would be set to on this machine
    part: str  # the place, or a file or folder in it
    globs: tuple[str, ...] = ()  # for the files that are enough


class _Order:
    """All that goes to one variable."""

    def __init__(self, variables: tuple[str, ...], opens: tuple[str, ...], requested: bool) -> None:
        self.variables, self.opens, self.requested = variables, opens, requested
        self.choices: list[_Choice] = []
        self.libraries: list[SharedObject] = []

    def add(self, choice: _Choice, libraries: Iterable[SharedObject]) -> None:
        self.choices = list(dict.fromkeys((*self.choices, choice)))
        self.libraries = list(dict.fromkeys((*self.libraries, *libraries)))


class ResourceFinder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._can_ship = bool(context.contents.site_packages)
        self._asked = [split_shipment(text) for text in context.options.ship if self._can_ship]
        self._claimed: set[tuple[str, str]] = set()
        self._looked_at: set[str] = set()
        self._orders: dict[tuple[str, ...], _Order] = {}
        self._left: list[Resource] = []
        self._excluded: list[str] = []
        for _, path in self._asked:
            if not any(files_in(path, every_one=True)):
                cause = "holds no file" if os.path.exists(path) else "does not exist"
                raise UsageError(f"--ship {path} {cause}", "Check the path.")

    def look_at(self, binaries: Iterable[SharedObject]) -> Resources:
        """The answer so far. Plugins may bring in libraries that have to be looked at in turn."""
        for binary in binaries:
            if binary.shipped and binary.path not in self._looked_at:
                self._looked_at.add(binary.path)
                self._look_at(binary)
        orders, unclaimed = dict(self._orders), []
        for variable, path in self._asked:
            if (variable, path) in self._claimed:
                continue
            if variable:
                order = orders.setdefault((variable,), _Order((variable,), (), requested=True))
                order.add(_Choice(path, path), ())
            else:
                unclaimed.append(path)
        shipments = tuple(map(self._shipment, orders.values()))
        return Resources(tuple(self._left), shipments, tuple(unclaimed), tuple(self._excluded))

    def _look_at(self, library: SharedObject) -> None:
        is_copy = library.location is Location.COPY
        if not is_copy and not self._asked:
            return
        has_places = is_copy and self._context.system.has_telling_strings
        places = Places(self._context, library) if has_places else None
        for known in self._context.families_of(library):
            if known.places and not self._take_asked(library, known) and places:
                self._take_known(library, known, places.of(known))
        for place in self._not_excluded(places.unknown() if places else ()):
            self._take_unknown(library, place)

    def _order(self, known: Family, requested: bool) -> _Order:
        fresh = _Order(known.variables, known.opens, requested)
        return self._orders.setdefault(known.variables, fresh)

    def _take_asked(self, library: SharedObject, known: Family) -> bool:
        """Is --ship meant for this table?"""
        is_meant = False
        for variable, path in self._asked if known.variables else ():
            place = known.place_of(path)
            if variable in known.variables or (place and not variable):
                self._order(known, requested=True).add(_Choice(place or path, path), [library])
                self._claimed.add((variable, path))
                is_meant = True
        return is_meant

    def _take_known(self, library: SharedObject, known: Family, found: list[str]) -> None:
        if known.needed:
            found = self._set_for_this_build(known) or found
            if own := self._own_file(known, found):
                self._left.append(Resource(library, "", known.variables, own=own))
                return
            if not found:
                self._left.append(Resource(library, "", known.variables, known.advice))
        for place in self._not_excluded(found):
            if known.needed and known.variables and self._can_ship:
                has_companions = known.files and os.path.isfile(place)
                part = posixpath.dirname(place) if has_companions else place
                choice = _Choice(place, part, known.files)
                self._order(known, requested=False).add(choice, [library])
            else:
                self._left.append(Resource(library, place, known.variables, known.advice))

    def _set_for_this_build(self, known: Family) -> list[str]:
        for variable in known.variables:
            paths = split_directories(self._context.environ.get(variable, ""))
            paths = [os.path.abspath(path) for path in paths if path]
            if described := [p for p in paths if known.describes(p) and any(files_in(p))]:
                return described
        return []

    def _own_file(self, known: Family, found: list[str]) -> str:
        names = known.files[:1] or tuple(map(posixpath.basename, filter(os.path.isfile, found)))
        for path, member in self._context.contents.members.items():
            if matches_any(posixpath.basename(path), names):
                return member.name
        return ""

    def _take_unknown(self, library: SharedObject, place: str) -> None:
        for variable, path in self._asked:
            if variable and overlap(place, path) and holds(library, variable):
                self._order(Family(variables=(variable,)), True).add(_Choice(path, path), [library])
                self._claimed.add((variable, path))
                return
        self._left.append(Resource(library, place, guesses=_guesses(library, place)))

    def _not_excluded(self, paths: Iterable[str]) -> Iterator[str]:
        for path in paths:
            matched = [each for each in spellings(path) if self._context.excludes_path(each)]
            self._excluded += matched
            if not matched:
                yield path

    def _shipment(self, order: _Order) -> Shipment:
        context = self._context
        folder = f"{context.copies_directory(True)}/{order.variables[0].lower()}"
        files: dict[str, str] = {}
        for choice in order.choices:
            top = choice.place if os.path.isdir(choice.place) else posixpath.dirname(choice.place)
            for file in self._not_excluded(files_in(choice.part, every_one=True)):
                name = slashed(os.path.relpath(file, top))
                if not choice.globs or matches_any(name, choice.globs):
                    files.setdefault(f"{folder}/{name}", file)
        first, *others = dict.fromkeys(choice.place for choice in order.choices)
        is_one_file = os.path.isfile(first) and not others
        target = f"{folder}/{posixpath.basename(first)}" if is_one_file else folder
        setting = Setting(order.variables, target)
        data, plugins = self._missing(files)
        places = tuple(choice.part for choice in order.choices)
        libraries = tuple(order.libraries)
        return Shipment(setting, places, libraries, data, plugins, order.opens, order.requested)

    def _missing(self, files: dict[str, str]) -> tuple[dict[str, str], dict[str, Mapped]]:
        """The data and the plugins that the package does not have yet."""
        context, data, plugins = self._context, {}, {}
        for path, file in files.items():
            found = context.files.find(file, context.system.archs[0], Location.COPY)
            member, real = context.contents.members.get(path), os.path.realpath(file)
            if isinstance(found, SharedObject):
                if not member:
                    plugins[path] = Mapped(found, file)
            elif found is not Miss.OTHER_CPU and not (member and member.sha256 == _sha256(real)):
                data[path] = real
        return data, plugins


def _guesses(library: SharedObject, place: str) -> tuple[str, ...]:
    if not may_call(library, "getenv"):
        return ()
    names = [name for name in capitals(library) if not _EVERYONES.fullmatch(name)]
    names = [name for name in names if not (name.endswith("_FILE") and os.path.isdir(place))]
    likely = list(filter(_NAMES_A_PLACE.search, names)) or names
    return tuple(likely) if len(likely) <= _MOST_GUESSES else ()


def _sha256(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
