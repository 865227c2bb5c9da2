"""What a wheel's Python source does to native code: the libraries that it opens, and its hook."""

import posixpath
from enum import Enum, auto
from typing import NamedTuple


class NameSource(Enum):
    """How a source file comes by a library's name."""

    ALWAYS = auto()  # it is the argument of a call that runs on import, whatever happens
    DIRECTLY = auto()  # it is the argument of a call
    NEARBY = auto()  # it is a string in a file that has such a call
    OF_THE_SYSTEM = auto()  # through ctypes.util.find_library, which is given the stem
    COMPUTED = auto()  # no string in the call shows it


class Call(NamedTuple):
    """A library that Python source opens, or looks for, with ctypes or cffi."""

    name: str
    name_source: NameSource


class FailureEffect(Enum):
    """What becomes of a source file if something that it uses fails to load. The worst is first."""

    REQUIRED = auto()  # it cannot be imported
    DEFERRED = auto()  # one of its functions fails
    GUARDED = auto()  # it catches the error and goes on


class Use(NamedTuple):
    """An import in Python source, by its absolute name, or a string there that may name a file."""

    name: str
    failure_effect: FailureEffect
    is_import: bool = True
    instead_of: tuple[str, ...] = ()  # the imports that must fail for this one to be tried


class Setting(NamedTuple):
    """Environment variables that the hook points to one shipped file or folder."""

    variables: tuple[str, ...]  # under their public names, by which the user sets them
    path: str
    # For each variable, the name that the wheel's binaries read and the hook sets. That is the
    # public name where it is kept, as under --public-variable. An empty tuple means one of two
    # things. In a setting that was read from a wheel, the hook is of the first format and sets the
    # public names. In one that is being planned, no private names have been chosen, or none can be.
    private: tuple[str, ...] = ()
    adds: bool = False  # the path comes after the user's value, and does not give way to it
    users_places: tuple[str, ...] = ()  # these come before the path, where they exist

    @property
    def folder(self) -> str:
        """The folder that holds the shipped files, and is named after the first variable."""
        parent = posixpath.dirname(self.path)
        return parent if posixpath.basename(parent) == self.variables[0].lower() else self.path

    @property
    def renames(self) -> dict[str, str]:
        """The private name of each variable that has one, by its public name."""
        pairs = zip(self.variables, self.private, strict=False)
        return {public: private for public, private in pairs if public != private}


class Hook(NamedTuple):
    """What wheelfix's import hook does before a package's own code runs. Paths are as installed."""

    settings: tuple[Setting, ...] = ()
    loads: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()  # for the loader to search, where a file has no search path
    # Each name that the package gives to ctypes or cffi, and the paths of which the first that
    # exists is opened instead.
    redirects: tuple[tuple[str, tuple[str, ...]], ...] = ()
    # Each setting's first variable, and how the file name of a library that reads it may start.
    readers: tuple[tuple[str, str], ...] = ()
    is_outdated: bool = False  # it was read in the first format

    @property
    def libraries(self) -> tuple[str, ...]:
        """The paths of the libraries that must exist for the hook to work, without repeats."""
        return tuple(dict.fromkeys((*self.loads, *(paths[-1] for _, paths in self.redirects))))

    def joined(self, later: "Hook") -> "Hook":
        """Return a hook that does what both do. Where they conflict, `later` wins."""
        settings = {setting.variables: setting for setting in (*self.settings, *later.settings)}
        return Hook(
            tuple(sorted(settings.values())),
            tuple(sorted({*self.loads, *later.loads})),
            tuple(sorted({*self.folders, *later.folders})),
            tuple(sorted(dict((*self.redirects, *later.redirects)).items())),
            tuple(sorted({*self.readers, *later.readers})),
        )


class DllSetup(NamedTuple):
    """What a source file does, apart from our hook, to lead a loader to libraries."""

    folders: tuple[str, ...] = ()  # the folders that another repair tool's patch adds
    adds_folders: bool = False  # it adds DLL folders that are worked out at run time
    loads_first: bool = False  # it opens libraries by their paths, perhaps for others to find
    sets_path: bool = False  # it sets the PATH environment variable
    has_hook_marker: bool = False  # a comment marks where a hook is to go
    # The file's words in lower case, if it adds, loads or sets as above.
    words: frozenset[str] = frozenset()


class PythonSource(NamedTuple):
    """What one Python source file does that bears on native code."""

    calls: tuple[Call, ...] = ()
    hook: Hook = Hook()
    is_shared: bool = False  # a namespace's __init__.py, which other projects install too
    dll_setup: DllSetup = DllSetup()
    calls_dlopen: bool = False  # it calls a dlopen that it does not define, such as cffi's
