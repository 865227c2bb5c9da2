"""Where the DLLs of each entry point must be for Windows to find them."""

import posixpath
from functools import cached_property
from typing import NamedTuple

from wheelfix.errors import UnfixableError
from wheelfix.judging.hook_sites import outermost_init, top_level_sources
from wheelfix.model.binary import Role
from wheelfix.model.graph import SharedObject
from wheelfix.resolving.context import Context
from wheelfix.resolving.tree import is_under


class Hooked(NamedTuple):
    """In the folder of copies, or wherever they are: the hook in each source file leads there."""

    sites: tuple[str, ...]


class Beside(NamedTuple):
    """In the folder of a binary that no source file runs before."""

    binary: SharedObject


Home = Hooked | Beside


class Homes:
    def __init__(self, context: Context) -> None:
        self._context, self._contents = context, context.contents
        self._sites: dict[str, str] = {}  # by folder

    def of(self, entry: SharedObject) -> list[Home]:
        """For one of the package's own binaries."""
        role = entry.image.role
        program = self._program_above(entry) if role is Role.LIBRARY else None
        if role is Role.EXECUTABLE or (program and program.directory == entry.directory):
            return [Beside(entry)]
        site = self._site_for(entry)
        home: Home = self.hooked(site) if site else Beside(entry)
        # It may be that program's plugin, or be for Python to open.
        return [home, Beside(program)] if program else [home]

    def of_the_included(self) -> list[Home]:
        """For a DLL that is shipped although no binary is known to load it."""
        if self._contents.site_packages and (sites := top_level_sources(self._contents, "")):
            return [
                self.hooked(*(s for s in sites if posixpath.dirname(s) not in self._namespaces))
            ]
        entries = (b for b in self._context.files.own if b.image.role is not Role.LIBRARY)
        homes: list[Home] = list({b.directory: Beside(b) for b in entries}.values())
        return homes or [Hooked(())]

    def hooked(self, *sites: str) -> Hooked:
        return Hooked(self._marked if self._context.options.custom_patch else sites)

    def _site_for(self, entry: SharedObject) -> str:
        if entry.directory not in self._sites:
            site = outermost_init(self._contents, entry.path, self._namespaces)
            self._sites[entry.directory] = site
        return self._sites[entry.directory]

    def _program_above(self, library: SharedObject) -> SharedObject | None:
        above = (each for each in self._programs if is_under(library.path, each.directory))
        return max(above, key=lambda program: len(program.directory), default=None)

    @cached_property
    def _programs(self) -> list[SharedObject]:
        return [b for b in self._context.files.own if b.image.role is Role.EXECUTABLE]

    @cached_property
    def _namespaces(self) -> set[str]:
        folders = set()
        for package in self._context.options.namespace_pkg:
            parts = package.split(".")
            for count in range(1, len(parts) + 1):
                folders.add("/".join([self._contents.site_packages, *parts[:count]]))
        return folders

    @cached_property
    def _marked(self) -> tuple[str, ...]:
        sources = self._contents.sources
        marked = tuple(s.path for s in sources if s.python and s.python.steering.marks_the_place)
        if not marked:
            raise UnfixableError(
                "has no `# wheelfix: patch` or `# delvewheel: patch` line for --custom-patch",
                "Put one, unindented, where the import hook is to go. Or leave out the option.",
            )
        return marked
