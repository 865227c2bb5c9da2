"""Use this machine's libraries in place of bundled ones, or of the system's outdated ones."""

import posixpath
from collections.abc import Iterable, Sequence

from wheelfix.model.graph import Graph, Link, Loaded, Location, SharedObject
from wheelfix.names import is_hashed, matches_any
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.resolving.site.optional_parts import with_optional_parts
from wheelfix.resolving.site.upgrades import upgrades
from wheelfix.resolving.walk.walk import walk


def walk_with_substitutes(context: Context) -> Graph:
    """Return the package's dependency graph, with this machine's libraries swapped in.

    A library of this machine replaces each bundled one that --use-system names. A newer build
    replaces each system library that lacks a symbol or version which some binary needs. The graph's
    `optional_parts` lists the entry points that lack a library, but that the wheel works without.
    """
    graph = walk(context)
    substitutes = {}
    for bundled in bundled_in(graph):
        is_wanted = is_chosen(context, bundled, context.options.use_system)
        if is_wanted and (found := site_library_for(context, graph, bundled)):
            substitutes[bundled] = found
    droppable = _bundled_below(context, graph, substitutes)
    if substitutes:
        graph = walk(context, substitutes, droppable)
    if newer := upgrades(context, graph):
        graph = walk(context, substitutes | newer, droppable)
    return with_optional_parts(context, graph)


def bundled_in(graph: Graph) -> list[SharedObject]:
    """Return the package's libraries that a repair tool seems to have copied in.

    They have a hashed name or lie in a *libs folder. Those that --use-system drops are included.
    """
    return list(filter(_is_bundled, (*graph.binaries, *graph.dropped)))


def _is_bundled(binary: SharedObject) -> bool:
    """Return whether it is a library of the package with a hashed name, or in a *libs folder."""
    if not binary.in_package or not binary.is_library:
        return False
    return is_hashed(binary.file_name) or posixpath.basename(binary.directory).endswith("libs")


def is_chosen(context: Context, bundled: SharedObject, globs: Sequence[str]) -> bool:
    """Return whether one of `globs`, as from --use-system, matches a bundled library.

    They are matched against its name without the hash, and against its name up to the first dot.
    """
    originals = context.naming.original_names(bundled.file_name)
    stems = (bundled.file_name.partition(".")[0], originals[0].partition(".")[0])
    return any(matches_any(name, globs) for name in (*originals, *stems))


def site_library_for(context: Context, graph: Graph, bundled: SharedObject) -> Loaded | None:
    """Return the library on this machine to use in place of a bundled one; None if there is none.

    That is the first match which defines all the symbols that are used, or which is in a --lib-path
    or --add-rpath directory. If no match qualifies, the first is returned anyway, so that a report
    can say what it lacks.
    """
    candidates = _site_libraries_like(context, bundled)
    uses = [link for link in graph.links if bundled in (link.library, link.replaced)]
    for candidate in candidates:
        if all(link.could_swap(bundled, candidate.binary) for link in uses):
            return candidate
        if candidate.directory in (*context.added_paths, *context.search_order.asked):
            return candidate  # the user pointed at this one, so no other will do
    return candidates[0] if candidates else None


def _site_libraries_like(context: Context, bundled: SharedObject) -> list[Loaded]:
    found: list[Loaded] = []
    for name in context.naming.original_names(bundled.file_name):
        lookup = Lookup(context, name, Loaded(bundled))
        if added := lookup.in_added_path():
            found.append(added.library)
        found += lookup.on_machine()
    # Order by directory, with those that the user named first. That matters more than how fully a
    # file's name spells the version.
    places = (*context.added_paths, *context.search_order.offered)
    found.sort(key=lambda c: (*places, c.directory).index(c.directory))
    return [_by_soname(context, c) for c in found if c.binary.location is Location.SITE]


def _by_soname(context: Context, found: Loaded) -> Loaded:
    """Return the library under the path of its SONAME symlink, or unchanged if it has none.

    That path survives minor upgrades.
    """
    path = f"{found.directory}/{found.binary.image.linkage.name}"
    return Loaded(found.binary, path) if context.tree.resolve(path) == found.binary.path else found


def _bundled_below(
    context: Context, graph: Graph, tops: Iterable[SharedObject]
) -> set[SharedObject]:
    """Return `tops` and the bundled libraries that they load, which may be dropped with them."""

    def is_droppable(link: Link) -> bool:
        if not (library := link.library) or not _is_bundled(library):
            return False
        # A library that was left without a hash may be opened by its name, from anywhere.
        return is_hashed(library.file_name) or not context.naming.hashes_copies

    return graph.reached_from(tops, is_droppable)
