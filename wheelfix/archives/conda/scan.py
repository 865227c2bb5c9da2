"""One pass over a conda archive: check and hash every file, parse the binaries, write nothing."""

import hashlib
import posixpath
import tarfile
from collections.abc import Container, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

from wheelfix.archives.conda.container import CondaContainer, tar_faults
from wheelfix.archives.conda.info import INFO_FILES, LISTS, is_info
from wheelfix.archives.conda.sources import (
    WHOLE_BYTES,
    SecondStream,
    StreamedSource,
    blocks_to_keep,
)
from wheelfix.archives.safety import Tally, require_metadata_size, require_safe_name
from wheelfix.archives.streaming import stream_by
from wheelfix.errors import DamagedBinaryError, DamagedPackageError
from wheelfix.formats.reading import looks_like_binary, read_binary
from wheelfix.host.source import CHUNK_BYTES, Excerpts
from wheelfix.host.workers import Workers
from wheelfix.model.binary import Binary
from wheelfix.model.package import PREFIX, Limits, Member

_LONGEST_PATH = 4096
_UNSAFE = "Do not install this package. Build it again."


def member_name(entry: tarfile.TarInfo) -> str:
    """Return a tar entry's name in normal form, without a leading ./ or a final slash."""
    return posixpath.normpath(entry.name)


def file_blocks(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> Iterator[bytes]:
    """Yield the bytes of a tar member in blocks."""
    with tar_faults():
        if file := tar.extractfile(entry):
            yield from iter(partial(file.read, CHUNK_BYTES), b"")


def file_in_the_way(name: str, files: Container[str]) -> str | None:
    """Return the nearest parent of the path `name` that is among `files`, or None.

    Such a parent is a file or a symlink where `name` needs a directory.
    """
    while name := name.rpartition("/")[0]:
        if name in files:
            return name
    return None


class Scan:
    """Reads a conda archive once, and keeps the file hashes, parsed binaries and metadata."""

    def __init__(self, container: CondaContainer, limits: Limits, workers: Workers) -> None:
        self.members: dict[str, Member] = {}  # by name, including those under info/
        self.directories: set[str] = set()
        self.info_files: dict[str, bytes] = {}
        self.tarball_of: dict[str, str] = {}
        self._container, self._limits, self._tally = container, limits, Tally(limits)
        workers.begin("reading", container.size)
        parsed: dict[str, Binary | DamagedBinaryError | None] = {}
        for tarball in container.tarballs:
            with (
                closing(SecondStream(container, tarball)) as second,
                closing(self._binaries(tarball, second)) as binaries,
            ):
                parsed.update(workers.map(_parse, binaries, lambda item: item[1].kept_bytes))
        self._require_directories()
        for name, member in self.members.items():
            binary = parsed.get(member.hard_link_to or name)
            if isinstance(binary, DamagedBinaryError):
                raise binary
            if binary:
                self.members[name] = replace(member, binary=binary)

    def _binaries(
        self, tarball: str, second: SecondStream
    ) -> Generator[tuple[str, StreamedSource], None, None]:
        """Add every member of a tarball to `members`, and yield (name, source) for each binary.

        `second` serves the parts of a large binary that are not kept in memory.
        """
        with closing(self._container.entries(tarball)) as entries:
            for tar, entry in entries:
                name = self._checked_name(entry)
                if entry.isdir():
                    self.directories.add(name)
                    continue
                member = Member(name, f"{PREFIX}/{name}", mode=entry.mode & 0o7777)
                kept: dict[int, bytes] = {}
                excerpts: Excerpts = {}
                if entry.issym():
                    member = replace(member, link=entry.linkname)
                elif entry.islnk():
                    member = self._hard_link(member, entry.linkname, tarball)
                else:
                    sha256, kept, excerpts = self._read(name, entry.size, file_blocks(tar, entry))
                    member = replace(member, size=entry.size, sha256=sha256)
                self.members[name], self.tarball_of[name] = member, tarball
                if kept:
                    yield name, StreamedSource(entry, kept, excerpts, second)

    def _checked_name(self, entry: tarfile.TarInfo) -> str:
        """Return an entry's member name, after refusing an unsafe or malformed entry."""
        if max(len(entry.name), len(entry.linkname)) > _LONGEST_PATH:
            raise DamagedPackageError(f"the member {entry.name[:60]}... has too long a path")
        require_safe_name(entry.name)
        name = member_name(entry)
        self._tally.add(name, max(0, entry.size))
        if entry.isdir():
            return name
        if name == ".":
            raise DamagedPackageError("a member has no name")
        if name in self.members:
            raise DamagedPackageError(f"the member {name} is a duplicate: it is there twice")
        if not (entry.isreg() or entry.issym() or entry.islnk()):
            raise DamagedPackageError(
                f"the member {name} is a device, a pipe or another special file", _UNSAFE
            )
        if entry.size < 0:
            raise DamagedPackageError(f"the member {name} has a negative size")
        if not entry.isreg() and (not entry.linkname or "\0" in entry.linkname):
            raise DamagedPackageError(f"the link {name} has no valid target")
        if not entry.isreg() and name in LISTS:
            raise DamagedPackageError(f"{name} is a link, not a file")
        return name

    def _hard_link(self, member: Member, link: str, tarball: str) -> Member:
        name = posixpath.normpath(link)
        if link.startswith("/") or ".." in link.split("/"):
            raise DamagedPackageError(
                f"the member {member.name} is a hard link to {link}, outside the installation",
                _UNSAFE,
            )
        if self.tarball_of.get(name) != tarball:
            raise DamagedPackageError(
                f"the member {member.name} is a hard link to {link}, which does not come before it"
            )
        target = self.members[name]
        first = None if target.link else target.hard_link_to or name
        return replace(target, name=member.name, path=member.path, hard_link_to=first)

    def _read(
        self, name: str, size: int, blocks: Iterator[bytes]
    ) -> tuple[str, dict[int, bytes], Excerpts]:
        """Read a member, and return its SHA-256, the blocks to keep by their index, and excerpts.

        Those are kept only of a binary, to parse it. A metadata file is stored in `info_files`.
        """
        if name in INFO_FILES:
            require_metadata_size(name, size, self._limits)
            self.info_files[name] = b"".join(blocks)
            return hashlib.sha256(self.info_files[name]).hexdigest(), {}, {}
        sha256, kept = hashlib.sha256(), {}

        def hashed_blocks() -> Iterator[bytes]:
            wanted: Container[int] = ()
            for index, block in enumerate(blocks):
                if index == 0 and looks_like_binary(block) and not is_info(name):
                    wanted = blocks_to_keep(block, size)
                if index in wanted:
                    kept[index] = block
                sha256.update(block)
                yield block

        _, excerpts = stream_by(hashed_blocks(), size, WHOLE_BYTES)
        return sha256.hexdigest(), kept, excerpts

    def _require_directories(self) -> None:
        """Raise DamagedPackageError if a path in the archive lies below a file or a symlink.

        The order in the archive does not matter, since an installer creates the files in its own
        order.
        """
        for name in (*self.members, *sorted(self.directories)):
            other = file_in_the_way(f"{name}/" if name in self.directories else name, self.members)
            if other is None:
                continue
            if link := self.members[other].link:
                raise DamagedPackageError(
                    f"the member {name} would be written through the symlink {other} -> {link}",
                    _UNSAFE,
                )
            raise DamagedPackageError(f"the member {other} is both a file and a directory")


def _parse(item: tuple[str, StreamedSource]) -> tuple[str, Binary | DamagedBinaryError | None]:
    name, source = item
    with source:
        try:
            return name, read_binary(source, name)
        except DamagedBinaryError as error:
            # Raise it later, since a checksum further on may show that the archive is damaged.
            return name, error
