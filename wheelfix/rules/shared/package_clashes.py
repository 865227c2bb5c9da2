"""Find SONAME clashes between a package's libraries and those that other packages load."""

from collections.abc import Iterable
from typing import NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model.footprint import ImportFootprint
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.names import is_hashed
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.walk.footprint import footprint_of, neighbours_of

# The most clashes reported for one library. Without a limit, a report would grow as the square of
# the number of packages that have a library of that name.
_MOST_CLASHES = 5


class SonameClash(NamedTuple):
    """A needed library, and a different one that another package loads under the same name."""

    link: Link
    intended: SharedObject
    other: SharedObject
    loaded_by: list[ImportFootprint]  # the packages whose import loads `other`
    lacking: list[str]  # the versions and symbols in use that `other` does not have


def cross_package_clashes(context: Context, graph: Graph) -> list[SonameClash]:
    """Return the clashes in which another package loads a different library under a needed name.

    A clash is left out if the other library has every symbol in use and the binary relies on no
    particular build. At most five are returned for each needed library, those with lacking symbols
    first.
    """
    clashes = [
        c for c in _all_clashes(context, graph) if c.lacking or _needs_that_build(context, c)
    ]
    reported: set[tuple[str, str]] = set()
    for alike in grouped(clashes, lambda clash: clash.intended.path).values():
        gravest = sorted(alike, key=lambda clash: not clash.lacking)[:_MOST_CLASHES]
        reported.update((clash.intended.path, clash.other.path) for clash in gravest)
    return [clash for clash in clashes if (clash.intended.path, clash.other.path) in reported]


def _all_clashes(context: Context, graph: Graph) -> Iterable[SonameClash]:
    """Return the name clashes with other packages' libraries, one for each pair of libraries.

    If several binaries need the library, one that would lack a symbol is preferred.
    """
    if not (neighbours := neighbours_of(context, graph)):
        return ()
    found: dict[tuple[str, str], SonameClash] = {}
    own = footprint_of(context, graph)
    for link in (*own.links, *own.opened):
        if not (intended := link.library) or not _can_be_displaced(context, link, intended):
            continue
        for neighbour in neighbours:
            for other in neighbour.libraries_by_name.get(link.name, ()):
                if not _conflicts_with(context, link, intended, other):
                    continue
                lacking = link.lacking_versions(other) or link.user.would_lose(intended, [other])
                key = intended.path, other.path
                known = found.setdefault(key, SonameClash(link, intended, other, [], lacking))
                if lacking and not known.lacking:
                    found[key] = known._replace(link=link, lacking=lacking)
                if not any(each is neighbour for each in known.loaded_by):
                    known.loaded_by.append(neighbour)
    return found.values()


def _can_be_displaced(context: Context, link: Link, intended: SharedObject) -> bool:
    """Could another package's library of the same name be loaded instead of `intended`?

    False if the name is or will be hashed, or if `intended` is not at hand to compare. Also False
    if `link.user` is checked as part of another package, whose report then has the clash.
    """
    if context.installation.is_judged_too(link.user):
        return False  # the clash is reported for the binary's own package
    # The hash in a name is that of the original file, so the same name means the same library.
    return not is_hashed(link.name) and intended.location not in (Location.COPY, Location.PROMISED)


def _conflicts_with(
    context: Context, link: Link, intended: SharedObject, other: SharedObject
) -> bool:
    """Is `other` a different build for the same CPU, and unsafe in place of `intended`?

    A variant for particular CPUs, as in glibc-hwcaps, conflicts with nothing.
    """
    if other.image.arch != intended.image.arch or _is_same_build(intended, other):
        return False
    if any(map(context.loader.variant_folder, (intended.path, other.path))):
        return False
    return not context.platform.serves_as_well(link, other)


def _is_same_build(one: SharedObject, other: SharedObject) -> bool:
    if one.same_code(other):
        return True
    # Without build IDs or hashes to compare, equal sizes and exports are taken to mean the same
    # build.
    can_tell = one.is_other_build_of(other) or (one.member.sha256 and other.member.sha256)
    are_alike = one.member.size == other.member.size and one.image.exports == other.image.exports
    return are_alike and not can_tell


def _needs_that_build(context: Context, clash: SonameClash) -> bool:
    """Does the binary rely on the exact build `clash.intended`, and not just on a compatible one?

    It is assumed to, unless that library may be updated at any time: one of this machine, or
    another package's in a shared prefix such as conda's.
    """
    if clash.intended.location is Location.SITE:
        return False
    # In a shared prefix, another package's library may be updated at any time, like the machine's.
    return not (clash.intended.location is Location.COMPANION and context.traits.shares_prefix)


def owner_label(library: SharedObject, default_owner: str) -> str:
    """Return a library's owner as a possessive for a message, such as "torch's" or "numpy's"."""
    if library.location is Location.SITE:
        return "this machine's"
    return f"{library.owner or default_owner}'s"
