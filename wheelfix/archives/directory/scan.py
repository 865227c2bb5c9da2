"""List the files of an input directory with their sizes and modes, and parse its binaries."""

import os
import posixpath
import stat
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from wheelfix.archives.directory.boundary import Boundary, reading
from wheelfix.archives.probing import NEVER_BINARIES
from wheelfix.archives.safety import Tally
from wheelfix.formats.reading import looks_like_binary, read_binary
from wheelfix.host.hashing import sha256_of
from wheelfix.host.os_calls import open_regular
from wheelfix.host.source import open_source
from wheelfix.host.workers import Workers
from wheelfix.model.package import Limits, Member


class DirectoryScan:
    """Reads the named files of a directory into `members`, and parses the binaries among them."""

    def __init__(
        self, boundary: Boundary, names: Iterable[str], limits: Limits, workers: Workers
    ) -> None:
        self.members: dict[str, Member] = {}  # by name
        self.statuses: dict[str, os.stat_result] = {}  # by name, from before each file was read
        self.link_statuses: dict[str, os.stat_result] = {}  # of symlinks that are read as files
        self._boundary, self._workers, self._tally = boundary, workers, Tally(limits)
        self._first_names: dict[tuple[int, int], str] = {}
        candidates = []
        for name in sorted(set(names)):
            with reading(name):
                if self._add(name, posixpath.join(boundary.root.as_posix(), name)):
                    candidates.append(self.members[name])
        workers.begin("reading", sum(member.size for member in candidates))
        binaries = [m for m in workers.map(self._parse, candidates, lambda _: 0) if m.binary]
        self.members.update((member.name, member) for member in binaries)
        self._fill_in_hard_links()
        # Hashes serve to find identical binaries, so hash only those whose size is not unique.
        sizes = Counter(member.size for member in self.members.values() if member.binary)
        alike = [member for member in binaries if sizes[member.size] > 1]
        workers.begin("comparing", sum(member.size for member in alike))
        self.members.update((m.name, m) for m in workers.map(self._hash, alike, lambda _: 0))
        self._fill_in_hard_links()

    def _add(self, name: str, path: str) -> bool:
        """Add a file or a symlink to `members`, and return whether it is a binary to parse.

        A missing or special file, such as a pipe, is not added. A further hard link to a file that
        was added already gives False, so that each file is parsed once.
        """
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return False  # conda-meta also lists what was deleted since, such as bytecode
        link, real = None, self._boundary.real_path_of(name)
        if stat.S_ISLNK(status.st_mode):
            link = os.readlink(path)
            if behind := self._boundary.file_behind(name, link):
                self.link_statuses[name] = status
                link, real, status = None, behind, os.stat(path)
        member = Member(name, path, mode=stat.S_IMODE(status.st_mode), link=link, real_path=real)
        is_binary = False
        if stat.S_ISREG(status.st_mode):
            first = name
            if status.st_nlink > 1 or real:
                first = self._first_names.setdefault((status.st_dev, status.st_ino), name)
            link_to = None if first == name else first
            member = replace(member, size=status.st_size, hard_link_to=link_to)
            if status.st_size and not link_to and not name.endswith(NEVER_BINARIES):
                with open_regular(path) as file:
                    is_binary = looks_like_binary(file.read(4))
        elif link is None:
            return False
        # Data beside the binaries is never read, so its size does not count against the limits.
        self._tally.add(name, member.size if is_binary else 0)
        self.members[name], self.statuses[name] = member, status
        return is_binary

    def _parse(self, member: Member) -> Member:
        with reading(member.name), open_source(member.path) as source:
            binary = read_binary(source, member.name)
        self._workers.advance(member.size)
        return replace(member, binary=binary)

    def _hash(self, member: Member) -> Member:
        with reading(member.name):
            return replace(member, sha256=sha256_of(member.path, self._workers))

    def _fill_in_hard_links(self) -> None:
        """Copy the parsed binary and the hash of a file to each of its other hard links."""
        for name, member in self.members.items():
            if member.hard_link_to:
                first = self.members[member.hard_link_to]
                self.members[name] = replace(member, binary=first.binary, sha256=first.sha256)
