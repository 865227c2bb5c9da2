"""Find newer builds on this machine of system libraries that lack a needed symbol or version."""

from collections.abc import Iterator

from wheelfix.grouping import grouped
from wheelfix.model.binary import Import
from wheelfix.model.graph import Graph, Link, Loaded, Location, SharedObject
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.settings.libraries import LibraryRole


def upgrades(context: Context, graph: Graph) -> dict[SharedObject, Loaded]:
    """Map each system library that lacks a needed symbol or version to a build here that has it.

    A process holds one library of a name, so where one binary needs the other build, all get it. A
    library is left out if this machine has no such build, or if it is the C library.
    """
    found = {}
    by_name = grouped(graph.links, lambda link: link.name)
    for old, users in _users_of_system_libraries(graph).items():
        # The C library must match the dynamic loader, which no search path can change.
        if context.has_role(users[0].name, LibraryRole.LIBC):
            continue
        if newer := _upgrade(context, graph, old, users, by_name.get(users[0].name, [])):
            found[old] = newer
    return found


def _users_of_system_libraries(graph: Graph) -> dict[SharedObject, list[Link]]:
    from_system = {link.library for link in graph.every_link if link.route is Route.SYSTEM}
    users: dict[SharedObject, list[Link]] = {}
    for link in graph.every_link:
        if link.library and link.library in from_system:
            users.setdefault(link.library, []).append(link)
    return users


def _upgrade(
    context: Context, graph: Graph, old: SharedObject, users: list[Link], by_that_name: list[Link]
) -> Loaded | None:
    """Return a build on this machine that has what the system library `old` lacks, or None.

    `users` are the links that lead to `old`. `by_that_name` are all the links that ask for its
    name, wherever they lead.
    """
    name = users[0].name
    unsatisfied = [link for link in (*users, *by_that_name) if link.lacking_versions(old)]
    # With no symbol version lacking, go on only for a library on the policy's system list. For any
    # other, `reconsider` has already preferred a build that the user offered to the system's.
    if not unsatisfied and not context.platform.provides(name):
        return None
    for other in _other_builds(context, old, (unsatisfied or users)[0], by_that_name):
        if any(link.lacking_versions(other.binary) for link in (*users, *unsatisfied)):
            continue
        if unsatisfied or _defines_what_nothing_else_does(graph, old, other.binary):
            return other
    return None


def _other_builds(
    context: Context, old: SharedObject, need: Link, by_that_name: list[Link]
) -> Iterator[Loaded]:
    lookup = Lookup(context, need.name, need.requester)
    if (added := lookup.in_added_path()) and added.library.binary is not old:
        yield added.library
    yield from (found for found in lookup.on_machine() if found.binary is not old)
    for link in by_that_name:
        if link.provider and link.leads_to(Location.SITE) and link.library is not old:
            yield link.provider
        elif link.shadowed and link.shadowed.location is Location.SITE:
            # A library of the site was built with this one, and finds the system's loaded first.
            yield Loaded(link.shadowed, context.tree.tidy(link.last_attempt.path))


def _defines_what_nothing_else_does(graph: Graph, old: SharedObject, new: SharedObject) -> bool:
    """Return whether `new` defines a symbol that some load group with `old` leaves undefined.

    This catches imported symbols that have no version to check. They arise where a binary took part
    of a newer runtime from a static archive. That code may have been in a bundled library, and is
    gone once --use-system drops the library.
    """
    gained = new.image.exports.keys() - old.image.exports.keys()
    if not any(binary.image.import_names & gained for binary in graph.binaries):
        return False
    for group in graph.groups:
        if old not in group.scope:
            continue
        names = {name for user in group.scope for name in user.image.import_names & gained}
        loose = [Import(name) for name in names]
        for binary in group.scope:
            loose = binary.image.leaves_undefined(loose)
        if any(map(new.image.defines, loose)):
            return True
    return False
