"""The projects of the environment that --with names, as if their wheels were installed anew."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from wheelfix.archives.base import Package
from wheelfix.archives.directory.boundary import Boundary, Purpose
from wheelfix.archives.directory.markers import PYVENV
from wheelfix.archives.directory.projects import Project, records_in
from wheelfix.archives.directory.scan import DirectoryScan
from wheelfix.archives.traits import WHEEL
from wheelfix.errors import UsageError
from wheelfix.host.workers import Workers
from wheelfix.model.package import PREFIX, Limits, Member
from wheelfix.names import normalise_project


def projects_of(environment: Path, limits: Limits) -> dict[str, Project]:
    """Return the projects that are installed in an environment, by normalised name."""
    records = records_in(Path(os.path.realpath(environment)))
    if not records and not (environment / PYVENV).exists():
        raise UsageError(
            "no project is installed in it",
            "Name a wheel, a virtual environment or a site-packages.",
        )
    projects = (Project(record, limits) for record in records)
    return {normalise_project(project.name): project for project in projects}


class InstalledProject(Package):
    """A project of the --with environment, presented as a wheel installed beside the input."""

    def __init__(
        self, project: Project, limits: Limits, workers: Workers, site_packages: str
    ) -> None:
        """Read an installed project's files, and model them as lying in `site_packages`.

        `site_packages` is the input wheel's own, a path under PREFIX. Nothing moves on disk.
        """
        self.path, self.workers = project.info, workers
        self._site, self._prefix = f"{project.site.as_posix()}/", f"{project.prefix.as_posix()}/"
        self._site_packages = site_packages
        names = [p.removeprefix(self._prefix) for p in project.sizes if p.startswith(self._prefix)]
        boundary = Boundary(project.prefix, Purpose.CHECK)
        boundary.take_owners(set(names), lambda name, target: True)
        scan = DirectoryScan(boundary, names, limits, workers)
        installed = project.contents(project.prefix.as_posix(), scan.members.values())
        moved = {path: self._moved(member) for path, member in installed.members.items()}
        self._on_disk = {member.name: Path(path) for path, member in moved.items()}
        self.contents = replace(
            installed,
            traits=WHEEL,
            root=PREFIX,
            members={member.path: member for member in moved.values()},
            site_packages=site_packages,
            info_directory=project.info.name,
        )

    def _moved(self, member: Member) -> Member:
        """Return a copy of the member with a path under PREFIX, in place of its path on disk."""
        member = replace(member, real_path="")
        if member.path.startswith(self._site):
            name = member.path.removeprefix(self._site)
            return replace(member, name=name, path=f"{self._site_packages}/{name}")
        return replace(member, path=f"{PREFIX}/{member.name}")

    def originals(self, names: Collection[str], staging: Path) -> Mapping[str, Path]:
        return {name: self._on_disk[name] for name in names}
