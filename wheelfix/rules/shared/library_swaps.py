"""List the bundled libraries that --use-system swaps for this machine's, and those that stay."""

import glob
from collections.abc import Iterator
from typing import NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.site.substitutes import bundled_in, is_chosen
from wheelfix.rules.shared.advice import option

KEEP_OR_UPGRADE = "Point --lib-path at a newer build, or keep the bundled library."


class Swap(NamedTuple):
    """A bundled library, and this machine's library that --use-system replaces it with."""

    bundled: SharedObject
    site: SharedObject
    links: list[Link]  # the links to the bundled library

    def lost_symbols(self, graph: Graph, link: Link) -> list[str]:
        """Return the symbols that the binary `link.user` would lose by the swap.

        These are the ones that it takes from the bundled library, and that neither the replacement
        nor that one's dependencies define.
        """
        loaded = graph.reached_from([self.site], lambda each: not each.opened)
        return link.user.would_lose(self.bundled, loaded)


class KeptLibrary(NamedTuple):
    """A bundled library that stays in the package, since none of this machine's replaces it."""

    library: SharedObject
    names: list[str]  # the names that the site's build may have, the fullest first
    was_chosen: bool  # --use-system names it, but the site has no build of it
    beside: str  # the name by which a site library loads the site's build as well; else ""

    @property
    def option(self) -> str:
        """The --use-system option that would swap this library."""
        return option("--use-system", glob.escape(self.names[0].partition(".")[0]) + ".*")


def swaps(graph: Graph) -> Iterator[Swap]:
    """Yield each bundled library that --use-system replaces, with its replacement and its uses."""
    swapped = (link for link in graph.links if link.route is Route.SWAPPED)
    for bundled, links in grouped(swapped, lambda link: link.replaced).items():
        site = links[0].library
        assert bundled and site
        yield Swap(bundled, site, links)


def kept_libraries(context: Context, graph: Graph) -> Iterator[KeptLibrary]:
    """Yield the bundled libraries that stay in a package that is repaired for this machine."""
    if not context.sees_this_machine:
        return
    from_site = {link.name for link in graph.links if link.user.location is Location.SITE}
    for library in bundled_in(graph):
        if library in graph.dropped:
            continue
        names = context.naming.original_names(library.file_name)
        is_renamed = names[0] != library.file_name
        beside = min(from_site.intersection(names), default="") if is_renamed else ""
        was_chosen = is_chosen(context, library, context.options.use_system)
        yield KeptLibrary(library, names, was_chosen, beside)
