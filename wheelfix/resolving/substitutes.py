"""Site libraries that take the place of the system's old ones, or of bundled ones."""

import posixpath
from collections.abc import Iterable, Sequence
from itertools import chain

from wheelfix.model.binary import Role
from wheelfix.model.closure import reachable
from wheelfix.model.graph import Graph, Link, Location, Mapped, SharedObject
from wheelfix.model.report import Route
from wheelfix.names import matches_any, without_hashes
from wheelfix.resolving.context import Context
from wheelfix.resolving.lookup import Lookup
from wheelfix.resolving.walk import walk
from wheelfix.settings.libraries import LibraryRole


def walk_with_substitutes(context: Context) -> Graph:
    graph = walk(context)
    substitutes = {}
    for bundled in bundled_in(graph):
        is_wanted = is_chosen(context, bundled, context.options.use_system)
        if is_wanted and (found := site_library_for(context, graph, bundled)):
            substitutes[bundled] = found
    droppable = _bundled_below(context, graph, substitutes)
    if substitutes:
        graph = walk(context, substitutes, droppable)
    if upgrades := _upgrades(context, graph):
        graph = walk(context, substitutes | upgrades, droppable)
    return graph


def bundled_in(graph: Graph) -> list[SharedObject]:
    return list(filter(_is_bundled, (*graph.binaries, *graph.dropped)))


def _is_bundled(binary: SharedObject) -> bool:
    """Did a repair tool copy it in?"""
    if binary.location is not Location.PACKAGE or binary.image.role is not Role.LIBRARY:
        return False
    return _is_hashed(binary) or posixpath.basename(binary.directory).endswith("libs")


def _is_hashed(binary: SharedObject) -> bool:
    return without_hashes(binary.file_name) != binary.file_name


def is_chosen(context: Context, bundled: SharedObject, globs: Sequence[str]) -> bool:
    originals = context.naming.original_names(bundled.file_name)
    stems = (bundled.file_name.partition(".")[0], originals[0].partition(".")[0])
    return any(matches_any(name, globs) for name in (*originals, *stems))


def site_library_for(context: Context, graph: Graph, bundled: SharedObject) -> Mapped | None:
    """The first that fits every user. Failing that the first at all, so as to say what it lacks."""
    candidates = _site_libraries_like(context, bundled)
    uses = [link for link in graph.links if bundled in (link.library, link.replaced)]
    for candidate in candidates:
        if all(link.could_swap(bundled, candidate.binary) for link in uses):
            return candidate
        if candidate.directory in (*context.added_paths, *context.search_order.asked):
            return candidate  # the user pointed at this one, so no other will do
    return candidates[0] if candidates else None


def _site_libraries_like(context: Context, bundled: SharedObject) -> list[Mapped]:
    found: list[Mapped] = []
    for name in context.naming.original_names(bundled.file_name):
        lookup = Lookup(context, name, Mapped(bundled))
        if added := lookup.in_added_path():
            found.append(added.library)
        found += lookup.on_machine()
    # Where a library is matters more than how fully its file name spells the version.
    places = (*context.added_paths, *context.search_order.offered)
    found.sort(key=lambda c: (*places, c.directory).index(c.directory))
    return [_by_soname(context, c) for c in found if c.binary.location is Location.SITE]


def _by_soname(context: Context, found: Mapped) -> Mapped:
    """The SONAME link survives the site's minor upgrades."""
    path = f"{found.directory}/{found.binary.image.linkage.name}"
    return Mapped(found.binary, path) if context.tree.resolve(path) == found.binary.path else found


def _bundled_below(
    context: Context, graph: Graph, tops: Iterable[SharedObject]
) -> set[SharedObject]:
    below: dict[SharedObject, list[SharedObject]] = {}
    for link in graph.links:
        if not (library := link.library) or not _is_bundled(library):
            continue
        # One that was spared its hash may be opened by that name, from anywhere.
        if _is_hashed(library) or not context.naming.hashes_copies:
            below.setdefault(link.user, []).append(library)
    return reachable(tops, lambda binary: below.get(binary, ()))


def _upgrades(context: Context, graph: Graph) -> dict[SharedObject, Mapped]:
    """A process holds one library of a name, so where one user needs a newer one, all get it."""
    upgrades = {}
    for old, users in _users_of_system_libraries(graph).items():
        name = users[0].name
        # The C library must match the dynamic loader, which no search path can change.
        if context.has_role(name, LibraryRole.LIBC):
            continue
        by_that_name = [link for link in graph.links if link.name == name]
        needy = [link for link in (*users, *by_that_name) if link.lacking_versions(old)]
        if needy and (newer := _new_enough(context, name, needy, by_that_name)):
            upgrades[old] = newer
    return upgrades


def _users_of_system_libraries(graph: Graph) -> dict[SharedObject, list[Link]]:
    from_system = {link.library for link in graph.every_link if link.route is Route.SYSTEM}
    users: dict[SharedObject, list[Link]] = {}
    for link in graph.every_link:
        if link.library and link.library in from_system:
            users.setdefault(link.library, []).append(link)
    return users


def _new_enough(
    context: Context, name: str, needy: list[Link], by_that_name: list[Link]
) -> Mapped | None:
    on_machine = Lookup(context, name, needy[0].requester).on_machine()
    in_use = (link.provider for link in by_that_name if link.leads_to(Location.SITE))
    for found in chain(on_machine, filter(None, in_use)):
        if not any(link.lacking_versions(found.binary) for link in needy):
            return found
    return None
