"""Random access to binaries in a compressed tarball, which cannot seek, in bounded memory.

A small binary is kept whole in memory. Of a large one, the parts that hold headers and tables are
kept as they go by. Any other part that a parser asks for is fetched by decompressing the tarball a
second time.
"""

import tarfile
from collections.abc import Container
from threading import Event, Lock
from typing import IO

from wheelfix.archives.conda.container import CondaContainer, TarStream, tar_faults
from wheelfix.formats.machine_code import sampled_blocks
from wheelfix.formats.reading import format_of
from wheelfix.host.source import CHUNK_BYTES, BytesSource, Excerpts, read_from_blocks, require_range

# Counted in blocks of CHUNK_BYTES: the largest binary to keep whole, the start and end to keep of
# a larger binary, and the blocks from the second stream to cache.
_WHOLE, _HEAD, _TAIL = 64, 32, 8
_RECENT = 3
WHOLE_BYTES = _WHOLE * CHUNK_BYTES


def blocks_to_keep(first_block: bytes, size: int) -> Container[int]:
    """Return the indexes of the blocks of a binary to hold in memory for parsing it.

    That is all of a small file. Of a large one it is the start, the end, the tables that the
    headers in `first_block` point to, and the blocks from which its code is sampled.
    """
    count = -(-size // CHUNK_BYTES)
    if count <= _WHOLE:
        return range(count)
    kept = {*range(_HEAD), *range(count - _TAIL, count), *sampled_blocks(size)}
    for offset, length in format_of(BytesSource(first_block)).likely_ranges(first_block):
        if length:
            kept.update(range(offset // CHUNK_BYTES, -(-(offset + length) // CHUNK_BYTES)))
    return kept


class SecondStream:
    """A second pass over a tarball, which fetches the blocks that the first did not keep.

    Going forward is cheap, but going back starts the stream again.
    """

    def __init__(self, container: CondaContainer, tarball: str) -> None:
        self._container, self._tarball = container, tarball
        self._lock = Lock()
        self._closed = False
        self._entries: TarStream | None = None
        self._file: IO[bytes] | None = None
        self._position = (-1, 0)  # a member's offset in the tarball, and its next block
        self._last_turn: Event | None = None

    def take_turn(self) -> tuple[Event | None, Event]:
        """Join the queue for this stream. Return an event to wait for, and one to set when done.

        The first caller gets None in place of an event to wait for. The queue makes members use the
        stream in the tarball's order, so that the stream seldom has to start again.
        """
        previous, self._last_turn = self._last_turn, Event()
        return previous, self._last_turn

    def block(self, entry: tarfile.TarInfo, index: int) -> bytes:
        """Return the block number `index`, of CHUNK_BYTES, of the tar member `entry`."""
        with self._lock, tar_faults():
            if self._closed:
                raise tarfile.ReadError("the first pass failed")
            if self._entries is None or (entry.offset, index) < self._position:
                self._stop()
                self._entries = self._container.entries(self._tarball, progress=False)
            if self._position[0] != entry.offset:
                found = (t.extractfile(e) for t, e in self._entries if e.offset == entry.offset)
                self._file = next(found, None)
                self._position = (entry.offset, 0)
            if self._file is None:
                raise tarfile.ReadError(f"{entry.name} cannot be read a second time")
            for _ in range(self._position[1], index):
                self._file.read(CHUNK_BYTES)
            self._position = (entry.offset, index + 1)
            return self._file.read(CHUNK_BYTES)

    def _stop(self) -> None:
        if self._entries is not None:
            self._entries.close()
        self._entries, self._position = None, (-1, 0)

    def close(self) -> None:
        """End the stream, and make any later request for a block fail."""
        with self._lock:
            self._closed = True
            self._stop()


class StreamedSource:
    """Random access to one tar member, from blocks in memory or by reading the tarball again.

    Members that are not wholly in memory queue for one shared second pass over the tarball. Leaving
    the `with` block lets the next member use that pass.
    """

    def __init__(
        self,
        entry: tarfile.TarInfo,
        kept: dict[int, bytes],
        excerpts: Excerpts,
        second: SecondStream,
    ) -> None:
        self.size = entry.size
        self.kept_bytes = sum(map(len, kept.values()))
        self._entry, self._kept, self._second = entry, kept, second
        self._excerpts = excerpts
        self._recent: dict[int, bytes] = {}
        self._previous: Event | None = None
        self._done: Event | None = None
        if self.kept_bytes < self.size:
            self._previous, self._done = second.take_turn()

    def __enter__(self) -> "StreamedSource":
        if self._previous:
            self._previous.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._kept.clear()
        self._excerpts = {}
        self._recent.clear()
        if self._done:
            self._done.set()

    def read(self, offset: int, size: int) -> bytes:
        """Return exactly `size` bytes, or raise DamagedBinaryError."""
        require_range(self, offset, size)
        excerpt = self._excerpts.get((offset, size))
        return excerpt or read_from_blocks(self._block, CHUNK_BYTES, offset, size)

    def _block(self, index: int) -> bytes:
        if index in self._kept:
            return self._kept[index]
        if index not in self._recent:
            if len(self._recent) == _RECENT:
                del self._recent[next(iter(self._recent))]
            self._recent[index] = self._second.block(self._entry, index)
        return self._recent[index]
