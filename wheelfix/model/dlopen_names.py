"""The library names among a binary's strings, which it may pass to dlopen."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import cache
from typing import NamedTuple


class Form(Enum):
    """How a library's name appears in a binary's string: alone, after other text, or in a path."""

    ALONE = auto()
    END_OF_TEXT = auto()  # it ends a message, or follows stray bytes of other data
    END_OF_PATH = auto()  # only a slash precedes it, so a directory is put in front at run time
    WHOLE_PATH = auto()
    DOUBTFUL = auto()  # it stands alone, but its first letters may be stray bytes, as in Alibx.so


class DlopenName(NamedTuple):
    """A library's file name that was found in a binary's strings, and may be passed to dlopen."""

    name: str  # a file name, perhaps with %s or %d in it
    form: Form = Form.ALONE
    directory: str = ""  # the folder before the name, if the form is WHOLE_PATH

    @property
    def path(self) -> str:
        """The path `directory/name`. It is meaningful only if the form is WHOLE_PATH."""
        return f"{self.directory}/{self.name}"

    @property
    def by_path(self) -> bool:
        """Whether a slash comes before the name, so that dlopen gets a path and does not search."""
        return self.form in (Form.END_OF_PATH, Form.WHOLE_PATH)

    def may_be(self, file_name: str) -> bool:
        """Return whether the binary could build `file_name` from this name at run time.

        It may fill in printf placeholders and append version numbers, so libx%d.so matches
        libx11.so.2.
        """
        first, *others = _literals(self.name)
        if not file_name.startswith(first):
            return False
        if not others:
            return first in _without_versions(file_name)
        position = len(first)
        # Each literal is matched as early as possible, which leaves most room for the rest.
        for literal in others[:-1]:
            found = file_name.find(literal, position + 1)
            if found < 0 or not _may_fill_in(file_name[position:found]):
                return False
            position = found + len(literal)
        last = others[-1]
        ends = (stem for stem in _without_versions(file_name) if stem.endswith(last))
        return any(_may_fill_in(stem[position : len(stem) - len(last)]) for stem in ends)

    def among(self, file_names: Sequence[str]) -> Iterator[str]:
        """Yield each of the sorted `file_names` that this name matches, as `may_be` decides."""
        first, longest = _literals(self.name)[0], _longest_later_literal(self.name)
        likely = [name for name in starting_with(first, file_names) if longest in name]
        return filter(self.may_be, likely)


class DlopenNameIndex:
    """Library names from binaries' strings, indexed to test a file name against all at once."""

    def __init__(self, dlopen_names: Iterable[DlopenName]) -> None:
        self._by_start: dict[str, list[tuple[str, DlopenName]]] = {}
        for name in dict.fromkeys(dlopen_name.name for dlopen_name in dlopen_names):
            alike = self._by_start.setdefault(_literals(name)[0], [])
            alike.append((_longest_later_literal(name), DlopenName(name)))
        self._lengths = {len(start) for start in self._by_start}

    def may_name(self, file_name: str) -> bool:
        """Return whether any indexed name matches `file_name`, as libx%d.so does libx11.so.2."""
        for length in self._lengths:
            for longest, dlopen_name in self._by_start.get(file_name[:length], ()):
                if longest in file_name and dlopen_name.may_be(file_name):
                    return True
        return False


def starting_with(start: str, sorted_names: Sequence[str]) -> Sequence[str]:
    """Return the names that begin with `start`, found by binary search."""
    first = bisect_left(sorted_names, start)
    end = bisect_right(sorted_names, start, first, key=lambda name: name[: len(start)])
    return sorted_names[first:end]


def _longest_later_literal(name: str) -> str:
    """Return the longest fixed text that follows a printf placeholder in `name`, or "".

    That is "_core.so" for lib%s_core.so. A file name without it cannot match.
    """
    return max(_literals(name)[1:], key=len, default="")


@cache
def _literals(name: str) -> list[str]:
    """Split a name at its printf placeholders, and return the fixed texts around them."""
    return re.split(r"%[a-z]*?[dsui]", name.rstrip("."))


def _may_fill_in(text: str) -> bool:
    return bool(re.fullmatch(r"[\w.+-]+", text))


def _without_versions(file_name: str) -> Iterator[str]:
    """Yield a name with ever fewer version numbers: libx.so.1.2, libx.so.1, libx.so."""
    while True:
        yield file_name
        file_name, dot, number = file_name.rpartition(".")
        if not dot or not number.isdecimal():
            return
