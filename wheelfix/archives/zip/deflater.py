"""Deflate on every core: a small file whole, and a large file in pieces that form one stream."""

from concurrent.futures import Future
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from zlib_ng import zlib_ng

from wheelfix.archives.zip import libdeflate
from wheelfix.host.source import BytesSource, open_source, round_up
from wheelfix.host.workers import Workers, result_of

_WINDOW = 1 << 15
# libdeflate is faster than zlib-ng and compresses better, but its stream cannot be continued. So it
# gets at most the last 16 MB of a file, and zlib-ng gets what comes before, in pieces of 1 MB.
_LAST_PIECE_BYTES, _STEP = 16 << 20, 1 << 20
# libdeflate's level 5 gives about the size of zlib's default. Its level 3 is a quarter faster, and
# the output is 3% larger.
_LEVEL, _LEVEL_FOR_LARGE, _LARGE_BYTES = 5, 3, 1 << 20
_ZLIB_NG_LEVEL = 5
_HEAD_START_BYTES = 64 << 20


class Piece(NamedTuple):
    """A range of a file or a buffer that is deflated as one task."""

    content: Path | bytes
    start: int
    size: int
    last: bool
    level: int | None


class Deflated(NamedTuple):
    """The compressed bytes of a piece, with the CRC and size of its uncompressed bytes."""

    data: bytes | bytearray
    crc: int
    size: int


def pieces(content: Path | bytes, size: int, level: int | None) -> list[Piece]:
    """Split content into ranges that can be deflated in parallel and then concatenated."""
    end = round_up(max(0, size - _LAST_PIECE_BYTES), _STEP)
    first = [Piece(content, start, _STEP, False, level) for start in range(0, end, _STEP)]
    return [*first, Piece(content, end, size - end, True, level)]


class Deflater:
    """Compresses a zip's files on a thread pool, and can start before the zip is written."""

    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        self._early: dict[Piece, Future[Deflated]] = {}
        self._room, self._lock = _HEAD_START_BYTES, Lock()

    def begin_early(self, file: Path, size: int, level: int | None) -> None:
        """Start deflating a file in the background, so that `deflate` finds its pieces ready.

        The results are held in memory, so a file is skipped if it would bring the total size of the
        files begun to over 64 MB. Meanwhile a core is free for the work, since editing and
        verifying hold the GIL.
        """
        with self._lock:
            if size <= self._room:
                self._room -= size
                for piece in reversed(pieces(file, size, level)):  # the longest first
                    self._early[piece] = self.workers.start(_deflate, piece)

    def deflate(self, piece: Piece) -> Deflated:
        """Return a piece deflated, using the result of `begin_early` if there is one."""
        early = self._early.pop(piece, None) if isinstance(piece.content, Path) else None
        deflated = result_of(early) if early else _deflate(piece)
        self.workers.advance(piece.size)
        return deflated


def _deflate(piece: Piece) -> Deflated:
    content, start, size, last, level = piece
    suits_libdeflate = libdeflate.AVAILABLE and last and size > 0 and level != 0
    history = 0 if suits_libdeflate else min(start, _WINDOW)
    if isinstance(content, Path):
        with open_source(content) as source:
            window = source.read(start - history, history + size)
    else:
        window = BytesSource(content).read(start - history, history + size)
    data = window[history:]
    packed: bytes | bytearray
    if suits_libdeflate:
        usual = _LEVEL_FOR_LARGE if size > _LARGE_BYTES else _LEVEL
        packed = libdeflate.compress(data, level or usual)
    else:
        level = _ZLIB_NG_LEVEL if level is None else level
        state = zlib_ng.compressobj(level, wbits=-15, zdict=window[:history])
        ending = zlib_ng.Z_FINISH if last else zlib_ng.Z_SYNC_FLUSH
        packed = state.compress(data) + state.flush(ending)
    return Deflated(packed, zlib_ng.crc32(data), size)
