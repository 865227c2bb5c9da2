"""Find where a variable's name is a whole string in a binary, and how much of it may change."""

import re
from collections.abc import Iterator, Sequence
from string import printable
from typing import NamedTuple

from wheelfix.formats.reading import format_of
from wheelfix.host.source import Source, search
from wheelfix.resolving.resources.name_pieces import is_in_pieces

# Windows' environment functions take a name in either encoding.
_ENCODINGS = ("ascii", "utf-16-le")
# A name that follows one of these bytes is the end of a longer string. "?" and "@" are left out:
# most floating-point constants end in one, and may come just before the first string.
_TEXT = frozenset(printable.encode()) - frozenset(b"?@")


class NameString(NamedTuple):
    """One occurrence of an environment variable's name as a whole string in a binary."""

    offset: int  # in the file
    encoding: str
    free: int  # how many leading characters may be overwritten, since no other string shares them


def find_name(source: Source, arch: str, name: str) -> list[NameString]:
    """Return each occurrence of an environment variable's name as a whole string in a binary.

    In a fat binary, only the image for the CPU `arch` is searched.
    """
    ranges = format_of(source).string_ranges(source, arch)
    found = [(at, each) for each in _ENCODINGS for at in _whole_strings(source, ranges, name, each)]
    if found and is_in_pieces(source, ranges, name):
        return [NameString(offset, encoding, 0) for offset, encoding in found]
    return [NameString(at, each, _free(source, arch, at, name, each)) for at, each in found]


def has_name(source: Source, arch: str, name: str) -> bool:
    """Return whether a binary holds `name` as a string, as the end of a longer one, or in pieces.

    Pieces are what a compiler leaves in instructions and constants for a short std::string.
    """
    ranges = format_of(source).string_ranges(source, arch)
    ending = re.compile(re.escape(f"{name}\0".encode()))
    is_an_end = any(True for start, size in ranges for _ in search(source, start, size, ending))
    return is_an_end or is_in_pieces(source, ranges, name)


def _whole_strings(
    source: Source, ranges: Sequence[tuple[int, int]], name: str, encoding: str
) -> Iterator[int]:
    text, width = f"{name}\0".encode(encoding), len("\0".encode(encoding))
    for start, size in ranges:
        for offset in search(source, start, size, re.compile(re.escape(text))):
            before = source.read(offset - width, width) if offset - width >= start else b""
            if offset % width == 0 and int.from_bytes(before, "little") not in _TEXT:
                yield offset


def _free(source: Source, arch: str, offset: int, name: str, encoding: str) -> int:
    """Return how many leading characters of a string no other string shares.

    A linker keeps one string for two, where one is the end of the other.
    """
    width = len("\0".encode(encoding))
    tail_bytes = (len(name) - 1) * width
    shared = format_of(source).string_references(source, arch, offset + width, tail_bytes)
    return min(((each - offset) // width for each in shared), default=len(name))
