"""Random access to files and buffers, so that the binary parsers read only the ranges they need."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from wheelfix.errors import DamagedBinaryError, LimitError, if_readable
from wheelfix.host.os_calls import open_regular, read_at

CHUNK_BYTES = 1 << 20
LARGEST_TABLE_BYTES = 256 << 20
_LONGEST_MATCH = 512

Excerpts = Mapping[tuple[int, int], bytes]  # pieces of a file, by (offset, size)


class Source(Protocol):
    """Bytes of a known size that can be read at any offset."""

    size: int

    def read(self, offset: int, size: int) -> bytes:
        """Return exactly `size` bytes, or raise DamagedBinaryError."""


def round_up(value: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is not less than `value`."""
    return -(-value // multiple) * multiple


def require_range(source: Source, offset: int, size: int) -> None:
    """Raise DamagedBinaryError unless `source` has `size` bytes at `offset`."""
    if offset < 0 or size < 0 or offset + size > source.size:
        raise DamagedBinaryError(
            f"it is truncated: it has {source.size} bytes, and refers to byte {offset + size}"
        )


def chunks(source: Source, offset: int, size: int) -> Iterator[bytes]:
    """Yield the `size` bytes at `offset` in pieces of at most CHUNK_BYTES."""
    for start in range(offset, offset + size, CHUNK_BYTES):
        yield source.read(start, min(CHUNK_BYTES, offset + size - start))


def read_from_blocks(
    block_at: Callable[[int], bytes], block_bytes: int, offset: int, size: int
) -> bytes:
    """Return `size` bytes at `offset` from data that is stored in blocks of `block_bytes` each.

    `block_at` returns the block with a given index.
    """
    end = offset + size
    starts = range(offset - offset % block_bytes, end, block_bytes) if size else ()
    return b"".join(block_at(at // block_bytes)[max(0, offset - at) : end - at] for at in starts)


def search(source: Source, start: int, size: int, pattern: re.Pattern[bytes]) -> Iterator[int]:
    """Yield the offset in the source of each match of `pattern` in `size` bytes from `start`.

    The range is read in chunks, so a match that is longer than 512 bytes may be missed.
    """
    end = start + size
    for offset in range(start, end, CHUNK_BYTES):
        first = max(start, offset - _LONGEST_MATCH)
        data = source.read(first, min(end, offset + CHUNK_BYTES + _LONGEST_MATCH) - first)
        matches = pattern.finditer(data, offset - first)
        yield from (first + m.start() for m in matches if first + m.start() < offset + CHUNK_BYTES)


def same_bytes(one: Source, start: int, other: Source, other_start: int, size: int) -> bool:
    """Do two sources hold the same `size` bytes, each from its own offset?"""
    pairs = zip(chunks(one, start, size), chunks(other, other_start, size), strict=True)
    return all(first == second for first, second in pairs)


class BytesSource:
    """Random access to bytes in memory, with the same interface and range checks as for a file."""

    def __init__(self, data: bytes | bytearray) -> None:
        self._data = memoryview(data)
        self.size = len(data)

    def read(self, offset: int, size: int) -> bytes:
        """Return exactly `size` bytes, or raise DamagedBinaryError."""
        require_range(self, offset, size)
        return bytes(self._data[offset : offset + size])


class FileSource:
    """Random access to one range of an open file, as if it were a file. Threads may share it."""

    def __init__(self, descriptor: int, start: int, size: int) -> None:
        self._descriptor = descriptor
        self._start = start
        self.size = size

    def read(self, offset: int, size: int) -> bytes:
        """Return exactly `size` bytes from an offset in the range, or raise DamagedBinaryError."""
        require_range(self, offset, size)
        data = read_at(self._descriptor, self._start + offset, size)
        if len(data) != size:
            raise DamagedBinaryError("it became shorter while it was being read")
        return data


class ExcerptedSource:
    """A wrapper of a slow source, which answers some reads from bytes that were kept earlier."""

    def __init__(self, source: Source, excerpts: Excerpts) -> None:
        self._source, self._excerpts = source, excerpts
        self.size = source.size

    def read(self, offset: int, size: int) -> bytes:
        """Return exactly `size` bytes, or raise DamagedBinaryError."""
        return self._excerpts.get((offset, size)) or self._source.read(offset, size)


class BoundedSource:
    """A wrapper of a source that raises LimitError for any single read of over 256 MB.

    Two megabytes in an archive can inflate to a table of a gigabyte, which would exhaust the
    memory. `label` is the file's name in the error.
    """

    def __init__(self, source: Source, label: str) -> None:
        self._source, self._label = source, label
        self.size = source.size

    def read(self, offset: int, size: int) -> bytes:
        """Return exactly `size` bytes, or raise LimitError if that is over the limit."""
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
    """Open a regular file for reading at any offset, and close it when the block ends."""
    with open_regular(path) as file:
        yield FileSource(file.fileno(), 0, os.fstat(file.fileno()).st_size)


def read_file(path: Path | str) -> bytes:
    """Return a file's bytes. Raise OSError for a pipe or a device, which could block for ever."""
    with open_regular(path) as file:
        return file.read()


def lacks_permission(path: str) -> bool:
    """Is permission lacking to read the file, or to enter a folder on the way to it?"""
    try:
        os.stat(path)
    except (OSError, ValueError) as error:
        return isinstance(error, PermissionError)
    return not os.access(path, os.R_OK)


def read_if_readable(path: Path | str) -> bytes | None:
    """Return a regular file's bytes, or None if it is absent or cannot be read."""
    with if_readable():
        return read_file(path)
    return None


def names_in(folder: Path | str) -> list[str]:
    """Return the names in a folder, or an empty list if it is absent or cannot be read."""
    with if_readable():
        return os.listdir(folder)
    return []
