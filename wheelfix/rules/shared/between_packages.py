"""For the rule on SONAMEs: libraries of two packages that answer to one name."""

from collections.abc import Iterator
from typing import NamedTuple

from wheelfix.model.footprint import ImportFootprint
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.names import without_hashes
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.walk.footprint import footprint_of, neighbours_of
from wheelfix.rules.shared.rule import grouped

# For one library. Otherwise a report would grow as the square of the packages that have its name.
_MOST_RIVALS = 5


class SonameClash(NamedTuple):
    link: Link
    meant: SharedObject
    rival: SharedObject
    bringers: list[ImportFootprint]  # the packages whose import loads the rival
    lacking: list[str]  # the versions and symbols that the package takes from the one it means


def rivalries(context: Context, graph: Graph) -> Iterator[SonameClash]:
    """One for each library that the package means, and each that may take its place."""
    if not (neighbours := neighbours_of(context, graph)):
        return
    found: dict[tuple[str, str], SonameClash] = {}
    own = footprint_of(context, graph)
    for link in (*own.links, *own.opened):
        if not (meant := link.library) or not _can_be_displaced(context, link, meant):
            continue
        for neighbour in neighbours:
            for rival in neighbour.answering.get(link.name, ()):
                if not _is_a_rival(context, link, meant, rival):
                    continue
                lacking = link.lacking_versions(rival) or link.user.would_lose(meant, [rival])
                key = meant.path, rival.path
                known = found.setdefault(key, SonameClash(link, meant, rival, [], lacking))
                if lacking and not known.lacking:
                    found[key] = known._replace(link=link, lacking=lacking)
                if not any(each is neighbour for each in known.bringers):
                    known.bringers.append(neighbour)
    real = [each for each in found.values() if each.lacking or _is_particular(context, each)]
    told: set[tuple[str, str]] = set()
    for alike in grouped(real, lambda each: each.meant.path).values():
        gravest = sorted(alike, key=lambda each: not each.lacking)[:_MOST_RIVALS]
        told.update((each.meant.path, each.rival.path) for each in gravest)
    yield from (each for each in real if (each.meant.path, each.rival.path) in told)


def _can_be_displaced(context: Context, link: Link, meant: SharedObject) -> bool:
    if context.installation.is_judged_too(link.user):
        return False  # its own package is told
    # A hash in a name is that of the original, so its namesake is a copy of the same library.
    is_hashed = without_hashes(link.name) != link.name
    return not is_hashed and meant.location not in (Location.COPY, Location.PROMISED)


def _is_a_rival(context: Context, link: Link, meant: SharedObject, other: SharedObject) -> bool:
    if other.image.arch != meant.image.arch or _is_the_same(meant, other):
        return False
    if any(map(context.loader.variant_folder, (meant.path, other.path))):
        return False
    return not context.platform.serves_as_well(link, other)


def _is_the_same(one: SharedObject, other: SharedObject) -> bool:
    if one.same_code(other):
        return True
    # Files that were read apart have no hashes to compare.
    can_tell = one.is_other_build_of(other) or (one.member.sha256 and other.member.sha256)
    are_alike = one.member.size == other.member.size and one.image.exports == other.image.exports
    return are_alike and not can_tell


def _is_particular(context: Context, rivalry: SonameClash) -> bool:
    """Was it built for that very library? One that takes the machine's is content with any."""
    if rivalry.meant.location is Location.SITE:
        return False
    # Nor does a prefix's common library promise any one build.
    return not (rivalry.meant.location is Location.COMPANION and context.traits.shares_prefix)


def holder_of(library: SharedObject, bringer: str) -> str:
    """As in "torch's"."""
    if library.location is Location.SITE:
        return "this machine's"
    return f"{library.owner or bringer}'s"
