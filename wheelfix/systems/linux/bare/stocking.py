"""Choose which of this machine's libraries and programs a bare root gets."""

import os
import shutil
from collections.abc import Iterator

from wheelfix.model.graph import Graph, Location
from wheelfix.model.trial import LEFT_TO_THE_USER
from wheelfix.resolving.context import Context
from wheelfix.settings.libraries import LibraryRole
from wheelfix.systems.linux.bare.root import LIBRARIES, Root
from wheelfix.systems.linux.bare.shelves import Shelves

_TOOLS = "sh env cat cp cmp grep ls mkdir mv rm sed sleep touch true uname"


def add_libraries(root: Root, context: Context, graph: Graph, shelves: Shelves) -> None:
    root.add_libraries(shelves, dict(_the_users_libraries(context, graph, shelves)))
    _add_what_stays_outside(root, graph, shelves)


def shell_and_tools() -> dict[str, str]:
    found = {name: shutil.which(name, path=os.defpath) for name in _TOOLS.split()}
    return {name: path for name, path in found.items() if path}


def _the_users_libraries(
    context: Context, graph: Graph, shelves: Shelves
) -> Iterator[tuple[str, str]]:
    """Those that the tag promises, and those that the package leaves to the user."""
    left = [link.name for link in graph.links if link.route in LEFT_TO_THE_USER]
    for name in dict.fromkeys((*left, *context.installation.record.excluded, *shelves.names())):
        is_promised = context.platform.provides(name) or context.has_role(name, LibraryRole.LIBC)
        is_left = name in left or context.is_excluded(name) or context.is_driver(name)
        if (is_promised or is_left) and "/" not in name and (path := shelves.find(name)):
            yield name, path


def _add_what_stays_outside(root: Root, graph: Graph, shelves: Shelves) -> None:
    """The libraries of --add-rpath and of a site, each at its own path."""
    outside = {}
    for link in graph.links:
        is_outside = link.leads_to(Location.SITE) or link.leads_to(Location.PROMISED)
        if is_outside and link.provider and not link.route.fails and link.name not in root.public:
            outside[link.name] = link.provider.path
    for name, path in outside.items():
        if not (real := shelves.real(path)) or not os.path.isfile(real):
            continue
        root.put(real, path)
        root.public[name] = real
        for needed, source in shelves.closure([real]).items():
            if needed not in root.public and needed not in outside and "/" not in needed:
                root.put(source, f"{LIBRARIES}/{needed}")
