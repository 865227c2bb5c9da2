"""Tell which installed project has a file of this machine, from the RECORDs beside it."""

import os
import posixpath
from collections.abc import Mapping
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath

from wheelfix.archives.wheel.metadata import read_fields
from wheelfix.host.source import names_in, read_if_readable
from wheelfix.names import normalise_project

_NAMES = ("site-packages", "dist-packages")
_DEEPEST = 6  # how many folders a library may lie below the folder that pip installed it in


class SitePackages:
    """A folder that pip has installed projects in. Each project's files are read only on demand."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._records: dict[str, bytes] = {}

    @cached_property
    def projects(self) -> Mapping[str, str]:
        """The path of each project's .dist-info, by the project's normalised name."""
        infos = sorted(name for name in names_in(self.folder) if name.endswith(".dist-info"))
        return {normalise_project(i.partition("-")[0]): f"{self.folder}/{i}" for i in infos}

    @property
    def is_an_environments(self) -> bool:
        """Whether Python imports from here. If not, it may be just an unpacked wheel."""
        return posixpath.basename(self.folder) in _NAMES

    def field(self, project: str, name: str) -> tuple[str, ...]:
        """Return the values of one field of a project's METADATA."""
        return read_fields(read_if_readable(f"{self.projects[project]}/METADATA") or b"", name)

    def has_file_named(self, project: str, file_name: str) -> bool:
        """Return whether a project's RECORD lists a file of this name, ignoring case."""
        name, record = os.fsencode(file_name.lower()), self._record(project)
        return any(b"%b%b," % (before, name) in record for before in (b"/", b"\n"))

    def owner_of(self, path: str) -> str:
        """Return the normalised name of the project whose RECORD lists a path, or ""."""
        row = b"\n%b," % os.fsencode(posixpath.relpath(path, self.folder).lower())
        return next((project for project in self.projects if row in self._record(project)), "")

    def _record(self, project: str) -> bytes:
        if project not in self._records:
            rows = read_if_readable(f"{self.projects[project]}/RECORD") or b""
            self._records[project] = b"\n" + rows.replace(b'"', b"").lower()
        return self._records[project]


class InstalledFiles:
    """Finds the site-packages, and the project in it, that a file of this machine belongs to."""

    def __init__(self) -> None:
        self._sites: dict[str, SitePackages] = {}

    def site(self, folder: str) -> SitePackages:
        """Return the projects that are installed in a folder."""
        return self._sites.setdefault(folder, SitePackages(folder))

    def owner_of(self, *paths: str) -> tuple[SitePackages, str] | None:
        """Return the site-packages and the project that list a file, by any of its paths."""
        for path in dict.fromkeys(map(posixpath.normpath, paths)):
            for folder in islice(PurePosixPath(path).parents, _DEEPEST):
                if project := self.site(str(folder)).owner_of(path):
                    return self.site(str(folder)), project
        return None
