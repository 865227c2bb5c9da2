"""The library names among a binary's strings, which it may pass to dlopen."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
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


class DlopenName(NamedTuple):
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
        """Could the string become this name? A version is often appended at run time."""
        first, *others = _literals(self.name)
        if not file_name.startswith(first):
            return False
        if not others:
            return first in _without_versions(file_name)
        place = len(first)
        # Each literal is taken at its first place, which leaves most room for the rest.
        for literal in others[:-1]:
            found = file_name.find(literal, place + 1)
            if found < 0 or not _may_fill_in(file_name[place:found]):
                return False
            place = found + len(literal)
        last = others[-1]
        ends = (stem for stem in _without_versions(file_name) if stem.endswith(last))
        return any(_may_fill_in(stem[place : len(stem) - len(last)]) for stem in ends)

    def among(self, file_names: Sequence[str]) -> Iterator[str]:
        """Those that it may be, of names that are sorted."""
        first, telling = _literals(self.name)[0], _telling_part(self.name)
        return filter(
            self.may_be, [name for name in starting_with(first, file_names) if telling in name]
        )


class DlopenNameIndex:
    """Tells whether any of many mentions may be a file name."""

    def __init__(self, dlopen_names: Iterable[DlopenName]) -> None:
        self._by_start: dict[str, list[tuple[str, DlopenName]]] = {}
        for name in dict.fromkeys(dlopen_name.name for dlopen_name in dlopen_names):
            alike = self._by_start.setdefault(_literals(name)[0], [])
            alike.append((_telling_part(name), DlopenName(name)))
        self._lengths = {len(start) for start in self._by_start}

    def may_name(self, file_name: str) -> bool:
        for length in self._lengths:
            for telling, dlopen_name in self._by_start.get(file_name[:length], ()):
                if telling in file_name and dlopen_name.may_be(file_name):
                    return True
        return False


def starting_with(start: str, sorted_names: Sequence[str]) -> Sequence[str]:
    first = bisect_left(sorted_names, start)
    end = bisect_right(sorted_names, start, first, key=lambda name: name[: len(start)])
    return sorted_names[first:end]


def _telling_part(name: str) -> str:
    """Its longest literal after the first, which rules most files out at little cost."""
    return max(_literals(name)[1:], key=len, default="")


@cache
def _literals(name: str) -> list[str]:
    """What stands before, between and after its placeholders."""
    return re.split(r"%[a-z]*?[dsui]", name.rstrip("."))


def _may_fill_in(text: str) -> bool:
    return bool(re.fullmatch(r"[\w.+-]+", text))


def _without_versions(file_name: str) -> Iterator[str]:
    """For libx.so.1.2: itself, libx.so.1 and libx.so."""
    while True:
        yield file_name
        file_name, dot, number = file_name.rpartition(".")
        if not dot or not number.isdecimal():
            return
