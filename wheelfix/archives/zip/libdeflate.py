"""libdeflate, for whole buffers. Where it is not packaged, as in conda, zlib-ng does the work."""

try:
    import deflate
except ModuleNotFoundError:
    AVAILABLE = False
else:
    AVAILABLE = True


def compress(data: bytes, level: int) -> bytearray:
    return deflate.deflate_compress(data, level)


def decompress(data: bytes, size: int) -> bytearray | None:
    """None if the data is damaged or too long. It does not say which."""
    try:
        return deflate.deflate_decompress(data, size)
    except deflate.DeflateError:
        return None
