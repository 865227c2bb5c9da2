"""Read the entry headers of a CUDA fat binary.

NVIDIA does not publish the layout. scripts/prove-gpus compares this reader with cuobjdump.
"""

import struct
from typing import NamedTuple

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.gpu.container import Container
from wheelfix.host.source import Source

MAGIC = b"\x50\xed\x55\xba\x01\x00\x10"  # with the version, and the size of the header
_HEADER = struct.Struct("<8xQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _CUBIN, _LTO_IR = 1, 2, 8
_PREFIXES = {_PTX: "compute_", _CUBIN: "sm_"}
_LZ4, _ZSTD, _SUFFIX_A, _SUFFIX_F = 0x2000, 0x8000, 0x10_0000, 0x20_0000
_LARGEST_WITHOUT_KERNELS = 8 << 10


class _Entry(NamedTuple):
    kind: int
    header_size: int
    size: int
    compressed_size: int
    capability: int
    flags: int
    uncompressed_size: int

    @property
    def target(self) -> str:
        suffix = "a" if self.flags & _SUFFIX_A else "f" if self.flags & _SUFFIX_F else ""
        return f"{_PREFIXES[self.kind]}{self.capability}{suffix}"


def read_fat_binary(source: Source, start: int) -> Container:
    """Read the fat binary at this offset. Raises DamagedBinaryError."""
    at = start + _HEADER.size
    end = at + _HEADER.unpack(source.read(start, _HEADER.size))[0]
    targets: list[str] = []
    others, has_kernels = set(), False
    while at < end:
        entry = _Entry(*_ENTRY.unpack(source.read(at, _ENTRY.size)))
        body = at + entry.header_size
        at = body + entry.size
        if entry.header_size < _ENTRY.size or at > end:
            raise DamagedBinaryError("an entry does not fit its fat binary")
        if entry.kind not in _PREFIXES:
            others.add(entry.kind)
            continue
        # Every entry has the same kernels, since the host's code names them.
        if not targets:
            has_kernels = _has_kernels(source, body, entry)
        targets.append(entry.target)
    return Container(end, tuple(targets), has_kernels, _why_unread(others, bool(targets)))


def _why_unread(kinds: set[int], has_targets: bool) -> str:
    if unknown := kinds - {_LTO_IR}:
        return f"an entry is of the unknown kind {min(unknown)}"
    if kinds and not has_targets:
        return "an object file has only LTO-IR, which its program must link at run time"
    return ""


def _has_kernels(source: Source, body: int, entry: _Entry) -> bool:
    """Does the entry hold any code?

    nvcc leaves one without any for a source file that has no kernels, and for its own link step.
    The link step's is for nvcc's default GPU, whatever the kernels were compiled for.
    """
    most = _LARGEST_WITHOUT_KERNELS
    if max(entry.size, entry.uncompressed_size) > most:
        return True
    data = source.read(body, entry.size)
    if entry.flags & (_LZ4 | _ZSTD):
        from wheelfix.formats.gpu.compression import lz4_start, stream_start

        data = data[: entry.compressed_size]
        is_lz4 = entry.flags & _LZ4
        data = lz4_start(data, most) if is_lz4 else stream_start([data], most, is_zstd=True)
    if entry.kind == _PTX:
        return b".entry" in data or b".version" not in data
    return b".text." in data or not data.startswith(b"\x7fELF")
