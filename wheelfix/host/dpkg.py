"""Read dpkg's database directly, as `dpkg-query --search` takes longer than a small repair."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from wheelfix.host.source import names_in, read_if_readable

_LIST = ".list"


class Dpkg:
    """A reader of dpkg's database, which tells the package that installed a file.

    Packages are named as their .list files are: `name`, or `name:arch`.
    """

    def __init__(self, directory: Path = Path("/var/lib/dpkg")) -> None:
        self._directory = directory
        self._entries: dict[str, Mapping[str, str]] = {}

    def packages_of(self, paths: Collection[str]) -> Iterator[tuple[str, str]]:
        """Yield (path, package) for each of the paths that a package installed."""
        # Where /lib is a link to /usr/lib, dpkg knows a file by only one of its names.
        wanted = {os.fsencode(s): p for p in paths for s in (p, p.removeprefix("/usr"))}
        left = set(paths)
        for package in self._likeliest_first(paths):
            for line in wanted.keys() & self._read(f"info/{package}{_LIST}").split(b"\n"):
                name = os.fsencode(package.partition(":")[0])
                if wanted[line] in left and self._diverters.get(line, name) == name:
                    left.remove(wanted[line])
                    yield wanted[line], package
            if not left:
                return

    def entry(self, package: str) -> Mapping[str, str]:
        """Return a package's fields from dpkg's status file; empty if it is not listed."""
        if package not in self._entries:
            name, _, arch = package.partition(":")
            fitting = (e for e in self._entries_named(name) if arch in ("", e.get("Architecture")))
            self._entries[package] = next(fitting, {})
        return self._entries[package]

    def _entries_named(self, name: str) -> Iterator[dict[str, str]]:
        heading, start = os.fsencode(f"\nPackage: {name}\n"), -1
        while (start := self._status.find(heading, start + 1)) >= 0:
            text = os.fsdecode(self._status[start : self._status.index(b"\n\n", start)])
            yield dict(re.findall(r"\n([\w-]+): (.*)", text))

    def _likeliest_first(self, paths: Collection[str]) -> list[str]:
        """Sort the installed packages so that those named like one of the files come first.

        A library's package nearly always starts with the same letters as the library.
        """
        starts = tuple({os.path.basename(path).lower()[:5] for path in paths})
        return sorted(self._packages, key=lambda package: not package.startswith(starts))

    @cached_property
    def _packages(self) -> list[str]:
        names = names_in(self._directory / "info")
        return sorted(name.removesuffix(_LIST) for name in names if name.endswith(_LIST))

    @cached_property
    def _status(self) -> bytes:
        return b"\n%b\n\n" % self._read("status")

    @cached_property
    def _diverters(self) -> Mapping[bytes, bytes]:
        """Map each path that dpkg-divert has diverted to the package that made the diversion."""
        lines = self._read("diversions").split(b"\n")
        return dict(zip(lines[::3], lines[2::3], strict=False))

    def _read(self, name: str) -> bytes:
        return read_if_readable(f"{self._directory}/{name}") or b""
