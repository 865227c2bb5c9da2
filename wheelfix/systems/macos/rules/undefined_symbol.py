"""On macOS a symbol names its library. Only that, or what it re-exports, may define it."""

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
    links = {(link.user, link.name): link for link in graph.links}
    for link in links.values():
        if not link.user.shipped or link.weak or not (library := link.meant):
            continue
        asked = link.user.image.imports_by_library.get(link.name, [])
        if symbols := asked and _undefined(asked, library, links):
            problem = (
                f"uses {listing(s.name for s in symbols)}, which {library.label} does not define"
            )
            remedy = "Point --lib-path at the library that it was linked with."
            yield RULE.error(link.user, problem, remedy, subject=symbols[0].name)


def _undefined(symbols: list[Import], library: SharedObject, links: _Links) -> list[Import]:
    family: list[SharedObject | None] = [library]
    for member in reachable(family, lambda member: _reexported(member, links)):
        if member is None or not _has_known_symbols(member):
            return []  # it may define anything
        symbols = member.image.leaves_undefined(symbols)
    return symbols


def _reexported(library: SharedObject | None, links: _Links) -> Iterator[SharedObject | None]:
    """None stands for one that is not at hand."""
    if library and isinstance(library.image, MachOImage):
        for name in library.image.reexported:
            link = links.get((library, name))
            yield link.library if link else None


def _has_known_symbols(library: SharedObject) -> bool:
    """Not if it cannot be read, or was stripped of its symbol table."""
    image = library.image
    return isinstance(image, MachOImage) and bool(image.exports or image.reexported)
