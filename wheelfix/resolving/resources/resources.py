"""Decide, for the plugins and data of each library, whether they are copied into the package."""

import os
import posixpath
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from wheelfix.errors import UsageError
from wheelfix.host.hashing import sha256_of
from wheelfix.host.os_calls import split_directories
from wheelfix.host.paths import slashed
from wheelfix.model.graph import Loaded, Location, Miss, SharedObject
from wheelfix.model.package import Member
from wheelfix.model.resources import (
    Resource,
    Resources,
    Shipment,
    UnshippableFiles,
    VariableReaders,
)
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
    """A file or folder to copy into the package, for the environment variable that points to it."""

    place: str  # what the variable would be set to on this machine
    part: str  # the place, or a file or folder in it
    globs: tuple[str, ...] = ()  # if given, only the files that match are shipped


class _Request:
    """The paths to copy in for one environment variable, and the libraries that read it."""

    def __init__(self, table: Family, requested: bool) -> None:
        self.table, self.requested = table, requested
        self.choices: list[_Choice] = []
        self.libraries: list[SharedObject] = []

    def add(self, choice: _Choice, libraries: Iterable[SharedObject]) -> None:
        self.choices = list(dict.fromkeys((*self.choices, choice)))
        self.libraries = list(dict.fromkeys((*self.libraries, *libraries)))


class ResourceFinder:
    """Finds the plugins and data that bundled libraries read, and plans which to copy in."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._can_ship = bool(context.contents.site_packages)
        self._asked = [split_shipment(text) for text in context.options.ship if self._can_ship]
        self._claimed: set[tuple[str, str]] = set()
        self._looked_at: set[str] = set()
        self._shipped: list[SharedObject] = []
        self._requests: dict[tuple[str, ...], _Request] = {}
        self._left: list[Resource] = []
        self._excluded: list[str] = []
        for _, path in self._asked:
            if not any(files_in(path, strict=True)):
                cause = "holds no file" if os.path.exists(path) else "does not exist"
                raise UsageError(f"--ship {path} {cause}", "Check the path.")

    def look_at(self, binaries: Iterable[SharedObject]) -> Resources:
        """Return the plugins and data that `binaries` read, and the plan for copying them in.

        Only the libraries that are to be copied in are searched, and the package's own are matched
        against --ship. Call it again if the plugins bring in more libraries. Each binary is
        examined only once.
        """
        self._shipped = [binary for binary in binaries if binary.shipped]
        for binary in self._shipped:
            if binary.path not in self._looked_at:
                self._looked_at.add(binary.path)
                self._look_at(binary)
        requests, unclaimed = dict(self._requests), []
        for variable, path in self._asked:
            if (variable, path) in self._claimed:
                continue
            if variable:
                fresh = _Request(Family(variables=(variable,)), requested=True)
                requests.setdefault((variable,), fresh).add(_Choice(path, path), ())
            else:
                unclaimed.append(path)
        results = [each for request in requests.values() for each in self._shipments_for(request)]
        results += self._hook_upgrades(requests)
        return Resources(
            left=tuple(self._left),
            shipments=tuple(each for each in results if isinstance(each, Shipment)),
            unshippable=tuple(each for each in results if isinstance(each, UnshippableFiles)),
            unclaimed=tuple(unclaimed),
            excluded=tuple(self._excluded),
        )

    def _look_at(self, library: SharedObject) -> None:
        if not library.is_copy and not self._asked:
            return
        has_places = library.is_copy and self._context.system.embeds_host_paths
        places = ResourcePaths(self._context, library) if has_places else None
        for table in self._context.families_of(library):
            if table.places and not self._take_asked(library, table) and places:
                self._take_known(library, table, places.of(table))
        for place in self._not_excluded(places.unknown() if places else ()):
            self._take_unknown(library, place)

    def _request(self, table: Family, requested: bool) -> _Request:
        return self._requests.setdefault(table.variables, _Request(table, requested))

    def _take_asked(self, library: SharedObject, table: Family) -> bool:
        """Queue the --ship paths that match a policy entry's variables or places, for shipping.

        `table` is the entry, and `library` reads the files. Return whether any path matched.
        """
        is_meant = False
        for variable, path in self._asked if table.variables else ():
            place = table.place_of(path)
            if variable in table.variables or (place and not variable):
                self._request(table, requested=True).add(_Choice(place or path, path), [library])
                self._claimed.add((variable, path))
                is_meant = True
        return is_meant

    def _take_known(self, library: SharedObject, table: Family, found: list[str]) -> None:
        """Queue for shipping, or record as left behind, the paths `found` for a policy entry.

        They are shipped only if the library cannot work without them, a variable can point to them,
        and the package is a wheel that has no such file already.
        """
        if table.needed:
            found, others = self._as_in_this_build(table, found)
            if own := self._own_file(table, found):
                self._left.append(Resource(library, "", table.variables, own=own))
                return
            if not found:
                self._left.append(Resource(library, "", table.variables, table.advice))
            for place in self._not_excluded(others):
                advice = "The build's own setting names it. To ship it too, name each place with "
                advice += f"--ship {table.variables[0]}=PATH."
                self._left.append(Resource(library, place, advice=advice))
        for place in self._not_excluded(found):
            if table.needed and table.variables and self._can_ship:
                has_other_files = table.files and os.path.isfile(place)
                part = posixpath.dirname(place) if has_other_files else place
                choice = _Choice(place, part, table.files)
                self._request(table, requested=False).add(choice, [library])
            else:
                self._left.append(Resource(library, place, table.variables, table.advice))

    def _as_in_this_build(self, table: Family, found: list[str]) -> tuple[list[str], list[str]]:
        """Return (paths to use, other paths), given the current value of a family's variable.

        `table` is the family's policy entry, and `found` are the paths found from the library
        itself. If the environment variable lists paths that match the entry, those replace `found`,
        or go before it if `table.adds`. The other paths are those that it lists but that do not
        match.
        """
        for variable in table.variables:
            paths = split_directories(self._context.environ.get(variable, ""))
            if paths := [os.path.abspath(path) for path in paths if path and any(files_in(path))]:
                described = list(filter(table.describes, paths))
                others = [path for path in paths if path not in described]
                return [*described, *found] if table.adds else described or found, others
        return found, []

    def _own_file(self, table: Family, found: list[str]) -> str:
        names = table.files[:1] or tuple(map(posixpath.basename, filter(os.path.isfile, found)))
        for path, member in self._context.contents.members.items():
            if matches_any(posixpath.basename(path), names):
                return member.name
        return ""

    def _take_unknown(self, library: SharedObject, place: str) -> None:
        """Record as left behind a path that no policy entry describes, unless --ship covers it.

        A --ship VARIABLE=PATH covers it if the paths overlap and the library holds that variable's
        name.
        """
        for variable, path in self._asked:
            if variable and overlap(place, path) and holds(library, variable):
                request = self._request(Family(variables=(variable,)), requested=True)
                request.add(_Choice(path, path), [library])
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

    def _shipments_for(self, request: _Request) -> Iterator[Shipment | UnshippableFiles]:
        table, libraries = request.table, tuple(request.libraries)
        folder = self._folder_for(table.variables)
        first, *others = dict.fromkeys(choice.place for choice in request.choices)
        is_one_file = os.path.isfile(first) and not others
        target = f"{folder}/{posixpath.basename(first)}" if is_one_file else folder
        setting = Setting(table.variables, target, (), table.adds, table.users_places)
        places = tuple(choice.part for choice in request.choices)
        renaming = self._renamer.rename(setting, libraries, self._shipped)
        if not renaming:
            variable = table.variables[0]
            reader = next(iter(libraries), None) or self._likely_reader(variable, places)
            yield UnshippableFiles(variable, places, reader, request.requested)
            if not request.requested:
                return
        files = self._files(request, folder)
        data, plugins = self._missing(files)
        setting, readers = renaming or (setting, VariableReaders())
        yield Shipment(
            setting=setting,
            places=places,
            libraries=libraries,
            data=data,
            plugins=plugins,
            opens=table.opens,
            requested=request.requested,
            readers=readers,
            stale=tuple(self._stale(request, folder, files)),
        )

    def _folder_for(self, variables: tuple[str, ...]) -> str:
        """Return the folder in the package for a variable's files, such as PROJECT.libs/proj_data.

        If an earlier repair chose a folder, return that.
        """
        context = self._context
        earlier = (s.folder for s in context.contents.settings() if s.variables == variables)
        return next(earlier, f"{context.copies_directory(True)}/{variables[0].lower()}")

    def _likely_reader(self, variable: str, places: Collection[str]) -> SharedObject | None:
        for left in self._left:
            if left.place and any(overlap(left.place, place) for place in places):
                return left.library
        return next(iter(self._renamer.likely_readers(variable, self._shipped)), None)

    def _hook_upgrades(
        self, requested_variables: Collection[tuple[str, ...]]
    ) -> Iterator[Shipment]:
        """Yield a Shipment to rename each variable that an old import hook sets by its usual name.

        The shipment has no files. It gives the environment variable a wheel-private name, or
        records that --public-variable keeps the usual one. A variable that cannot be renamed is
        skipped. So are `requested_variables`, since their files are shipped afresh.
        """
        context = self._context
        for setting in context.contents.settings():
            if setting.private or setting.variables in requested_variables:
                continue
            libraries = []
            for binary in self._shipped:
                for table in context.families_of(binary):
                    if table.variables == setting.variables:
                        setting = setting._replace(adds=table.adds, users_places=table.users_places)
                        libraries.append(binary)
            if renaming := self._renamer.rename(setting, libraries, self._shipped):
                setting, readers = renaming
                yield Shipment(setting, libraries=tuple(libraries), readers=readers)

    def _files(self, request: _Request, folder: str) -> dict[str, str]:
        """Return the plugins and data to copy in: the path on this machine, by installed path.

        Files that --exclude matches are left out, and so are hidden ones unless --ship made the
        request.
        """
        files: dict[str, str] = {}
        for choice in request.choices:
            top = choice.place if os.path.isdir(choice.place) else posixpath.dirname(choice.place)
            for file in self._not_excluded(files_in(choice.part, strict=True)):
                name = slashed(os.path.relpath(file, top))
                # Hidden files, such as .git and .env, may be private, so only --ship publishes
                # them.
                is_hidden = not request.requested and "/." in f"/{name}"
                if not is_hidden and (not choice.globs or matches_any(name, choice.globs)):
                    files.setdefault(f"{folder}/{name}", file)
        return files

    def _stale(self, request: _Request, folder: str, files: Collection[str]) -> Iterator[str]:
        """Yield the names of the package's files in `folder` that are not among the new `files`.

        Yield nothing unless a whole folder is being shipped, since a single file only adds to it.
        """
        if any(each.part == each.place and os.path.isdir(each.place) for each in request.choices):
            for path, member in self._context.contents.members.items():
                if is_under(path, folder) and path not in files:
                    yield member.name

    def _missing(self, files: dict[str, str]) -> tuple[dict[str, str], dict[str, Loaded]]:
        """Return (data, plugins): those of `files` that the package lacks, or has out of date.

        Both are keyed by installed path. A plugin is any binary for the target's CPU.
        """
        context, data, plugins = self._context, {}, {}
        for path, file in files.items():
            found = context.files.find(file, context.system.archs[0], Location.COPY)
            member, real = context.contents.members.get(path), os.path.realpath(file)
            if isinstance(found, SharedObject):
                if not member or self._is_outdated(member, found):
                    plugins[path] = Loaded(found, file)
            elif found is not Miss.OTHER_CPU and not (member and member.sha256 == sha256_of(real)):
                data[path] = real
        return data, plugins

    def _is_outdated(self, member: Member, plugin: SharedObject) -> bool:
        held = self._context.files.find(member.path, plugin.image.arch)
        # A member that exports nothing is a forwarder to the renamed plugin, so its build ID says
        # nothing about the plugin's.
        if not isinstance(held, SharedObject) or not held.image.exports:
            return False
        return held.is_other_build_of(plugin)
