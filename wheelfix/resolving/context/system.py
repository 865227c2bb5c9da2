"""What the core asks of a system. CONTRIBUTING.md walks through adding one."""

from __future__ import annotations

import posixpath
import weakref
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from wheelfix.names import matches_any
from wheelfix.settings.systems import SYSTEMS

if TYPE_CHECKING:
    from wheelfix.model.binary import Image
    from wheelfix.model.graph import Graph, Link, Mapped, SharedObject
    from wheelfix.model.package import Contents
    from wheelfix.model.report import Route
    from wheelfix.resolving.context.context import Context
    from wheelfix.resolving.context.loader import Loader
    from wheelfix.settings.options import Options


class System(ABC):
    """The system that one package is for."""

    # A library with no code can be made, and can lend its name to the one that it loads.
    makes_stand_ins = False
    # The hook's code that adds `folders` to the loader's search, and then loads `libraries`.
    hook_with_folders = ""
    # The hook's code that passes on the variables which are named in `changed`.
    hook_after_settings = ""
    # Where a script cannot be a command: the code for main(), which starts a `launched_name`.
    entry_point_launcher = ""
    # A wheel with its tag and no binary is most likely a build that went wrong.
    tag_promises_a_binary = True
    # The paths among a library's strings are spelt as this machine's, and can be followed.
    has_telling_strings = True

    def __init__(
        self, name: str, archs: tuple[str, ...], policy: str, loader: Loader, naming: Naming
    ) -> None:
        self.name = name  # its key in the table of systems
        self.format = SYSTEMS[name].format
        self.archs = archs
        self.policy = policy  # the default one for a wheel
        self.loader = loader
        self.naming = naming

    @abstractmethod
    def runs(self, image: Image) -> bool: ...

    def emulates(self, image: Image) -> bool:
        """Can it start this program, which is for another CPU?"""
        return False

    def for_contents(self, contents: Contents) -> System:
        """The same system, for the package once it has changed."""
        return self

    def reading_of(self, options: Options) -> Options:
        """With its users' ways of writing names and lists put into the usual form."""
        return options

    @abstractmethod
    def platform(self, context: Context) -> Platform: ...


class Naming(ABC):
    """How a system's libraries are named, and where their copies go."""

    suffixes: tuple[str, ...]  # of libraries' files, the usual one first
    hashes_copies: bool  # or else only where two copies would have one name
    ignores_case = False  # the user's file system usually does
    prefix = "lib"  # of libraries' files, as a rule

    @abstractmethod
    def original_names(self, file_name: str) -> list[str]:
        """What a copy may have been called, from the fullest name to the shortest."""

    @abstractmethod
    def version(self, file_name: str) -> tuple[int, ...]:
        """The version that a library's name states."""

    @abstractmethod
    def copies_folder(self, contents: Contents, name: str | None, in_site_packages: bool) -> str:
        """From site-packages, or else from the library directory. `name` is --lib-sdir."""

    def is_library(self, file_name: str) -> bool:
        return any(suffix in file_name for suffix in self.suffixes)

    def as_needed(self, file_name: str) -> str:
        """How a binary's needs spell the name of a file."""
        return file_name

    def launched_name(self, file_name: str) -> str:
        """What a program is called once an entry point has taken over its command."""
        return file_name

    def is_surely_a_module(self, file_name: str) -> bool:
        """Would Python take a file of this name for nothing but an extension module?"""
        return False

    def ends_as_a_library(self, file_name: str) -> bool:
        """For --dylibs-only."""
        return file_name.endswith(self.suffixes)

    def on_disk(self, path: str) -> str:
        """Two paths with the same answer are one file to the user's file system."""
        return path.casefold() if self.ignores_case else path

    def excludes(self, glob: str, name: str) -> bool:
        return self.excludes_path(glob, name) or matches_any(posixpath.basename(name), [glob])

    def excludes_path(self, glob: str, path: str) -> bool:
        return matches_any(path, [glob])


class Platform(ABC):
    """What the user's machine has, by the policy and the tags of one package."""

    def __init__(self, context: Context) -> None:
        # The context holds this in turn, and a cycle would keep its tree of members in memory.
        self.context: Context = weakref.proxy(context)

    @abstractmethod
    def path_variables(self) -> Sequence[str]:
        """The environment variables that list directories of libraries."""

    def overriding_variables(self) -> Sequence[str]:
        """Those of them that the loader tries before anything that a binary records."""
        return ()

    def system_directories(self, sysroot: str) -> Iterable[str]:
        """Those of this machine that the loader searches unasked."""
        return ()

    def customary_directories(self, sysroot: str) -> Iterable[str]:
        """Those that it does not search, but that a library may be taken from in the end."""
        return ()

    @abstractmethod
    def is_listed(self, name: str) -> bool:
        """Is it a system library by the policy's own list?"""

    def provides(self, name: str) -> bool:
        """Is it one by that list, or by the tag?"""
        return self.is_listed(name)

    def has_without_a_file(self, path: str) -> bool:
        """Would a search find a system library at this path, although none is on disk?"""
        return False

    def falls_back(self, link: Link) -> bool:
        """Would the loader, having found nothing, make do with a system library of the name?"""
        return False

    def has_enough(self, link: Link) -> bool:
        """Has the system's library of the name what is asked of it, as far as is known?"""
        return True

    def excuse(self, link: Link) -> Route | None:
        """Why a library that the loader does not find is nothing for a repair to supply."""
        return None

    def choose(self, link: Link, candidates: Iterator[Mapped]) -> Mapped | None:
        """Which of this machine's libraries to take. They come in the order of the search."""
        return next(candidates, None)

    def serves_as_well(self, link: Link, namesake: SharedObject) -> bool:
        """Is it a runtime whose builds are made to stand in for each other?"""
        return False

    def may_be_loaded_already(self, link: Link) -> bool:
        """Is it likely that the package has loaded the library, by the time that it is needed?"""
        return False

    def is_readable(self) -> bool:
        """Are this machine's system libraries the target's, so that an absent one is missing?"""
        return False

    def lacks(self, name: str, user: Image, own_build: Image) -> Collection[str]:
        """What a binary takes from its own build of a system library, and the system's lacks."""
        return ()

    def uses_unlinked(self, link: Link, linked: Sequence[Link]) -> bool:
        """Should --add-needed add this link to those that the binary has?"""
        return False

    def is_portable(self, platforms: Sequence[str]) -> bool:
        """Do the tags show that the wheel has been made independent of its build machine?"""
        return False

    def is_for_one_site(self, platforms: Sequence[str]) -> bool:
        """Do the tags promise nothing about other machines?"""
        return False

    @abstractmethod
    def best_tag(self, graph: Graph) -> tuple[str, tuple[str, ...]]:
        """The most widely installable tag that is true, and what rules out the next one."""
