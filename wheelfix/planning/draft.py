"""All that is asked of one image, gathered before its system works out the new linkage."""

import posixpath
from functools import lru_cache
from typing import NamedTuple

from wheelfix.model.binary import Role
from wheelfix.model.fixes import BinaryFix
from wheelfix.model.graph import Link, SharedObject


class Binding(NamedTuple):
    """A library that the image must find."""

    link: Link
    path: str  # where it will be, under the name to ask for; empty for a system library
    directories: tuple[str, ...]  # the search paths that lead there, as they are to be written
    start: str = ""  # the directory that they start from
    direct: bool = True  # False where it is for a library that the image loads


class Draft:
    def __init__(
        self, binary: SharedObject, path: str, search_paths: list[str], is_new: bool
    ) -> None:
        self.binary = binary
        self.path = path  # where it will be
        self.search_paths = search_paths  # those of its own that stay
        self.is_renamed = is_new and binary.image.role is not Role.EXECUTABLE
        self.is_written = is_new  # even if its linkage stays the same
        self.bindings: list[Binding] = []
        self.extra_paths: list[tuple[str, str]] = []  # each with the directory that it starts from
        self.unlinked: set[str] = set()
        self.system_fixes: list[BinaryFix] = []  # of the kinds that its system defines


@lru_cache(maxsize=1024)
def relative_entry(origin: str, start: str, directory: str) -> str:
    """A search path that leads from one directory to another."""
    relative = posixpath.relpath(directory or "/", start or "/")
    return origin if relative == "." else f"{origin}/{relative}"
