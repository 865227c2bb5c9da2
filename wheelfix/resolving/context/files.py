"""The shared objects that paths lead to: in the package, beside it, or on this machine."""

import os
import posixpath
import stat
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property

from wheelfix.errors import DamagedBinaryError, as_storage_error
from wheelfix.formats.reading import read_binary_file
from wheelfix.grouping import grouped
from wheelfix.host.cache import HostCache
from wheelfix.host.change_detector import ChangeDetector
from wheelfix.host.paths import real_path
from wheelfix.model.binary import Image, Role
from wheelfix.model.graph import Loaded, Location, Miss, SharedObject
from wheelfix.model.package import Member
from wheelfix.resolving.context.installation import Installation
from wheelfix.resolving.context.required_projects import RequiredProjects
from wheelfix.resolving.context.same_name import SameNameLibraries
from wheelfix.resolving.context.system import System


class BinaryCache:
    """Cache of the binaries on this machine, so that a job reads each of them once."""

    def __init__(
        self, change_detector: ChangeDetector | None = None, host_cache: HostCache | None = None
    ) -> None:
        self._change_detector = change_detector or ChangeDetector()
        self.host_cache = host_cache or HostCache()
        self._members: dict[str, Member | None] = {}

    def member(self, path: str) -> Member | None:
        """Return the file at a path of this machine, or None if it is absent or may not be read."""
        if path not in self._members:
            with as_storage_error(f"{path} cannot be read", "Check its file system."):
                self._members[path] = self._read(path)
        return self._members[path]

    def _read(self, path: str) -> Member | None:
        try:
            status, binary = os.stat(path), None
            if stat.S_ISREG(status.st_mode):
                self._change_detector.add(path, status)
                binary = self.host_cache.fact("binary", path, lambda: read_binary_file(path, path))
        except (FileNotFoundError, PermissionError):
            return None  # a loader also skips a file that is absent or unreadable
        return Member(path, path, status.st_size, 0o755, binary=binary)


class Files:
    """Finds the shared object at a path, and indexes the installed libraries by name.

    Asking twice for one image of a file, in one `Location`, gives the same SharedObject.
    """

    def __init__(
        self,
        installation: Installation,
        projects: RequiredProjects,
        system: System,
        binary_cache: BinaryCache,
    ) -> None:
        self._projects = projects
        self._installation, self._system, self._binary_cache = installation, system, binary_cache
        self._tree = installation.tree
        self._objects: dict[tuple[str, str, Location], SharedObject] = {}
        self._listings: dict[str, Mapping[str, list[str]]] = {}
        # Two caches for `Lookup`. The first has the usable builds of a name, and the paths of those
        # for another CPU. The second has the libraries in a directory, by SONAME.
        self.same_name_libraries: dict[Hashable, tuple[SameNameLibraries, list[str]]] = {}
        self.by_soname_in: dict[Hashable, dict[str, list[Loaded]]] = {}

    @cached_property
    def own(self) -> list[SharedObject]:
        """The package's binaries that run on the target, sorted by path."""
        members = self._installation.subject.members
        return self._runnable((members[path] for path in sorted(members)), Location.PACKAGE)

    @cached_property
    def has_modules(self) -> bool:
        """Whether the package has a Python extension module."""
        return any(binary.is_module for binary in self.own)

    @cached_property
    def in_other_packages(self) -> list[SharedObject]:
        """The binaries read so far from the other packages of the environment, if there is one."""
        subject = self._installation.subject
        read = subject.environment.read if subject.environment else {}
        others = (member for path, member in read.items() if path not in subject.members)
        return self._runnable(others, Location.COMPANION)

    def _runnable(self, members: Iterable[Member], location: Location) -> list[SharedObject]:
        """Return the members' images that run on the target. Symlinks are left out."""
        return [
            self._object(member, image, location)
            for member in members
            if member.binary and member.link is None
            for image in member.binary.images
            if self._system.runs(image)
        ]

    def find(self, path: str, arch: str, outside: Location = Location.SITE) -> SharedObject | Miss:
        """Return the shared object for `arch` at a path, or the reason why there is none.

        `outside` is the location to give a file that belongs to no package.
        """
        real = self._tree.resolve(path)
        if real is None:
            if self._installation.is_promised(path) or self._projects.at(path):
                return self.promised(posixpath.normpath(path), arch)
            return Miss.ABSENT
        member, location = self._identify(path, real, outside)
        if member is None:
            return Miss.ABSENT
        if member.binary is None:
            return Miss.NOT_A_LIBRARY
        for image in member.binary.images:
            if image.damage and image.format == self._system.format:
                if location is Location.PACKAGE:
                    return Miss.NOT_A_LIBRARY  # a rule reports the damage
                raise DamagedBinaryError(f"{member.name} is a damaged binary: {image.damage}")
            if image.arch == arch and self._system.runs(image):
                return self._object(member, image, location)
        return Miss.OTHER_CPU

    def as_spelt_on_disk(self, path: str) -> str:
        """Return a path in the case that the file really has, if the target ignores case."""
        if not self._system.naming.ignores_case:
            return path
        if self._tree.resolve(path) is None:
            plain = posixpath.normpath(path)
            spelt = self._by_folded_path.get(self._system.naming.on_disk(plain))
            spelt = spelt or self._installation.unread_path_like(plain) or plain
            if spelt != plain:
                return spelt
        # If this machine's file system ignores case too, a misspelt path resolves. Take the
        # spelling from the listing, so that the result is the same on every machine.
        directory, name = posixpath.split(path)
        spellings = self._listing(directory).get(self._system.naming.on_disk(name), [name])
        return path if name in spellings else f"{directory}/{spellings[0]}"

    @cached_property
    def _by_folded_path(self) -> Mapping[str, str]:
        return {self._system.naming.on_disk(path): path for path in self._tree.members}

    def _listing(self, directory: str) -> Mapping[str, list[str]]:
        if directory not in self._listings:
            names = self._tree.names_in(directory)
            self._listings[directory] = grouped(names, self._system.naming.on_disk)
        return self._listings[directory]

    def built_for(self, path: str) -> list[str]:
        """Return a description of the machine that each image in a file is built for.

        The list is empty if the file is not a binary.
        """
        member, _ = self._identify(path, self._tree.resolve(path) or path, Location.SITE)
        images = member.binary.images if member and member.binary else ()
        return [image.description for image in images]

    def _identify(self, path: str, real: str, outside: Location) -> tuple[Member | None, Location]:
        """Return (the file at `path`, its location). The file is None if it cannot be read.

        `real` is `path` with symlinks resolved. A file that no package holds gets the location
        `outside`.
        """
        if member := self._tree.members.get(real):
            is_own = real in self._installation.subject.members
            return member, Location.PACKAGE if is_own else Location.COMPANION
        if member := self._installation.already_read(real):
            return member, Location.COMPANION
        on_disk = self._tree.on_disk(real)
        if not on_disk or not (member := self._binary_cache.member(on_disk)):
            return None, outside
        if name := self._installation.name_in_environment(on_disk):
            behind = real_path(on_disk) if os.path.islink(on_disk) and real == on_disk else ""
            member = Member(name, real, member.size, binary=member.binary, real_path=behind)
            return member, Location.COMPANION
        label = posixpath.normpath(path)
        return Member(label, real, member.size, 0o755, binary=member.binary), outside

    def _object(self, member: Member, image: Image, location: Location) -> SharedObject:
        key = member.path, image.arch, location
        if key not in self._objects:
            is_another_packages = location in (Location.COMPANION, Location.PROMISED)
            owner = self._installation.owner_of(member.path) if is_another_packages else ""
            if location is Location.PROMISED and (provided := self._projects.at(member.path)):
                owner = owner or provided.project
            self._objects[key] = SharedObject(member, image, location, owner)
        return self._objects[key]

    def promised(self, path: str, arch: str) -> SharedObject:
        """Return a placeholder for a library that only the user's machine will have at a path."""
        member = Member(self._installation.display(path), path)
        return self._object(member, Image(arch=arch), Location.PROMISED)

    @cached_property
    def by_file_name(self) -> Mapping[str, list[str]]:
        """The paths of the binaries and symlinks of the package and those beside it, by file name.

        Of an environment's unread files, only those that are named like libraries are included.
        """
        paths = {path for path, m in self._tree.members.items() if m.binary or m.link is not None}
        naming = self._system.naming
        for suffix in naming.suffixes:
            unread = self._installation.unread_paths_with(suffix)
            paths.update(path for path in unread if suffix in naming.as_needed(path))
        return grouped(sorted(paths), lambda path: naming.as_needed(posixpath.basename(path)))

    @cached_property
    def names_with_variants(self) -> set[str]:
        """The file names of the libraries that have a CPU-specific build, as in glibc-hwcaps/."""
        is_variant = self._system.loader.variant_folder
        return {name for name, paths in self.by_file_name.items() if any(map(is_variant, paths))}

    @cached_property
    def file_names(self) -> list[str]:
        """The sorted keys of `by_file_name`: the names of the installed binaries and symlinks."""
        return sorted(self.by_file_name)

    @cached_property
    def by_original_name(self) -> Mapping[str, list[SharedObject]]:
        """The package's binaries, by their file names without the hash that a repair added."""
        index: dict[str, list[SharedObject]] = {}
        for binary in self.own:
            for name in self._system.naming.original_names(binary.file_name):
                index.setdefault(name, []).append(binary)
        return index

    @cached_property
    def by_soname(self) -> Mapping[str, list[str]]:
        """The paths of the libraries in the package and the wheels given beside it, by SONAME.

        The other packages of an environment on disk are not included.
        """
        index: dict[str, list[str]] = {}
        for path, member in sorted(self._tree.members.items()):
            if not member.binary:
                continue
            image = member.binary.images[0]
            if image.linkage.name and image.role is not Role.EXECUTABLE:
                index.setdefault(posixpath.basename(image.linkage.name), []).append(path)
        return index
