"""Read the table of entries in a HIP offload bundle, as clang-offload-bundler writes it."""

import re
import struct

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.gpu.container import Container
from wheelfix.host.source import BytesSource, Source, require_range
from wheelfix.model.gpu_targets import SPIRV

MAGIC, COMPRESSED_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_HEADER, _ENTRY = struct.Struct("<24sQ"), struct.Struct("<3Q")
# By version: the method and the total size. Version 1, of clang 18 alone, does not state its size.
_COMPRESSED_HEADERS = {2: struct.Struct("<6xHI12x"), 3: struct.Struct("<6xHQ16x")}
_ZSTD = 1
_LONGEST_ID, _PIECE_BYTES, _TABLE_BYTES = 256, 8 << 10, 16 << 10
# An entry's ID ends in its target: hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-
_TARGET = rf"-((gfx[0-9a-f]+|gfx[0-9-]+generic|{SPIRV})(:[a-z]+[+-])*)\Z"


def read_bundle(source: Source, start: int) -> Container:
    """Read the bundle at this offset. Raises DamagedBinaryError."""
    magic, count = _HEADER.unpack(source.read(start, _HEADER.size))
    if magic != MAGIC:
        raise DamagedBinaryError("its compressed data is no offload bundle")
    at = end = start + _HEADER.size
    targets, unread = [], ""
    for _ in range(count):
        offset, size, id_size = _ENTRY.unpack(source.read(at, _ENTRY.size))
        if id_size > _LONGEST_ID:
            raise DamagedBinaryError("an entry's name is too long")
        name = source.read(at + _ENTRY.size, id_size).decode("latin-1")
        at += _ENTRY.size + id_size
        end = max(end, at, start + offset + size)
        if target := re.search(_TARGET, name):
            targets.append(target[1])
        elif not name.startswith("host-"):
            unread = f"an entry is for the unknown target {name!a}"
    return Container(end, tuple(targets), bool(targets), unread)


def read_compressed_bundle(source: Source, start: int) -> Container:
    """Read the compressed bundle at this offset, decompressing only its table of entries."""
    from wheelfix.formats.gpu.compression import stream_start

    version = int.from_bytes(source.read(start + 4, 2), "little")
    if not (header := _COMPRESSED_HEADERS.get(version)):
        raise DamagedBinaryError(f"a bundle is compressed in version {version} of the format")
    method, size = header.unpack(source.read(start, header.size))
    require_range(source, start, size)
    end = start + size
    starts = range(start + header.size, end, _PIECE_BYTES)
    pieces = (source.read(at, min(_PIECE_BYTES, end - at)) for at in starts)
    table = stream_start(pieces, _TABLE_BYTES, is_zstd=method == _ZSTD)
    return read_bundle(BytesSource(table), 0)._replace(end=end)
