"""The library names among a binary's strings, which it may pass to dlopen."""

import re
from enum import Enum, auto
from functools import cache
from typing import NamedTuple


class Form(Enum):
    """What stands before the name in its string."""

    ALONE = auto()
    END_OF_TEXT = auto()  # a message, or bytes of the data before it
    END_OF_PATH = auto()  # a slash, so a directory is put in front at run time
    WHOLE_PATH = auto()
    DOUBTFUL = auto()  # nothing, but its first letters may be stray bytes


class Mention(NamedTuple):
    name: str  # a file name, perhaps with %s or %d in it
    form: Form = Form.ALONE
    directory: str = ""  # of a whole path

    @property
    def path(self) -> str:
        return f"{self.directory}/{self.name}"

    @property
    def by_path(self) -> bool:
        return self.form in (Form.END_OF_PATH, Form.WHOLE_PATH)

    def may_be(self, file_name: str) -> bool:
        return bool(_pattern(self.name).fullmatch(file_name))


@cache
def _pattern(name: str) -> re.Pattern[str]:
    """The file names that a string could become. A version is often appended at run time."""
    literal = re.split(r"%[a-z]*?[dsui]", name.rstrip("."))
    return re.compile(r"[\w.+-]+".join(map(re.escape, literal)) + r"(\.\d+)*")
