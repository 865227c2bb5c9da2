"""Tell which installed project has a file of this machine, from the RECORDs beside it."""

import glob
import os
import posixpath
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import PurePosixPath

from wheelfix.archives.wheel.metadata import read_fields
from wheelfix.host.paths import slashed
from wheelfix.host.source import names_in, read_if_readable
from wheelfix.names import normalise_project

_NAMES = ("site-packages", "dist-packages")
_BELOW_A_PREFIX = ("lib*/*/site-packages", "Lib/site-packages")
_DEEPEST = 6  # how many folders a library may lie below a folder of another name that pip filled


class SitePackages:
    """A folder that pip has installed projects in. Each project's files are read only on demand."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._records: dict[str, bytes] = {}

    @cached_property
    def projects(self) -> Mapping[str, str]:
        """The path of each project's .dist-info, by the project's normalised name."""
        infos = sorted(name for name in names_in(self.folder) if name.endswith(".dist-info"))
        # An upgrade may leave an empty one behind, which must not hide the real one.
        infos.sort(key=lambda info: os.path.isfile(f"{self.folder}/{info}/RECORD"))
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
        """Return the normalised name of the project whose RECORD lists a path, or "".

        A project that has no RECORD is taken to own the package of its own name.
        """
        name = posixpath.relpath(path, self.folder)
        row, top = b"\n%b," % os.fsencode(name.lower()), normalise_project(name.partition("/")[0])
        if top in self.projects and not self._record(top).strip():
            return top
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
            for site in map(self.site, _possible_sites(path)):
                if project := site.owner_of(path):
                    return site, project
        return None


def site_packages_in(prefix: str) -> list[str]:
    """Return the site-packages folders of the environment whose top folder is `prefix`."""
    patterns = (f"{glob.escape(prefix)}/{below}" for below in _BELOW_A_PREFIX)
    return [slashed(folder) for pattern in patterns for folder in sorted(glob.glob(pattern))]


def _possible_sites(path: str) -> Iterator[str]:
    """Yield the folders above a file, and then those of an environment that has it in lib/."""
    folders = list(map(str, PurePosixPath(path).parents))
    yield from folders[:_DEEPEST]
    yield from (folder for folder in folders[_DEEPEST:] if posixpath.basename(folder) in _NAMES)
    for prefix in folders[1:3]:  # Windows has Library/bin
        yield from site_packages_in(prefix)
