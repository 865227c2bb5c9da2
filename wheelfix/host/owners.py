"""Which of this machine's packages a library belongs to, and so whose licence a copy is under."""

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
    kind: str  # a package URL's type and namespace, as in deb/debian
    name: str
    version: str
    home: str = ""  # where the package keeps its metadata, if that is a folder of its own

    @property
    def manager(self) -> str:
        return self.kind.partition("/")[0]

    @property
    def url(self) -> str:
        return f"pkg:{self.kind}/{quote(self.name, safe='')}@{quote(self.version, safe='')}"

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Owners:
    """Looks each path up once, and asks a package manager nothing twice."""

    def __init__(self) -> None:
        self.dpkg, self.answer = Dpkg(), cache(output_of)
        self._known: dict[str, Owner | None] = {}
        self._records = cache(_records)  # a folder of data is many files with the same neighbours

    def of(self, paths: Collection[str]) -> dict[str, Owner]:
        """Without the paths that have none."""
        new = [path for path in dict.fromkeys(paths) if path not in self._known]
        found = {path: _by_neighbouring_metadata(Path(path), self._records) for path in new}
        for ask in (self._debs, _rpm, _apk):
            if rest := [p for p in new if not found[p] and p.startswith(_SYSTEM_DIRECTORIES)]:
                found.update(ask(rest))
        self._known.update(found)
        return {path: owner for path in paths if (owner := self._known[path])}

    def _debs(self, paths: list[str]) -> Iterator[tuple[str, Owner]]:
        kind = f"deb/{_distribution()}"
        for path, package in self.dpkg.packages_of(paths):
            if version := self.dpkg.entry(package).get("Version"):
                yield path, Owner(kind, package.partition(":")[0], version)


def _records(top: Path, pattern: str) -> dict[Path, bytes]:
    records = {}
    with if_readable():
        for record in sorted(filter(Path.is_file, top.glob(pattern))):
            records[record] = b"\n" + read_file(record)
    return records


def _by_neighbouring_metadata(
    path: Path, records: Callable[[Path, str], dict[Path, bytes]]
) -> Owner | None:
    if cellar := re.search(r"/Cellar/([^/]+)/([^/]+)/", str(path)):
        return Owner("generic/homebrew", cellar[1], cellar[2], str(path)[: cellar.end()])
    for top in path.parents[:-1]:
        name = path.relative_to(top).as_posix()
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            for data in records(top, "conda-meta/*.json").values():
                if json.dumps(name).encode() in data:
                    entry = json.loads(data)
                    return Owner(
                        "conda", str(entry["name"]), str(entry["version"]), _conda_info(entry)
                    )
            if "packages" not in top.name:
                continue
            for record, data in records(top, "*.dist-info/RECORD").items():
                if os.fsencode(f"\n{name},") in data:
                    project, _, version = record.parent.stem.rpartition("-")
                    return Owner("pypi", project, version, str(record.parent))
    return None


def _conda_info(record: dict[str, object]) -> str:
    """An environment does not hold it. The package cache does, until that is cleaned."""
    unpacked = record.get("extracted_package_dir")
    return f"{unpacked}/info" if unpacked else ""


def output_of(program: str, *arguments: str) -> str:
    """Empty where this machine has no such package manager."""
    if not (found := shutil.which(program, path=os.defpath + ":/sbin:/usr/sbin")):
        return ""
    from wheelfix.host.programs import run_program

    return run_program([found, *arguments], environ={"LC_ALL": "C"}, seconds=_MOST_SECONDS).output


def _distribution() -> str:
    with if_readable():
        if found := re.search(r'(?m)^ID="?([\w.-]+)', Path("/etc/os-release").read_text()):
            return found[1]
    return "linux"


def _rpm(paths: list[str]) -> Iterator[tuple[str, Owner]]:
    form = "%{NAME}\t%{VERSION}-%{RELEASE}\n"
    lines = output_of("rpm", "-qf", "--queryformat", form, *paths).splitlines()
    # A file gets a line for each package that has it, or one which says that none does.
    if len(lines) == len(paths) or len(paths) == 1:
        for path, line in zip(paths, lines, strict=False):
            if found := re.match(r"(\S+)\t(\S+)", line):
                yield path, Owner(f"rpm/{_distribution()}", found[1], found[2])
    elif lines:
        half = len(paths) // 2
        yield from _rpm(paths[:half])
        yield from _rpm(paths[half:])


def _apk(paths: list[str]) -> Iterator[tuple[str, Owner]]:
    text = output_of("apk", "info", "--who-owns", *paths)
    for path, name, version in re.findall(r"(?m)^(.+) is owned by (.+)-([^-]+-r\d+)$", text):
        yield path, Owner(f"apk/{_distribution()}", name, version)
