"""Guess which DLLs a process finds through code that is not modelled, such as a PATH change."""

import posixpath
from collections.abc import Hashable, Iterator
from functools import cached_property

from wheelfix.grouping import grouped
from wheelfix.host.paths import common_prefix_length
from wheelfix.model.graph import Loaded
from wheelfix.model.package import Contents
from wheelfix.model.sources import DllSetup
from wheelfix.resolving.context.tree import is_under
from wheelfix.settings.libraries import known_libraries
from wheelfix.systems.windows.search_dirs import DllSearchDirs


class Guesses:
    """Finds the DLLs that a package's own Python code, or a plugin's host, may make findable."""

    def __init__(self, contents: Contents, search_dirs: DllSearchDirs) -> None:
        self._contents, self._search_dirs = contents, search_dirs

    def paths(self, name: str, entry: Loaded, is_late: bool) -> list[str]:
        """Return the paths of DLLs called `name` that `entry` may get outside the normal search.

        The package's Python code may preload such a DLL or add its folder, or a plugin's host may
        have loaded it. The paths nearest to `entry` come first. `is_late` says that the search
        happens on first use, as for a delay-load.
        """
        paths = [p for p in self._by_name.get(name, ()) if self._is_likely(p, entry, is_late)]
        return sorted(paths, key=lambda path: (-common_prefix_length(entry.directory, path), path))

    def traits_of(self, entry: Loaded) -> Hashable:
        """Return a key such that entry points of one role, folder and key get the same `paths`."""
        is_a_script = bool(self._contents.script_name(entry.binary.member))
        return is_a_script, self._is_opened_by_python(entry), _top_in_site_packages(entry.path)

    def dll_setup_for(self, entry: Loaded, is_late: bool) -> Iterator[tuple[str, DllSetup]]:
        """Yield (folder, DllSetup) for each Python file that may help the entry point find a DLL.

        For a program, those are the files that change PATH. For a module or a DLL, they are the
        files that preload DLLs or add DLL folders; if `is_late`, as for a delay-load, changing PATH
        counts instead of adding folders. No file helps a binary that is installed as a script.
        """
        if self._contents.script_name(entry.binary.member):
            return  # the user starts a script directly, so none of the package's Python has run
        for folder, dll_setup in self._setups:
            may_serve = dll_setup.sets_path
            if not entry.binary.is_program:
                by_folder = dll_setup.adds_folders or bool(dll_setup.folders)
                may_serve = dll_setup.loads_first or (dll_setup.sets_path if is_late else by_folder)
            if may_serve:
                yield folder, dll_setup

    def _is_likely(self, path: str, entry: Loaded, is_late: bool) -> bool:
        if entry.binary.is_library and not self._is_opened_by_python(entry):
            # A plugin may use any DLL that its host has loaded. A DLL in a folder on PATH is taken
            # for a public library with no host, unless what it needs is an .exe.
            return entry.directory not in self._search_dirs.on_path or path.endswith(".exe")
        if not self._contents.site_packages:
            return _are_of_one_project(path, entry.path)  # outside a wheel, no source is read
        return any(_leads_to(path, *each) for each in self.dll_setup_for(entry, is_late))

    def _is_opened_by_python(self, entry: Loaded) -> bool:
        name = entry.binary.file_name.lower()
        return any(setup.loads_first and name in setup.words for _, setup in self._setups)

    @cached_property
    def _setups(self) -> list[tuple[str, DllSetup]]:
        """(folder, DllSetup) for each Python file: what it does to PATH and to the DLL search.

        The folders that another tool's patch adds in an __init__.py are left out, since their
        effect is modelled exactly.
        """
        found = []
        for source in self._contents.sources:
            assert source.python
            folder, name = posixpath.split(source.path)
            setup = source.python.dll_setup
            found.append((folder, setup._replace(folders=()) if name == "__init__.py" else setup))
        return found

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        return grouped(set(self._paths()), lambda path: posixpath.basename(path).lower())

    def _paths(self) -> Iterator[str]:
        contents = self._contents
        yield from (path for path, member in contents.members.items() if member.binary)
        if not contents.environment:
            return
        for suffix in (".dll", ".exe"):
            for name in contents.environment.names_with(suffix):
                if name.lower().endswith(suffix):
                    yield f"{contents.environment_mount}/{name}"


def _leads_to(path: str, source_folder: str, dll_setup: DllSetup) -> bool:
    """May a Python file that changes the DLL search make the DLL at `path` findable?

    `source_folder` holds the Python file, and `dll_setup` is what the file does. The answer is yes
    if the file mentions the DLL or the DLL's folder. It is also yes if the file lies in or below
    that folder, and adds DLL folders or sets PATH.
    """
    folder, name = posixpath.split(path)
    folder_name = posixpath.basename(folder).lower()
    names = {name.lower(), folder_name, posixpath.splitext(folder_name)[1]}
    # Nearness is not enough for a file that only preloads DLLs, since it would mention their names.
    is_near = (dll_setup.adds_folders or dll_setup.sets_path) and is_under(source_folder, folder)
    return folder in dll_setup.folders or is_near or not names.isdisjoint(dll_setup.words)


def _top_in_site_packages(path: str) -> str:
    return path.partition("/site-packages/")[2].split("/")[0].lower()


def _are_of_one_project(dll: str, entry: str) -> bool:
    """Do the paths of a DLL and an entry point suggest one project in site-packages?

    The answer is no unless both are in site-packages. It is then yes if the name of the DLL's top
    folder starts with that of the entry point's. Any DLL also counts whose top folder ends in
    .libs, whose name starts with its top folder's, or for which libraries.toml lists a project.
    """
    holder, user = map(_top_in_site_packages, (dll, entry))
    if not holder or not user:
        return False
    name = posixpath.basename(dll).lower()
    is_known = any(family.projects for family in known_libraries().families_of([name]))
    is_its_own = holder.startswith(user.partition(".")[0].strip("_")) or holder.endswith(".libs")
    return is_its_own or is_known or name.startswith(holder)
