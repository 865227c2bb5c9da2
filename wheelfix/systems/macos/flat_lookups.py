"""Find the flat lookups that nothing which is loaded with a binary meets."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from wheelfix.formats.macho.image import MachOImage
from wheelfix.model.graph import Graph, LoadGroup, SharedObject
from wheelfix.model.group_query import Scopes, binaries_where, from_links
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.python_versions import pythons_of
from wheelfix.settings.symbol_lists import looks_like_python_api, python_api_symbols
from wheelfix.systems.macos.symbols import in_every_process


class Unmet(NamedTuple):
    """The flat lookups of one binary that nothing in one load group meets."""

    user: SharedObject
    group: LoadGroup
    symbols: list[str]


class FlatLookups:
    """Looks for each symbol that names no library in Python, the system and what is loaded."""

    def __init__(self, context: Context, graph: Graph) -> None:
        self._context, self._graph = context, graph
        self.scopes = Scopes()
        self.exporters = cache(self._exporters)
        self._in_doubt = cache(self._not_from_direct_libraries)

    def unmet(self) -> Iterator[Unmet]:
        """Yield what is left unmet in each load group, apart from those that lack a library."""
        missing = from_links(lambda link: link.route is Route.MISSING or None)
        in_python = binaries_where(lambda user: self._in_doubt(user, True))
        in_programs = binaries_where(lambda user: self._in_doubt(user, False))
        for group in self._graph.groups:
            has_python = not group.root.is_program
            users = (in_python if has_python else in_programs).of(group)
            # A missing library is reported already, and may define any symbol.
            if not users or any(map(missing.of, group.chain)):
                continue
            for user in users:
                symbols = self._in_doubt(user, has_python)
                if left := [name for name in symbols if not self._is_met(name, user, group)]:
                    yield Unmet(user, group, left)

    def _not_from_direct_libraries(self, user: SharedObject, has_python: bool) -> list[str]:
        """Return the lookups that Python, the system and the binary's own libraries do not meet."""
        if not user.shipped or not isinstance(user.image, MachOImage):
            return []
        pythons = python_api_symbols() if has_python else {}
        names = [name for name in user.image.from_anywhere if name[1:] not in pythons]
        names = [name for name in names if not in_every_process(name)]
        for link in self._graph.links_by_user.get(user, ()) if names else ():
            if link.library and not link.opened:
                names = [name for name in names if name not in link.library.image.exports]
        return names

    def _is_met(self, name: str, user: SharedObject, group: LoadGroup) -> bool:
        loaded, host = group.chain, self._graph.host
        if not group.root.is_program:
            # The python-abi rule judges such names in a module for the stable ABI.
            if looks_like_python_api(name[1:]) and pythons_of(self._context, group).stable:
                return True
            loaded += [host] if host else []
        exporters = self.exporters(name, user.image.arch)
        if any(self.scopes.has(each, binary) for binary in exporters for each in loaded):
            return True
        return self._context.policy.libraries.takes_from_host(user.file_name, name[1:])

    def _exporters(self, name: str, arch: str) -> Sequence[SharedObject]:
        graph = self._graph
        binaries = (*graph.binaries, *(graph.host.scope if graph.host else ()))
        return [each for each in binaries if each.image.arch == arch and name in each.image.exports]
