"""Find the uses of librt, libdl and their like that only glibc 2.34 and later meet unlinked.

That release merged those libraries into libc. A binary that is linked on an older glibc without
one of them has an import with no version, which a newer glibc happens to satisfy.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model.graph import Graph, Link, LoadGroup, SharedObject
from wheelfix.model.group_query import binaries_where
from wheelfix.resolving.context.context import Context
from wheelfix.settings.libraries import LibraryRole
from wheelfix.settings.symbol_lists import symbol_list
from wheelfix.systems.linux.symbols import is_libc, system_symbols

MERGED_IN = (2, 34)


class Unlinked(NamedTuple):
    """The symbols that a binary takes from a part of glibc which nothing loaded with it links."""

    user: SharedObject
    library: str
    symbols: tuple[str, ...]
    is_certain: bool  # False if a library that was not read may load that part


def unlinked_parts(context: Context, graph: Graph) -> list[Unlinked]:
    """Return each part of an older glibc that one of the package's binaries uses and lacks."""
    homes = symbol_list("glibc-merged") or {}
    users = binaries_where(lambda binary: binary.shipped and _wanted(binary, homes))
    found: dict[tuple[SharedObject, str], Unlinked] = {}
    for group in graph.groups:
        for user in users.of(group):
            for each in _unlinked_in(context, group, user, _wanted(user, homes)):
                if each.is_certain or (user, each.library) not in found:
                    found[user, each.library] = each
    return list(found.values())


def _wanted(binary: SharedObject, homes: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the binary's unversioned imports from the parts that it does not link, by part."""
    names = (s.name for s in binary.image.imports if not s.version and s.name in homes)
    needed = binary.image.linkage.needed
    return grouped((name for name in names if homes[name] not in needed), homes.__getitem__)


def _unlinked_in(
    context: Context, group: LoadGroup, user: SharedObject, wanted: Mapping[str, list[str]]
) -> Iterator[Unlinked]:
    groups = (group, group.first)
    links = [link for each in groups for link in each.links]
    loaded = _loaded_names(context, group, links)
    is_certain = all(map(_is_known, links))
    # This machine's libc has all the symbols, and the user's need not.
    others = [b for each in groups for b in each.scope if not is_libc(b.file_name)]
    for library, names in wanted.items():
        left = [name for name in names if not any(name in b.image.exports for b in others)]
        if left and library not in loaded:
            yield Unlinked(user, library, tuple(sorted(left)), is_certain)


def _loaded_names(context: Context, group: LoadGroup, links: list[Link]) -> set[str]:
    """Return the libraries of `links`, and the parts of glibc that they and Python always load."""
    names, libraries = {link.name for link in links}, context.policy.libraries
    families = libraries.families_of(names)
    if not group.root.is_program:
        families += libraries.with_role(LibraryRole.PYTHON)
    return names.union(*(family.links for family in families))


def _is_known(link: Link) -> bool:
    """Is it known which parts of glibc the library loads?

    Those of the system that have a list of symbols load none, unless libraries.toml says so.
    """
    is_shipped = link.library is not None and link.library.shipped
    return is_shipped or bool(system_symbols(link.name, "glibc"))
