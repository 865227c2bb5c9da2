"""A model of dyld, Apple's dynamic loader."""

import posixpath
import re
from collections.abc import Hashable, Iterable, Iterator

from wheelfix.model.graph import Attempt, Loaded, Miss, SharedObject
from wheelfix.systems.unix import UnixLoader, loader_chain

RPATH = "@rpath/"
_EXECUTABLE_PATH = "@executable_path"
_FRAMEWORK = r"[^/]+\.framework/.+$"


class Dyld(UnixLoader):
    """Lists the paths that dyld tries, by @rpath, @loader_path and @executable_path."""

    name = "dyld"
    origin = "@loader_path"
    path_variable = "DYLD_LIBRARY_PATH"
    passes_over = tuple(Miss)
    any_searched_name = f"{RPATH}any"
    is_depth_first = True
    has_install_names = True
    resolves_symlinks = True
    searches_system_directories = False
    # Symbols refer to their libraries by position, so a repair cannot remove the link to Python.
    linking_without_python = "Link with -undefined dynamic_lookup instead."

    def attempts(
        self, name: str, requester: Loaded, program: Loaded | None, opened: bool = False
    ) -> Iterator[Attempt]:
        # dlopen tries a bare file name against the search paths too.
        if not name.startswith(RPATH) and not (opened and "/" not in name):
            path = self._expand_for(name, requester, program)
            yield Attempt(path, requester.binary, "LC_LOAD_DYLIB", is_search=False)
            return
        if opened:
            # dlopen searches the paths of its caller and of the program, and of nothing between.
            requester = Loaded(requester.binary, requester.path)
        for holder in loader_chain(requester, program):
            for entry in holder.binary.image.linkage.search_paths:
                directory = self._expand_for(entry, holder, program).rstrip("/")
                path = f"{directory}/{self.below_search_path(name)}"
                yield Attempt(path, holder.binary, "LC_RPATH", entry)

    def _expand_for(self, path: str, holder: Loaded, program: Loaded | None) -> str:
        program = holder if holder.binary.is_program else program
        if program and path.startswith(_EXECUTABLE_PATH):
            return program.directory + path.removeprefix(_EXECUTABLE_PATH)
        return self.expand(path, holder.directory)

    def start_of_process(self, entry: Loaded, program: Loaded | None) -> Hashable:
        return program and program.directory  # for @executable_path

    def names_for(self, binary: SharedObject, asked_as: str | None) -> Iterable[str]:
        name = binary.image.linkage.name
        return (name,) if name and not name.startswith(self.origin) else ()

    def expand(self, entry: str, directory: str) -> str:
        if entry.startswith(self.origin):
            return directory + entry.removeprefix(self.origin)
        return entry

    def is_anchored(self, entry: str) -> bool:
        return entry.startswith(_EXECUTABLE_PATH) or super().is_anchored(entry)

    def is_searched_for(self, name: str) -> bool:
        return name.startswith(RPATH) or super().is_searched_for(name)

    def loaded_name(self, opened: str) -> str:
        return RPATH + opened

    def as_opened(self, library: Loaded, caller: Loaded) -> Loaded:
        path = library.binary.member.real_path or library.binary.path
        return Loaded(library.binary, path, Loaded(caller.binary, caller.path))

    def below_search_path(self, name: str) -> str:
        return name.removeprefix(RPATH)

    def spellings_in_a_directory(self, name: str) -> list[str]:
        spellings = [*re.findall(_FRAMEWORK, name), posixpath.basename(name)]
        if name.startswith(RPATH) and ".." not in name:
            spellings.insert(0, self.below_search_path(name))
        return list(dict.fromkeys(spellings))

    def with_program_in(self, path: str, directory: str) -> str:
        if path.startswith(f"{_EXECUTABLE_PATH}/"):
            return directory + path.removeprefix(_EXECUTABLE_PATH)
        return path
