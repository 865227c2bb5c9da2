"""The changes wanted in one binary, gathered before its new headers are worked out."""

import posixpath
from functools import lru_cache
from typing import NamedTuple

from wheelfix.model.fixes import BinaryFix
from wheelfix.model.graph import Link, SharedObject


class Binding(NamedTuple):
    """A library that a binary must find after the repair, and the search paths to it."""

    link: Link
    path: str  # the library's final path, ending in the name to ask for; "" for a system library
    directories: tuple[str, ...]  # the search paths that lead there, as they are to be written
    start: str = ""  # the directory that relative search paths start from
    direct: bool = True  # False if the search path is for a library that the image loads to inherit


class Draft:
    """The changes wanted in one binary, for one CPU: its new path, libraries and search paths.

    The system's relinker turns the drafts of one file into an Edit.
    """

    def __init__(
        self, binary: SharedObject, path: str, search_paths: list[str], is_new: bool
    ) -> None:
        self.binary = binary
        self.path = path  # the binary's path after the repair
        self.search_paths = search_paths  # the existing entries that stay
        self.is_renamed = is_new and not binary.is_program
        self.is_written = is_new  # it is rewritten even if its linkage stays the same
        self.bindings: list[Binding] = []
        # Further search paths, as (entry, the directory that it is relative to or "").
        self.extra_paths: list[tuple[str, str]] = []
        self.unlinked: set[str] = set()
        self.system_fixes: list[BinaryFix] = []  # the fixes that only the system's relinker knows


@lru_cache(maxsize=1024)
def relative_entry(origin: str, start: str, directory: str) -> str:
    """Return the search path that leads from `start` to `directory`, such as "$ORIGIN/../lib".

    `origin` is the loader's word for a binary's own directory: $ORIGIN or @loader_path.
    """
    relative = posixpath.relpath(directory or "/", start or "/")
    return origin if relative == "." else f"{origin}/{relative}"
