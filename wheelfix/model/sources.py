"""What a wheel's Python source does to native code: the libraries that it opens, and its hook."""

from enum import Enum, auto
from typing import NamedTuple


class Asking(Enum):
    """How a source file comes by a library's name."""

    ALWAYS = auto()  # it is the argument of a call that runs on import, whatever happens
    DIRECTLY = auto()  # it is the argument of a call
    NEARBY = auto()  # it is a string in a file that has such a call
    OF_THE_SYSTEM = auto()  # through ctypes.util.find_library, which is given the stem
    COMPUTED = auto()  # no string in the call shows it


class Call(NamedTuple):
    name: str
    asking: Asking


class Setting(NamedTuple):
    """Environment variables that are all to lead to one file or folder."""

    variables: tuple[str, ...]
    path: str


class Hook(NamedTuple):
    """What is done before a package's own code runs. The paths are installed ones."""

    settings: tuple[Setting, ...] = ()
    loads: tuple[str, ...] = ()

    def joined(self, later: "Hook") -> "Hook":
        settings = {setting.variables: setting for setting in (*self.settings, *later.settings)}
        return Hook(tuple(sorted(settings.values())), tuple(sorted({*self.loads, *later.loads})))


class PythonSource(NamedTuple):
    calls: tuple[Call, ...] = ()
    hook: Hook = Hook()
    is_shared: bool = False  # a namespace's __init__.py, which other projects install too
