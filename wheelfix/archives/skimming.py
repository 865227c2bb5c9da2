"""Keep the headers of a large binary's GPU code as it streams out of an archive.

Those headers are spread over most of the file, so reading them later would mean decompressing it
again. An ELF file says only at its end where its sections are, so the code is found by its magic
numbers. What is kept is only a cache: a wrong guess costs time, and changes no result.
"""

from collections.abc import Iterator
from contextlib import suppress

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.gpu.walk import RationedSource, containers, find_container
from wheelfix.formats.reading import format_of
from wheelfix.host.source import CHUNK_BYTES, BytesSource, Excerpts, read_from_blocks, require_range


def skim(blocks: Iterator[bytes], size: int) -> Excerpts:
    """Return the headers in a file's blocks of CHUNK_BYTES. The last blocks may be left unread."""
    stream = _Stream(blocks, size)
    with suppress(DamagedBinaryError):
        first = stream.block(0)
        source = RationedSource(stream)
        for start, length in sorted(format_of(BytesSource(first)).gpu_code_ranges(first)):
            _walk(stream, source, start, min(start + length, size))
    return stream.excerpts


def _walk(stream: "_Stream", source: RationedSource, at: int, end: int) -> None:
    """Read the headers of every container that begins between two offsets."""
    while at < end and not source.is_spent:
        index, skipped = divmod(at, CHUNK_BYTES)
        found = find_container(stream.block(index), skipped)
        if found is None:
            at += CHUNK_BYTES - skipped
            continue
        at += found - skipped
        with suppress(DamagedBinaryError):  # the section has ended, or has not begun yet
            for _ in containers(source, at, stream.size):
                pass
        at = max(at, stream.last_offset) + 1


class _Stream:
    """A source that can only move forward, and that keeps what is read from it."""

    def __init__(self, blocks: Iterator[bytes], size: int) -> None:
        self.size = size
        self.excerpts: dict[tuple[int, int], bytes] = {}
        self.last_offset = 0
        self._blocks = blocks
        self._count = 0
        self._recent: dict[int, bytes] = {}

    def block(self, index: int) -> bytes:
        while self._count <= index and (block := next(self._blocks, b"")):
            self._recent[self._count] = block
            self._recent.pop(self._count - 2, None)
            self._count += 1
        if index not in self._recent:
            raise DamagedBinaryError("its block has gone by")
        return self._recent[index]

    def read(self, offset: int, size: int) -> bytes:
        require_range(self, offset, size)
        self.last_offset = offset
        self.excerpts[offset, size] = data = read_from_blocks(self.block, CHUNK_BYTES, offset, size)
        return data
