"""Decide, for the plugins and data of each library, whether they are shipped or stay behind."""

import hashlib
import os
import posixpath
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from wheelfix.errors import UsageError
from wheelfix.host.os_calls import split_directories
from wheelfix.host.paths import slashed
from wheelfix.model.graph import Location, Mapped, Miss, SharedObject
from wheelfix.model.package import Member
from wheelfix.model.resources import Readers, Resource, Resources, Shipment, UnshippableFiles
from wheelfix.model.sources import Setting
from wheelfix.names import matches_any
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.resources.paths import ResourcePaths, files_in, overlap, spellings
from wheelfix.resolving.resources.strings import holds
from wheelfix.settings.libraries import Family
from wheelfix.settings.values import split_shipment

if TYPE_CHECKING:
    from wheelfix.resolving.resources.variables import Renamer


class _Choice(NamedTuple):
    """Part of what goes to one variable."""

    place: str  # what the variable would be set to on this machine
    part: str  # the place, or a file or folder in it
    globs: tuple[str, ...] = ()  # for the files that are enough


class _Order:
    """All that goes to one variable."""

    def __init__(self, known: Family, requested: bool) -> None:
        self.known, self.requested = known, requested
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
        self._shipped: list[SharedObject] = []
        self._orders: dict[tuple[str, ...], _Order] = {}
        self._left: list[Resource] = []
        self._excluded: list[str] = []
        for _, path in self._asked:
            if not any(files_in(path, every_one=True)):
                cause = "holds no file" if os.path.exists(path) else "does not exist"
                raise UsageError(f"--ship {path} {cause}", "Check the path.")

    def look_at(self, binaries: Iterable[SharedObject]) -> Resources:
        """The answer so far. Plugins may bring in libraries that have to be looked at in turn."""
        self._shipped = [binary for binary in binaries if binary.shipped]
        for binary in self._shipped:
            if binary.path not in self._looked_at:
                self._looked_at.add(binary.path)
                self._look_at(binary)
        orders, unclaimed = dict(self._orders), []
        for variable, path in self._asked:
            if (variable, path) in self._claimed:
                continue
            if variable:
                fresh = _Order(Family(variables=(variable,)), requested=True)
                orders.setdefault((variable,), fresh).add(_Choice(path, path), ())
            else:
                unclaimed.append(path)
        results = [each for order in orders.values() for each in self._carried_out(order)]
        results += self._upgrades(orders)
        return Resources(
            left=tuple(self._left),
            shipments=tuple(each for each in results if isinstance(each, Shipment)),
            stranded=tuple(each for each in results if isinstance(each, UnshippableFiles)),
            unclaimed=tuple(unclaimed),
            excluded=tuple(self._excluded),
        )

    def _look_at(self, library: SharedObject) -> None:
        is_copy = library.location is Location.COPY
        if not is_copy and not self._asked:
            return
        has_places = is_copy and self._context.system.has_telling_strings
        places = ResourcePaths(self._context, library) if has_places else None
        for known in self._context.families_of(library):
            if known.places and not self._take_asked(library, known) and places:
                self._take_known(library, known, places.of(known))
        for place in self._not_excluded(places.unknown() if places else ()):
            self._take_unknown(library, place)

    def _order(self, known: Family, requested: bool) -> _Order:
        return self._orders.setdefault(known.variables, _Order(known, requested))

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
            found, others = self._as_in_this_build(known, found)
            if own := self._own_file(known, found):
                self._left.append(Resource(library, "", known.variables, own=own))
                return
            if not found:
                self._left.append(Resource(library, "", known.variables, known.advice))
            for place in self._not_excluded(others):
                advice = "The build's own setting names it. To ship it too, name each place with "
                advice += f"--ship {known.variables[0]}=PATH."
                self._left.append(Resource(library, place, advice=advice))
        for place in self._not_excluded(found):
            if known.needed and known.variables and self._can_ship:
                has_companions = known.files and os.path.isfile(place)
                part = posixpath.dirname(place) if has_companions else place
                choice = _Choice(place, part, known.files)
                self._order(known, requested=False).add(choice, [library])
            else:
                self._left.append(Resource(library, place, known.variables, known.advice))

    def _as_in_this_build(self, known: Family, found: list[str]) -> tuple[list[str], list[str]]:
        """The places that the library reads here: those that the table describes, and others."""
        for variable in known.variables:
            paths = split_directories(self._context.environ.get(variable, ""))
            if paths := [os.path.abspath(path) for path in paths if path and any(files_in(path))]:
                described = list(filter(known.describes, paths))
                others = [path for path in paths if path not in described]
                return [*described, *found] if known.adds else described or found, others
        return found, []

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
        self._left.append(Resource(library, place))

    def _not_excluded(self, paths: Iterable[str]) -> Iterator[str]:
        for path in paths:
            matched = [each for each in spellings(path) if self._context.excludes_path(each)]
            self._excluded += matched
            if not matched:
                yield path

    @cached_property
    def _renamer(self) -> "Renamer":
        from wheelfix.resolving.resources.variables import Renamer

        return Renamer(self._context)

    def _carried_out(self, order: _Order) -> Iterator[Shipment | UnshippableFiles]:
        known, libraries = order.known, tuple(order.libraries)
        folder = self._folder_for(known.variables)
        first, *others = dict.fromkeys(choice.place for choice in order.choices)
        is_one_file = os.path.isfile(first) and not others
        target = f"{folder}/{posixpath.basename(first)}" if is_one_file else folder
        setting = Setting(known.variables, target, (), known.adds, known.users_places)
        places = tuple(choice.part for choice in order.choices)
        renaming = self._renamer.rename(setting, libraries, self._shipped)
        if not renaming:
            variable = known.variables[0]
            reader = next(iter(libraries), None) or self._likely_reader(variable, places)
            yield UnshippableFiles(variable, places, reader, order.requested)
            if not order.requested:
                return
        files = self._files(order, folder)
        data, plugins = self._missing(files)
        yield Shipment(
            setting=renaming.setting if renaming else setting,
            places=places,
            libraries=libraries,
            data=data,
            plugins=plugins,
            opens=known.opens,
            requested=order.requested,
            readers=renaming.readers if renaming else Readers(),
            stale=tuple(self._stale(order, folder, files)),
        )

    def _folder_for(self, variables: tuple[str, ...]) -> str:
        """An earlier repair may have had another --lib-sdir."""
        context = self._context
        earlier = (s.folder for s in context.contents.settings() if s.variables == variables)
        return next(earlier, f"{context.copies_directory(True)}/{variables[0].lower()}")

    def _likely_reader(self, variable: str, places: Collection[str]) -> SharedObject | None:
        for left in self._left:
            if left.place and any(overlap(left.place, place) for place in places):
                return left.library
        return next(iter(self._renamer.likely_readers(variable, self._shipped)), None)

    def _upgrades(self, ordered: Collection[tuple[str, ...]]) -> Iterator[Shipment]:
        """The files are in the wheel, and a hook of the first format sets the public names."""
        context = self._context
        for setting in context.contents.settings():
            if setting.private or setting.variables in ordered:
                continue
            libraries = []
            for binary in self._shipped:
                for known in context.families_of(binary):
                    if known.variables == setting.variables:
                        setting = setting._replace(adds=known.adds, users_places=known.users_places)
                        libraries.append(binary)
            if renaming := self._renamer.rename(setting, libraries, self._shipped):
                yield Shipment(
                    renaming.setting, libraries=tuple(libraries), readers=renaming.readers
                )

    def _files(self, order: _Order, folder: str) -> dict[str, str]:
        """The file of this machine for each installed path."""
        files: dict[str, str] = {}
        for choice in order.choices:
            top = choice.place if os.path.isdir(choice.place) else posixpath.dirname(choice.place)
            for file in self._not_excluded(files_in(choice.part, every_one=True)):
                name = slashed(os.path.relpath(file, top))
                # Such as .git and .env. Nobody has asked for them to be published.
                is_private = not order.requested and "/." in f"/{name}"
                if not is_private and (not choice.globs or matches_any(name, choice.globs)):
                    files.setdefault(f"{folder}/{name}", file)
        return files

    def _stale(self, order: _Order, folder: str, files: Collection[str]) -> Iterator[str]:
        """A whole folder takes the place of what was shipped before. A single file adds to it."""
        if any(each.part == each.place and os.path.isdir(each.place) for each in order.choices):
            for path, member in self._context.contents.members.items():
                if is_under(path, folder) and path not in files:
                    yield member.name

    def _missing(self, files: dict[str, str]) -> tuple[dict[str, str], dict[str, Mapped]]:
        """The data and the plugins that the package does not have yet."""
        context, data, plugins = self._context, {}, {}
        for path, file in files.items():
            found = context.files.find(file, context.system.archs[0], Location.COPY)
            member, real = context.contents.members.get(path), os.path.realpath(file)
            if isinstance(found, SharedObject):
                if not member or self._is_outdated(member, found):
                    plugins[path] = Mapped(found, file)
            elif found is not Miss.OTHER_CPU and not (member and member.sha256 == _sha256(real)):
                data[path] = real
        return data, plugins

    def _is_outdated(self, member: Member, plugin: SharedObject) -> bool:
        held = self._context.files.find(member.path, plugin.image.arch)
        # A forwarder, which exports nothing, leads to the plugin under another name.
        if not isinstance(held, SharedObject) or not held.image.exports:
            return False
        return held.is_other_build_of(plugin)


def _sha256(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
