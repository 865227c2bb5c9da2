"""Where the DLLs of each entry point must be for Windows to find them."""

import posixpath
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from wheelfix.errors import UnfixableError
from wheelfix.model.graph import SharedObject
from wheelfix.names import with_parents
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.rules.shared.hook_sites import importable, outermost_init
from wheelfix.systems.windows.search_dirs import is_private_module


class ViaHook(NamedTuple):
    """A destination for DLLs: the import hooks in the Python files `sites` will lead to them."""

    sites: tuple[str, ...]


class Beside(NamedTuple):
    """A destination for DLLs: the folder of `binary`, for when no import hook runs before it."""

    binary: SharedObject


Destination = ViaHook | Beside


class DllLocations:
    """Chooses whether each entry point's DLLs go beside it, or are found through an import hook."""

    def __init__(self, context: Context) -> None:
        self._context, self._contents = context, context.contents
        self._sites: dict[str, str] = {}  # by folder

    def of(self, entry: SharedObject) -> list[Destination]:
        """Return how an entry point is to find its DLLs: beside a binary, by import hooks, or both.

        A program, and a DLL in a program's folder, find them beside themselves. Other binaries use
        import hooks if an __init__.py lies above them, and else their own folder. A DLL further
        below a program's folder may be its plugin, so its DLLs also go beside that program.
        """
        program = self._program_above(entry) if entry.is_library else None
        if entry.is_program or (program and program.directory == entry.directory):
            return [Beside(entry)]
        site = self._site_for(entry)
        # Any part of the wheel may open a DLL, without importing the package that holds it.
        sites = (site, *self._top_sources) if entry.is_library else (site,)
        where: Destination = self.via_hook(*sites) if site else Beside(entry)
        # A DLL below a program may be its plugin or be opened by Python, so both are provided for.
        return [where, Beside(program)] if program else [where]

    def hook_before(self, entry: SharedObject) -> ViaHook:
        """Return the import hooks that run before an entry point loads, which may be none.

        Only those can lead to another project's DLL. With no __init__.py above it, a DLL or a
        private module is taken to be loaded by the wheel's other Python code.
        """
        site = "" if entry.is_program else self._site_for(entry)
        sites = [site] if site else []
        if entry.is_library or (not site and is_private_module(entry)):
            sites += self._top_sources
        return self.via_hook(*sites) if sites else ViaHook(())

    def of_the_included(self) -> list[Destination]:
        """Return the destinations for a DLL that no binary imports, such as one of --include.

        That is the import hooks of all top-level .py files and outermost __init__.py files or, with
        none, the folder of each module and program.
        """
        if self._top_sources:
            return [self.via_hook(*self._top_sources)]
        entries = (b for b in self._context.files.own if not b.is_library)
        destinations: list[Destination] = list({b.directory: Beside(b) for b in entries}.values())
        return destinations or [ViaHook(())]

    def via_hook(self, *sites: str) -> ViaHook:
        """Return a ViaHook for the Python files `sites`, in which import hooks are to be written.

        With --custom-patch, the files that have a `# wheelfix: patch` line are used too, and take
        the place of any of `sites` in the same top-level package.
        """
        if not self._context.options.custom_patch:
            return ViaHook(tuple(dict.fromkeys(sites)))
        served = {self._contents.top_level(path) for path in self._marked}
        unserved = (site for site in sites if self._contents.top_level(site) not in served)
        return ViaHook(tuple(dict.fromkeys((*self._marked, *unserved))))

    @cached_property
    def _top_sources(self) -> list[str]:
        """The wheel's top-level .py files and outermost __init__.py files, as paths.

        The __init__.py of a package that --namespace-pkg names is left out.
        """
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
        return [b for b in self._context.files.own if b.is_program]

    @cached_property
    def _namespaces(self) -> set[str]:
        names = chain.from_iterable(map(with_parents, self._context.options.namespace_pkg))
        return {f"{self._contents.site_packages}/{name.replace('.', '/')}" for name in names}

    @cached_property
    def _marked(self) -> tuple[str, ...]:
        sources = self._contents.sources
        marked = tuple(s.path for s in sources if s.python and s.python.dll_setup.has_hook_marker)
        if not marked:
            raise UnfixableError(
                "has no `# wheelfix: patch` or `# delvewheel: patch` line for --custom-patch",
                "Put one, unindented, where the import hook is to go. Or leave out the option.",
            )
        return marked
