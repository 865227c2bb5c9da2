"""Look for one library in each kind of place that a repair could take it from."""

import os
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from wheelfix.errors import DamagedBinaryError, LimitError
from wheelfix.host.paths import common_prefix_length, slashed
from wheelfix.host.source import lacks_permission
from wheelfix.model.closure import required_projects
from wheelfix.model.dlopen_names import starting_with
from wheelfix.model.graph import Attempt, Candidate, Loaded, Location, Miss, SharedObject, Supplier
from wheelfix.model.package import PREFIX
from wheelfix.names import normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.required_projects import ProvidedLibrary
from wheelfix.resolving.context.same_name import SameNameLibraries
from wheelfix.resolving.context.search_order import is_stub_directory
from wheelfix.resolving.context.tree import is_under
from wheelfix.settings.providers import Abi


def bazel_farm(entry: str) -> re.Match[str] | None:
    """Match a search path that leads into one of Bazel's _solib_* folders of symlinks.

    Group 1 is that folder's name, and group 2 is the path below it. Such a folder exists only in
    Bazel's output tree.
    """
    return re.search(r"(?:^|/)(_solib_[^/]*)(/.*)?$", entry) if "_solib_" in entry else None


class Lookup:
    """Searches for one library that one binary needs, in installed packages and on this machine."""

    def __init__(
        self,
        context: Context,
        name: str,
        requester: Loaded,
        opened: bool = False,
        may_copy_a_program: bool = False,
    ):
        """Prepare a search for the library `name`, which `requester` needs.

        `opened` means that it is opened with dlopen, so a program or the requester itself may match
        too. A program is never offered for copying unless `may_copy_a_program`, which is for a name
        that the user gave.
        """
        self._may_copy_a_program = may_copy_a_program
        self._context, self._name, self._opened = context, name, opened
        self._requester, self._user = requester, requester.binary
        self._file_name = context.naming.as_needed(posixpath.basename(name))
        copies = context.copies_libraries and self._user.shipped
        # The location that a library which is found on this machine gets.
        self.location = Location.COPY if copies else Location.SITE
        self.unfit: list[str] = []  # the files met so far that are for another CPU

    def fitting(self, paths: Iterable[str], location: Location) -> Iterator[Loaded]:
        """Yield the libraries at `paths` that the requester could load.

        The paths of files for another CPU are added to `unfit`.
        """
        for path in paths:
            found = self._context.files.find(path, self._user.image.arch, location)
            if found is Miss.OTHER_CPU:
                self.unfit.append(path)
            elif isinstance(found, SharedObject) and self._would_take(found):
                yield Loaded(found, path)

    def _would_take(self, found: SharedObject) -> bool:
        if found.image.is_linkable:
            return True
        return self._opened and (not found.is_copy or self._may_copy_a_program)

    def installed(self) -> Loaded | None:
        """Return the needed library from the package or one installed beside it, or None.

        Of the files that `installed_builds` gives, it is the nearest to the binary that needs it.
        """
        return next(self.installed_builds().nearest_first(self._requester.directory), None)

    def installed_builds(self) -> SameNameLibraries:
        """Return the files in the package, or those beside it, that could serve as the library.

        Left out are CPU-specific builds, stubs, and the files of projects that the package may not
        rely on. If several remain, `_likeliest` narrows them down.
        """
        for source, paths in self._installed_paths():
            if (usable := self._usable(source, paths)).builds:
                return self._likeliest(usable)
        return SameNameLibraries(())

    def _usable(self, source: str, paths: Sequence[str]) -> SameNameLibraries:
        """Return the builds at `paths` that a repair may link the requester to.

        `source` names the list of paths in the cache. If it is empty, nothing is cached.
        """
        if len(paths) < 2 or not source:
            return SameNameLibraries(filter(self._is_usable, self.fitting(paths, Location.SITE)))
        user, known = self._user, self._context.files.same_name_libraries
        key = self._file_name, source, user.image.arch, self._opened
        if key not in known:
            shared = Lookup(self._context, self._name, self._requester, self._opened)
            fitting = shared.fitting(paths, Location.SITE)
            known[key] = SameNameLibraries(filter(self._may_serve, fitting)), shared.unfit
        builds, unfit = known[key]
        self.unfit += unfit
        if not self._opened and builds.restricted_to([user]).builds:
            return SameNameLibraries(filter(self._is_usable, builds.builds))
        return builds

    def _likeliest(self, builds: SameNameLibraries) -> SameNameLibraries:
        """Narrow several builds down to those that the requester was probably meant to use.

        That is the one in an --add-rpath directory, or else those with the same code as the library
        that it was built against, or else those that define most of its imported symbols.
        """
        if len(builds.builds) == 1:
            return builds
        added = self.in_added_path()
        if added and (named := builds.restricted_to([added.library.binary])).builds:
            return named
        linked = tuple(each.binary for each in (self.offered(), self.as_built()) if each)
        if (same := builds.with_the_code_of(linked)).builds:
            return same
        return builds.defining_most(self._user.image.imports)

    def added_entry_for(self, found: Loaded) -> tuple[str, ...]:
        """Return a 1-tuple of the --add-rpath entry that leads to `found`, or else ()."""
        added = self.in_added_path()
        return added.via if added and added.library.binary is found.binary else ()

    def _installed_paths(self) -> Iterator[tuple[str, Sequence[str]]]:
        """Yield (cache key, paths) for each way to find the library installed, the best first.

        The first is by file name, and a later one by SONAME. An empty key means not to cache the
        list.
        """
        context = self._context
        named = context.files.by_file_name.get(self._file_name, ())
        yield "file name", named
        provided = context.projects.providing(self._file_name)
        yield "", [each.path for each in provided[:1] if self._is_preferred(each)]
        # In a shared prefix, a dangling symlink of that name may lead to another package's library.
        # A file that only has the right SONAME must not be taken in its place.
        leads_out = context.traits.shares_prefix and None in map(context.tree.resolve, named)
        if not leads_out:
            yield "SONAME", context.files.by_soname.get(self._file_name, ())
        if not context.loader.has_search_paths and not self._opened:
            yield "", self._earlier_copies()
        yield "", context.installation.promised_by_projects.get(self._file_name, ())

    def _is_preferred(self, provided: ProvidedLibrary) -> bool:
        """Is a required project's library to be used, even if this machine has one to copy?

        Where nothing can lead there, a copy of a library with a stable interface is what works. A
        build that --add-rpath names on this machine is the user's choice.
        """
        context, added = self._context, self.in_added_path()
        if added and added.library.binary.location is Location.SITE:
            return False
        holder = context.projects.known(provided.project)
        if not provided.is_preferred or not holder or holder.abi is not Abi.STABLE:
            return provided.is_preferred
        return context.platform.can_reach_projects(self._requester.root.binary)

    def _earlier_copies(self) -> list[str]:
        """Return the paths of the copies of this library that an earlier repair renamed.

        The requester still has the old name if that repair missed it, or if it was built later. If
        this machine has the library, only the copies of that same build are returned.
        """
        copies = self._context.files.by_original_name.get(self._file_name, [])
        if copies and (here := next(self.on_machine(), None)):
            copies = [copy for copy in copies if copy.image.stamp == here.binary.image.stamp]
        return [copy.path for copy in copies]

    def _is_usable(self, found: Loaded) -> bool:
        links_itself = found.binary is self._user and not self._opened
        return not links_itself and self._may_serve(found)

    def _may_serve(self, found: Loaded) -> bool:
        is_for_some_cpus = bool(self._context.loader.variant_folder(found.path))
        if is_for_some_cpus or is_stub_directory(found.directory):
            return False
        context = self._context
        if context.installation.is_of_a_linked_project(found.binary):
            return not context.projects.is_included(self._file_name)
        return context.installation.may_rely_on(found.binary)

    def in_required_project(self) -> Loaded | None:
        """Return a placeholder for the library in a required project that is not at hand, or None.

        Unlike `installed`, it also gives one that only some users will have.
        """
        provided = self._context.projects.providing(self._file_name)
        return next(self.fitting((each.path for each in provided), Location.SITE), None)

    def distance(self, found: Loaded) -> tuple[bool, int, int]:
        """Return a sort key for how far a library is from the requester, the nearest lowest."""
        shared = common_prefix_length(self._requester.directory, found.path)
        return not found.binary.in_package, -shared, found.path.count("/")

    def has_better_than(self, installed: Loaded) -> bool:
        """Return whether this machine's build of the library should be used, and not `installed`.

        The build in question is the one that the requester's search paths lead to. It wins if it
        defines a symbol that the requester needs and `installed` lacks. It also wins if
        `_is_unused_build` finds that the requester was using it in place of `installed`. It wins
        over a required project's library only if that is a namesake, since it would otherwise be a
        second instance.
        """
        library = installed.binary
        if library.location is Location.PROMISED and library.owner:
            return False
        if self._context.installation.is_of_a_linked_project(library):
            return self._is_a_namesake(library)
        if (linked := self.as_built()) is None:
            return False
        if self._is_unused_build(installed.binary, linked.binary):
            return True
        lacking = installed.binary.image.leaves_undefined(self._user.image.imports)
        lacking = [symbol for symbol in lacking if symbol.library in ("", self._name)]
        return any(map(linked.binary.image.defines, lacking))

    def _is_a_namesake(self, provided: SharedObject) -> bool:
        """Return whether the search finds another library than a project's one of the same name.

        It is another if the two share no symbol. So is any other build, if only an extra brings the
        project and the wheel does not import it, since most users will then have no such project.
        """
        context, found = self._context, next(self.on_machine(), None)
        if not found or found.binary.same_code(provided) or context.installed_project_with(found):
            return False
        ours, theirs = found.binary.image.exports, provided.image.exports
        if ours and theirs and ours.keys().isdisjoint(theirs):
            return True
        projects = context.projects
        plain = [required.text for required in projects.requirements if not required.extras]
        known = {name: each.requirements for name, each in context.installation.at_hand.items()}
        is_always_there = normalise_project(provided.owner) in required_projects(plain, known)
        if is_always_there or projects.holders(self._file_name):
            return False
        return not projects.import_order.imports([context.contents.top_level(provided.path)])

    def _is_unused_build(self, own: SharedObject, linked: SharedObject) -> bool:
        """Return whether to copy this machine's library, though the package has a build, `own`.

        `linked` is the build on this machine that the requester's search paths lead to. The
        requester is taken to have used that one if it differs from `own`, and nothing loads `own`
        first. Copying must also be allowed by the policy. The file to be copied, which need not be
        `linked`, must differ from `own` and define every symbol that the requester takes from
        `own`.
        """
        may_copy = self.location is Location.COPY
        if not may_copy or not own.in_package or own.same_code(linked):
            return False
        copy, build_comparer = next(self.on_machine()).binary, self._context.build_comparer
        if not build_comparer.differ(own, linked) or not build_comparer.differ(own, copy):
            return False
        if self._user.would_lose(own, [copy]):
            return False
        return not build_comparer.comes_first(own, self._name, self._user)

    def as_built(self) -> Loaded | None:
        """Return the library on this machine that the requester's search paths lead to, or None.

        That is taken to be the one that it was linked against.
        """
        return next(self.fitting(self._recorded_paths(), self.location), None)

    def in_added_path(self) -> Candidate | None:
        """Return the library from the first --add-rpath directory that has it, or None.

        An entry such as $ORIGIN/lib applies only if the binary that needs the library is the
        package's own.
        """
        for entry, directory in self._added_directories():
            for found in self.fitting(self._paths_in([directory]), Location.SITE):
                return Candidate(found, Supplier.ADDED_PATH, via=(entry,))
        return None

    def promised_in_added_path(self) -> Candidate | None:
        """Return a placeholder for the library in an --add-rpath directory that this machine lacks.

        Such a directory is taken to exist only on the user's machine, and is trusted to have the
        library. Return None if no --add-rpath directory that applies to the requester is absent.
        """
        context = self._context
        absent = {e: d for e, d in self._added_directories() if not context.tree.is_directory(d)}
        if not absent:
            return None
        path = posixpath.normpath(next(self._paths_in(absent.values())))
        library = context.files.promised(path, self._user.image.arch)
        return Candidate(Loaded(library), Supplier.ADDED_PATH, via=tuple(absent))

    def _added_directories(self) -> Iterator[tuple[str, str]]:
        for entry in self._context.added_paths:
            if entry.startswith("/") or self._user.in_package:
                yield entry, self._context.loader.expand(entry, self._requester.directory)

    def offered(self) -> Loaded | None:
        """Return the library from --lib-path, environment variables or --ldpaths, or None."""
        return next(self.found_in(self._context.search_order.offered), None)

    def found_in(self, directories: Iterable[str]) -> Iterator[Loaded]:
        """Yield the libraries of this name in these directories that the requester could load."""
        return self.fitting(self._paths_in(directories), self.location)

    def on_machine(self) -> Iterator[Loaded]:
        """Yield each library of this name in this machine's search directories, in search order."""
        context, order = self._context, self._context.search_order
        yield from self.found_in(order.asked)
        yield from self._by_soname(order.asked)
        yield from self.found_in(order.overriding)
        recorded = self.fitting(self._recorded_paths(), self.location)
        # Keep the loader's order: an inherited kind of search path, such as DT_RPATH, comes before
        # LD_LIBRARY_PATH, and DT_RUNPATH comes after it.
        if context.loader.inherits(self._user):
            yield from recorded
            yield from self.found_in(order.environment)
        else:
            yield from self.found_in(order.environment)
            yield from recorded
        yield from self.found_in(self._bazel_directories())
        yield from self.found_in(order.last_resort)
        if not self._user.in_package or context.sees_this_machine:
            # A vendor's libraries often have no search path to those in the same folder, and rely
            # on LD_LIBRARY_PATH to find them.
            yield from self.found_in([self._requester.directory])
        yield from self._by_soname(order.environment)

    def unreadable_path(self, before: str = "") -> str:
        """Return the first possible path of the library that this user may not read, or else "".

        That can explain why the library was not found, or why a later one was taken. If the path
        `before` is given, only the paths that come ahead of it in the search are checked.
        """
        order = self._context.search_order
        asked = list(self._paths_in(order.asked))
        environment, system = self._paths_in(order.environment), self._paths_in(order.last_resort)
        for path in chain(asked, environment, self._recorded_paths(), system):
            if path == before:
                break
            # A search path into the builder's home is often unreadable even if the file is not
            # there. So a path counts only if --lib-path gave it, or the file is seen to exist.
            if lacks_permission(path) and (path in asked or os.path.exists(path)):
                return path
        return ""

    def _paths_in(self, directories: Iterable[str]) -> Iterator[str]:
        spellings = self._context.loader.spellings_in_a_directory(self._name)
        for directory in directories:
            for spelling in spellings:
                yield self._context.files.as_spelt_on_disk(f"{directory}/{spelling}")

    def _recorded_paths(self) -> Iterator[str]:
        """Yield the paths on this machine that the requester's search paths give for the library.

        Inherited search paths count too. Paths into the archive itself or a toolkit's stubs/ folder
        are left out.
        """
        loader, sysroot = self._context.loader, self._context.options.sysroot
        opened = self._opened and loader.dlopen_uses_callers_paths
        for attempt in loader.attempts(self._name, self._requester, None, opened):
            path = self._when_built(attempt)
            if is_under(path, PREFIX) or is_stub_directory(posixpath.dirname(path)):
                continue
            if sysroot:
                yield slashed(os.path.abspath(sysroot)) + path
            yield path

    def _when_built(self, attempt: Attempt) -> str:
        """Return the path on this machine that an attempt stood for when the package was built."""
        loader, path = self._context.loader, attempt.path
        directory = self._context.options.executable_path
        if not directory and self.location is Location.COPY:
            directory = os.path.dirname(sys.executable)  # delocate has the same default
        if directory:
            path = loader.with_program_in(path, slashed(os.path.abspath(directory)))
        if "/" in path and not loader.is_anchored(path):
            # The loader and the linker take a relative path from the working directory.
            return slashed(os.path.abspath(path))
        return path

    def _bazel_directories(self) -> Iterator[str]:
        """Yield the folders that search paths into Bazel's _solib_* folders may stand for.

        Each such search path is tried from each directory that the user offered, as by --lib-path.
        """
        for holder in (self._requester, *self._requester.ancestors_with_search_paths()):
            for entry in holder.binary.image.linkage.search_paths:
                if not (farm := bazel_farm(entry)):
                    continue
                name, below = farm[1], farm[2] or ""
                for directory in self._context.search_order.offered:
                    yield self._context.loader.expand(entry, directory)
                    yield f"{directory}/{name}{below}"
                    yield f"{directory}{below}"

    def _by_soname(self, directories: Iterable[str]) -> Iterator[Loaded]:
        """Yield the libraries in `directories` whose SONAME is the needed name.

        This finds a library in a directory that lacks the symlink of that name.
        """
        stem, suffix = re.split(r"[-.]", self._file_name)[0], self._context.naming.suffixes[0]
        known = self._context.files.by_soname_in
        for directory in directories:
            key = directory, stem, self._user.image.arch, self.location
            if key not in known:
                names = starting_with(stem, self._context.tree.names_in(directory))
                known[key] = self._sonames_of(f"{directory}/{n}" for n in names if suffix in n)
            yield from known[key].get(self._file_name, ())

    def _sonames_of(self, paths: Iterable[str]) -> dict[str, list[Loaded]]:
        libraries: dict[str, list[Loaded]] = {}
        for path in paths:
            try:
                found = self._context.files.find(path, self._user.image.arch, self.location)
            except (DamagedBinaryError, LimitError):
                continue  # the file is only a guess, so its damage is no error
            if isinstance(found, SharedObject):
                soname = posixpath.basename(found.image.linkage.name or "")
                libraries.setdefault(soname, []).append(Loaded(found, path))
        return libraries
