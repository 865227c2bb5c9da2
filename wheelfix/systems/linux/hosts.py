"""What a library may find loaded before it: its program, or the other layers of its runtime."""

import posixpath
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, cached_property

from wheelfix.errors import DamagedBinaryError, LimitError
from wheelfix.model.binary import Import, Role
from wheelfix.model.graph import Graph, LoadGroup, Location, Mapped, SharedObject
from wheelfix.model.group_query import Scopes
from wheelfix.names import family
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.resolving.walk.walk import start_of

Defines = Callable[[Collection[SharedObject], Import], bool]


def is_for_linking(library: SharedObject) -> bool:
    return library.file_name.startswith("lib") and bool(library.image.linkage.name)


class Programs:
    """Those that may open the package's plugins."""

    def __init__(self, context: Context, graph: Graph, defines: Defines) -> None:
        self._context, self._graph, self._defines = context, graph, defines

    def host_of(self, group: LoadGroup, symbols: Sequence[Import]) -> LoadGroup | None:
        """The one that gives a plugin most of them, if any does. The package's own come first."""
        plugin = group.entry
        if group.root.image.role is not Role.LIBRARY or self._is_opened_by_python(plugin):
            return None
        return self._best(self._own, plugin, symbols) or self._best(self._others, plugin, symbols)

    def _is_opened_by_python(self, library: SharedObject) -> bool:
        """By its name, or by a path that the source works out."""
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
        return [g for g in started if g.entry.image.role is Role.EXECUTABLE and _opens_plugins(g)]

    @cached_property
    def _others(self) -> list[LoadGroup]:
        programs = dict.fromkeys(self._in_the_environment())
        return list(filter(_opens_plugins, (start_of(self._context, each) for each in programs)))

    def _in_the_environment(self) -> Iterator[SharedObject]:
        """A plugin's package may require the program's, or the other way round."""
        context = self._context
        installation = context.installation
        paths = (
            *installation.unread_paths_with("bin/"),
            *installation.unread_paths_with("libexec/"),
        )
        is_related = cache(installation.is_related_to)
        for path in (path for path in paths if is_related(installation.owner_of(path))):
            try:
                found = context.files.find(path, context.system.archs[0])
            except (DamagedBinaryError, LimitError):
                continue  # nobody asked for this file
            if isinstance(found, SharedObject) and found.image.role is Role.EXECUTABLE:
                yield found


def _opens_plugins(program: LoadGroup) -> bool:
    return any(b.image.calls_dlopen for b in program.scope if b.location is not Location.SITE)


def _core_of(program: LoadGroup, plugin: SharedObject) -> list[SharedObject]:
    """What shows that it is that program's plugin, and was not merely linked without a library."""
    if is_for_linking(plugin):
        return [program.entry]
    home = program.entry.location, program.entry.owner
    return [binary for binary in program.scope if (binary.location, binary.owner) == home]


def _are_kin(one: SharedObject, other: SharedObject) -> bool:
    return family(one.file_name) == family(other.file_name)


class Layers:
    """Libraries that are left unlinked on purpose, so that a front library can choose them."""

    def __init__(self, context: Context, graph: Graph, defines: Defines) -> None:
        self._context, self._graph, self._defines = context, graph, defines
        self._scopes = Scopes()
        self._opened_by: dict[SharedObject, dict[SharedObject, None]] = {}
        for link in graph.shipped_links:
            if link.opened and link.library:
                self._opened_by.setdefault(link.user, {})[link.library] = None

    def left_by_the_front(
        self, group: LoadGroup, symbols: Sequence[Import]
    ) -> tuple[SharedObject, list[Import]] | None:
        """Where the group's entry is a layer: its front, and the symbols that are still amiss."""
        layer = group.entry
        if layer.image.role is not Role.LIBRARY:
            return None
        # A layer may be a front in its turn, so each of them may settle some.
        left_by = {front: self._left_by(front, group, symbols) for front in self._opened_by}
        fronts = [front for front, left in left_by.items() if len(left) < len(symbols)]
        if not fronts:
            return None
        amiss = set(symbols).intersection(*(left_by[front] for front in fronts))
        kin = [binary for binary in self._graph.shipped if _are_kin(binary, layer)]
        left = [symbol for symbol in symbols if symbol in amiss and not self._defines(kin, symbol)]
        return min(fronts, key=lambda front: len(left_by[front])), left

    def _left_by(
        self, front: SharedObject, group: LoadGroup, symbols: Sequence[Import]
    ) -> Sequence[Import]:
        layer, opened = group.entry, self._opened_by[front]
        # One that the front does not open is for the user to link after the others.
        is_kin = len(opened) > 1 and _are_kin(front, layer)
        is_served = layer in opened or is_kin or self._scopes.has(group, front)
        if not is_served or front is layer or front.image.role is not Role.LIBRARY:
            return symbols
        named = list(self._named_by(front)) if layer in opened else []
        if None in named and self._context.installation.may_lack_packages:
            return []
        others = [each for each in (*opened, *named) if each and not self._scopes.has(group, each)]
        left = [symbol for symbol in symbols if not self._defines(others, symbol)]
        if layer not in opened and len(left) == len(symbols):
            return symbols
        libraries = self._context.policy.libraries
        return [symbol for symbol in left if not libraries.is_a_runtimes(symbol.name)]

    def _named_by(self, front: SharedObject) -> Iterator[SharedObject | None]:
        """The libraries of other packages that it names. None is one that is not at hand."""
        for name in self._graph.unopened.get(front, ()):
            lookup = Lookup(self._context, posixpath.basename(name), Mapped(front), opened=True)
            if found := lookup.installed():
                yield found.binary
            elif family(name) != family(front.file_name):
                yield None
