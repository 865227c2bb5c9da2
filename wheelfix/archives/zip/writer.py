"""Write a zip file, copying compressed bytes where it can and deflating the rest in parallel."""

import struct
import zipfile
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from zlib_ng import zlib_ng

from wheelfix.archives.zip.deflater import Deflated, Deflater, pieces
from wheelfix.archives.zip.reader import LOCAL_HEADER, LOCAL_MAGIC, UTF8_NAME
from wheelfix.host.os_calls import begin_flush
from wheelfix.host.source import CHUNK_BYTES, Source, chunks, open_source
from wheelfix.model.package import Stream
from wheelfix.structures import structure

_CENTRAL_HEADER = struct.Struct("<4s6H3I5H2I")
_END = struct.Struct("<4s4H2IH")
_END64 = struct.Struct("<4sQ2H2I4Q")
_LOCATOR64 = struct.Struct("<4sIQI")
# Some readers take the 32-bit fields as signed, so zip64 starts at 2 GiB, as in zipfile.
_ZIP64_FROM = (1 << 31) - 1
_IN_ZIP64 = 0xFFFFFFFF
_FLUSH_BYTES = 2 << 20

DateTime = tuple[int, int, int, int, int, int]


class Copied(NamedTuple):
    """The content of a member that is copied from another zip file without recompressing it."""

    open: Callable[[], Source]
    method: int
    crc: int


class Shared(NamedTuple):
    """A file that goes into several wheels, with a cache of its deflated bytes.

    The first wheel compresses it, and the later ones copy the result.
    """

    location: Path
    streams: dict[int | None, Stream]  # by level


Content = Copied | Shared | Path | bytes


@structure(slots=True)
class Entry:
    """A file to put in a zip: its name, size, time, attributes and the source of its bytes."""

    name: str
    size: int
    content: Content
    date_time: DateTime
    attributes: int
    system: int = 3  # Unix


def write_zip(
    target: Path, entries: Sequence[Entry], level: int | None, deflater: Deflater
) -> dict[str, int]:
    """Write the entries as a zip file, and return the compressed size of each by name.

    `level` is the deflate level for entries that are not compressed already, or None for the
    default.
    """
    plain = [_to_deflate(entry.content, level) for entry in entries]
    fresh = [(each, e.size) for each, e in zip(plain, entries, strict=True) if each is not None]
    deflater.workers.begin("compressing", sum(size for _, size in fresh))
    deflated = deflater.workers.stream(
        deflater.deflate,
        (piece for content, size in fresh for piece in pieces(content, size, level)),
        # The weight of a piece also sets how far compressing may run ahead of writing.
        lambda piece: 2 * piece.size + 4096,
    )
    with open(target, "wb", buffering=CHUNK_BYTES) as file:
        directory, sizes, flushing = [], {}, 0
        for entry, content in zip(entries, plain, strict=True):
            offset = file.tell()
            if offset - flushing > _FLUSH_BYTES:
                file.flush()
                begin_flush(file, flushing, offset)
                flushing = offset
            if content is None:
                headers = _write_precompressed(file, entry, level)
            else:
                parts: Iterator[Deflated] = islice(
                    deflated, len(pieces(content, entry.size, level))
                )
                if isinstance(entry.content, Shared):
                    parts = _saving(parts, entry.content, level)
                headers = _write_deflated(file, entry, parts)
            directory.append(headers.central(offset))
            sizes[entry.name] = headers.packed_size
        start = file.tell()
        file.writelines(directory)
        file.write(_end_records(len(entries), start, file.tell() - start))
    return sizes


def _to_deflate(content: Content, level: int | None) -> Path | bytes | None:
    """Return the file or bytes to compress for a member, or None if it is compressed already."""
    if isinstance(content, Shared):
        return None if level in content.streams else content.location
    return None if isinstance(content, Copied) else content


def _saving(parts: Iterator[Deflated], shared: Shared, level: int | None) -> Iterator[Deflated]:
    """Yield `parts` unchanged, and also save them to a file that `shared.streams` then records.

    The next archive that holds the same file copies those bytes, and does not compress it again.
    """
    location, crc = shared.location.with_suffix(f".deflated-{level}"), 0
    with open(location, "wb") as saved:
        for part in parts:
            crc = zlib_ng.crc32_combine(crc, part.crc, part.size)
            saved.write(part.data)
            yield part
    shared.streams[level] = Stream(location, crc)


def _write_precompressed(file: BinaryIO, entry: Entry, level: int | None) -> "_Headers":
    def write(source: Source, method: int, crc: int) -> _Headers:
        headers = _Headers(entry, method, crc, source.size)
        file.write(headers.local())
        file.writelines(chunks(source, 0, source.size))
        return headers

    if isinstance(entry.content, Copied):
        return write(entry.content.open(), entry.content.method, entry.content.crc)
    assert isinstance(entry.content, Shared)
    stream = entry.content.streams[level]
    with open_source(stream.location) as source:
        return write(source, zipfile.ZIP_DEFLATED, stream.crc)


def _write_deflated(file: BinaryIO, entry: Entry, parts: Iterator[Deflated]) -> "_Headers":
    offset = file.tell()
    start = offset + file.write(_Headers(entry, zipfile.ZIP_DEFLATED, 0, 0).local())
    crc = 0
    for part in parts:
        crc = zlib_ng.crc32_combine(crc, part.crc, part.size)
        file.write(part.data)
    end = file.tell()
    headers = _Headers(entry, zipfile.ZIP_DEFLATED, crc, end - start)
    file.seek(offset)
    file.write(headers.local())
    file.seek(end)
    return headers


class _Headers:
    """The local and central headers of one entry."""

    def __init__(self, entry: Entry, method: int, crc: int, packed_size: int) -> None:
        self._entry, self.packed_size = entry, packed_size
        self._name = entry.name.encode()
        # The uncompressed size decides on zip64, since it is known before deflating.
        large = entry.size > _ZIP64_FROM or packed_size >= _IN_ZIP64
        self._wide_sizes = [entry.size, packed_size] if large else []
        year, month, day, hour, minute, second = entry.date_time
        self._fields = (
            0 if entry.name.isascii() else UTF8_NAME,
            method,
            hour << 11 | minute << 5 | second // 2,
            (year - 1980) << 9 | month << 5 | day,
            crc,
            *((_IN_ZIP64, _IN_ZIP64) if large else (packed_size, entry.size)),
            len(self._name),
        )

    def local(self) -> bytes:
        version, extra = _zip64_field(self._wide_sizes)
        fixed = LOCAL_HEADER.pack(LOCAL_MAGIC, version, *self._fields, len(extra))
        return fixed + self._name + extra

    def central(self, offset: int) -> bytes:
        far = offset > _ZIP64_FROM
        wide_values = [*self._wide_sizes, offset] if far else self._wide_sizes
        version, extra = _zip64_field(wide_values)
        fixed = _CENTRAL_HEADER.pack(
            b"PK\1\2",
            self._entry.system << 8 | version,
            version,
            *self._fields,
            len(extra),
            *(0, 0, 0),
            self._entry.attributes,
            _IN_ZIP64 if far else offset,
        )
        return fixed + self._name + extra


def _zip64_field(values: list[int]) -> tuple[int, bytes]:
    """Return the zip version that a header needs, and its zip64 extra field for `values`."""
    if not values:
        return 20, b""
    return 45, struct.pack(f"<2H{len(values)}Q", 1, 8 * len(values), *values)


def _end_records(count: int, start: int, size: int) -> bytes:
    if count < 0xFFFF and start + size <= _ZIP64_FROM:
        return _END.pack(b"PK\5\6", 0, 0, count, count, size, start, 0)
    short = min(count, 0xFFFF)
    return (
        _END64.pack(b"PK\6\6", _END64.size - 12, 45, 45, 0, 0, count, count, size, start)
        + _LOCATOR64.pack(b"PK\6\7", 0, start + size, 1)
        + _END.pack(b"PK\5\6", 0, 0, short, short, min(size, _IN_ZIP64), min(start, _IN_ZIP64), 0)
    )
