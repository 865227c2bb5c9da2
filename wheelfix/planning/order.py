"""Put fixes in an order that depends on the package alone, and not on that of the findings."""

from collections.abc import Iterable

from wheelfix.model.fixes import (
    AddSearchPaths,
    Bind,
    Fix,
    Preload,
    Redirect,
    Retag,
    Ship,
    ShipFiles,
    Symlink,
)
from wheelfix.model.graph import Graph


def in_canonical_order(fixes: Iterable[Fix], graph: Graph) -> list[Fix]:
    """Return the fixes sorted by kind, and within a kind by what they apply to.

    The repaired package then does not depend on the order in which the rules reported.
    """
    positions = {(k.requester, k.name, k.opened): n for n, k in enumerate(graph.links)}
    included = list(graph.included.values())

    def key(fix: Fix) -> tuple[object, ...]:
        """Return the sort key of a fix among those of its kind."""
        if isinstance(fix, Bind):
            # New search paths follow the order of the binary's needed libraries. Those for dlopen,
            # for another library to inherit, and for --add-needed come after.
            link = fix.link
            position = positions[link.requester, link.name, link.opened]
            return link.added, fix.ancestor is not None, link.opened, position
        if isinstance(fix, Ship):
            return (included.index(fix.library),)
        if isinstance(fix, ShipFiles):
            return fix.shipment.setting
        if isinstance(fix, Preload):
            return fix.name, fix.sites
        if isinstance(fix, Redirect):
            return fix.name, fix.site
        if isinstance(fix, AddSearchPaths):
            return fix.holder.path, fix.directories
        if isinstance(fix, Symlink):
            return fix.path, fix.target
        if isinstance(fix, Retag):
            return fix.platforms
        return ()  # the other kinds have the same effect in any order

    return sorted(fixes, key=lambda fix: (type(fix).__name__, key(fix)))
