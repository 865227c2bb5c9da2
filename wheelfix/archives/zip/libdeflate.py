"""Compress and decompress whole buffers with libdeflate, if it is installed.

Where it is not packaged, as in conda, AVAILABLE is False and the callers use zlib-ng.
"""

try:
    import deflate
except ModuleNotFoundError:
    AVAILABLE = False
else:
    AVAILABLE = True


def compress(data: bytes, level: int) -> bytearray:
    """Return data as a raw deflate stream."""
    return deflate.deflate_compress(data, level)


def decompress(data: bytes, size: int) -> bytearray | None:
    """Inflate a raw deflate stream. Return None if it is damaged or gives over `size` bytes."""
    try:
        return deflate.deflate_decompress(data, size)
    except deflate.DeflateError:
        return None
