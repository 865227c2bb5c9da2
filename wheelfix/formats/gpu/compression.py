"""Decompress the start of a piece of GPU code."""

import sys
import zlib
from collections.abc import Iterable

from wheelfix.errors import DamagedBinaryError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_CORRUPT = "its compressed data is corrupt"


def stream_start(pieces: Iterable[bytes], most: int, *, is_zstd: bool) -> bytes:
    """Return up to `most` bytes of a zstd or zlib stream, taking only the pieces that it needs."""
    stream = zstd.ZstdDecompressor() if is_zstd else zlib.decompressobj()
    data = b""
    try:
        for piece in pieces:
            data += stream.decompress(piece, most - len(data))
            if len(data) == most or stream.eof:
                break
    except (zstd.ZstdError, zlib.error):
        raise DamagedBinaryError(_CORRUPT) from None
    return data


def lz4_start(block: bytes, most: int) -> bytes:
    """Return up to `most` bytes of an LZ4 block, which is how CUDA 11 and 12 compress."""
    data, at = bytearray(), 0
    while at < len(block) and len(data) < most:
        token = block[at]
        literals, at = _lz4_length(block, at + 1, token >> 4)
        data += block[at : at + literals]
        at += literals
        if at + 2 > len(block):
            break
        distance = int.from_bytes(block[at : at + 2], "little")
        if not 0 < distance <= len(data):
            raise DamagedBinaryError(_CORRUPT)
        length, at = _lz4_length(block, at + 2, token & 15)
        length = min(length + 4, most)
        data += (data[-distance:] * (length // distance + 1))[:length]
    return bytes(data[:most])


def _lz4_length(block: bytes, at: int, length: int) -> tuple[int, int]:
    """Add to a token's length the bytes at `at` that extend it. Return it and the next offset."""
    goes_on = length == 15
    while goes_on and at < len(block):
        length += block[at]
        goes_on = block[at] == 255
        at += 1
    return length, at
