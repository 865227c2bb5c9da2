"""Find the installed package that owns a file, such as the Debian package of a library."""

import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from wheelfix.errors import if_readable
from wheelfix.host.dpkg import Dpkg
from wheelfix.host.source import read_file

_SYSTEM_DIRECTORIES = ("/usr/", "/lib", "/opt/")
_MOST_SECONDS = 120  # for a package manager, which may wait for a lock that is never given up


class Owner(NamedTuple):
    """An installed package of any package manager: deb, rpm, apk, conda, pip or Homebrew."""

    kind: str  # a package URL's type and namespace, as in deb/debian
    name: str
    version: str
    metadata_folder: str = ""  # where its licences are, such as a .dist-info; "" if unknown

    @property
    def manager(self) -> str:
        """The package URL type, such as deb, conda or pypi."""
        return self.kind.partition("/")[0]

    @property
    def url(self) -> str:
        """The package URL (purl), such as pkg:deb/debian/zlib1g@1.2.13."""
        return f"pkg:{self.kind}/{quote(self.name, safe='')}@{quote(self.version, safe='')}"

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Owners:
    """Finds which installed package, such as a deb, a file came from, and caches each answer."""

    def __init__(self) -> None:
        self.dpkg, self.query = Dpkg(), cache(output_of)
        self._known: dict[str, Owner | None] = {}
        self._records = cache(_read_records)  # a parent folder is searched for each file below it

    def of(self, paths: Collection[str]) -> dict[str, Owner]:
        """Map each path to the package that installed it, leaving out those with no known package.

        dpkg, rpm and apk are asked only about paths that start with /usr/, /lib or /opt/.
        """
        new = [path for path in dict.fromkeys(paths) if path not in self._known]
        found = {path: _owner_from_metadata(Path(path), self._records) for path in new}
        for ask in (self._deb_owners, _rpm_owners, _apk_owners):
            if rest := [p for p in new if not found[p] and p.startswith(_SYSTEM_DIRECTORIES)]:
                found.update(ask(rest))
        self._known.update(found)
        return {path: owner for path in paths if (owner := self._known[path])}

    def _deb_owners(self, paths: list[str]) -> Iterator[tuple[str, Owner]]:
        kind = f"deb/{_distribution()}"
        for path, package in self.dpkg.packages_of(paths):
            if version := self.dpkg.entry(package).get("Version"):
                yield path, Owner(kind, package.partition(":")[0], version)


def _read_records(top: Path, pattern: str) -> dict[Path, bytes]:
    records = {}
    with if_readable():
        for record in sorted(filter(Path.is_file, top.glob(pattern))):
            records[record] = b"\n" + read_file(record)
    return records


def _owner_from_metadata(
    path: Path, records: Callable[[Path, str], dict[Path, bytes]]
) -> Owner | None:
    """Return the Homebrew, conda or pip package that installed a file, or None if none did.

    A Homebrew file has /Cellar/NAME/VERSION/ in its path. A conda or pip file is listed by a
    conda-meta record or a RECORD in one of its parent folders. `records(folder, glob)` returns the
    bytes of each matching file, by path.
    """
    if cellar := re.search(r"/Cellar/([^/]+)/([^/]+)/", str(path)):
        return Owner("generic/homebrew", cellar[1], cellar[2], str(path)[: cellar.end()])
    for top in path.parents[:-1]:
        name = path.relative_to(top).as_posix()
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            for data in records(top, "conda-meta/*.json").values():
                if json.dumps(name).encode() in data:
                    return _conda_owner(json.loads(data))
            if "packages" not in top.name:
                continue
            for record, data in records(top, "*.dist-info/RECORD").items():
                if os.fsencode(f"\n{name},") in data:
                    project, _, version = record.parent.stem.rpartition("-")
                    return Owner("pypi", project, version, str(record.parent))
    return None


def _conda_owner(record: dict[str, object]) -> Owner:
    """Return the package that a conda-meta record describes.

    The package's info/ folder is not installed, so `metadata_folder` points into the package cache.
    It is gone if that cache has been cleaned.
    """
    name, version = str(record["name"]), str(record["version"])
    unpacked = record.get("extracted_package_dir")
    return Owner("conda", name, version, f"{unpacked}/info" if unpacked else "")


def output_of(program: str, *arguments: str) -> str:
    """Run a system program such as rpm, and return its stdout, or "" if it is not installed.

    Only the system's own bin and sbin folders are searched, not PATH. The exit status is ignored.
    """
    if not (found := shutil.which(program, path=os.defpath + ":/sbin:/usr/sbin")):
        return ""
    from wheelfix.host.programs import run_program

    return run_program([found, *arguments], environ={"LC_ALL": "C"}, seconds=_MOST_SECONDS).output


def _distribution() -> str:
    with if_readable():
        if found := re.search(r'(?m)^ID="?([\w.-]+)', Path("/etc/os-release").read_text()):
            return found[1]
    return "linux"


def _rpm_owners(paths: list[str]) -> Iterator[tuple[str, Owner]]:
    form = "%{NAME}\t%{VERSION}-%{RELEASE}\n"
    lines = output_of("rpm", "-qf", "--queryformat", form, *paths).splitlines()
    # rpm prints a line for each owner of a file, or one that says it has none. If a file has
    # several, the lines no longer pair up with the paths, so ask again about each half.
    if len(lines) == len(paths) or len(paths) == 1:
        for path, line in zip(paths, lines, strict=False):
            if found := re.match(r"(\S+)\t(\S+)", line):
                yield path, Owner(f"rpm/{_distribution()}", found[1], found[2])
    elif lines:
        half = len(paths) // 2
        yield from _rpm_owners(paths[:half])
        yield from _rpm_owners(paths[half:])


def _apk_owners(paths: list[str]) -> Iterator[tuple[str, Owner]]:
    text = output_of("apk", "info", "--who-owns", *paths)
    for path, name, version in re.findall(r"(?m)^(.+) is owned by (.+)-([^-]+-r\d+)$", text):
        yield path, Owner(f"apk/{_distribution()}", name, version)
