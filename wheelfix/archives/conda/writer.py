"""Write a repaired conda package by streaming the original through."""

import bz2
import copy
import errno
import io
import tarfile
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from wheelfix.archives.base import Encoding
from wheelfix.archives.conda.container import tar_faults, zstd
from wheelfix.archives.conda.lists import revised_lists, revised_members
from wheelfix.archives.conda.scan import file_in_the_way, member_name
from wheelfix.errors import UnfixableError
from wheelfix.host.source import CHUNK_BYTES
from wheelfix.model.package import Revision

if TYPE_CHECKING:
    from wheelfix.archives.conda.package import CondaPackage

_ZSTD_LEVEL, _HIGHEST_ZSTD_LEVEL, _HIGHEST_BZIP2_LEVEL = 10, 22, 9
# In a pax header these would override the fields of the same meaning.
_OVERRIDING = ("path", "linkpath", "size", "hdrcharset", "GNU.sparse.")


def write_conda(
    package: "CondaPackage", revision: Revision, target: Path, encoding: Encoding
) -> None:
    """Write the repaired package to `target`, in the same format as the original."""
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        tarballs = _Tarballs(package, revision, Path(scratch), encoding.timestamp)
        package.workers.begin("writing", package.container.size)
        if package.container.is_zip:
            try:
                _write_zip(package, tarballs, target, encoding.level)
            except zstd.ZstdError as error:  # only a lack of memory or threads can cause this
                raise OSError(errno.EAGAIN, str(error)) from None
            return
        level = _level(encoding.level, _HIGHEST_BZIP2_LEVEL, _HIGHEST_BZIP2_LEVEL)
        with bz2.BZ2File(target, "w", compresslevel=level) as compressed:
            tarballs.write(package.container.payload, compressed)


def _level(asked: int | None, default: int, highest: int) -> int:
    """Clamp the requested compression level to a format's range, or give the default.

    One -z serves the inputs of every format, so each takes the nearest level that it has.
    """
    return default if asked is None else max(1, min(asked, highest))


def _write_zip(
    package: "CondaPackage", tarballs: "_Tarballs", target: Path, level: int | None
) -> None:
    parameter = zstd.CompressionParameter
    options: dict[int, int] = {
        parameter.compression_level: _level(level, _ZSTD_LEVEL, _HIGHEST_ZSTD_LEVEL),
        # zstd gives the same bytes with one worker or many, but other bytes with zero workers.
        parameter.nb_workers: min(package.workers.jobs, parameter.nb_workers.bounds()[1]),
        parameter.checksum_flag: 1,
    }
    with package.container.open_zip() as original, zipfile.ZipFile(target, "w") as archive:
        for old in original.infolist():
            part = zipfile.ZipInfo(old.filename, old.date_time)
            part.create_system, part.external_attr = old.create_system, old.external_attr
            if old.filename not in package.container.tarballs:
                archive.writestr(part, original.read(old))
                continue
            # zipfile chooses zip64 from this estimate, and records the true size afterwards.
            part.file_size = tarballs.most_bytes(old.filename)
            with (
                archive.open(part, "w") as stored,
                zstd.ZstdFile(stored, "w", options=options) as compressed,
            ):
                tarballs.write(old.filename, compressed)


class _Tarballs:
    """Writes a conda package's tarballs again, with a repair's changes applied."""

    def __init__(
        self, package: "CondaPackage", revision: Revision, scratch: Path, timestamp: int | None
    ) -> None:
        scan = package.scan
        self._package, self._timestamp = package, timestamp
        self._before, self._after = scan.members, revised_members(scan.members, revision)
        self._added = sorted(self._after.keys() - self._before.keys())
        for name in self._added:
            other = name if name in scan.directories else file_in_the_way(name, self._after)
            if other:
                raise UnfixableError(
                    f"{name} cannot be added, because {other} is in its way",
                    f"Build the package without {other}.",
                    file=name,
                )
        self._lists = revised_lists(package.info, scan.members, scan.directories, revision)
        self._staged = {file.member.name: file.location for file in revision.files}
        self._orphaned = self._extract_orphaned_links(scratch)
        self._first_name: dict[tuple[str, str], str] = {}

    def _extract_orphaned_links(self, scratch: Path) -> Mapping[str, Path]:
        """Extract each unchanged hard link whose target the repair changes or removes.

        Return the extracted files by member name. A hard link in a tarball holds no bytes of its
        own, so these have to be written as regular files.
        """

        def is_untouched(name: str) -> bool:
            return self._after.get(name) is self._before[name] and name not in self._lists

        def is_orphaned(name: str, target: str) -> bool:
            return is_untouched(name) and not is_untouched(target)

        names = [
            name
            for name, member in self._before.items()
            if member.hard_link_to and is_orphaned(name, member.hard_link_to)
        ]
        return self._package.originals(names, scratch)

    def most_bytes(self, tarball: str) -> int:
        """Return a generous estimate of a revised tarball's uncompressed size."""
        tarball_of, payload = self._package.scan.tarball_of, self._package.container.payload
        sizes = (
            m.size + 2048 for n, m in self._after.items() if tarball_of.get(n, payload) == tarball
        )
        return sum(sizes) + sum(map(len, self._lists.values()))

    def write(self, tarball: str, sink: io.BufferedIOBase) -> None:
        container, newest = self._package.container, 0
        with (
            closing(container.entries(tarball)) as entries,
            tarfile.TarFile(
                fileobj=cast("IO[bytes]", sink),
                mode="w",
                format=tarfile.PAX_FORMAT,
                encoding="utf-8",
                copybufsize=CHUNK_BYTES,
            ) as output,
            tar_faults(),
        ):
            for tar, entry in entries:
                newest = max(newest, int(entry.mtime))
                header = copy.copy(entry)
                header.pax_headers = {
                    k: v for k, v in entry.pax_headers.items() if not k.startswith(_OVERRIDING)
                }
                if entry.isdir():
                    header.size = 0
                    output.addfile(header)
                elif member_name(entry) in self._after:
                    self._add(output, header, tar.extractfile(entry) if entry.isreg() else None)
            if tarball == container.payload:
                for name in self._added:
                    header = tarfile.TarInfo(name)
                    header.mtime = newest if self._timestamp is None else self._timestamp
                    self._add(output, header, None)

    def _add(
        self, output: tarfile.TarFile, header: tarfile.TarInfo, original: IO[bytes] | None
    ) -> None:
        """Write one tar entry: a symlink, an updated info/ file, a hard link or a regular file."""
        name = member_name(header)
        member, old = self._after[name], self._before.get(name)
        if old is None or bool(old.link) != bool(member.link):
            header.mode = 0o777 if member.link else member.mode
        header.type, header.linkname, header.size = tarfile.REGTYPE, "", 0
        if member.link:
            header.type, header.linkname = tarfile.SYMTYPE, member.link
            output.addfile(header)
            return
        if name in self._lists:
            header.size = len(self._lists[name])
            output.addfile(header, io.BytesIO(self._lists[name]))
            return
        inode = old.hard_link_to if old and old.hard_link_to else name
        first = self._first_name.setdefault((inode, member.sha256), header.name)
        if first != header.name:
            header.type, header.linkname = tarfile.LNKTYPE, first
            output.addfile(header)
            return
        header.size = member.size
        if location := self._staged.get(name) or self._orphaned.get(name):
            with open(location, "rb") as file:
                output.addfile(header, file)
        else:
            output.addfile(header, original)
