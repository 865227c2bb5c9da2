"""The folders that a process searches for DLLs by the time that it loads a package's binary."""

import posixpath
from functools import cached_property

from wheelfix.model.binary import Image, Role
from wheelfix.model.graph import Loaded, Location, SharedObject
from wheelfix.model.package import Contents, Member
from wheelfix.model.sources import Hook
from wheelfix.resolving.context.tree import is_under
from wheelfix.rules.shared.hook_sites import outermost_init

# Below the top of a conda environment: what its Python searches, and what activation puts on PATH.
_CONDAS_PYTHON = ("Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")
_MSYS2 = tuple(f"Library/{kind}/bin" for kind in ("ucrt64", "clang64", "mingw64", "clangarm64"))


class HostProcess(Loaded):
    """A stand-in for the python.exe, or unknown program, that loads the entry point `entry`."""

    __slots__ = ("entry", "hook")

    def __init__(self, entry: Loaded, hook: Hook, root: str) -> None:
        image = Image(arch=entry.binary.image.arch, role=Role.EXECUTABLE)
        member = Member("python.exe", f"{root}/python.exe")
        super().__init__(SharedObject(member, image, Location.PROMISED))
        self.entry = entry
        self.hook = hook  # the sum of the hooks and other tools' patches run before `entry`


class DllSearchDirs:
    """Works out the folders that import hooks and a conda environment add to the DLL search."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    def host(self, entry: Loaded) -> HostProcess:
        """Return the process that loads an entry point, with the import hooks run by then."""
        hook = Hook()
        for source in self._contents.sources:
            assert source.python
            own = source.python.hook
            if runs_before := _runs_before(source, entry, self._contents):
                hook = hook.joined(own).joined(Hook(folders=source.python.dll_setup.folders))
            if own.provided and (runs_before or self._is_loose_and_private(entry.binary)):
                loads = tuple(path for path in own.loads if path in own.provided)
                folders = tuple(map(posixpath.dirname, own.provided))
                hook = hook.joined(Hook(loads=loads, folders=folders))
        return HostProcess(entry, hook, self._contents.root)

    def _is_loose_and_private(self, binary: SharedObject) -> bool:
        return is_private_module(binary) and not outermost_init(self._contents, binary.path)

    @cached_property
    def prefixes(self) -> list[str]:
        """The top folders of the conda environment; none for a wheel.

        There are two where the package's own files are laid out apart from the environment's.
        """
        contents = self._contents
        if not contents.traits.shares_prefix:
            return []
        return list(dict.fromkeys((contents.root, contents.environment_mount or contents.root)))

    @cached_property
    def added_by_conda(self) -> list[str]:
        """The folders that conda's Python adds to the search for DLLs."""
        return [f"{top}/{folder}" for top in self.prefixes for folder in _CONDAS_PYTHON]

    @cached_property
    def on_path(self) -> list[str]:
        """The folders that activating the conda environment puts on PATH."""
        folders = (*_MSYS2, *_CONDAS_PYTHON)
        return [*self.prefixes, *(f"{top}/{each}" for top in self.prefixes for each in folders)]


def is_private_module(binary: SharedObject) -> bool:
    """Is it a module such as _core.pyd, which users import only through the wheel's Python code?"""
    name = binary.file_name
    return binary.is_module and name.startswith("_") and not name.startswith("__init__.")


def _runs_before(source: Member, entry: Loaded, contents: Contents) -> bool:
    """Is the Python file `source` taken to have run by the time that the entry point is loaded?

    An __init__.py runs before whatever is below it. Any other file, and one marked for
    --custom-patch, counts for its whole top-level package. All files count for a DLL that is in no
    package.
    """
    assert source.python
    folder, name = posixpath.split(source.path)
    package, own = contents.top_level(source.path), contents.top_level(entry.path)
    if name != "__init__.py" or source.python.dll_setup.has_hook_marker:
        folder = f"{contents.site_packages}/{package}"
    # A DLL outside any Python package can be opened only by the wheel's own code, which is then
    # taken to have run.
    is_loose = f"{contents.site_packages}/{own}/__init__.py" not in contents.members
    return is_under(entry.path, folder) or (is_loose and entry.binary.is_library)
