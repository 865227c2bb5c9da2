"""Find where a variable's name is a whole string in a binary, and how much of it may change."""

import re
from collections.abc import Iterator, Sequence
from string import printable
from typing import NamedTuple

from wheelfix.host.source import CHUNK_BYTES, Source
from wheelfix.systems import string_ranges, string_references

# Windows' functions take either.
_ENCODINGS = ("ascii", "utf-16-le")
# After one of these, a name is the end of a longer string. Most floating-point constants end in ?
# or @, and may come just before the first string.
_TEXT = frozenset(printable.encode()) - frozenset(b"?@")
_OVERLAP = 512


class NameString(NamedTuple):
    """One such place."""

    offset: int  # in the file
    encoding: str
    free: int  # how many of its first characters nothing else shares


def find_name(source: Source, arch: str, name: str) -> list[NameString]:
    """Each place, in the image for one CPU."""
    ranges = string_ranges(source, arch)
    found = [(at, each) for each in _ENCODINGS for at in _whole_strings(source, ranges, name, each)]
    if found and _is_built_in_code(source, name):
        return [NameString(offset, encoding, 0) for offset, encoding in found]
    return [NameString(at, each, _free(source, arch, at, name, each)) for at, each in found]


def has_traces(source: Source, name: str) -> bool:
    """Whether the file has as much of the name as one instruction can hold."""
    return _is_in(source, re.compile(re.escape(name[:8].encode())))


def _whole_strings(
    source: Source, ranges: Sequence[tuple[int, int]], name: str, encoding: str
) -> Iterator[int]:
    text, width = f"{name}\0".encode(encoding), len("\0".encode(encoding))
    for start, size in ranges:
        for offset in _search(source, start, size, re.compile(re.escape(text))):
            before = source.read(offset - width, width) if offset - width >= start else b""
            if offset % width == 0 and int.from_bytes(before, "little") not in _TEXT:
                yield offset


def _free(source: Source, arch: str, offset: int, name: str, encoding: str) -> int:
    """A linker keeps one string for two, where one is the end of the other."""
    width = len("\0".encode(encoding))
    shared = string_references(source, arch, offset + width, (len(name) - 1) * width)
    return min(((each - offset) // width for each in shared), default=len(name))


def _is_built_in_code(source: Source, name: str) -> bool:
    """Compilers for x86-64 make a short string from instructions that hold 8 bytes of it each."""
    text = f"{name}\0".encode()
    if len(text) < 8:
        return False
    rest = name[8:12] if len(name) >= 12 else name[8:9]
    first = re.escape(text[:8])
    pattern = rb"(?s)%b(?<=[\x48\x49][\xb8-\xbf]%b).{0,48}?%b" % (first, first, rest.encode())
    return _is_in(source, re.compile(pattern))


def _is_in(source: Source, pattern: re.Pattern[bytes]) -> bool:
    return next(_search(source, 0, source.size, pattern), None) is not None


def _search(source: Source, start: int, size: int, pattern: re.Pattern[bytes]) -> Iterator[int]:
    end = start + size
    for offset in range(start, end, CHUNK_BYTES):
        first = max(start, offset - _OVERLAP)
        data = source.read(first, min(end, offset + CHUNK_BYTES + _OVERLAP) - first)
        matches = pattern.finditer(data, offset - first)
        yield from (first + m.start() for m in matches if first + m.start() < offset + CHUNK_BYTES)
