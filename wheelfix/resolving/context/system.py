"""The classes that a new operating system implements: System, Naming and Platform.

The fourth one, Loader, is in loader.py. CONTRIBUTING.md walks through adding a system.
"""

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
    from wheelfix.model.graph import Graph, Link, Loaded, SharedObject
    from wheelfix.model.package import Contents
    from wheelfix.model.pythons import Python
    from wheelfix.model.report import Route
    from wheelfix.resolving.context.context import Context
    from wheelfix.resolving.context.loader import Loader
    from wheelfix.settings.options import Options


class System(ABC):
    """An operating system and the CPUs that one package is built for.

    A subclass says which binaries run on it, and supplies its Loader, Naming and Platform.
    """

    # Its relinker can build a stub library, which has no code and loads another under its own name.
    supports_stub_libraries = False
    # Python code for the hook, which adds `folders` to the loader's search and then loads
    # `libraries`. Only a system whose binaries have no search paths needs it.
    hook_with_folders = ""
    # Python code for the hook of such a system, which leads to other projects' libraries.
    hook_with_provided = ""
    # Python code for the hook, which passes the variables named in `changed` on to native code.
    hook_after_settings = ""
    # Python code for a launcher's main(), which starts the program under its `launched_name`. Only
    # a system on which a script cannot be a command needs it.
    entry_point_launcher = ""
    # A wheel that has this system's tag and no binary is most likely a build that went wrong.
    tag_promises_a_binary = True
    # The paths in a library's strings are spelt like this machine's, so they can be followed to its
    # plugins and data.
    embeds_host_paths = True
    # A program starts only if its mode allows that.
    has_run_bit = True

    def __init__(
        self, name: str, archs: tuple[str, ...], policy: str, loader: Loader, naming: Naming
    ) -> None:
        self.name = name  # its key in the table of systems
        self.format = SYSTEMS[name].format
        self.archs = archs
        self.policy = policy  # the name of the default policy for a wheel
        self.loader = loader
        self.naming = naming

    @abstractmethod
    def runs(self, image: Image) -> bool:
        """Return whether the image is native code for this system and one of its CPUs."""

    def emulates(self, image: Image) -> bool:
        """Return whether the image is a program for another CPU that this system can still run.

        Windows on x64 runs 32-bit x86 programs, for example.
        """
        return False

    def for_contents(self, contents: Contents) -> System:
        """Return the System to use once a repair has changed the package to `contents`.

        The default is `self`. Override it if the loader holds on to the package's contents.
        """
        return self

    def normalise_options(self, options: Options) -> Options:
        """Return the options in this system's canonical form, as with lower-case DLL names."""
        return options

    def installable_tags(self) -> Sequence[str]:
        """Return the platform tags of the wheels that a user of this system may be given."""
        return ()

    def module_suffixes(self, python: Python) -> Sequence[str]:
        """Return globs for the suffixes of the extension modules that a Python looks for, in order.

        With none, the names of modules are not judged.
        """
        return ()

    def markers(self) -> dict[str, str]:
        """Return the values of the environment markers that tell this system from others."""
        return {}

    @abstractmethod
    def platform(self, context: Context) -> Platform:
        """Create the Platform that describes the user's machine for this package."""


class Naming(ABC):
    """How a system's libraries are named, and where their copies go."""

    suffixes: tuple[str, ...]  # the suffixes of library files, the usual one first
    hashes_copies: bool  # every copy gets a hash in its name; if not, only copies that clash do
    ignores_case = False  # file names on the user's machine usually ignore case
    prefix = "lib"  # what the name of a library file usually starts with

    @abstractmethod
    def original_names(self, file_name: str) -> list[str]:
        """Return the names that a library may have had before a repair hashed it, longest first.

        For example, libpq-a17e3caa.so.5.17 gives libpq.so.5.17 and libpq.so.5.
        """

    @abstractmethod
    def version(self, file_name: str) -> tuple[int, ...]:
        """Return the version numbers in a library's name, such as (1, 2) for libx.so.1.2."""

    def copies_folder(self, contents: Contents, name: str | None, in_site_packages: bool) -> str:
        """Return the relative path of the folder that copied libraries go into.

        The path starts at site-packages if `in_site_packages`, and otherwise at the package's
        library directory. `name` is the value of --lib-sdir, or None for the default.
        """
        return contents.project + (".libs" if name is None else name)

    def is_library(self, file_name: str) -> bool:
        """Return whether a file name looks like a library's, with or without a version after it."""
        return any(suffix in file_name for suffix in self.suffixes)

    def other_names(self, file_name: str) -> Iterable[str]:
        """Return further names to look for the original of a bundled library under.

        On macOS, a copy called libz.1.3.dylib may have been needed as libz.1.dylib.
        """
        return ()

    def without_version(self, file_name: str) -> str:
        """Return a library's name without a version that stands before its suffix."""
        return file_name

    def as_needed(self, file_name: str) -> str:
        """Return a file name normalised to compare with needed names: lower case on Windows."""
        return file_name

    def launched_name(self, file_name: str) -> str:
        """Return the name that a program is moved to when a launcher takes over its command.

        On Windows, x.exe becomes x.real.exe.
        """
        return file_name

    def is_surely_a_module(self, file_name: str) -> bool:
        """Return whether the file name could only be that of a Python extension module."""
        return False

    def ends_as_a_library(self, file_name: str) -> bool:
        """Return whether a file name ends in a library's suffix, with no version after it."""
        return file_name.endswith(self.suffixes)

    def on_disk(self, path: str) -> str:
        """Return a key that is equal for paths which the user's file system takes for one file."""
        return path.casefold() if self.ignores_case else path

    def excludes(self, glob: str, name: str) -> bool:
        """Return whether an --exclude glob matches a needed name, whole or after its last slash."""
        return self.excludes_path(glob, name) or matches_any(posixpath.basename(name), [glob])

    def excludes_path(self, glob: str, path: str) -> bool:
        """Return whether an --exclude glob matches the whole path of a library."""
        return matches_any(path, [glob])


class Platform(ABC):
    """What the user's machine provides to one package, by the policy and the package's tags.

    It also says where on this machine a repair looks for the libraries that are not provided.
    """

    def __init__(self, context: Context) -> None:
        # The context holds this Platform, and a reference cycle would keep the package's file tree
        # in memory.
        self.context: Context = weakref.proxy(context)

    @abstractmethod
    def path_variables(self) -> Sequence[str]:
        """Return the names of the environment variables that list library directories."""

    def overriding_variables(self) -> Sequence[str]:
        """Return the `path_variables` that the loader tries before a binary's own search paths."""
        return ()

    def system_directories(self, sysroot: str) -> Iterable[str]:
        """Return the directories below `sysroot` that the loader searches by default."""
        return ()

    def customary_directories(self, sysroot: str) -> Iterable[str]:
        """Return directories that the loader ignores, but that a repair tries as a last resort."""
        return ()

    @abstractmethod
    def is_listed(self, name: str) -> bool:
        """Return whether the policy lists the name as a system library."""

    def provides(self, name: str) -> bool:
        """Return whether the user's machine has the library, by the policy's list or by the tag."""
        return self.is_listed(name)

    def has_without_a_file(self, path: str) -> bool:
        """Return whether the loader finds a system library at a path where no file exists.

        macOS keeps its libraries in dyld's shared cache, for example.
        """
        return False

    def is_idle_name(self, name: str) -> bool:
        """Return whether a name in a binary's strings is no sign of a library that users may lack.

        Portable code may hold the names of another system's libraries, for example.
        """
        return False

    def falls_back(self, link: Link) -> bool:
        """Return whether the loader, if its search fails, takes a system library of that name.

        For a binary built with an old SDK, dyld tries /usr/lib in this way.
        """
        return False

    def has_enough(self, link: Link) -> bool:
        """Return False if the system's library is known to lack symbols that the binary uses."""
        return True

    def exemption(self, link: Link) -> Route | None:
        """Return why, on this system, an unfound library need not be supplied; None if it must be.

        For example, it is `Route.ABSENT` for a delay-loaded DLL that is known never to be loaded.
        """
        return None

    def choose(self, link: Link, candidates: Iterator[Loaded]) -> Loaded | None:
        """Pick the library to use among this machine's candidates, which come in search order."""
        return next(candidates, None)

    def serves_as_well(self, link: Link, other: SharedObject) -> bool:
        """Return whether `other` can safely replace the same-name library that `link` leads to.

        A new enough copy of a redistributable Windows runtime can, for example.
        """
        return False

    def can_reach_projects(self, entry: SharedObject) -> bool:
        """Return whether a repair can lead a wheel's entry point to another project's libraries."""
        return True

    def may_be_loaded_already(self, link: Link) -> bool:
        """Return whether earlier Python code may load the needed library, or add its folder.

        On Windows, a package's __init__.py may call os.add_dll_directory, for example.
        """
        return False

    def is_readable(self) -> bool:
        """Return whether this machine has the target's system libraries to examine.

        If it does, a system library that is not found here counts as missing.
        """
        return False

    def lacks(self, name: str, user: Image, own_build: Image) -> Collection[str]:
        """Return the symbols that `user` imports from `own_build`, but the system's build lacks.

        `own_build` is the package's own build of the system library `name`.
        """
        return ()

    def uses_unlinked(self, link: Link, linked: Sequence[Link]) -> bool:
        """Return whether a binary uses an --add-needed library, and so should be linked to it.

        `link` is the needed library that would be added, and `linked` are those that the binary
        has. The evidence is, for example, an undefined symbol that only this library defines.
        """
        return False

    def is_portable(self) -> bool:
        """Return whether the wheel already has a portable platform tag, such as manylinux."""
        return False

    def is_for_one_site(self, platforms: Sequence[str]) -> bool:
        """Return whether the tags promise nothing about other machines, as linux_x86_64 does."""
        return False

    @abstractmethod
    def best_tag(self, graph: Graph) -> tuple[str, tuple[str, ...]]:
        """Return the most compatible platform tag that the package qualifies for, and reasons.

        The reasons are text for a report: what the binaries need that rules out the next more
        compatible tag.
        """
