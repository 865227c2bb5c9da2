"""A need that the loader does meet: is that the library which is meant?"""

from wheelfix.model.graph import Candidate, Link, Location, Supply
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup


def reconsider(context: Context, link: Link) -> Link:
    """The link, with a better candidate or an excuse if there is one."""
    assert link.found
    way = link.found.way
    if way.by_luck:
        excuse = _excuse_for_luck(context, link)
        return link._replace(excuse=excuse) if excuse else link
    better = None
    if way is Route.SYSTEM and not context.platform.provides(link.name):
        better = _over_the_systems(context, link)
    elif way is Route.OWN and context.sees_this_machine:
        better = _over_the_builds(context, link)
    return link._replace(candidate=better) if better else link


def _excuse_for_luck(context: Context, link: Link) -> Route | None:
    """Why it does no harm that a library is found only through another binary."""
    if context.is_excluded(link.name):
        return Route.EXCLUDED
    if link.shadowed or not link.leads_to(Location.SITE):
        return None
    return Route.SYSTEM if _system_would_do(context, link) else None


def _system_would_do(context: Context, link: Link) -> bool:
    if not context.sees_this_machine:
        return context.platform.provides(link.name)
    found = context.in_system_directories(link.name, link.user.image.arch)
    return found is not None and not link.lacking_versions(found.binary)


def _over_the_systems(context: Context, link: Link) -> Candidate | None:
    """The system has a library of this name, but the binary was built with another."""
    old = link.library
    assert old
    if not link.user.shipped:
        in_system = link.requester.directory in context.search_order.system
        if context.sees_this_machine and not in_system:
            return _from_the_user(context, link, by_environment=True)
        return None
    lookup = Lookup(context, link.name, link.requester)
    if installed := lookup.installed():
        return Candidate(installed, Supply.INSTALLATION, replaces=old)
    better = lookup.in_added_path()
    if not better and (offered := lookup.offered()):
        better = Candidate(offered, Supply.THIS_MACHINE)
    if not better or better.library.binary.path == old.path:
        return None
    return better._replace(replaces=old)


def _over_the_builds(context: Context, link: Link) -> Candidate | None:
    """A directory that the build wrote down gives way to the one that the site means."""
    if not link.user.shipped or not link.leads_to(Location.SITE):
        return None
    entry = link.last_attempt.entry
    left_by_the_build = entry.startswith("/") and not context.asked_for(entry)
    if not left_by_the_build or context.platform.provides(link.name):
        return None
    return _from_the_user(context, link, by_environment=not context.loader.inherits(link.user))


def _from_the_user(context: Context, link: Link, by_environment: bool) -> Candidate | None:
    """By --lib-path or, for a wheel, by the environment that it was built and tried with."""
    directories = context.search_order.asked
    if by_environment and context.contents.site_packages:
        directories += context.search_order.library_path
    old = link.library
    assert old
    found = next(Lookup(context, link.name, link.requester).found_in(directories), None)
    if found and found.binary.path != old.path and link.could_swap(old, found.binary):
        return Candidate(found, Supply.THIS_MACHINE, replaces=old)
    return None
