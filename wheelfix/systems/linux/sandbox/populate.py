"""Choose which of this machine's libraries and programs the sandbox of --test gets."""

import os
import shutil
from collections.abc import Iterator

from wheelfix.model.graph import Graph, Location
from wheelfix.model.load_test import LEFT_TO_THE_USER
from wheelfix.resolving.context.context import Context
from wheelfix.settings.libraries import LibraryRole
from wheelfix.systems.linux.sandbox.library_dirs import LibraryDirs
from wheelfix.systems.linux.sandbox.root import LIBRARIES, Root

_TOOLS = "sh env cat cp cmp grep ls mkdir mv rm sed sleep touch true uname"


def add_libraries(root: Root, context: Context, graph: Graph, library_dirs: LibraryDirs) -> None:
    """Copy into the --test sandbox the libraries that a user's machine is expected to have."""
    root.add_libraries(library_dirs, dict(_the_users_libraries(context, graph, library_dirs)))
    root.add_locales(library_dirs)
    _add_what_stays_outside(root, graph, library_dirs)


def add_drivers(root: Root, context: Context, libc: str) -> None:
    """Copy into the --test sandbox the driver libraries of this machine that it still lacks.

    A driver must match the running kernel, even with --test-root. It opens its other parts by name,
    and may be in a folder that only LD_LIBRARY_PATH lists.
    """
    offered = context.search_order.offered
    here = LibraryDirs("", context.system.archs[0], libc, offered)
    names = (name for name in here.names(offered) if context.is_driver(name))
    found = {name: here.find(name) for name in names if name not in root.public}
    root.add_libraries(here, {name: path for name, path in found.items() if path})


def shell_and_tools() -> dict[str, str]:
    """Return this machine's shell and basic commands, for --test-command, as paths by name."""
    found = {name: shutil.which(name, path=os.defpath) for name in _TOOLS.split()}
    return {name: path for name, path in found.items() if path}


def _the_users_libraries(
    context: Context, graph: Graph, library_dirs: LibraryDirs
) -> Iterator[tuple[str, str]]:
    """Yield (name, path here) for each library that a user's machine is expected to have.

    Those are libc's, the ones that the tag promises, drivers, and the excluded ones.
    """
    left = [link.name for link in graph.links if link.route in LEFT_TO_THE_USER]
    names = (*left, *context.installation.record.excluded, *library_dirs.names())
    for name in dict.fromkeys(names):
        is_promised = context.platform.provides(name) or context.has_role(name, LibraryRole.LIBC)
        is_left = name in left or context.is_excluded(name) or context.is_driver(name)
        if (is_promised or is_left) and "/" not in name and (path := library_dirs.find(name)):
            yield name, path


def _add_what_stays_outside(root: Root, graph: Graph, library_dirs: LibraryDirs) -> None:
    """Copy into the --test sandbox the libraries that the package loads from this machine.

    Those are the ones that --add-rpath or the `local` policy leads to. Each keeps its path.
    """
    outside = {}
    for link in graph.links:
        is_outside = link.leads_to(Location.SITE) or link.leads_to(Location.PROMISED)
        if is_outside and link.provider and not link.route.fails and link.name not in root.public:
            outside[link.name] = link.provider.path
    for name, path in outside.items():
        if not (real := library_dirs.real(path)) or not os.path.isfile(real):
            continue
        root.put(real, path)
        root.public[name] = real
        for needed, source in library_dirs.closure([real]).items():
            if needed not in root.public and needed not in outside and "/" not in needed:
                root.put(source, f"{LIBRARIES}/{needed}")
