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
    name: str
    name_source: NameSource


class FailureEffect(Enum):
    """What becomes of a source file if something that it uses fails to load. The worst is first."""

    REQUIRED = auto()  # it cannot be imported
    DEFERRED = auto()  # one of its functions fails
    GUARDED = auto()  # it catches the error and goes on


class Use(NamedTuple):
    """An import by its absolute name, or a string that may name a file."""

    name: str
    failure_effect: FailureEffect
    is_import: bool = True
    instead_of: tuple[str, ...] = ()  # the imports that must fail for this one to be tried


class Setting(NamedTuple):
    """Environment variables that are all to lead to one file or folder."""

    variables: tuple[str, ...]  # under their public names, by which the user sets them
    path: str
    # For each, the name that the wheel's binaries read and the hook sets. The first format of the
    # hook has none, and sets the public names.
    private: tuple[str, ...] = ()
    adds: bool = False  # the path comes after the user's value, and does not give way to it
    users_places: tuple[str, ...] = ()  # these come before the path, where they exist

    @property
    def folder(self) -> str:
        """The one that holds the files, and is named after the variable."""
        parent = posixpath.dirname(self.path)
        return parent if posixpath.basename(parent) == self.variables[0].lower() else self.path

    @property
    def renames(self) -> dict[str, str]:
        """The private name of each variable that has one."""
        pairs = zip(self.variables, self.private, strict=False)
        return {public: private for public, private in pairs if public != private}


class Hook(NamedTuple):
    """What is done before a package's own code runs. The paths are installed ones."""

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
        """Those that must exist, each once."""
        return tuple(dict.fromkeys((*self.loads, *(paths[-1] for _, paths in self.redirects))))

    def joined(self, later: "Hook") -> "Hook":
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

    folders: tuple[str, ...] = ()  # those that another repair tool's patch adds
    adds_folders: bool = False  # which ones is worked out at run time
    loads_first: bool = False  # it opens libraries by their paths, perhaps for others to find
    sets_path: bool = False  # the environment variable
    marks_the_place: bool = False  # for a hook, with a comment
    words: frozenset[str] = frozenset()  # in lower case, of a file that does any of the three


class PythonSource(NamedTuple):
    calls: tuple[Call, ...] = ()
    hook: Hook = Hook()
    is_shared: bool = False  # a namespace's __init__.py, which other projects install too
    dll_setup: DllSetup = DllSetup()
    calls_dlopen: bool = False  # a function of that name that it does not define, such as cffi's
