"""Read the members of a zip file from many threads, checking each as it goes by."""

import os
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from zlib_ng import zlib_ng

from wheelfix.archives.safety import Tally, require_member_count, require_safe_name
from wheelfix.archives.zip import libdeflate
from wheelfix.errors import DamagedPackageError
from wheelfix.host.os_calls import open_regular, read_at
from wheelfix.host.source import (
    CHUNK_BYTES,
    BytesSource,
    FileSource,
    Source,
    chunks,
    read_from_blocks,
    require_range,
)
from wheelfix.model.package import Limits

LOCAL_HEADER = struct.Struct("<4s5H3I2H")
LOCAL_MAGIC = b"PK\3\4"
UTF8_NAME = 0x800
_ENCRYPTED = 0x41
# libdeflate inflates 1.7 times as fast as zlib-ng, but only into one buffer.
WHOLE_MEMBER_BYTES = 48 << 20
_MOST_CHECKPOINTS = 256
_CACHED_BLOCKS = 4
# zlib-ng's stubs take its error for an instance, and leave out the inflater's copy().
_InflateError: Any = zlib_ng.error


class ZipReader:
    """An open zip file whose directory has been checked, and which threads may read at once."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self._file = open_regular(path)
        self._starts: dict[int, int] = {}  # the offset of each member's data, by its header's
        try:
            self._size = os.fstat(self._file.fileno()).st_size
            self.file = FileSource(self._file.fileno(), 0, self._size)
            require_member_count(self._declared_count(), limits)
            self.entries = self._list()
            self._check(Tally(limits))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def _read(self, offset: int, size: int) -> bytes:
        return read_at(self._file.fileno(), offset, size)

    def _declared_count(self) -> int:
        """Return the number of members that the zip64 end record declares, or 0 without one.

        This lets the limit on members be checked before zipfile builds an object for every one.
        """
        end = self._read(max(0, self._size - 65_700), 65_700).rpartition(b"PK\5\6")[0][-76:]
        return int.from_bytes(end[32:40], "little") if end.startswith(b"PK\6\6") else 0

    def _list(self) -> list[zipfile.ZipInfo]:
        try:
            with zipfile.ZipFile(self._file) as archive:
                self.directory_start = archive.start_dir
                return archive.infolist()
        except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error) as error:
            head = self._read(0, 512).lstrip().lower()
            if not self._size:
                cause = "it is an empty file"
            elif head.startswith((b"<!doctype html", b"<html")):
                cause = "it is a web page, not a zip archive"
            elif head.startswith(b"pk"):
                cause = f"it is a truncated or damaged zip archive ({error})"
            else:
                cause = "it is not a zip archive"
            raise DamagedPackageError(cause) from None

    def _check(self, tally: Tally) -> None:
        """Refuse members that are unsafe, too large, repeated, unreadable or overlapping."""
        names = set()
        for entry in self.entries:
            name = entry.orig_filename
            require_safe_name(name)
            tally.add(name, entry.file_size)
            if not name:
                raise DamagedPackageError("a member has no name")
            if name in names and not entry.is_dir():
                raise DamagedPackageError(f"the member {name} is a duplicate: it is there twice")
            names.add(name)
            if entry.flag_bits & _ENCRYPTED:
                raise DamagedPackageError(f"the member {name} is encrypted")
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise DamagedPackageError(
                    f"the member {name} uses compression method {entry.compress_type}",
                    "Pack the wheel with deflate: PyPI accepts no other compression.",
                )
        end = self.directory_start
        for entry in sorted(self.entries, key=lambda entry: -entry.header_offset):
            if not 0 <= entry.header_offset <= end - LOCAL_HEADER.size - entry.compress_size:
                raise _damaged(entry, "it overlaps another, or lies outside the archive")
            end = entry.header_offset

    def compressed(self, entry: zipfile.ZipInfo) -> Source:
        """Return a member's bytes as they are stored, still compressed."""
        if entry.header_offset not in self._starts:
            self._starts[entry.header_offset] = self._start_of(entry)
        start = self._starts[entry.header_offset]
        return FileSource(self._file.fileno(), start, entry.compress_size)

    def _start_of(self, entry: zipfile.ZipInfo) -> int:
        """Return the offset of a member's data, after checking its local header."""
        is_utf8 = entry.flag_bits & UTF8_NAME or entry.orig_filename.isascii()
        name = entry.orig_filename.encode("utf-8" if is_utf8 else "cp437")
        header = self._read(entry.header_offset, LOCAL_HEADER.size + len(name))
        magic, *_, name_size, extra_size = LOCAL_HEADER.unpack_from(header)
        start: int = entry.header_offset + LOCAL_HEADER.size + name_size + extra_size
        has_same_name = name_size == len(name) and header[LOCAL_HEADER.size :] == name
        is_its_header = magic == LOCAL_MAGIC and has_same_name
        if not is_its_header or start + entry.compress_size > self.directory_start:
            raise _damaged(entry, "its header does not match the archive's directory")
        return start

    def open(self, entry: zipfile.ZipInfo) -> "MemberReader":
        """Return a reader that streams a member's uncompressed bytes."""
        return MemberReader(entry, self.compressed(entry))

    def read(self, entry: zipfile.ZipInfo) -> bytes:
        """Return all of a member's uncompressed bytes, checked against its size and CRC."""
        return b"".join(self.open(entry).blocks())


def _damaged(entry: zipfile.ZipInfo, cause: str) -> DamagedPackageError:
    return DamagedPackageError(f"the member {entry.orig_filename} is damaged: {cause}")


class MemberReader:
    """Reads one zip member, as a stream of uncompressed bytes from `blocks`.

    Once that has been read to its end, `source` gives random access to the same bytes.
    """

    def __init__(self, entry: zipfile.ZipInfo, compressed: Source) -> None:
        self._entry = entry
        self._compressed = compressed
        self.source = compressed

    def blocks(self) -> Iterator[bytes | bytearray]:
        """Yield the uncompressed bytes, and raise DamagedPackageError for a bad size or CRC."""
        entry, crc, size = self._entry, 0, 0
        try:
            for block in self._unchecked_blocks():
                size += len(block)
                if size > entry.file_size:
                    raise _damaged(entry, "it inflates past its declared size")
                crc = zlib_ng.crc32(block, crc)
                yield block
        except _InflateError:
            raise _damaged(entry, "its compressed data is corrupt") from None
        if size != entry.file_size:
            raise _damaged(entry, "it is shorter than its declared size")
        if crc != entry.CRC:
            raise _damaged(entry, "it has a bad CRC")

    def _unchecked_blocks(self) -> Iterator[bytes | bytearray]:
        raw, size = self._compressed, self._entry.file_size
        if self._entry.compress_type == zipfile.ZIP_STORED:
            yield from chunks(raw, 0, raw.size)
            return
        fits_one_buffer = size > 0 and max(size, raw.size) <= WHOLE_MEMBER_BYTES
        suits_libdeflate = libdeflate.AVAILABLE and fits_one_buffer
        if suits_libdeflate and (whole := libdeflate.decompress(raw.read(0, raw.size), size)):
            self.source = BytesSource(whole)
            yield whole
            return
        self.source = inflating = _InflatingSource(raw, size)
        yield from inflating.first_pass()


class _Inflater:
    """A position in a deflate stream, which can be copied to resume from later."""

    def __init__(self, raw: Source, state: Any, position: int = 0) -> None:
        self._raw, self._state, self._position = raw, state, position

    def copy(self) -> "_Inflater":
        return _Inflater(self._raw, self._state.copy(), self._position)

    def next_block(self) -> bytes:
        parts, wanted = [], CHUNK_BYTES
        while wanted and not self._state.eof:
            data = self._raw.read(self._position, min(1 << 16, self._raw.size - self._position))
            part = self._state.decompress(data, wanted)
            if not part and not data:
                if self._raw.size:
                    raise _InflateError("the stream does not end")
                break
            self._position += len(data) - len(self._state.unconsumed_tail)
            parts.append(part)
            wanted -= len(part)
        return b"".join(parts)


class _InflatingSource:
    """Random access to a deflated member, by resuming from saved states of the inflater."""

    def __init__(self, raw: Source, size: int) -> None:
        self.size = size
        self._stride = max(4, size // CHUNK_BYTES // _MOST_CHECKPOINTS)
        self._checkpoints: list[_Inflater] = []
        self._cursor = _Inflater(raw, zlib_ng.decompressobj(-15))
        self._next_index = 0
        self._cache: dict[int, bytes] = {}

    def first_pass(self) -> Iterator[bytes]:
        while True:
            if self._next_index % self._stride == 0:
                self._checkpoints.append(self._cursor.copy())
            self._next_index += 1
            if not (block := self._cursor.next_block()):
                return
            yield block

    def read(self, offset: int, size: int) -> bytes:
        require_range(self, offset, size)
        return read_from_blocks(self._block, CHUNK_BYTES, offset, size)

    def _block(self, index: int) -> bytes:
        if index not in self._cache:
            checkpoint = index // self._stride
            if not checkpoint * self._stride <= self._next_index <= index:
                self._cursor = self._checkpoints[checkpoint].copy()
                self._next_index = checkpoint * self._stride
            while self._next_index <= index:
                self._cache[index] = self._cursor.next_block()
                self._next_index += 1
            if len(self._cache) > _CACHED_BLOCKS:
                del self._cache[next(iter(self._cache))]
        return self._cache[index]
