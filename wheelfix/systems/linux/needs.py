"""What a binary needs from the system's libraries without stating it in a symbol version.

An import has no version if its library was not on the link line, or lacked the symbol there, as
when a static library from a newer system is linked in. It then needs the release that added the
symbol.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

from wheelfix.formats.elf.flaws import Flaw
from wheelfix.formats.elf.image import GLIBC_SONAME, elf
from wheelfix.model.binary import Image, Import
from wheelfix.model.exporters import Exporters
from wheelfix.model.graph import Graph, Link, LoadGroup, Location, SharedObject
from wheelfix.model.group_query import Scopes, binaries_where, from_links
from wheelfix.model.report import Route
from wheelfix.settings.symbol_lists import symbol_list
from wheelfix.systems.linux.baselines import RELR_VERSION
from wheelfix.systems.linux.symbols import first_version, is_libc

_MUSL_WITH_RELR, _GLIBC_WITH_READ_ONLY_DYNAMIC = "MUSL_1.2.4", "GLIBC_2.35"


class Need(NamedTuple):
    """What a binary needs from the system: a library, a version, a symbol or a loader feature."""

    binary: SharedObject
    library: str
    version: str = ""
    symbol: str = ""
    feature: str = ""  # of the loader, such as "packed relocations"

    def __str__(self) -> str:
        if self.version and (self.symbol or self.feature):
            release = self.version.replace("MUSL_", "musl ")
            return f"{self.symbol or self.feature} (new in {release})"
        if not self.version:
            return f"{self.symbol} from {self.library}" if self.symbol else self.library
        for symbol in self.binary.image.imports:
            if (symbol.version, symbol.library) == (self.version, self.library):
                return symbol.label
        return self.version


class UnstatedNeeds:
    """Finds what binaries need of a newer system without naming a symbol version for it.

    That is an unversioned import of a recent symbol, or a loader feature such as DT_RELR. A need is
    in `doubtful` if another library may define the symbol, and otherwise in `certain`.
    """

    def __init__(self, graph: Graph, libc: str) -> None:
        self._libc = libc
        self._found: dict[tuple[SharedObject, str], list[Need]] = {}
        self._unversioned = cache(partial(_unversioned, libc=libc))
        self._exporters, self._scopes = Exporters(graph.binaries), Scopes()
        self._unread = from_links(_unread_system_library)
        self._in_doubt = from_links(lambda link: _may_define_anything(link) or None)
        unread = filter(None, map(_unread_system_library, graph.every_link))
        self._all_lists = list(self._lists(unread))
        users = binaries_where(self._all_newer)
        found: dict[Need, bool] = {}
        for group in graph.groups:
            if not (suspects := users.of(group)):
                continue
            for need in self._symbols_in(group, suspects):
                found[need] = found.get(need) or self._is_certain(need, group)
            for user in suspects:
                if all(map(found.get, self._all_newer(user))):
                    users.settle(group, user)
        self.certain = [*_loader_features(graph, libc), *(need for need in found if found[need])]
        self.doubtful = [need for need in found if not found[need]]  # another library may define it

    def _symbols_in(self, group: LoadGroup, users: list[SharedObject]) -> Iterator[Need]:
        for library, listed in self._lists(self._unread.of(group)):
            for user in users:
                for need in self._newer(user, library, listed):
                    if not any(self._is_loaded(other, group) for other in self._providers(need)):
                        yield need

    def _is_loaded(self, binary: SharedObject, group: LoadGroup) -> bool:
        return self._scopes.has(group, binary) or self._scopes.has(group.first, binary)

    def _providers(self, need: Need) -> Iterator[SharedObject]:
        symbol = Import(need.symbol)
        return (each for each in self._exporters.of(need.symbol) if each.image.defines(symbol))

    def _is_certain(self, need: Need, group: LoadGroup) -> bool:
        return not self._in_doubt.of(group) and not any(b.shipped for b in self._providers(need))

    def _all_newer(self, user: SharedObject) -> list[Need]:
        lists = self._all_lists if user.shipped else []
        return [need for library, listed in lists for need in self._newer(user, library, listed)]

    def _newer(self, user: SharedObject, library: str, listed: Mapping[str, str]) -> list[Need]:
        """Return a Need for each unversioned import of `user` that old releases of `library` lack.

        `listed` is the library's symbol list, which gives the version that added each symbol. The
        Need has that version, and is not compared with any tag here. On musl, which ignores
        versions, every import counts as unversioned.
        """
        if (user, library) not in self._found:
            image = user.image
            names = filter(listed.__contains__, self._unversioned(image))
            versions = ((name, first_version(name, listed, image.arch)) for name in names)
            self._found[user, library] = [Need(user, library, v, n) for n, v in versions if v]
        return self._found[user, library]

    def _lists(self, unread: Iterable[str]) -> Iterator[tuple[str, Mapping[str, str]]]:
        """Yield (name, symbol list) for libc and, on glibc, for each of `unread` that has a list.

        `unread` names the system libraries that are needed, and whose files wheelfix has not read.
        """
        yield GLIBC_SONAME, symbol_list(self._libc) or {}
        if self._libc == "glibc":
            for name in dict.fromkeys(unread):
                if not is_libc(name) and (listed := symbol_list(name)):
                    yield name, listed


def _unversioned(image: Image, libc: str) -> list[str]:
    """Return the names imported with no version, which on musl is all, as it ignores versions."""
    return [symbol.name for symbol in image.imports if not symbol.version or libc == "musl"]


def _unread_system_library(link: Link) -> str | None:
    return link.name if not link.library and link.route is Route.SYSTEM else None


def _may_define_anything(link: Link) -> bool:
    is_unread = not link.library or link.leads_to(Location.PROMISED)
    return is_unread and link.route not in (Route.SYSTEM, Route.DRIVER, Route.PYTHON)


def _loader_features(graph: Graph, libc: str) -> Iterator[Need]:
    """Yield a Need for each feature, such as DT_RELR, that requires a newer dynamic loader.

    The package's own binaries are examined, and the libraries to be copied into it.
    """
    for binary in graph.shipped:
        image = elf(binary)
        if libc == "musl":
            if image.packed_relocations:
                yield Need(binary, GLIBC_SONAME, _MUSL_WITH_RELR, feature="packed relocations")
            continue
        # GLIBC_ABI_DT_RELR is a version of libc, so a file that is not linked to libc needs it
        # without stating it.
        is_stated = RELR_VERSION in image.versions_needed.get(GLIBC_SONAME, ())
        if image.packed_relocations and not is_stated:
            yield Need(binary, GLIBC_SONAME, RELR_VERSION)
        if Flaw.READ_ONLY_DYNAMIC in image.flaws:
            feature = "a read-only dynamic section"
            yield Need(binary, GLIBC_SONAME, _GLIBC_WITH_READ_ONLY_DYNAMIC, feature=feature)
