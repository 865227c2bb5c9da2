"""Read what pip, or another installer of wheels, has recorded in a site-packages."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from wheelfix.archives.conda.environment import read_metadata
from wheelfix.archives.traits import INSTALLED_PROJECT
from wheelfix.archives.wheel import repair_record
from wheelfix.archives.wheel.metadata import read_fields
from wheelfix.archives.wheel.python_source import is_python, read_python
from wheelfix.archives.wheel.record import parse_record
from wheelfix.errors import DamagedPackageError, WheelfixError, as_storage_error
from wheelfix.formats.reading import read_binary_file
from wheelfix.host.paths import real_path
from wheelfix.host.source import read_file
from wheelfix.model.package import Contents, Limits, Member, RepairRecord

_SITE_NAMES = ("site-packages", "dist-packages")
_RECORD = ".dist-info/RECORD"


class Project:
    """An installed Python project, read from a .dist-info directory that has a RECORD."""

    def __init__(self, record: Path, limits: Limits) -> None:
        self.info, self.site, self._limits = record.parent, record.parent.parent, limits
        self._real_folder = cache(lambda folder: real_path(os.path.join(self.site, folder)))
        try:
            rows = parse_record(read_metadata(record, limits))
        except DamagedPackageError as damage:
            problem = f"{self.info}: {damage.problem}"
            raise DamagedPackageError(problem, "Install that project again.") from None
        self.listed = [name for name in rows if "\0" not in name]
        self.sizes = {self.path_of(name): rows[name].size for name in self.listed}  # by path
        self._metadata = self._read("METADATA")
        self.name = self._field("Name") or self.info.name.partition("-")[0]
        self.requirements = tuple(filter(_applies, read_fields(self._metadata, "Requires-Dist")))

    def path_of(self, listed: str) -> str:
        """Return the absolute path of a file that RECORD lists, with its folder resolved.

        RECORD lists commands and data as ../../../bin/x.
        """
        folder, name = posixpath.split(listed)
        return posixpath.join(self._real_folder(folder), name)

    def _read(self, name: str) -> bytes:
        path = self.info / name
        return read_metadata(path, self._limits) if path.is_file() else b""

    def _field(self, name: str) -> str:
        return next(iter(read_fields(self._metadata, name)), "")

    @cached_property
    def _tags(self) -> tuple[str, ...]:
        return read_fields(self._read("WHEEL"), "Tag")

    @property
    def is_for_one_platform(self) -> bool:
        """Was the project installed from a wheel with a platform tag other than `any`?"""
        return not all(tag.endswith("-any") for tag in self._tags)

    def contents(self, root: str, members: Iterable[Member]) -> Contents:
        """Describe the installed project for the checks, from its .dist-info and its files.

        `members` are the project's files, and `root` is the top folder of the input that holds
        them. The Python files among them are read, for the libraries that they open.
        """
        tags = [tag.rpartition("-") for tag in self._tags]
        platforms = (each for _, _, platform in tags for each in platform.split("."))
        return Contents(
            traits=INSTALLED_PROJECT,
            project=self.name,
            root=root,
            members={member.path: _with_source(member) for member in members},
            version=self._field("Version"),
            platforms=tuple(dict.fromkeys(each for each in platforms if each != "any")),
            interpreters=self._interpreter() or tuple(dict.fromkeys(tag[0] for tag in tags)),
            requirements=self.requirements,
            record=self._repair_record(),
            site_packages=self.site.as_posix(),
        )

    def _interpreter(self) -> tuple[str, ...]:
        """Return a tag such as ("cp311-cp311",) if the site-packages path shows a version, or ().

        Only that Python will import the project, even if its wheel's tags, such as abi3, admit
        others.
        """
        version = re.fullmatch(r"python3\.(\d+)(t?)", self.site.parent.name)
        return (f"cp3{version[1]}-cp3{version[1]}{version[2]}",) if version else ()

    def _repair_record(self) -> RepairRecord:
        if not (data := self._read(repair_record.FILE_NAME)):
            return RepairRecord()
        return repair_record.parse_repair_record(str(self.info / repair_record.FILE_NAME), data)

    @cached_property
    def prefix(self) -> Path:
        """The top folder of the project's environment, or its site-packages if it has none."""
        is_in_a_prefix = self.site.name in _SITE_NAMES and len(self.site.parents) > 2
        if is_in_a_prefix and self.site.parent.name == "Lib":
            return self.site.parents[1]
        if is_in_a_prefix and self.site.parents[1].name.startswith("lib"):
            return self.site.parents[2]
        return self.site

    def host(self) -> Member | None:
        """Return the environment's bin/python as a parsed Member, or None if it cannot be read.

        That program is the process into which the project's extension modules are loaded.
        """
        for name in (self.site.parent.name, "python"):
            path = real_path(str(self.prefix / "bin" / name))
            if self.prefix != self.site and os.path.isfile(path):
                try:
                    return Member(path, path, binary=read_binary_file(path, path))
                except (OSError, WheelfixError):
                    return None  # this file is not being judged, so its faults are not reported
        return None


def _applies(requirement: str) -> bool:
    """May a requirement apply on this machine, to judge by its environment marker?

    A marker that cannot be parsed, or that depends on an extra or on the Python, is taken to hold.
    """
    marker = requirement.partition(";")[2]
    if not marker or "extra" in marker or "python" in marker or "implementation" in marker:
        return True
    from packaging.markers import Marker

    try:
        return Marker(marker).evaluate()
    except ValueError:
        return True


def _with_source(member: Member) -> Member:
    """Return `member` with what its source does with native code, such as ctypes calls, filled in.

    A symlink, a huge file and any file but a .py are returned unchanged.
    """
    if member.link is not None or not is_python(member.path, member.size):
        return member
    with as_storage_error(f"{member.name} cannot be read", "Check its permissions."):
        python = read_python(read_file(Path(member.path)), member.path)
    return replace(member, python=python) if python else member


def records_among(root: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yield the RECORD files among `names` that are in `root` or in a site-packages below it.

    `names` are relative to `root`. A RECORD counts only if its .dist-info is directly in one of
    those folders, which leaves out the copies that projects vendor.
    """
    for name in sorted(name for name in names if name.endswith(_RECORD)):
        site = (root / name).parent.parent
        if site == root or site.name in _SITE_NAMES:
            yield root / name


def records_in(directory: Path) -> list[Path]:
    """Return the RECORD files of the projects in `directory`, a site-packages or an environment.

    In an environment, only lib*/*/site-packages and Lib/site-packages are searched.
    """
    found = [*directory.glob(f"*{_RECORD}")]
    for site in (*directory.glob("lib*/*/site-packages"), directory / "Lib/site-packages"):
        found += Path(real_path(str(site))).glob(f"*{_RECORD}")
    return sorted(set(found))


def records_around(directory: Path) -> list[Path]:
    """Return the RECORD files of the site-packages that contains a folder, if one does."""
    site = next((parent for parent in directory.parents if parent.name in _SITE_NAMES), None)
    return sorted(site.glob(f"*{_RECORD}")) if site else []


def owners_among(projects: Iterable[Project]) -> Mapping[str, Project]:
    """Map the absolute path of each file that a RECORD lists to the project that installed it.

    If two projects list one file, its size on disk tells which of them wrote it last.
    """
    owners: dict[str, Project] = {}
    for project in projects:
        for path, size in project.sizes.items():
            if path not in owners or (os.path.isfile(path) and size == str(os.path.getsize(path))):
                owners[path] = project
    return owners
