"""Undefined symbols on macOS, where an import names its library or is looked up in all."""

from collections.abc import Iterator

from wheelfix.formats.macho.image import MachOImage, macho
from wheelfix.model.binary import Import
from wheelfix.model.closure import reachable
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.undefined_symbol import RULE
from wheelfix.systems.macos.flat_lookups import FlatLookups
from wheelfix.systems.macos.symbols import in_every_process

_Links = dict[tuple[SharedObject, str], Link]


@RULE.check(topics.SYMBOLS)
def two_level_symbols(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report the symbols that a binary takes from a library which does not define them.

    Weakly linked libraries are skipped, as are those whose exports are unknown.
    """
    links = {(link.user, link.name): link for link in graph.links}
    for link in links.values():
        if not link.user.shipped or link.weak or not (library := link.intended):
            continue
        asked = link.user.image.imports_by_library.get(link.name, [])
        symbols = asked and _undefined(asked, library, links)
        if symbols := [s for s in symbols if not _is_coalesced(graph, link.user, s.name)]:
            problem = (
                f"uses {listing(s.name for s in symbols)}, which {library.label} does not define"
            )
            remedy = "Point --lib-path at the library that it was linked with."
            yield RULE.error(link.user, problem, remedy, subject=symbols[0].name)


@RULE.check(topics.SYMBOLS)
def flat_lookups(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report the symbols that name no library, and that nothing in the process defines."""
    lookups = FlatLookups(context, graph)
    if unmet := list(lookups.unmet()):
        from wheelfix.systems.macos.unmet_lookups import UnmetLookups

        yield from UnmetLookups(context, graph, lookups).findings(unmet)


def _is_coalesced(graph: Graph, user: SharedObject, name: str) -> bool:
    """Does dyld take the symbol from any image, and does one that `user` loads define it?"""
    if name not in macho(user).coalesced:
        return False
    loaded = graph.reached_from([user], lambda link: not link.opened)
    return in_every_process(name) or any(name in each.image.exports for each in loaded)


def _undefined(symbols: list[Import], library: SharedObject, links: _Links) -> list[Import]:
    """Return the symbols that neither the library nor any library that it re-exports defines.

    Return [] if the exports of any of those libraries are unknown, since it may define them all.
    """
    family: list[SharedObject | None] = [library]
    for member in reachable(family, lambda member: _reexported(member, links)):
        if member is None or not _has_known_symbols(member):
            return []  # a library with unknown exports may define anything
        symbols = member.image.leaves_undefined(symbols)
    return symbols


def _reexported(library: SharedObject | None, links: _Links) -> Iterator[SharedObject | None]:
    """Yield the libraries that this one re-exports, with None for each that was not found."""
    if library and isinstance(library.image, MachOImage):
        for name in library.image.reexported:
            link = links.get((library, name))
            yield link.library if link else None


def _has_known_symbols(library: SharedObject) -> bool:
    """Are the library's exports known? They are not if it is unread or has no symbol table."""
    image = library.image
    return isinstance(image, MachOImage) and bool(image.exports or image.reexported)
