"""The interface to the model of a system's dynamic loader."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator

from wheelfix.model.graph import Attempt, Link, Loaded, Miss, SharedObject
from wheelfix.model.package import Contents


class Loader(ABC):
    """A model of a dynamic loader: which paths it tries for a library, and in which order.

    It only suggests paths, and never touches a file. The resolver tries them. A search path's
    "holder" is the binary whose header has it.
    """

    name: str  # for messages
    origin: str  # how a search path refers to its holder's directory
    path_variable: str  # the environment variable with more directories to search
    passes_over: tuple[Miss, ...] = (Miss.ABSENT, Miss.UNSEEN)  # any other miss ends the search
    dlopen_uses_callers_paths = True
    expands_needed_names = True  # a needed name may be a path that starts with `origin`
    # It loads all that one needed library needs before it starts on the next.
    is_depth_first = False
    resolves_symlinks = False  # it resolves a library's path before taking its directory
    searches_empty_entry = False  # an empty search path means the working directory
    searches_system_directories = True  # it tries them once the search paths have failed
    # Advice on how to link a module without libpython. Set it if no edit can remove a needed
    # library.
    linking_without_python = ""
    has_install_names = False  # a library's own name, which others need it by, may be a path
    # Binaries can hold search paths. If not, a library must be put where the loader looks, or the
    # hook must lead it there.
    has_search_paths = True
    # Advice for a library that is installed out of reach, where a repair can lead to it.
    how_a_repair_reaches = "`wheelfix repair` adds the search path."
    # Advice for a library that is installed out of reach, where no repair can lead to it.
    how_to_reach_by_hand = "Install both in the package, or both as data files."

    @abstractmethod
    def attempts(
        self, name: str, requester: Loaded, program: Loaded | None, opened: bool = False
    ) -> Iterator[Attempt]:
        """Yield the paths that the loader tries for a needed name, in order.

        Assume that no environment variable is set, and leave out the system's directories.
        `program` is the process's executable, if known. `opened` is true for a dlopen call.
        """

    @abstractmethod
    def names_for(self, binary: SharedObject, asked_as: str | None) -> Iterable[str]:
        """Return the names for which the loader reuses this binary once it is loaded.

        `asked_as` is the name by which it was first needed, if it was.
        """

    @abstractmethod
    def expand(self, entry: str, directory: str) -> str:
        """Return a search path with `directory` in place of $ORIGIN, or of its equivalent."""

    def host_process(self, module: Loaded, contents: Contents) -> Loaded | None:
        """Return the Python executable that imports `module`, since it can affect searches.

        Return None if it is not known, or has no effect on them.
        """
        return self.host_of_library(module, contents)

    def host_of_library(self, library: Loaded, contents: Contents) -> Loaded | None:
        """Return the program, such as Python, that is assumed to open an entry-point library.

        Return None if it is not known, or has no effect on searches.
        """
        return None

    def why_unseen(self, link: Link) -> str:
        """Return a clause, starting with ": ", that says why the loader skipped its usual folders.

        It does so for a Windows delay-load, for example. The result is otherwise empty.
        """
        return ""

    def inherits(self, binary: SharedObject) -> bool:
        """Return whether a binary also uses the search paths of the binaries that loaded it."""
        return True

    def handed_down(self, holder: Loaded) -> Iterable[Attempt] | None:
        """Return the search attempts that libraries inherit from `holder`, as from a DT_RPATH.

        Entry points with the same result can share their resolved libraries. Return None if a list
        of attempts cannot describe how `holder` affects searches, as for a DLL with delay-loads.
        Each entry point that loads it is then resolved separately, which is slower but always
        right.
        """
        return None

    def start_of_process(self, entry: Loaded, program: Loaded | None) -> Hashable:
        """Return a key for what affects a process's searches, apart from inherited search paths.

        On macOS it is the program's directory, for @executable_path. Entry points share their
        resolved libraries only if they agree on this, on their `Role` and on `handed_down`.
        """
        return None

    def variant_folder(self, path: str) -> str:
        """Return the CPU-specific subfolder that a path is in, such as glibc-hwcaps/x86-64-v3.

        Return an empty string if it is in none.
        """
        return ""

    def is_anchored(self, entry: str) -> bool:
        """Return whether a path means the same in every working directory."""
        return self.expand(entry, "/").startswith("/")

    def fixed_part(self, entry: str) -> str:
        """Return an absolute search path up to its first token, such as /opt for /opt/$LIB."""
        return entry

    def is_searched_for(self, name: str) -> bool:
        """Return whether a needed name is looked up in the search paths, not used as a path."""
        return "/" not in name

    def loaded_name(self, opened: str) -> str:
        """Return the name by which dlopen, given a file name, reuses a library that is loaded."""
        return opened

    def as_opened(self, library: Loaded, caller: Loaded) -> Loaded:
        """Return a library that `caller` dlopens, with any parent that hands it search paths."""
        return library

    def below_search_path(self, name: str) -> str:
        """Return the part of a needed name that is appended to a search path: x for @rpath/x."""
        return name

    def spellings_in_a_directory(self, name: str) -> list[str]:
        """Return the relative paths to try for a needed name, in a directory such as --lib-path."""
        return [posixpath.basename(name)]

    def with_program_in(self, path: str, directory: str) -> str:
        """Return `path` with `directory` in place of @executable_path, if the loader has that."""
        return path

    def respell(self, entry: str) -> str:
        """Return an --add-rpath entry in this loader's syntax, such as @loader_path for $ORIGIN."""
        return entry
