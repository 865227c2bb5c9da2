"""Undefined symbols on Windows, where each import names the DLL that must define or forward it."""

from collections.abc import Iterator

from wheelfix.formats.pe.image import PeImage
from wheelfix.grouping import grouped
from wheelfix.model.binary import Import
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.model.report import Route
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules import missing_library
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import error_if
from wheelfix.rules.undefined_symbol import RULE
from wheelfix.systems.windows.loader import is_guessed

_Links = dict[tuple[SharedObject, str], Link]
_MOST_FORWARDS = 32


@RULE.check(topics.SYMBOLS)
def imported_symbols(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report the symbols that a binary imports from a DLL which does not define them."""
    links = {(link.user, link.name): link for link in graph.links if not link.opened}
    for user in graph.shipped:
        for name, symbols in user.image.imports_by_library.items():
            link = links.get((user, name))
            if link and link.intended and isinstance(link.intended.image, PeImage):
                ends = [(symbol, _dead_end(symbol, link, links)) for symbol in symbols]
                for end, alike in grouped(ends, lambda pair: pair[1] and pair[1].name).items():
                    if end:
                        yield _describe(link, alike[0][1] or link, [s.name for s, _ in alike])


def _dead_end(symbol: Import, link: Link, links: _Links) -> Link | None:
    """Follow a symbol through forwarded exports, and return the dependency whose DLL lacks it.

    A forward's target DLL that is missing is returned too. Return None if the symbol is defined, or
    if a DLL on the way cannot be read.
    """
    for _ in range(_MOST_FORWARDS):
        library = link.intended
        if link.route is Route.ABSENT:
            return link
        if not library or not isinstance(library.image, PeImage):
            return None  # it cannot be read, and may define anything
        if not library.image.defines(symbol):
            return link
        target = library.image.forwards.get(symbol.name)
        if not target or (library, target.library) not in links:
            return None
        symbol, link = target, links[library, target.library]
    return link


def _describe(link: Link, end: Link, symbols: list[str]) -> Proposal:
    user, uses = link.user, f"uses {listing(symbols)}"
    # A delay-load is only a warning, since the caller may test for the function before calling it.
    severity = error_if(link.name not in user.image.deferred and not is_guessed(link))
    if not end.intended:
        problem = (
            f"{uses}, which {end.user.label} forwards to {end.name}. That is nowhere to be found"
        )
        remedy = "Name its directory with --lib-path."
        return missing_library.RULE.found(severity, user, problem, remedy, subject=end.name)
    by_way = "" if end is link else f", by way of {link.name},"
    problem = f"{uses}{by_way or ','} which {end.intended.label} does not define"
    remedy = "Point --lib-path at the DLL that it was linked with."
    return RULE.found(severity, user, problem, remedy, subject=symbols[0])
