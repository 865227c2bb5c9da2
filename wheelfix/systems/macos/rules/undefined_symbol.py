"""Undefined symbols on macOS, where each import names the library that must define it."""

from collections.abc import Iterator

from wheelfix.formats.macho.image import MachOImage
from wheelfix.model.binary import Import
from wheelfix.model.closure import reachable
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.undefined_symbol import RULE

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
        if symbols := asked and _undefined(asked, library, links):
            problem = (
                f"uses {listing(s.name for s in symbols)}, which {library.label} does not define"
            )
            remedy = "Point --lib-path at the library that it was linked with."
            yield RULE.error(link.user, problem, remedy, subject=symbols[0].name)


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
