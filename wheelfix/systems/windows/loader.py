"""A model of Windows' DLL search, as Python 3.8 and later use it. Files have no search paths."""

import posixpath
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from wheelfix.formats.pe.image import PeImage
from wheelfix.model.graph import Attempt, Link, Loaded, Miss, SharedObject
from wheelfix.model.package import Contents
from wheelfix.resolving.context.loader import Loader
from wheelfix.settings.libraries import known_libraries
from wheelfix.systems.windows.guesses import Guesses
from wheelfix.systems.windows.provided import comes_with_python, is_in_no_folder
from wheelfix.systems.windows.search_dirs import DllSearchDirs, HostProcess

# The LOAD_LIBRARY_SEARCH flags. If a file's DependentLoadFlags have any of them, Windows looks for
# its DLLs only in the places that those flags name.
_OWN_FOLDER, _PROGRAMS_FOLDER, _ADDED_FOLDERS, _SYSTEM32, _DEFAULT = (1 << n for n in range(8, 13))
_ANY = _OWN_FOLDER | _PROGRAMS_FOLDER | _ADDED_FOLDERS | _SYSTEM32 | _DEFAULT
_ALLOW_ADDED = _ADDED_FOLDERS | _DEFAULT


class _SearchDir(NamedTuple):
    folder: str
    reason: str
    flags: int = 0  # the LOAD_LIBRARY_SEARCH flags that allow this folder


class WindowsLoader(Loader):
    """Lists the paths that Windows tries for a DLL, in Python or in a package's own program."""

    name = "Windows"
    origin = "$ORIGIN"
    path_variable = "PATH"
    passes_over = (Miss.ABSENT, Miss.UNSEEN, Miss.OTHER_CPU)
    dlopen_uses_callers_paths = False
    expands_needed_names = False
    has_search_paths = False
    how_a_repair_reaches = (
        "`wheelfix repair` leads the loader there, or puts a copy where it looks."
    )
    how_to_reach_by_hand = "Install it beside what loads it or, in conda, in Library/bin."

    def __init__(self, contents: Contents) -> None:
        self._contents, self._search_dirs = contents, DllSearchDirs(contents)
        self.guesses = Guesses(contents, self._search_dirs)

    def attempts(
        self, name: str, requester: Loaded, program: Loaded | None, opened: bool = False
    ) -> Iterator[Attempt]:
        user, host = requester.binary, program if isinstance(program, HostProcess) else None
        libraries = known_libraries()
        if "/" in name or "\\" in name or is_in_no_folder(libraries, name):
            return
        if host and comes_with_python(libraries, name, self._contents):
            return  # Python supplies this DLL, so the package's folders do not matter
        for path in host.hook.loads if host else ():
            if posixpath.basename(path).lower() == name:
                yield Attempt(path, user, "", is_search=False, reason="the import hook loads it")
        is_late = opened or is_searched_late(name, requester)
        flags = 0 if is_late else search_flags(user)
        for where in dict.fromkeys(self._search_dirs_for(requester, program, is_late, flags)):
            if not flags or flags & where.flags:
                yield Attempt(f"{where.folder}/{name}", user, "", reason=where.reason)
        yield from self._guessed_attempts(name, requester, program, is_late, flags)

    def _guessed_attempts(
        self, name: str, requester: Loaded, program: Loaded | None, is_late: bool, flags: int
    ) -> Iterator[Attempt]:
        """Yield an attempt, marked uncertain, for each DLL `name` outside the normal search order.

        Only those DLLs count that the package's Python code may make findable, as by changing PATH
        or preloading them, or that a plugin's host may have loaded. Nothing is yielded if `program`
        is None, or if the requester is the module or program at which loading starts and its
        LOAD_LIBRARY_SEARCH `flags` rule out added folders.
        """
        if program is None:
            return
        user = requester.binary
        entry = program.entry if isinstance(program, HostProcess) else program
        bars_added_folders = flags and not flags & _ALLOW_ADDED
        if bars_added_folders and entry.binary is user and not user.is_library:
            return
        # A DLL that a host program is known to preload is there for every library that the program
        # opens, so the guess starts from that library.
        start = requester.root
        if start.binary.is_library and known_libraries().is_preloaded_by_host(name):
            entry = start
        for path in self.guesses.paths(name, entry, is_late):
            reason = "the package's own code may lead there"
            yield Attempt(path, user, "", certain=False, is_search=False, reason=reason)

    def _search_dirs_for(
        self, requester: Loaded, program: Loaded | None, is_late: bool, flags: int
    ) -> Iterator[_SearchDir]:
        """Yield the folders that Windows searches for the requester's DLLs, in order.

        `is_late` says that the search happens on first use, as for a delay-load. `flags` are the
        requester's LOAD_LIBRARY_SEARCH flags; the caller drops the folders that they rule out.
        """
        search_dirs, by_program = self._search_dirs, _PROGRAMS_FOLDER | _DEFAULT
        if flags & _OWN_FOLDER:
            yield _SearchDir(requester.directory, "its own folder", _OWN_FOLDER)
        if program and not isinstance(program, HostProcess):
            yield _SearchDir(program.directory, f"the folder of {program.binary.label}", by_program)
        if not is_late and (start := _loaded_by_its_path(requester)) is not program:
            yield _SearchDir(start.directory, f"the folder of {start.binary.label}")
        if isinstance(program, HostProcess):
            for top in search_dirs.prefixes:
                yield _SearchDir(top, "the folder of python.exe", by_program)
        if isinstance(program, HostProcess) and not is_late:
            for folder in program.hook.folders:
                yield _SearchDir(folder, "a folder that is added on import", _ALLOW_ADDED)
            for folder in search_dirs.added_by_conda:
                yield _SearchDir(folder, "a folder that conda's Python adds", _ALLOW_ADDED)
            if program.entry.binary.is_module:
                return  # an import never searches PATH
        for folder in search_dirs.on_path:
            yield _SearchDir(folder, "PATH, in the activated environment")

    def handed_down(self, holder: Loaded) -> Iterable[Attempt] | None:
        image = holder.binary.image
        has_forwards = isinstance(image, PeImage) and set(image.linkage.needed) - set(image.linked)
        return None if has_forwards or image.deferred or search_flags(holder.binary) else ()

    def start_of_process(self, entry: Loaded, program: Loaded | None) -> Hashable:
        hook = program.hook if isinstance(program, HostProcess) else None
        return entry.directory, hook, self.guesses.traits_of(entry)

    def why_unseen(self, link: Link) -> str:
        if is_searched_late(link.name, link.requester):
            kind = "a delay-load" if link.name in link.user.image.deferred else "a late forward"
            return f": {kind} searches neither a module's folder nor those that are added"
        if flags := search_flags(link.user):
            return f": its DependentLoadFlags, {flags:#x}, narrow the search"
        return ""

    def names_for(self, binary: SharedObject, asked_as: str | None) -> Iterable[str]:
        return dict.fromkeys(filter(None, (asked_as, binary.file_name.lower())))

    def expand(self, entry: str, directory: str) -> str:
        return entry

    def is_anchored(self, entry: str) -> bool:
        return True  # every attempt starts at a folder

    def host_of_library(self, library: Loaded, contents: Contents) -> Loaded | None:
        return self._search_dirs.host(library)


def search_flags(binary: SharedObject) -> int:
    """Return the LOAD_LIBRARY_SEARCH flags among the binary's DependentLoadFlags."""
    return binary.image.load_flags & _ANY if isinstance(binary.image, PeImage) else 0


def skips_pythons_folder(binary: SharedObject) -> bool:
    """Do the binary's DependentLoadFlags keep Windows from searching the folder of python.exe?"""
    flags = search_flags(binary)
    return bool(flags) and not flags & (_PROGRAMS_FOLDER | _DEFAULT)


def is_searched_late(name: str, requester: Loaded) -> bool:
    """Is the DLL searched for only on first use, and so without the module's or added folders?

    That holds for a delay-loaded DLL. It also holds for a DLL that only the requester's forwarded
    exports name, if the requester is an entry point or is itself delay-loaded or opened, since no
    import has then bound those exports.
    """
    image = requester.binary.image
    if name in image.deferred:
        return True
    is_unlinked = isinstance(image, PeImage) and name not in image.linked
    is_forward = is_unlinked and name in image.linkage.needed
    return is_forward and _loaded_by_its_path(requester) is requester


def _loaded_by_its_path(requester: Loaded) -> Loaded:
    """Return the binary whose folder Windows searches for the requester's DLLs.

    That is the entry point, or the delay-loaded or opened DLL that brought the requester in.
    """
    return requester.loaded_late or requester.root


def is_guessed(link: Link) -> bool:
    """Is the needed DLL found only by a guess, such as that the package's code changes PATH?"""
    if not link.found or not link.attempts:
        return False
    attempt, miss = link.attempts[-1]
    return miss is None and not attempt.certain
