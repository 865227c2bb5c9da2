"""Find what PyPI would refuse in a zip file that installers read without complaint.

PyPI requires that reading the members' headers in order gives the same files as reading the central
directory at the end.
"""

import struct
import zipfile
from collections.abc import Iterator, Sequence

from wheelfix.archives.zip.reader import LOCAL_HEADER, UTF8_NAME, ZipReader
from wheelfix.host.source import Source

_DATA_DESCRIPTOR = 0x8
_ZIP64_FIELD, _UNICODE_NAME_FIELD = 0x0001, 0x7075
_IN_ZIP64 = 0xFFFFFFFF
_CENTRAL_HEADER_BYTES, _END_BYTES, _ZIP64_END_BYTES = 46, 22, 56 + 20


def layout_fault(archive: ZipReader) -> str:
    """Return a phrase such as "has data descriptors" if PyPI would refuse the zip's structure.

    The result is "" if there is no such fault. Writing the archive afresh removes every such fault.
    """
    return next(_faults(archive), "")


def _faults(archive: ZipReader) -> Iterator[str]:
    entries, file = archive.entries, archive.file
    if len({entry.orig_filename for entry in entries}) < len(entries):
        yield "lists a folder twice"
    if any(entry.comment for entry in entries):
        yield "has comments on its members"
    end = 0
    for entry in sorted(entries, key=lambda entry: entry.header_offset):
        if entry.header_offset != end:
            yield "has bytes that belong to no member"
        header = LOCAL_HEADER.unpack(file.read(entry.header_offset, LOCAL_HEADER.size))
        *_, name_size, extra_size = header
        extra_at = entry.header_offset + LOCAL_HEADER.size + name_size
        end = extra_at + extra_size + entry.compress_size
        if end > file.size:
            yield "has a header that runs past its end"
        yield from _header_faults(entry, header, file.read(extra_at, extra_size))
    if end != archive.directory_start:
        yield "has bytes that belong to no member"
    if not _ends_properly(file, archive.directory_start, entries):
        yield "has bytes before its start or after its end"


def _header_faults(entry: zipfile.ZipInfo, header: Sequence[int], extra: bytes) -> Iterator[str]:
    _, _, flags, _, _, _, _, packed_size, size, _, _ = header
    if flags & _DATA_DESCRIPTOR:
        yield "has data descriptors"
    if not entry.orig_filename.isascii() and not entry.flag_bits & UTF8_NAME:
        yield "has a name that is not marked as UTF-8"
    fields = _extra_fields(extra)
    if fields is None:
        yield "has a malformed extra field"
    elif len(wide := fields.get(_ZIP64_FIELD, b"")) >= 16:
        wide_size, packed_size = struct.unpack_from("<2Q", wide)
        size = wide_size if size == _IN_ZIP64 else size
    elif wide:
        yield "has an incomplete zip64 field"
    if (packed_size, size) != (entry.compress_size, entry.file_size):
        yield "gives a member two sizes"


def _extra_fields(extra: bytes) -> dict[int, bytes] | None:
    """Parse a header's extra data into its fields by ID, or return None if it is malformed."""
    fields = {}
    while extra:
        kind, size = int.from_bytes(extra[:2], "little"), int.from_bytes(extra[2:4], "little")
        is_repeated = kind in fields and kind in (_ZIP64_FIELD, _UNICODE_NAME_FIELD)
        if len(extra) < 4 + size or is_repeated:
            return None
        fields[kind], extra = extra[4 : 4 + size], extra[4 + size :]
    return fields


def _ends_properly(file: Source, start: int, entries: Sequence[zipfile.ZipInfo]) -> bool:
    """Is the central directory followed only by correct end records and a comment?"""
    size = sum(
        _CENTRAL_HEADER_BYTES + len(entry.orig_filename.encode()) + len(entry.extra)
        for entry in entries
    )
    tail = file.read(start + size, min(file.size - start - size, 1 << 17)).ljust(128)
    count, stated_start = struct.unpack_from("<H4xI", tail, 10)
    end_at = 0
    if tail.startswith(b"PK\6\6"):
        count, stated_start = struct.unpack_from("<Q8xQ", tail, 32)
        end_at = _ZIP64_END_BYTES
    (comment_size,) = struct.unpack_from("<H", tail, end_at + 20)
    is_last = start + size + end_at + _END_BYTES + comment_size == file.size
    is_true = (count, stated_start) == (len(entries), start)
    return tail.startswith(b"PK\5\6", end_at) and is_last and is_true
