"""Where the DLLs of each entry point must be for Windows to find them."""

import posixpath
from functools import cached_property
from typing import NamedTuple

from wheelfix.errors import UnfixableError
from wheelfix.model.binary import Role
from wheelfix.model.graph import SharedObject
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.rules.shared.hook_sites import importable, outermost_init


class Hooked(NamedTuple):
    """In the folder of copies, or wherever they are: the hook in each source file leads there."""

    sites: tuple[str, ...]


class Beside(NamedTuple):
    """In the folder of a binary that no source file runs before."""

    binary: SharedObject


Home = Hooked | Beside


class DllLocations:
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
        # Any part of the wheel may open a DLL, without importing the package that holds it.
        sites = (site, *self._tops) if role is Role.LIBRARY else (site,)
        home: Home = self.hooked(*sites) if site else Beside(entry)
        # It may be that program's plugin, or be for Python to open.
        return [home, Beside(program)] if program else [home]

    def of_the_included(self) -> list[Home]:
        """For a DLL that is shipped although no binary is known to load it."""
        if self._tops:
            return [self.hooked(*self._tops)]
        entries = (b for b in self._context.files.own if b.image.role is not Role.LIBRARY)
        homes: list[Home] = list({b.directory: Beside(b) for b in entries}.values())
        return homes or [Hooked(())]

    def hooked(self, *sites: str) -> Hooked:
        """With --custom-patch, the marked files of a package take the place of its others."""
        if not self._context.options.custom_patch:
            return Hooked(tuple(dict.fromkeys(sites)))
        served = {self._contents.top_level(path) for path in self._marked}
        unserved = (site for site in sites if self._contents.top_level(site) not in served)
        return Hooked(tuple(dict.fromkeys((*self._marked, *unserved))))

    @cached_property
    def _tops(self) -> list[str]:
        """The source files that an import from the wheel may begin with."""
        paths = (path for path, _ in importable(self._contents))
        return [path for path in paths if posixpath.dirname(path) not in self._namespaces]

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
        marked = tuple(s.path for s in sources if s.python and s.python.dll_setup.marks_the_place)
        if not marked:
            raise UnfixableError(
                "has no `# wheelfix: patch` or `# delvewheel: patch` line for --custom-patch",
                "Put one, unindented, where the import hook is to go. Or leave out the option.",
            )
        return marked
