"""Deflate on every core: a small file whole, a large one in pieces that join up."""

from concurrent.futures import Future
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from zlib_ng import zlib_ng

from wheelfix.archives.zip import libdeflate
from wheelfix.host.source import CHUNK_BYTES, BytesSource, open_source
from wheelfix.host.workers import Workers, result_of

_WINDOW = 1 << 15
# libdeflate is faster and tighter than zlib-ng, but only zlib-ng's streams can be joined.
_WHOLE_FILE_BYTES = 32 << 20
# The fastest level of each that stays within 3% of zlib's default size on binaries.
_LIBDEFLATE_LEVEL, _ZLIB_NG_LEVEL = 5, 6
_HEAD_START_BYTES = 64 << 20


class Piece(NamedTuple):
    content: Path | bytes
    start: int
    size: int
    last: bool
    level: int | None


class Deflated(NamedTuple):
    data: bytes | bytearray
    crc: int
    size: int


def pieces(content: Path | bytes, size: int, level: int | None) -> list[Piece]:
    step = max(1, size) if size <= _WHOLE_FILE_BYTES else CHUNK_BYTES
    return [
        Piece(content, start, min(step, size - start), start + step >= size, level)
        for start in range(0, max(1, size), step)
    ]


class Deflater:
    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        self._early: dict[Piece, Future[Deflated]] = {}
        self._room, self._lock = _HEAD_START_BYTES, Lock()

    def begin_early(self, file: Path, size: int, level: int | None) -> None:
        """Editing and verifying hold the GIL, and so leave a core for this."""
        with self._lock:
            if size <= self._room:
                self._room -= size
                for piece in pieces(file, size, level):
                    self._early[piece] = self.workers.start(_deflate, piece)

    def deflate(self, piece: Piece) -> Deflated:
        early = self._early.pop(piece, None) if isinstance(piece.content, Path) else None
        deflated = result_of(early) if early else _deflate(piece)
        self.workers.advance(piece.size)
        return deflated


def _deflate(piece: Piece) -> Deflated:
    content, start, size, last, level = piece
    history = min(start, _WINDOW)
    if isinstance(content, Path):
        with open_source(content) as source:
            window = source.read(start - history, history + size)
    else:
        window = BytesSource(content).read(start - history, history + size)
    data = window[history:]
    packed: bytes | bytearray
    is_whole_file = start == 0 and last
    suits_libdeflate = is_whole_file and size > 0 and level != 0
    if libdeflate.AVAILABLE and suits_libdeflate:
        packed = libdeflate.compress(data, level or _LIBDEFLATE_LEVEL)
    else:
        level = _ZLIB_NG_LEVEL if level is None else level
        state = zlib_ng.compressobj(level, wbits=-15, zdict=window[:history])
        ending = zlib_ng.Z_FINISH if last else zlib_ng.Z_SYNC_FLUSH
        packed = state.compress(data) + state.flush(ending)
    return Deflated(packed, zlib_ng.crc32(data), size)
