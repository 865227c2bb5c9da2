"""Where the import hook must look for another project's DLL, and for the DLLs that it needs."""

import posixpath
from collections.abc import Iterator
from functools import partial

from wheelfix.model.closure import reachable
from wheelfix.model.graph import Link, Loaded, Location, SharedObject
from wheelfix.model.sources import WHOLE_FOLDER
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.rules.shared.project_libraries import possible_paths
from wheelfix.settings.providers import provider_table


def places_of(context: Context, link: Link) -> tuple[str, ...]:
    """Return the paths that the DLL of `link` may have, and the folders of the DLLs that it needs.

    A DLL has no search path, so one in nvidia/cusolver/bin cannot find another in
    nvidia/cublas/bin by itself.
    """
    library = link.library
    assert library
    ways = context.projects.providing(link.name)
    paths = possible_paths(context, link)
    below = reachable([library], partial(_needed_from_projects, context))
    folders = {each.directory for each in below}
    if context.projects.holders(link.name):
        for project in {library.owner, *(way.project for way in ways)}:
            folders.update(_known_folders(context, project))
    folders -= set(map(posixpath.dirname, paths))
    return *paths, *(f"{folder}/{WHOLE_FOLDER}" for folder in sorted(folders))


def _needed_from_projects(context: Context, user: SharedObject) -> Iterator[SharedObject]:
    """Yield the DLLs that another project's DLL needs from the projects at hand.

    The graph lacks them if no option named the project, since its needs are then not judged.
    """
    for name in user.image.linkage.needed:
        found = Lookup(context, name, Loaded(user)).installed()
        is_a_projects = found is not None and found.binary.location is Location.COMPANION
        if found and is_a_projects and not context.platform.provides(name):
            yield found.binary


def _known_folders(context: Context, project: str) -> Iterator[str]:
    """Yield the folders in which the table of providers says that a project's DLLs get theirs."""
    contents, known = context.contents, context.projects.known(project)
    if not known:
        return
    # That is where delvewheel puts a project's copies, such as its C++ runtime.
    yield from (f"{contents.site_packages}/{package}.libs" for package in known.imports)
    for folder in provider_table(context.system.name, context.system.archs).folders(known.requires):
        top = contents.root if folder.startswith("/") else f"{contents.site_packages}/"
        yield top + folder
