"""Describe a library that a wheel gets from another project, and lead the wheel's binary to it."""

import os
import posixpath
from typing import NamedTuple

from wheelfix.model.fixes import AddSearchPaths, FindInProject, Fix
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.model.report import Route, Severity
from wheelfix.names import normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.resolving.search.sources import into_required_projects
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.hook_sites import sites_for, start_up_module
from wheelfix.rules.shared.reachability import reach_fixes
from wheelfix.rules.shared.rule import error_if


class Reach(NamedTuple):
    """How sure a binary is to get another project's library, and the fixes that make it sure."""

    severity: Severity
    fixes: tuple[Fix, ...]
    imported: str = ""  # the package whose import is known to load the library in time
    is_unverified: bool = False  # that holds only if the library has the name that is asked for


def reach(context: Context, graph: Graph, link: Link) -> Reach | None:
    """Judge a need for another project's library, which the loader does not find by itself.

    A search path leads there if the two are in one site-packages. The import hook leads there in
    any other layout, unless the wheel imports a framework first and so needs no help. Return
    None if the hook loads the library already.
    """
    library = link.library
    assert library
    packages, paths = packages_loading(context, link), possible_paths(context, link)
    entry, is_named = link.requester.root.binary, _has_the_needed_name(context, link)
    comes_first = is_imported_first(context, entry, packages)
    needs_no_hook = comes_first and is_of_a_framework(context, library)
    sites = () if needs_no_hook else _hook_sites(context, graph, link.user)
    # Once the library is loaded, its absolute install name works in any layout, and no other does.
    may_keep_name = is_named is not False and link.name.startswith("/")
    if may_keep_name and _is_always_loaded(context, sites, paths):
        return None
    keeps_name = may_keep_name and (comes_first or bool(is_named and sites))
    fixes = () if keeps_name else _path_fixes(context, link, paths)
    if lacking := _lacking(context, sites, paths, keeps_name):
        fixes += (FindInProject(paths, lacking, keeps_name),)
    fixes += _for_needs_of_the_library(context, graph, link, sites)
    if comes_first and is_named is not False:
        return Reach(Severity.NOTE, fixes, packages[0], is_named is None)
    may_load = link.optional if is_named is False else may_load_anyway(context, link, packages)
    return Reach(error_if(not may_load), fixes)


def _has_the_needed_name(context: Context, link: Link) -> bool | None:
    """Would the loader take the project's library, if that is loaded, for the one that is needed?

    Return None if that depends on the install name of a library that is not at hand.
    """
    library, loader = link.library, context.loader
    assert library
    if not loader.has_install_names:
        return "/" not in link.name
    if library.location is not Location.PROMISED:
        return link.name in loader.names_for(library, None)
    if not link.name.startswith("/"):
        return loader.is_searched_for(link.name)
    # A file of this machine, such as Homebrew's, is another build that has that name.
    return False if os.path.exists(link.name) else None


def possible_paths(context: Context, link: Link) -> tuple[str, ...]:
    """Return where the library of `link` may be installed beside the wheel, the likeliest first."""
    assert link.library
    ways = context.projects.providing(link.name)
    return tuple(dict.fromkeys((link.library.path, *(way.path for way in ways))))


def packages_loading(context: Context, link: Link) -> tuple[str, ...]:
    """Return the packages whose import is known to load the library of `link`."""
    projects = context.projects
    assert link.library
    known = [link.library.owner, *(way.required.project for way in projects.ways_to(link.name))]
    return tuple(dict.fromkeys(name for each in known for name in projects.packages_of(each)))


def is_of_a_framework(context: Context, library: SharedObject) -> bool:
    """Is the library's project one such as torch, whose import loads all of it?

    A wheel that imports it first needs no hook, and may have to set things up before that import.
    """
    projects = context.projects
    return bool(projects.known(library.owner)) and projects.is_a_framework(library.owner)


def _path_fixes(context: Context, link: Link, paths: tuple[str, ...]) -> tuple[Fix, ...]:
    """Return the fixes that lead to the first of `paths`, and add search paths for the others."""
    fixes = reach_fixes(context, link)
    if fixes and paths[1:]:
        below = context.loader.below_search_path(link.name)
        folders = tuple(
            path.removesuffix(below).rstrip("/") for path in paths[1:] if path.endswith(below)
        )
        fixes += (AddSearchPaths(link.requester, folders, relative=True),)
    return fixes


def _for_needs_of_the_library(
    context: Context, graph: Graph, link: Link, sites: tuple[str, ...]
) -> tuple[Fix, ...]:
    """Return the fixes for what another project's library needs, and has no search path to.

    The hook loads those libraries. The wheel's own search path serves too, where it is inherited.
    """
    if not sites or not (paths := _left_to_its_users(context, graph, link)):
        return ()
    folders = tuple(dict.fromkeys(map(posixpath.dirname, paths)))
    fixes: tuple[Fix, ...] = (AddSearchPaths(link.requester, folders, relative=True),)
    if lacking := _lacking(context, sites, paths, always=True):
        fixes += (FindInProject(paths, lacking, always=True),)
    return fixes


def _left_to_its_users(context: Context, graph: Graph, link: Link) -> tuple[str, ...]:
    """Return the paths of projects' libraries that the library of `link` needs and cannot find."""
    assert link.library
    needs = [
        (need.name, need.requester)
        for user in graph.reached_from([link.library])
        for need in graph.links_by_user.get(user, ())
        if need.route in (Route.UNVERIFIED, Route.UNREACHABLE) and not need.opened
    ]
    paths = set()
    for name, requester in needs:
        if context.platform.provides(name):
            continue
        found = Lookup(context, name, requester).installed()
        if found and found.binary.location is Location.COMPANION and found.path not in paths:
            paths.add(found.path)
            needs += [(needed, found) for needed in found.binary.image.linkage.needed]
    return tuple(sorted(paths))


def _hook_sites(context: Context, graph: Graph, user: SharedObject) -> tuple[str, ...]:
    """Return the Python files in which an import hook would run before a binary loads.

    A hook that runs whenever Python starts would slow down every program, so none is made.
    """
    if user.is_program:
        return ()  # it runs in a process of its own
    contents, sites = context.contents, sites_for(context, graph, [user]).paths
    return tuple(s for s in sites if s != start_up_module(contents) and s in contents.members)


def _is_always_loaded(context: Context, sites: tuple[str, ...], paths: tuple[str, ...]) -> bool:
    return bool(sites) and not _lacking(context, sites, paths, always=True)


def _lacking(
    context: Context, sites: tuple[str, ...], paths: tuple[str, ...], always: bool
) -> tuple[str, ...]:
    """Return those of `sites` that have no hook to look for `paths`, or to load them `always`."""
    hooks = context.contents.hooks()
    done = {site: hook.loads if always else hook.provided for site, hook in hooks.items()}
    return tuple(site for site in sites if not set(paths) <= set(done.get(site, ())))


def is_imported_first(context: Context, entry: SharedObject, packages: tuple[str, ...]) -> bool:
    """Return whether the wheel imports one of `packages` before it loads an entry point."""
    if not packages or entry.is_program or not context.contents.in_site_packages(entry.path):
        return False
    return context.projects.import_order.comes_first(packages, entry.path)


def may_load_anyway(context: Context, link: Link, packages: tuple[str, ...]) -> bool:
    """May something that wheelfix cannot follow lead the binary to another project's library?

    That is Python code which imports the project or opens libraries, a search path that leads into
    the project, or the user's own build of what only an extra brings.
    """
    library, contents, projects = link.library, context.contents, context.projects
    assert library
    if link.optional or context.platform.may_be_loaded_already(link):
        return True
    if link.leads_to(Location.PROMISED):
        ways = projects.providing(link.name)
        if into_required_projects(context, link) or (ways and ways[0].required.extras):
            return True
    if link.requester.root.binary.is_program:
        return False
    if not packages and (package := package_around(context, library)):
        packages = (package,)
    is_tabled = bool(projects.holders(library.file_name))
    return projects.import_order.imports(packages) or (is_tabled and any(contents.calls()))


def package_around(context: Context, library: SharedObject) -> str:
    """Return the package that holds another project's library, if importing it may run code."""
    contents = context.contents
    holder = context.installation.at_hand.get(normalise_project(library.owner))
    top = contents.top_level(library.path)
    if not holder:  # an earlier repair has read it, or the table or a policy vouches for it
        return top if top.isidentifier() and not context.projects.known(library.owner) else ""
    init = holder.members.get(f"{contents.site_packages}/{top}/__init__.py")
    return top if init and init.size else ""


def requirement_advice(context: Context, name: str) -> str:
    """Return advice to require a project that has the library `name`, or "" if none is known."""
    name = context.naming.as_needed(posixpath.basename(name))
    projects = context.projects
    holders = dict.fromkeys(library.project for library in projects.holders(name))
    unrequired = [p for p in holders if projects.is_worth_requiring(p, name)]
    flags = " or ".join(option("--add-requirement", project) for project in unrequired[:3])
    return f"To get it from another wheel, pass {flags}." if flags else ""
