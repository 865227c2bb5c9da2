"""Describe a library that a wheel gets from another project, and lead the wheel's binary to it."""

import posixpath
from typing import NamedTuple

from wheelfix.model.fixes import AddSearchPaths, FindInProject, Fix
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.model.report import Severity
from wheelfix.names import normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.sources import into_required_projects
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.hook_sites import sites_for, start_up_module
from wheelfix.rules.shared.reachability import reach_fixes
from wheelfix.settings.providers import Abi


class Reach(NamedTuple):
    """How sure a binary is to get another project's library, and the fixes that make it sure."""

    severity: Severity
    fixes: tuple[Fix, ...]
    imported: str = ""  # the package whose import is known to load the library in time


def reach(context: Context, graph: Graph, link: Link) -> Reach:
    """Judge a need for another project's library, which the loader does not find by itself.

    A search path leads there if the two are in one site-packages. The import hook leads there in
    any other layout, unless the wheel imports a framework first and so needs no help.
    """
    library, projects = link.library, context.projects
    assert library
    ways = projects.providing(link.name)
    packages = packages_loading(context, link)
    paths = tuple(dict.fromkeys((library.path, *(way.path for way in ways))))
    fixes = _path_fixes(context, link, paths)
    comes_first = is_imported_first(context, link.requester.root.binary, packages)
    if not (comes_first and is_of_a_framework(context, library)):
        fixes += _hook_fixes(context, graph, link.user, paths)
    if comes_first:
        return Reach(Severity.NOTE, fixes, packages[0])
    may_load = may_load_anyway(context, link, packages)
    return Reach(Severity.WARNING if may_load else Severity.ERROR, fixes)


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
    holder = context.projects.known(library.owner)
    return holder is not None and holder.abi is Abi.MINOR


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


def _hook_fixes(
    context: Context, graph: Graph, user: SharedObject, paths: tuple[str, ...]
) -> tuple[Fix, ...]:
    """Return the fix that has the import hook look for a library, if a hook can run in time.

    A hook that runs whenever Python starts would slow down every program, so none is made.
    """
    contents = context.contents
    sites = sites_for(context, graph, [user])
    hooks = contents.hooks()
    lacking = tuple(
        site
        for site in sites.paths
        if site != start_up_module(contents) and site in contents.members
        if site not in hooks or not set(paths) <= set(hooks[site].provided)
    )
    return (FindInProject(paths, lacking),) if lacking else ()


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
    """Return the package that holds another project's library, if importing it runs any code."""
    contents = context.contents
    holder = context.installation.at_hand.get(normalise_project(library.owner))
    top = contents.top_level(library.path)
    init = holder.members.get(f"{contents.site_packages}/{top}/__init__.py") if holder else None
    return top if init and init.size else ""


def requirement_advice(context: Context, name: str) -> str:
    """Return advice to require a project that has the library `name`, or "" if none is known."""
    name = context.naming.as_needed(posixpath.basename(name))
    projects = context.projects
    holders = dict.fromkeys(library.project for library in projects.holders(name))
    unrequired = [p for p in holders if projects.is_worth_requiring(p, name)]
    flags = " or ".join(option("--add-requirement", project) for project in unrequired[:2])
    return f"To get it from another wheel, pass {flags}." if flags else ""
