"""Read the tables in policies/providers, which say which projects on PyPI have which libraries.

scripts/generate-providers writes the tables from the published wheels, and describes their keys.
"""

import json
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from functools import cache, cached_property
from typing import Any, NamedTuple

from wheelfix.data import POLICY_DIRECTORY
from wheelfix.grouping import grouped
from wheelfix.settings.systems import SYSTEMS

DIRECTORY = POLICY_DIRECTORY / "providers"


class Abi(StrEnum):
    """Which releases of a project may change the C++ interface of its libraries."""

    MINOR = "minor"
    MAJOR = "major"
    STABLE = "stable"  # none that keeps the library's name


class KnownProject(NamedTuple):
    """What the table says of one project. A release is a series such as "2.13"."""

    abi: Abi = Abi.MINOR
    imports: tuple[str, ...] = ()  # the packages whose import loads its libraries
    releases: tuple[str, ...] = ()  # the oldest first
    has_libraries: bool = False
    requires: Mapping[str, tuple[str, ...]] = {}  # the releases that bring each project with them
    for_bundling: bool = False  # it is published for other wheels to copy its libraries


class KnownLibrary(NamedTuple):
    """A library that some releases of a project have."""

    project: str
    path: str  # below site-packages or, with a leading slash, below the prefix
    releases: tuple[str, ...] = ()  # empty if that is not known, as for a policy's entry


class ProviderTable:
    """The projects that provide libraries on one platform."""

    def __init__(self, text: str, has_requirements: bool = True) -> None:
        """`has_requirements` is false for another CPU's table, whose requirements may not hold."""
        self._text, self._has_requirements = text, has_requirements
        self._projects: dict[str, KnownProject | None] = {}

    def libraries_named(self, file_name: str) -> Sequence[KnownLibrary]:
        """Return the libraries of this file name, ignoring case."""
        name = file_name.lower()
        # Most names are in no project, and this test is much quicker than parsing the table.
        return self._libraries.get(name, ()) if f'/{name}"' in self._folded else ()

    def project(self, name: str) -> KnownProject | None:
        """Return the entry for a normalised project name, or for "name[extra]", or None."""
        if name not in self._projects:
            self._projects[name] = self._read_project(name)
        return self._projects[name]

    def _read_project(self, name: str) -> KnownProject | None:
        if f'"{name}"' not in self._text or not (entry := self._entries.get(name)):
            return None
        requires = entry.get("requires", {}) if self._has_requirements else {}
        return KnownProject(
            Abi(entry.get("abi", Abi.STABLE)),
            tuple(entry.get("imports", ())),
            tuple(entry.get("releases", ())),
            "libraries" in entry,
            {other: _spanned(entry["releases"], spans) for other, spans in requires.items()},
            entry.get("for-bundling", False),
        )

    def folders(self, projects: Iterable[str]) -> set[str]:
        """Return the folders in which these projects have their libraries."""
        entries = (self._entries.get(project, {}) for project in projects)
        return {posixpath.dirname(path) for entry in entries for path in entry.get("libraries", ())}

    @cached_property
    def _folded(self) -> str:
        return self._text.lower()

    @cached_property
    def _entries(self) -> dict[str, dict[str, Any]]:
        entries: dict[str, dict[str, Any]] = json.loads(self._text)
        return entries

    @cached_property
    def _libraries(self) -> Mapping[str, list[KnownLibrary]]:
        libraries = (
            KnownLibrary(project, path, _spanned(entry["releases"], spans))
            for project, entry in self._entries.items()
            for path, spans in entry.get("libraries", {}).items()
        )
        return grouped(libraries, lambda library: posixpath.basename(library.path).lower())


def _spanned(releases: Sequence[str], spans: Sequence[str]) -> tuple[str, ...]:
    """Return the releases that lie in `spans`, which lists the first and last of each run."""
    ends = zip(map(releases.index, spans[::2]), map(releases.index, spans[1::2]), strict=True)
    return tuple(release for first, last in ends for release in releases[first : last + 1])


@cache
def provider_table(system: str, archs: Iterable[str]) -> ProviderTable:
    """Return the table for a system and the first of these CPUs that has one.

    Any other CPU gets the libraries of one of the system's tables, since a project has the same
    folders on every CPU.
    """
    folder = SYSTEMS[system].folder
    for arch in sorted(archs):
        if (path := DIRECTORY / f"{folder}-{arch}.json").is_file():
            return ProviderTable(path.read_text())
    other = max(DIRECTORY.glob(f"{folder}-*.json"), default=None)
    return ProviderTable(other.read_text() if other else "{}", has_requirements=False)
