"""What a process has been told about DLLs by the time that it loads one of a package's binaries."""

import posixpath
from collections.abc import Iterator
from functools import cached_property

from wheelfix.host.paths import shared_length
from wheelfix.model.binary import Image, Role
from wheelfix.model.graph import Location, Mapped, SharedObject
from wheelfix.model.package import PREFIX, Contents, Member
from wheelfix.model.sources import Hook, Steering
from wheelfix.resolving.tree import is_under

# Below the top of a conda environment: what its Python searches, and what activation puts on PATH.
_CONDAS_PYTHON = ("Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")
_MSYS2 = tuple(f"Library/{kind}/bin" for kind in ("ucrt64", "clang64", "mingw64", "clangarm64"))


class Host(Mapped):
    """The Python, or the unknown program, that loads an entry point."""

    __slots__ = ("entry", "hook")

    def __init__(self, entry: Mapped, hook: Hook, root: str) -> None:
        image = Image(arch=entry.binary.image.arch, role=Role.EXECUTABLE)
        member = Member("python.exe", f"{root}/python.exe")
        super().__init__(SharedObject(member, image, Location.PROMISED))
        self.entry = entry
        self.hook = hook  # all that has run by then, with the folders of another tool's patch


class Surroundings:
    """The folders that a package's processes search, and the DLLs that they may find otherwise."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    def host(self, entry: Mapped) -> Host:
        hook = Hook()
        for source in self._contents.sources:
            assert source.python
            if _runs_before(source, entry):
                patched = Hook(folders=source.python.steering.folders)
                hook = hook.joined(source.python.hook).joined(patched)
        return Host(entry, hook, self._contents.root)

    @cached_property
    def prefixes(self) -> list[str]:
        """The top of the conda environment. A package's own files may be laid out apart from it."""
        contents = self._contents
        if not contents.traits.shares_prefix:
            return []
        return list(dict.fromkeys((contents.root, self._mount))) if self._mount else [contents.root]

    @cached_property
    def _mount(self) -> str:
        contents = self._contents
        if not contents.environment:
            return ""
        return contents.root if contents.root == contents.environment.top else PREFIX

    @cached_property
    def added_by_conda(self) -> list[str]:
        return [f"{top}/{folder}" for top in self.prefixes for folder in _CONDAS_PYTHON]

    @cached_property
    def on_path(self) -> list[str]:
        folders = (*_MSYS2, *_CONDAS_PYTHON)
        return [*self.prefixes, *(f"{top}/{each}" for top in self.prefixes for each in folders)]

    def guesses(self, name: str, entry: Mapped, is_late: bool) -> list[str]:
        """The files of the name that code which is not modelled may lead to, from the nearest."""
        paths = [p for p in self._by_name.get(name, ()) if self._may_be_led_to(p, entry, is_late)]
        return sorted(paths, key=lambda path: (-shared_length(entry.directory, path), path))

    def _may_be_led_to(self, path: str, entry: Mapped, is_late: bool) -> bool:
        role, steering = entry.binary.image.role, self._steering
        if role is Role.LIBRARY:
            # A plugin finds loaded whatever its host needs. A library for all to use has no host.
            return entry.directory not in self.on_path or path.lower().endswith(".exe")
        if not self._contents.site_packages:
            # Only a wheel's Python source is read.
            return all("/site-packages/" in each for each in (path, entry.path))
        if role is Role.EXECUTABLE:
            return steering.sets_path
        return steering.loads_first or (steering.sets_path if is_late else steering.adds_folders)

    @cached_property
    def _steering(self) -> Steering:
        found = [source.python.steering for source in self._contents.sources if source.python]
        return Steering(
            adds_folders=any(each.adds_folders for each in found),
            loads_first=any(each.loads_first for each in found),
            sets_path=any(each.sets_path for each in found),
        )

    @cached_property
    def _by_name(self) -> dict[str, set[str]]:
        index: dict[str, set[str]] = {}
        for path in self._paths():
            index.setdefault(posixpath.basename(path).lower(), set()).add(path)
        return index

    def _paths(self) -> Iterator[str]:
        contents = self._contents
        yield from (path for path, member in contents.members.items() if member.binary)
        for name in contents.environment.owners if contents.environment else ():
            if name.lower().endswith((".dll", ".exe")):
                yield f"{self._mount}/{name}"


def _runs_before(source: Member, entry: Mapped) -> bool:
    """An __init__.py does for what is below it. A hook elsewhere was put there by one who knew."""
    assert source.python
    folder, name = posixpath.split(source.path)
    if name != "__init__.py" or source.python.steering.marks_the_place:
        return True
    return is_under(entry.path, folder) or entry.binary.image.role is Role.LIBRARY
