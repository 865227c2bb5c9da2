"""Find who may supply a library's undefined symbols by having been loaded before it.

That is the host program of a plugin, or the other layers of a runtime such as MKL.
"""

import posixpath
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, cached_property

from wheelfix.errors import DamagedBinaryError, LimitError
from wheelfix.model.binary import Import
from wheelfix.model.graph import Graph, Loaded, LoadGroup, Location, SharedObject
from wheelfix.model.group_query import Scopes
from wheelfix.names import family
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.resolving.walk.walk import start_of

Defines = Callable[[Collection[SharedObject], Import], bool]


def is_for_linking(library: SharedObject) -> bool:
    """Does the library have a SONAME and a name that starts with "lib"? Plugins often do not."""
    return library.file_name.startswith("lib") and bool(library.image.linkage.name)


class PluginHosts:
    """Finds the programs that may open the package's libraries as plugins."""

    def __init__(self, context: Context, graph: Graph, defines: Defines) -> None:
        self._context, self._graph, self._defines = context, graph, defines

    def host_of(self, group: LoadGroup, symbols: Sequence[Import]) -> LoadGroup | None:
        """Return the load group of the program that `group.entry` seems to be a plugin of.

        That is the program which calls dlopen and defines the most of the undefined `symbols`, with
        the package's own programs preferred. Return None if no program defines any. Also return
        None if the process starts at a module or a program, or if Python may open the entry.
        """
        plugin = group.entry
        if not group.root.is_library or self._is_opened_by_python(plugin):
            return None
        return self._best(self._own, plugin, symbols) or self._best(self._others, plugin, symbols)

    def _is_opened_by_python(self, library: SharedObject) -> bool:
        """May the package's Python source open the library, as with ctypes?

        It may if a call names the file, or if there is any such call and the library is a lib* file
        with a SONAME.
        """
        names = self._named_by_python
        return library.file_name in names or (bool(names) and is_for_linking(library))

    @cached_property
    def _named_by_python(self) -> set[str]:
        return {posixpath.basename(call.name) for _, call in self._context.contents.calls()}

    def _best(
        self, programs: Sequence[LoadGroup], plugin: SharedObject, symbols: Sequence[Import]
    ) -> LoadGroup | None:
        best, most, names = None, 0, {symbol.name for symbol in symbols}
        for program in programs:
            core = [b for b in _core_of(program, plugin) if not names.isdisjoint(b.image.exports)]
            count = sum(self._defines(core, symbol) for symbol in symbols) if core else 0
            if count > most:
                best, most = program, count
        return best

    @cached_property
    def _own(self) -> list[LoadGroup]:
        started = (group for group in self._graph.groups if not group.opener)
        return [g for g in started if g.entry.is_program and _opens_plugins(g)]

    @cached_property
    def _others(self) -> list[LoadGroup]:
        programs = dict.fromkeys(self._in_the_environment())
        return list(filter(_opens_plugins, (start_of(self._context, each) for each in programs)))

    def _in_the_environment(self) -> Iterator[SharedObject]:
        """Yield the programs of installed packages that require this one, or that it requires."""
        context, installation = self._context, self._context.installation
        paths = [p for top in ("bin/", "libexec/") for p in installation.unread_paths_with(top)]
        is_related = cache(installation.is_related_to)
        for path in (path for path in paths if is_related(installation.owner_of(path))):
            try:
                found = context.files.find(path, context.system.archs[0])
            except (DamagedBinaryError, LimitError):
                continue  # the package does not need this file, so its damage is no error
            if isinstance(found, SharedObject) and found.is_program:
                yield found


def _opens_plugins(program: LoadGroup) -> bool:
    return any(b.image.calls_dlopen for b in program.scope if b.location is not Location.SITE)


def _core_of(program: LoadGroup, plugin: SharedObject) -> list[SharedObject]:
    """Return the binaries of `program` whose symbols, if `plugin` uses them, mark it as a plugin.

    If `plugin` is a lib* file with a SONAME, only the executable counts. Otherwise so do the
    libraries that the executable loads from its own package. Using a symbol of any other library
    may only show that `plugin` was linked without that library.
    """
    if is_for_linking(plugin):
        return [program.entry]
    package = program.entry.location, program.entry.owner
    return [binary for binary in program.scope if (binary.location, binary.owner) == package]


def _are_one_family(one: SharedObject, other: SharedObject) -> bool:
    return family(one.file_name) == family(other.file_name)


class Layers:
    """Explains undefined symbols in a runtime such as MKL, whose parts are not linked together.

    One library, the dispatcher, picks the others, its layers, and opens them with dlopen. A layer
    takes symbols from those that were opened before it.
    """

    def __init__(self, context: Context, graph: Graph, defines: Defines) -> None:
        self._context, self._graph, self._defines = context, graph, defines
        self._scopes = Scopes()
        self._opened_by: dict[SharedObject, dict[SharedObject, None]] = {}
        for link in graph.shipped_links:
            if link.opened and link.library:
                self._opened_by.setdefault(link.user, {})[link.library] = None

    def left_by_dispatchers(
        self, group: LoadGroup, symbols: Sequence[Import]
    ) -> tuple[SharedObject, list[Import]] | None:
        """Return (dispatcher, symbols still undefined) if dlopened libraries explain any symbol.

        `symbols` are undefined in `group`. A dispatcher is a library that dlopens others, and the
        one that explains the most symbols is returned. A symbol stays undefined if no dispatcher
        explains it, and no library of the package with the entry's name stem defines it. Return
        None if `group.entry` is a program or an extension module, or if no dispatcher explains any.
        """
        layer = group.entry
        if not layer.is_library:
            return None
        # A layer may be a dispatcher in its turn, so each dispatcher may explain some symbols.
        left_by = {opener: self._left_by(opener, group, symbols) for opener in self._opened_by}
        dispatchers = [opener for opener, left in left_by.items() if len(left) < len(symbols)]
        if not dispatchers:
            return None
        undefined = set(symbols).intersection(*(left_by[each] for each in dispatchers))
        siblings = [binary for binary in self._graph.shipped if _are_one_family(binary, layer)]
        left = [s for s in symbols if s in undefined and not self._defines(siblings, s)]
        return min(dispatchers, key=lambda each: len(left_by[each])), left

    def _left_by(
        self, dispatcher: SharedObject, group: LoadGroup, symbols: Sequence[Import]
    ) -> Sequence[Import]:
        """Return the `symbols` that stay undefined with the libraries that `dispatcher` dlopens.

        All stay undefined if `group.entry` is not loaded along with those libraries. None does if
        the dispatcher opens the entry and also names a library that is not installed here, but that
        a required conda package may bring, since that library may define anything.
        """
        if not self._may_dispatch_to(dispatcher, group):
            return symbols
        layer, opened = group.entry, self._opened_by[dispatcher]
        named = list(self._named_by(dispatcher)) if layer in opened else []
        if None in named and self._context.installation.may_lack_packages:
            return []
        others = [each for each in (*opened, *named) if each and not self._scopes.has(group, each)]
        left = [symbol for symbol in symbols if not self._defines(others, symbol)]
        if layer not in opened and len(left) == len(symbols):
            return symbols
        libraries = self._context.policy.libraries
        return [symbol for symbol in left if not libraries.is_runtime_symbol(symbol.name)]

    def _may_dispatch_to(self, dispatcher: SharedObject, group: LoadGroup) -> bool:
        """May the library `group.entry` be loaded along with those that `dispatcher` dlopens?

        The dispatcher must be another library. The answer is then yes if it opens the entry, if the
        entry loads it, or if it opens several libraries and shares the entry's name stem, such as
        libmkl.
        """
        layer, opened = group.entry, self._opened_by[dispatcher]
        # A library with the dispatcher's name stem may be a layer that it never opens. The user
        # links such a layer after the others.
        is_sibling = len(opened) > 1 and _are_one_family(dispatcher, layer)
        is_served = layer in opened or is_sibling or self._scopes.has(group, dispatcher)
        return is_served and dispatcher is not layer and dispatcher.is_library

    def _named_by(self, dispatcher: SharedObject) -> Iterator[SharedObject | None]:
        """Look up again the library names in `dispatcher`'s strings that led dlopen to no file.

        Yield the installed library with each one's file name, or None if there is none. An absent
        library with the dispatcher's own name stem, such as libmkl, is skipped.
        """
        for name in self._graph.unopened.get(dispatcher, ()):
            base = posixpath.basename(name)
            if found := Lookup(self._context, base, Loaded(dispatcher), opened=True).installed():
                yield found.binary
            elif family(name) != family(dispatcher.file_name):
                yield None
