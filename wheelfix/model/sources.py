"""What a wheel's Python source does to native code: the libraries it opens, its import hook."""

import posixpath
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple


class NameSource(Enum):
    """How a library's name appears in Python source, such as in the argument of a CDLL call."""

    ALWAYS = auto()  # it is the argument of a call that runs on import, whatever happens
    DIRECTLY = auto()  # it is the argument of a call
    NEARBY = auto()  # it is a string in a file that has such a call
    OF_THE_SYSTEM = auto()  # through ctypes.util.find_library, which is given the stem
    COMPUTED = auto()  # the call's argument is worked out at run time


class Call(NamedTuple):
    """A library that Python source opens, or looks for, with ctypes or cffi."""

    name: str
    name_source: NameSource


class FailureEffect(Enum):
    """What happens to a Python file if one of its imports or libraries fails to load.

    The members are in order, with the worst first.
    """

    REQUIRED = auto()  # the Python file cannot be imported
    DEFERRED = auto()  # the file imports, but one of its functions fails
    GUARDED = auto()  # the file catches the error and goes on


def worst_effect(effects: Iterable[FailureEffect]) -> FailureEffect | None:
    """Return the worst of some effects, or None if there are none."""
    return min(effects, key=lambda effect: effect.value, default=None)


class Use(NamedTuple):
    """An import in a Python file, or a string there that may name a library.

    `failure_effect` says what happens to the Python file if the module or library fails to load.
    For an import, `name` is the absolute dotted name.
    """

    name: str
    failure_effect: FailureEffect
    is_import: bool = True
    instead_of: tuple[str, ...] = ()  # the imports that must fail for this one to be tried
    function: str = ""  # the function that holds it, unless that is called on import


# The name of an import whose module is computed, so that it may be any.
ANY_MODULE = "*"


class Setting(NamedTuple):
    """Environment variables that the import hook sets to the path of bundled plugins or data."""

    variables: tuple[str, ...]  # under their public names, by which the user sets them
    path: str
    # For each variable, the name that the wheel's binaries read and the hook sets. That is the
    # public name where it is kept, as under --public-variable. An empty tuple means one of two
    # things. In a setting that was read from a wheel, the hook is of the first format and sets the
    # public names. In one that is being planned, no private names have been chosen, or none can be.
    private: tuple[str, ...] = ()
    # The path is appended to the user's value, where otherwise the user's value would win.
    adds: bool = False
    users_places: tuple[str, ...] = ()  # the user's own files, put before `path` if they exist

    @property
    def folder(self) -> str:
        """The folder in the package that holds the plugins or data that the variables point to.

        It is named after the first variable, in lower case. `path` is either that folder or one
        file in it.
        """
        parent = posixpath.dirname(self.path)
        return parent if posixpath.basename(parent) == self.variables[0].lower() else self.path

    @property
    def renames(self) -> dict[str, str]:
        """Maps each renamed environment variable to the name that the wheel's binaries read."""
        pairs = zip(self.variables, self.private, strict=False)
        return {public: private for public, private in pairs if public != private}


# As a file name in `Hook.provided`, this stands for whichever DLLs the folder has.
WHOLE_FOLDER = "*"


class Hook(NamedTuple):
    """What wheelfix's import hook does: set variables, load libraries, add folders and redirect.

    The hook runs before the package's own code. All paths here are installed paths.
    """

    settings: tuple[Setting, ...] = ()
    loads: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()  # added to the loader's search, on a system with no search paths
    # Each name that the package gives to ctypes or cffi, and the paths of which the first that
    # exists is opened instead.
    redirects: tuple[tuple[str, tuple[str, ...]], ...] = ()
    # Pairs of a setting's first variable and the start of the file name of a library that reads it.
    readers: tuple[tuple[str, str], ...] = ()
    # Libraries of other projects, which the hook looks for wherever those projects are installed.
    provided: tuple[str, ...] = ()
    is_outdated: bool = False  # it was read from a hook in the old format, and is to be rewritten

    @property
    def libraries(self) -> tuple[str, ...]:
        """The paths of the libraries that the import hook preloads or gives to ctypes or cffi.

        There are no repeats. A redirect lists several paths, and the hook opens the first that
        exists. Only the last of them, the fallback, is included here. Other projects' are not.
        """
        own = (path for path in self.loads if path not in self.provided)
        return tuple(dict.fromkeys((*own, *(paths[-1] for _, paths in self.redirects))))

    def joined(self, later: "Hook") -> "Hook":
        """Return an import hook that does all that this one and `later` do.

        If both set the same variables or redirect the same name, `later` wins.
        """
        settings = {setting.variables: setting for setting in (*self.settings, *later.settings)}
        return Hook(
            tuple(sorted(settings.values())),
            tuple(sorted({*self.loads, *later.loads})),
            tuple(sorted({*self.folders, *later.folders})),
            tuple(sorted(dict((*self.redirects, *later.redirects)).items())),
            tuple(sorted({*self.readers, *later.readers})),
            tuple(sorted({*self.provided, *later.provided})),
        )


class DllSetup(NamedTuple):
    """What a Python file does to help Windows find DLLs: add folders, preload them or set PATH.

    wheelfix's own import hook is not included.
    """

    folders: tuple[str, ...] = ()  # the folders that another repair tool's patch adds
    adds_folders: bool = False  # it adds DLL folders that are worked out at run time
    loads_first: bool = False  # it opens libraries by their paths, perhaps for others to find
    sets_path: bool = False  # it sets the PATH environment variable
    has_hook_marker: bool = False  # a comment marks where a hook is to go
    # The file's words in lower case, if it adds DLL folders, preloads libraries or sets PATH.
    words: frozenset[str] = frozenset()


class PythonSource(NamedTuple):
    """The libraries that one Python file opens, its import hook, and how it sets up DLLs."""

    calls: tuple[Call, ...] = ()
    hook: Hook = Hook()
    is_shared: bool = False  # a namespace's __init__.py, which other projects install too
    dll_setup: DllSetup = DllSetup()
    calls_dlopen: bool = False  # it calls a dlopen that it does not define, such as cffi's
