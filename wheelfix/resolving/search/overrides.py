"""Check whether the file that the loader finds for a needed library is the intended one."""

from wheelfix.model.graph import Candidate, Link, Location, Supplier
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup


def reconsider(context: Context, link: Link) -> Link:
    """Return `link`, whose library the loader found, with any `candidate` or `exemption` added.

    The link gets a `candidate` if another build, as from --lib-path, should replace the one found.
    A library that is found only by an inherited search path, or because it is already loaded, gets
    an `exemption` if it is excluded or the system's library would do.
    """
    assert link.found
    way = link.found.way
    if way.by_luck:
        exemption = _exemption_for_luck(context, link)
        return link._replace(exemption=exemption) if exemption else link
    better = None
    if way is Route.SYSTEM and not context.platform.provides(link.name):
        better = _instead_of_system_library(context, link)
    elif way is Route.OWN and context.sees_this_machine:
        better = _instead_of_build_directory(context, link)
    return link._replace(candidate=better) if better else link


def _exemption_for_luck(context: Context, link: Link) -> Route | None:
    """Return why a library that is found only through another binary needs no repair, or None.

    The reason is `Route.EXCLUDED`, or `Route.SYSTEM` if the system's library would do.
    """
    if context.is_excluded(link.name):
        return Route.EXCLUDED
    if link.shadowed or not link.leads_to(Location.SITE):
        return None
    return Route.SYSTEM if _system_would_do(context, link) else None


def _system_would_do(context: Context, link: Link) -> bool:
    if not context.sees_this_machine:
        return context.platform.provides(link.name)
    return context.is_met_by_the_system(link)


def _instead_of_system_library(context: Context, link: Link) -> Candidate | None:
    """Return a library to use instead of the one found in the system's directories, or None.

    For a binary that will be in the repaired package, it comes from an installed package,
    --add-rpath, or a directory that the user offered, as by --lib-path. For a binary that stays on
    this machine, outside the system's directories, it comes from `_from_named_directories`.
    """
    old = link.library
    assert old
    if not link.user.shipped:
        in_system = link.requester.directory in context.search_order.system
        if context.sees_this_machine and not in_system:
            return _from_named_directories(context, link, by_environment=True)
        return None
    lookup = Lookup(context, link.name, link.requester)
    if installed := lookup.installed():
        return Candidate(installed, Supplier.INSTALLATION, replaces=old)
    better = lookup.in_added_path()
    if not better and (offered := lookup.offered()):
        better = Candidate(offered, Supplier.THIS_MACHINE)
    if not better or better.library.binary.path == old.path:
        return None
    return better._replace(replaces=old)


def _instead_of_build_directory(context: Context, link: Link) -> Candidate | None:
    """Return a replacement for a library found by an absolute search path left from the build.

    It comes from `_from_named_directories`. Return None if there is none, or if the library was
    found in another way.
    """
    if not link.user.shipped or not link.leads_to(Location.SITE):
        return None
    entry = link.last_attempt.entry
    left_by_the_build = entry.startswith("/") and not context.asked_for(entry)
    if not left_by_the_build or context.platform.provides(link.name):
        return None
    by_environment = not context.loader.inherits(link.user)
    return _from_named_directories(context, link, by_environment)


def _from_named_directories(context: Context, link: Link, by_environment: bool) -> Candidate | None:
    """Return another build of the link's library from --lib-path, if it has the needed symbols.

    With `by_environment`, variables such as LD_LIBRARY_PATH are searched too, for a wheel.
    """
    directories = context.search_order.asked
    if by_environment and context.contents.site_packages:
        directories += context.search_order.library_path
    old = link.library
    assert old
    found = next(Lookup(context, link.name, link.requester).found_in(directories), None)
    if found and found.binary.path != old.path and link.could_swap(old, found.binary):
        return Candidate(found, Supplier.THIS_MACHINE, replaces=old)
    return None
