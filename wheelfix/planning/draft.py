"""All that is asked of one image, gathered before its new linkage is worked out."""

import posixpath
from dataclasses import dataclass, field

from wheelfix.errors import UnfixableError
from wheelfix.model.graph import Link, Module


@dataclass(frozen=True)
class Binding:
    """A library that the image must find."""

    link: Link
    path: str  # where it will be, under the name to ask for; empty for a system library
    directories: tuple[str, ...]  # the search paths that lead there, as they are to be written
    start: str = ""  # the directory that they start from
    direct: bool = True  # False where it is for a library that the image loads


@dataclass
class Draft:
    module: Module
    path: str  # where it will be
    name: str | None
    search_paths: list[str]
    bindings: list[Binding] = field(default_factory=list)
    extra_paths: list[tuple[str, str]] = field(default_factory=list)  # each with its start
    unlinked: set[str] = field(default_factory=set)
    interpreter: str | None = None
    clears_stack: bool = False
    must_rewrite: bool = False


class NoRoomError(UnfixableError):
    def __init__(self, draft: Draft, missing: int) -> None:
        super().__init__(
            f"has no room in its header for its new load commands: {missing} more bytes are needed",
            "Link it again with -Wl,-headerpad_max_install_names.",
            file=draft.module.label,
        )
        self.draft = draft


def relative_entry(origin: str, start: str, directory: str) -> str:
    """A search path that leads from one directory to another."""
    relative = posixpath.relpath(directory or "/", start or "/")
    return origin if relative == "." else f"{origin}/{relative}"
