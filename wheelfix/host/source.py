"""Seekable bytes for the readers, which ask only for the ranges they need."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from wheelfix.errors import DamagedBinaryError, LimitError
from wheelfix.host.os_calls import open_regular, read_at

CHUNK_BYTES = 1 << 20
LARGEST_TABLE_BYTES = 256 << 20
_LONGEST_MATCH = 512


class Source(Protocol):
    size: int

    def read(self, offset: int, size: int) -> bytes:
        """Return exactly `size` bytes, or raise DamagedBinaryError."""


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def require_range(source: Source, offset: int, size: int) -> None:
    if offset < 0 or size < 0 or offset + size > source.size:
        raise DamagedBinaryError(
            f"it is truncated: it has {source.size} bytes, and refers to byte {offset + size}"
        )


def chunks(source: Source, offset: int, size: int) -> Iterator[bytes]:
    for start in range(offset, offset + size, CHUNK_BYTES):
        yield source.read(start, min(CHUNK_BYTES, offset + size - start))


def search(source: Source, start: int, size: int, pattern: re.Pattern[bytes]) -> Iterator[int]:
    """The offset of each match of a short pattern in a range."""
    end = start + size
    for offset in range(start, end, CHUNK_BYTES):
        first = max(start, offset - _LONGEST_MATCH)
        data = source.read(first, min(end, offset + CHUNK_BYTES + _LONGEST_MATCH) - first)
        matches = pattern.finditer(data, offset - first)
        yield from (first + m.start() for m in matches if first + m.start() < offset + CHUNK_BYTES)


def same_bytes(one: Source, start: int, other: Source, other_start: int, size: int) -> bool:
    pairs = zip(chunks(one, start, size), chunks(other, other_start, size), strict=True)
    return all(first == second for first, second in pairs)


class BytesSource:
    def __init__(self, data: bytes | bytearray) -> None:
        self._data = memoryview(data)
        self.size = len(data)

    def read(self, offset: int, size: int) -> bytes:
        require_range(self, offset, size)
        return bytes(self._data[offset : offset + size])


class FileSource:
    """A range of an open file. Threads may share it."""

    def __init__(self, descriptor: int, start: int, size: int) -> None:
        self._descriptor = descriptor
        self._start = start
        self.size = size

    def read(self, offset: int, size: int) -> bytes:
        require_range(self, offset, size)
        data = read_at(self._descriptor, self._start + offset, size)
        if len(data) != size:
            raise DamagedBinaryError("it became shorter while it was being read")
        return data


class BoundedSource:
    """Refuses to hold a huge table in memory. Two megabytes can inflate to a gigabyte of one."""

    def __init__(self, source: Source, label: str) -> None:
        self._source, self._label = source, label
        self.size = source.size

    def read(self, offset: int, size: int) -> bytes:
        if size > LARGEST_TABLE_BYTES:
            require_range(self, offset, size)
            raise LimitError(
                f"{self._label} has a table of {size:,} bytes, over the limit of "
                f"{LARGEST_TABLE_BYTES:,}",
                "Link it again, with fewer exported symbols.",
            )
        return self._source.read(offset, size)


@contextmanager
def open_source(path: Path | str) -> Iterator[Source]:
    with open_regular(path) as file:
        yield FileSource(file.fileno(), 0, os.fstat(file.fileno()).st_size)


def read_file(path: Path | str) -> bytes:
    """For one that somebody else put there, and that may be a pipe or a device."""
    with open_regular(path) as file:
        return file.read()


def is_barred(path: str) -> bool:
    """Is permission lacking, for the file or for a folder on the way to it?"""
    try:
        os.stat(path)
    except (OSError, ValueError) as error:
        return isinstance(error, PermissionError)
    return not os.access(path, os.R_OK)
