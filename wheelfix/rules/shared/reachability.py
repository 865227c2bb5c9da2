"""Make a binary of the package find a library that is installed anyway, or say why it cannot."""

from wheelfix.model.fixes import Bind, Fix, Symlink
from wheelfix.model.graph import Candidate, Link, Loaded, Location, Supplier
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.loader import Loader

ADDS_A_PATH = Loader.how_a_repair_reaches
FOR_EVERY_PYTHON = (
    "No path into site-packages holds for every Python. Install that file outside it, as in lib/, "
    "or build the package for each Python. A free-threaded one counts as another."
)


def is_from_a_project(context: Context, link: Link) -> bool:
    """Return whether a wheel's binary gets the library from another project, at hand or not."""
    is_outside = link.leads_to(Location.COMPANION) or link.leads_to(Location.PROMISED)
    return context.traits.has_tags and is_outside and bool(link.library and link.library.owner)


def reach_fixes(context: Context, link: Link) -> tuple[Fix, ...]:
    """Return the fixes that let a binary find a library that needs no copying.

    The fix is a Bind, preceded by a Symlink if the package has the library only under another name.
    The result is empty if no fix would work in every installation. For example, no relative path
    always leads from .data/data into site-packages.
    """
    provider = link.provider
    assert provider
    if not context.loader.has_search_paths:
        can_bind = context.copies_libraries
        if is_from_a_project(context, link):
            can_bind = context.platform.can_reach_projects(link.requester.root.binary)
        return (Bind(link),) if can_bind else ()
    if context.contents.in_site_packages(provider.path) and _is_data_file(context, link):
        return ()
    if not context.contents.layout.has_stable_relative_path(link.user.path, provider.path):
        return ()
    if not _lacks_its_symlink(context, link, provider):
        return (Bind(link),)
    named = Loaded(provider.binary, f"{context.tree.resolve(provider.directory)}/{link.name}")
    candidate = Candidate(named, Supplier.INSTALLATION, link.replaced, link.via)
    return Symlink(named.path, provider.binary.path), Bind(link._replace(candidate=candidate))


def reach_remedy(context: Context, fixes: tuple[Fix, ...]) -> str:
    """Return the remedy that goes with `reach_fixes`: what repair does, or what to do by hand."""
    if fixes:
        return context.loader.how_a_repair_reaches
    if context.contents.layout.varies:
        return FOR_EVERY_PYTHON
    return context.loader.how_to_reach_by_hand


def _is_data_file(context: Context, link: Link) -> bool:
    """Is the needing binary in .data/data, whose way to site-packages varies between installs?"""
    user, contents = link.user, context.contents
    if contents.traits.is_installed:
        return False
    is_outside = user.in_package and not contents.in_site_packages(user.path)
    return is_outside and not contents.script_name(user.member)


def _lacks_its_symlink(context: Context, link: Link, provider: Loaded) -> bool:
    """Does the package have the library only under another name, so that a symlink would cure it?

    For example, libfoo.so.1 is needed and only libfoo.so.1.2 is there. Always False for a wheel.
    """
    if not context.traits.allows_symlinks or not provider.binary.in_package:
        return False
    path = f"{provider.directory}/{link.name}"
    is_free = context.tree.resolve(path) is None and path not in context.contents.members
    return "/" not in link.name and is_free


def lucky_find(context: Context, link: Link) -> str:
    """Return the problem to report if a binary finds its library only by luck, and otherwise "".

    The text says which luck it is: something else loads the library first, the search path is
    another binary's, or the path leads there only on some distributions. Cases that always work,
    such as a search path inherited from Python itself, give "". So do name clashes and --add-needed
    links, which other checks report.
    """
    if not link.route.by_luck or link.shadowed or link.added:
        return ""
    if not context.loader.has_search_paths:
        return ""  # on Windows, all the DLLs of one import are searched for in the same folders
    if link.route is Route.LOADED:
        return f"finds {link.name} only because something else loads it first"
    attempt = link.last_attempt
    if attempt.holder.location is Location.PROMISED:
        return ""  # the search path is Python's own, and Python always loads the module
    if attempt.certain:
        return f"finds {link.name} only through the search path of {attempt.holder.label}"
    return f"finds {link.name} only where {attempt.entry} happens to lead there"
