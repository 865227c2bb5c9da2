"""Work out what a package brings into Python's process."""

from collections.abc import Sequence

from wheelfix.model.footprint import ImportFootprint
from wheelfix.model.graph import (
    Graph,
    Link,
    LoadGroup,
    Location,
    SharedObject,
    last_links_of,
    links_of,
)
from wheelfix.names import is_hashed, normalise_project
from wheelfix.resolving.context.context import Context


def footprint_of(context: Context, graph: Graph) -> ImportFootprint:
    """Return the libraries that importing the package loads, to check for clashes of names."""
    others = (k.library for k in graph.links if k.library and k.leads_to(Location.COMPANION))
    used_from_others = frozenset((normalise_project(each.owner), each.label) for each in others)
    imports = imports_of(context, graph)
    opened = _opened_by_copies(graph, imports)
    found = _footprint(context, context.contents.project, imports, opened)
    return found._replace(used_from_others=used_from_others)


def neighbours_of(context: Context, graph: Graph) -> list[ImportFootprint]:
    """Return the libraries that Python, and each other package in its process, would load.

    The package's own libraries may clash with those by name. Python's are included only if the
    environment's Python is known.
    """
    own = normalise_project(context.contents.project)
    others = [each for each in context.neighbours if normalise_project(each.project) != own]
    if graph.host:
        others.insert(0, footprint_of_python(context, graph.host))
    return others


def footprint_of_python(context: Context, start: LoadGroup) -> ImportFootprint:
    """Return the libraries that Python itself loads at start-up, by name, from `start`."""
    return _footprint(context, "Python", [start])._replace(is_always_first=True)


def imports_of(context: Context, graph: Graph) -> list[LoadGroup]:
    """Return the load groups of the binaries that Python itself loads, by import or ctypes.

    The groups of libraries that those binaries open with dlopen are left out.
    """
    groups = [group for group in graph.groups if not group.opener]
    if context.traits.libraries_are_public:
        return [group for group in groups if group.entry.is_module]
    if all(group.entry.is_library for group in groups):
        return groups
    # In a package with a module or a program, a library that nothing links to is taken for their
    # plugin. Python loads it only if the source names it.
    named = {call.name for _, call in context.contents.calls()}
    return [g for g in groups if g.entry.is_module or g.entry.file_name in named]


def _opened_by_copies(graph: Graph, imports: Sequence[LoadGroup]) -> list[Link]:
    """Return the dlopen links from bundled libraries with hashed names to others in the package.

    Only the processes that start at `imports` count. These links matter because the opened library
    keeps its plain name, and so can clash with another wheel's.
    """
    roots = {group.root for group in imports}
    return [
        link
        for link in graph.links
        if link.opened
        and link.leads_to(Location.PACKAGE)
        and link.requester.root.binary in roots
        and is_hashed(link.user.file_name)
    ]


def _footprint(
    context: Context, project: str, groups: Sequence[LoadGroup], opened: Sequence[Link] = ()
) -> ImportFootprint:
    links = {(link.user, link.name): link for link in (*links_of(groups), *last_links_of(groups))}
    libraries_by_name: dict[str, dict[SharedObject, None]] = {}
    for group in groups:
        for name in context.loader.names_for(group.entry, None):
            libraries_by_name.setdefault(name, {})[group.entry] = None
    for link in (*links.values(), *opened):
        # Leave out a copy, whose hashed name cannot clash, and a promised library, which cannot be
        # read to compare it.
        if (library := link.library) and library.location not in (Location.COPY, Location.PROMISED):
            for name in context.loader.names_for(library, link.name):
                libraries_by_name.setdefault(name, {})[library] = None
    as_lists = {name: list(libraries) for name, libraries in libraries_by_name.items()}
    return ImportFootprint(project, list(links.values()), as_lists, opened=opened)
