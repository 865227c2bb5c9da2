"""Find on this machine the required projects whose libraries a wheel links, though no option does.

Such a project is in the site-packages that a needed library was found in, or in the active
environment. Reading it lets the wheel's symbols be checked, and shows which release was linked.
"""

import os
import posixpath
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from wheelfix.host.os_calls import split_directories
from wheelfix.host.paths import slashed
from wheelfix.model.closure import required_projects
from wheelfix.model.graph import Graph, Link, Location
from wheelfix.model.package import Contents
from wheelfix.model.report import Route
from wheelfix.names import normalise_project, requirement_name
from wheelfix.pipeline.run import Run
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.site_packages import SitePackages, site_packages_in
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.resolving.site.alternatives import has_variants
from wheelfix.settings.requirements import is_dropped

_NOT_IN_THE_WHEEL = (Route.EXTERNAL, Route.MISSING, Route.UNVERIFIED)


def outside_needs(graph: Graph) -> list[Link]:
    """Return the needs that neither the wheel, the system nor a companion is seen to meet."""
    return [
        link
        for link in graph.shipped_links
        if not link.via and (link.route in _NOT_IN_THE_WHEEL or _is_promised(link))
    ]


def _is_promised(link: Link) -> bool:
    return link.leads_to(Location.PROMISED) and bool(link.library and link.library.owner)


def with_linked_projects(run: Run, context: Context, graph: Graph) -> Context | None:
    """Return the context with the required projects that have what `graph` lacks, or None."""
    needs = outside_needs(graph)
    # Builds for several releases of a project cannot all fit the one that is here.
    if not needs or has_variants([link.user for link in needs if _is_promised(link)]):
        return None
    found: dict[str, tuple[Contents, str]] = {}
    for site, names, is_as_built in _places(context, needs):
        taken = {*context.installation.at_hand, *found}
        found |= _Site(run, context, site, is_as_built).projects_with(names, taken)
    return with_projects(context, found) if found else None


def with_projects(context: Context, projects: Mapping[str, tuple[Contents, str]]) -> Context:
    """Return the context with more linked projects, each with its .dist-info on disk or ""."""
    others = [
        each for each in context.companions if normalise_project(each.project) not in projects
    ]
    infos = {name: info for name, (_, info) in projects.items()}
    return replace(
        context,
        companions=[*others, *(contents for contents, _ in projects.values())],
        linked_projects={**context.linked_projects, **infos},
    )


def _places(
    context: Context, needs: Sequence[Link]
) -> Iterator[tuple[SitePackages, set[str], bool]]:
    """Yield each site-packages to look in, the file names to look for, and if the build used it."""
    as_built: dict[SitePackages, set[str]] = {}
    for link in {link.name: link for link in needs}.values():
        found = next(Lookup(context, link.name, link.requester).on_machine(), None)
        if found and (owner := context.installed_project_with(found)):
            as_built.setdefault(owner[0], set()).add(posixpath.basename(found.path))
    yield from ((site, names, True) for site, names in as_built.items())
    if names := {posixpath.basename(k.name) for k in needs if _may_be_a_projects(context, k)}:
        for folder in _active_site_packages(context.environ):
            yield context.installed_files.site(folder), names, False


def is_the_systems(context: Context, link: Link) -> bool:
    """Return whether the needed library was found in one of this machine's system directories."""
    return link.provider is not None and link.provider.directory in context.search_order.last_resort


def _may_be_a_projects(context: Context, link: Link) -> bool:
    """May a library come from the active environment, though the search did not find it there?

    A library to be copied may not if it is the system's or a common runtime, since a project that
    bundles it today may not tomorrow. Nor may one that the table of providers has passed over.
    """
    if link.route is not Route.EXTERNAL or not link.provider:
        return True
    name = posixpath.basename(link.name)
    is_common = is_the_systems(context, link) or context.policy.libraries.exclusive_runtime(name)
    return not is_common and not context.projects.holders(name)


def _active_site_packages(environ: Mapping[str, str]) -> list[str]:
    """Return the site-packages of the active environment, the Python on PATH and this Python.

    The folders on PYTHONPATH come first, as they do for Python.
    """
    tops = [environ.get("VIRTUAL_ENV"), environ.get("CONDA_PREFIX")]
    if python := shutil.which("python", path=environ.get("PATH", "")):
        tops += [os.path.dirname(os.path.dirname(python)), os.path.dirname(python)]
    prefixes = map(os.path.abspath, filter(None, (*tops, sys.prefix)))
    folders = list(filter(os.path.isabs, split_directories(environ.get("PYTHONPATH", ""))))
    folders += (folder for prefix in prefixes for folder in site_packages_in(prefix))
    return list(dict.fromkeys(slashed(os.path.realpath(folder)) for folder in folders))


class _Site:
    """Picks from one site-packages the required projects that have some libraries."""

    def __init__(self, run: Run, context: Context, site: SitePackages, is_as_built: bool) -> None:
        self._run, self._context, self._site = run, context, site
        self._is_as_built = is_as_built

    def projects_with(
        self, names: Collection[str], taken: Collection[str]
    ) -> dict[str, tuple[Contents, str]]:
        """Read the required projects that have these libraries, or the ones that those need."""
        context, site = self._context, self._site
        found: dict[str, tuple[Contents, str]] = {}
        left = sorted(self._required.keys() - {*taken, normalise_project(context.contents.project)})
        wanted = {name for name in names if not context.projects.is_left_to_options(name)}
        while project := next((p for p in left if self._has_any(p, wanted)), None):
            left.remove(project)
            if self._fits(project, names) and (contents := self._read(project)):
                found[project] = contents, site.projects[project]
                needed = {name for image in contents.images() for name in image.linkage.needed}
                outside = (name for name in needed if not context.platform.provides(name))
                wanted.update(map(posixpath.basename, outside))
        return found

    @cached_property
    def _required(self) -> dict[str, Sequence[str]]:
        """The projects here that the wheel requires, directly or not, with their requirements."""
        context, site = self._context, self._site
        stated = context.installation.requirements
        if site.projects.keys().isdisjoint(map(requirement_name, stated)):
            return {}
        known: dict[str, Sequence[str]] = {}
        while unread := (required_projects(stated, known) & site.projects.keys()) - known.keys():
            known |= {project: site.field(project, "Requires-Dist") for project in unread}
        return {name: known[name] for name in known if not is_dropped(name, context.options)}

    def _has_any(self, project: str, names: Collection[str]) -> bool:
        held = (name for name in names if self._site.has_file_named(project, name))
        return not all(self._context.projects.merely_bundles(project, name) for name in held)

    def _fits(self, project: str, names: Collection[str]) -> bool:
        """Could users of the wheel get this very build of a project, and is it the kind linked?

        A build for the CPU alone is not, if the wheel needs that project's libraries for a GPU.
        """
        projects, site = self._context.projects, self._site
        expected = (
            n for n in names if any(w.project == project for w in projects.providing(n)[:1])
        )
        if not all(site.has_file_named(project, name) for name in expected):
            return False
        texts = [required.text for required in projects.requirements]
        if project not in required_projects(texts, self._required):
            return False  # it is for another platform, or for developers
        versions = site.field(project, "Version")
        direct = projects.requirements_on(project)
        is_admitted = any(required.admits(version) for required in direct for version in versions)
        return self._is_as_built or is_admitted or not direct

    def _read(self, project: str) -> Contents | None:
        """Return a project's contents, or None if it is damaged or for another platform."""
        from wheelfix.pipeline.companions import read_installed

        context = self._context
        info = Path(self._site.projects[project])
        contents = read_installed(self._run, info, context.contents.site_packages)
        images = filter(context.system.runs, contents.images() if contents else ())
        return contents if {image.arch for image in images} == set(context.system.archs) else None
