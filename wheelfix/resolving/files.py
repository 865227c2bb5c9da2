"""The modules that paths lead to: in the package, beside it, or on this machine."""

import os
import posixpath
import stat
from collections.abc import Mapping, Sequence
from functools import cached_property

from wheelfix.binaries import read_binary_file
from wheelfix.model.binary import Image, Role
from wheelfix.model.graph import Miss, Module, Origin
from wheelfix.model.package import PREFIX, Contents, Kind, Member
from wheelfix.platforms.target import Target
from wheelfix.resolving.tree import Tree, is_under


class Disk:
    """Reads each file on this machine once in a job."""

    def __init__(self) -> None:
        self._members: dict[str, Member | None] = {}

    def member(self, path: str) -> Member | None:
        if path not in self._members:
            try:
                status = os.stat(path)
                binary = read_binary_file(path, path) if stat.S_ISREG(status.st_mode) else None
                self._members[path] = Member(path, path, status.st_size, 0o755, binary=binary)
            except (FileNotFoundError, PermissionError):
                self._members[path] = None  # a loader passes over these too
        return self._members[path]


class Files:
    def __init__(
        self,
        contents: Contents,
        companions: Sequence[Contents],
        target: Target,
        disk: Disk,
        sysroot: str | None,
    ) -> None:
        self._contents, self._target, self._disk = contents, target, disk
        self._environment = contents.conda and contents.conda.environment
        self._owners = {path: wheel.project for wheel in companions for path in wheel.members}
        members = {path: m for wheel in companions for path, m in wheel.members.items()}
        self.prefix = str(self._environment.directory) if self._environment else None
        self.tree = Tree(members | dict(contents.members), self.prefix, sysroot)
        self._modules: dict[tuple[str, str, Origin], Module] = {}

    @cached_property
    def own(self) -> list[Module]:
        """The package's modules for the target, in an order that does not depend on the archive."""
        return [
            self._module(member, image, Origin.PACKAGE)
            for _, member in sorted(self._contents.members.items())
            if member.binary and member.link is None
            for image in member.binary.images
            if self._target.runs(image)
        ]

    def installed(self, path: str) -> bool:
        """Is the path inside the installation, so that relative search paths can lead to it?"""
        return is_under(path, self._contents.root) and self._contents.kind is not Kind.BINARY

    def find(self, path: str, arch: str, outside: Origin = Origin.SITE) -> Module | Miss:
        """`outside` is the origin to give a file that belongs to no package."""
        real = self.tree.resolve(path)
        if real is None:
            promised = self._contents.promises.libraries
            normal = posixpath.normpath(path) if promised else ""
            return (
                self.promised(normal, arch, promised[normal]) if normal in promised else Miss.ABSENT
            )
        member, origin, owner = self._identify(path, real, outside)
        if member is None:
            return Miss.ABSENT
        if member.binary is None:
            return Miss.NOT_A_LIBRARY
        for image in member.binary.images:
            if image.arch == arch and self._target.runs(image):
                return self._module(member, image, origin, owner)
        return Miss.OTHER_CPU

    def _identify(self, path: str, real: str, outside: Origin) -> tuple[Member | None, Origin, str]:
        if member := self.tree.members.get(real):
            if real in self._contents.members:
                return member, Origin.PACKAGE, ""
            return member, Origin.COMPANION, self._owners[real]
        on_disk = self.tree.on_disk(real)
        member = self._disk.member(on_disk) if on_disk else None
        if member is None or on_disk is None:
            return None, outside, ""
        if self._environment and self.prefix and is_under(on_disk, self.prefix):
            name = on_disk.removeprefix(f"{self.prefix}/")
            member = Member(name, real, member.size, binary=member.binary)
            return member, Origin.COMPANION, self._environment.owners.get(name, "")
        label = posixpath.normpath(path)
        return Member(label, real, member.size, 0o755, binary=member.binary), outside, ""

    def _module(self, member: Member, image: Image, origin: Origin, owner: str = "") -> Module:
        key = member.path, image.arch, origin
        if key not in self._modules:
            self._modules[key] = Module(member, image, origin, owner)
        return self._modules[key]

    def promised(self, path: str, arch: str, owner: str = "") -> Module:
        member = Member(self.display(path), path)
        return self._module(member, Image(arch=arch), Origin.PROMISED, owner)

    def display(self, path: str) -> str:
        """A path as a user knows it: from site-packages, or from the package's top."""
        if is_under(path, PREFIX):
            site = f"{self._contents.site_packages}/"
            path = path.removeprefix(site if len(site) > 1 else f"{PREFIX}/")
        return path.replace(PREFIX, "$PREFIX")

    @cached_property
    def by_file_name(self) -> Mapping[str, list[str]]:
        """The installed paths of the libraries of the package and its companions."""
        paths = [path for path, m in self.tree.members.items() if m.binary or m.link is not None]
        if self._environment:
            root = PREFIX if self._contents.root != self.prefix else self.prefix
            owned = self._environment.owners
            paths += [f"{root}/{name}" for name in owned if ".so" in name or ".dylib" in name]
        index: dict[str, list[str]] = {}
        for path in sorted(set(paths)):
            index.setdefault(posixpath.basename(path), []).append(path)
        return index

    @cached_property
    def by_soname(self) -> Mapping[str, list[str]]:
        index: dict[str, list[str]] = {}
        for path, member in sorted(self.tree.members.items()):
            for image in member.binary.images[:1] if member.binary else ():
                if image.linkage.name and image.role is not Role.EXECUTABLE:
                    index.setdefault(posixpath.basename(image.linkage.name), []).append(path)
        return index
