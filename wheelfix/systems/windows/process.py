"""What a process has been told about DLLs by the time that it loads one of a package's binaries."""

import posixpath
from functools import cached_property

from wheelfix.model.binary import Image, Role
from wheelfix.model.graph import Location, Mapped, SharedObject
from wheelfix.model.package import PREFIX, Contents, Member
from wheelfix.model.sources import Hook
from wheelfix.resolving.context.tree import is_under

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


class DllSearchDirs:
    """The folders that a package's processes search."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    def host(self, entry: Mapped) -> Host:
        hook = Hook()
        for source in self._contents.sources:
            assert source.python
            if _runs_before(source, entry, self._contents):
                patched = Hook(folders=source.python.dll_setup.folders)
                hook = hook.joined(source.python.hook).joined(patched)
        return Host(entry, hook, self._contents.root)

    @cached_property
    def prefixes(self) -> list[str]:
        """The top of the conda environment. A package's own files may be laid out apart from it."""
        contents = self._contents
        if not contents.traits.shares_prefix:
            return []
        return list(dict.fromkeys((contents.root, self.mount))) if self.mount else [contents.root]

    @cached_property
    def mount(self) -> str:
        """Where the files of the environment are."""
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


def _runs_before(source: Member, entry: Mapped, contents: Contents) -> bool:
    """An __init__.py does for what is below it. A hook elsewhere is there for its whole package."""
    assert source.python
    folder, name = posixpath.split(source.path)
    package, own = contents.top_level(source.path), contents.top_level(entry.path)
    if name != "__init__.py" or source.python.dll_setup.marks_the_place:
        folder = f"{contents.site_packages}/{package}"
    # Only the wheel's own code knows the way to a DLL that is in no package.
    is_loose = f"{contents.site_packages}/{own}/__init__.py" not in contents.members
    return is_under(entry.path, folder) or (is_loose and entry.binary.image.role is Role.LIBRARY)
