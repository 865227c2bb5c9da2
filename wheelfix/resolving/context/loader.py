"""A model of a real loader. It suggests paths, and never touches a file."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator

from wheelfix.model.graph import Attempt, Link, Mapped, Miss, SharedObject
from wheelfix.model.package import Contents


class Loader(ABC):
    name: str
    origin: str  # how a search path refers to its holder's directory
    passes_over: tuple[Miss, ...] = (Miss.ABSENT, Miss.UNSEEN)  # any other miss ends the search
    dlopen_uses_callers_paths = True
    expands_needed_names = True  # one may be a path from its holder's directory
    is_depth_first = False  # it finishes each needed library's tree before it starts on the next
    resolves_symlinks = False  # before taking a library's directory
    searches_empty_entry = False  # as the working directory
    searches_system_directories = True  # once the search paths have failed
    # Where no edit can remove a needed library: how to link a module without libpython.
    linking_without_python = ""
    # Without them, a library must be put where the loader looks, or the hook must lead it there.
    has_search_paths = True
    how_a_repair_reaches = "`wheelfix repair` adds the search path."
    # Where no repair can: what to do about a library that is installed, and out of reach.
    how_to_reach_by_hand = "Install both in the package, or both as data files."

    @abstractmethod
    def attempts(
        self, name: str, requester: Mapped, program: Mapped | None, opened: bool = False
    ) -> Iterator[Attempt]:
        """The paths to try in an empty environment, before the system's directories."""

    @abstractmethod
    def names_for(self, binary: SharedObject, asked_as: str | None) -> Iterable[str]:
        """The names under which later requests are given this binary without a search."""

    @abstractmethod
    def expand(self, entry: str, directory: str) -> str:
        """A search path, with the holder's directory put in."""

    @abstractmethod
    def host_process(self, module: Mapped, contents: Contents) -> Mapped | None:
        """The Python that imports an extension module, if that adds to the module's search."""

    def host_of_library(self, library: Mapped, contents: Contents) -> Mapped | None:
        """Likewise, whatever opens a library that no binary needs."""
        return None

    def why_unseen(self, link: Link) -> str:
        """What a reader may not know about a search that fails. It ends a sentence."""
        return ""

    def inherits(self, binary: SharedObject) -> bool:
        """Does the binary use the search paths of what loaded it?"""
        return True

    def handed_down(self, holder: Mapped) -> Iterable[Attempt] | None:
        """The tries that a binary adds to the search for any name, by whatever it loads.

        None where it bears on those searches in another way, or where its own depend on its place
        in the process. Each entry point that loads it is then followed by itself.
        """
        return None

    def start_of_process(self, entry: Mapped, program: Mapped | None) -> Hashable:
        """What else of these two bears on a search, beside the entry's role and `handed_down`."""
        return None

    def variant_folder(self, path: str) -> str:
        """Where a library is a build for some CPUs: its folder, from the directory searched."""
        return ""

    def is_anchored(self, entry: str) -> bool:
        """Does a path mean the same in every working directory?"""
        return self.expand(entry, "/").startswith("/")

    def fixed_part(self, entry: str) -> str:
        """An absolute search path, up to whatever the loader fills in."""
        return entry

    def is_searched_for(self, name: str) -> bool:
        """Is a needed name looked up in the search paths, rather than a path itself?"""
        return "/" not in name

    def below_search_path(self, name: str) -> str:
        """The part of a needed name that is put after a search path."""
        return name

    def spellings_in_a_directory(self, name: str) -> list[str]:
        """Where a needed library may be, in a directory that the user names."""
        return [posixpath.basename(name)]

    def with_program_in(self, path: str, directory: str) -> str:
        """An attempt's path, were the program in this directory."""
        return path

    def respell(self, entry: str) -> str:
        """A search path in any system's spelling, as this loader wants it."""
        return entry
