"""Tell whether a compiler has copied a name in pieces, as it does for a short std::string.

Such a copy would keep the old name when the string itself is overwritten.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wheelfix.host.source import Source, search

_NEAR = 64  # how far apart the instructions for one name are looked for


class _Form(NamedTuple):
    """Regexes for the machine code that builds a string on one CPU.

    `start` matches the instruction with its first bytes, and `others` must all match near that.
    """

    start: bytes
    others: Sequence[bytes]


def is_in_pieces(source: Source, ranges: Sequence[tuple[int, int]], name: str) -> bool:
    """Return whether a binary holds pieces of a name in instructions or vector constants.

    `ranges` are the offsets and sizes of its constant data.
    """
    text = name.encode()
    if any(_is_among_constants(source, start, size, text) for start, size in ranges):
        return True
    for form in (_x86(text), _arm64(text)):
        for offset in search(source, 0, source.size, re.compile(form.start, re.DOTALL)):
            start = max(0, offset - _NEAR)
            near = source.read(start, min(offset + _NEAR, source.size) - start)
            if all(re.search(other, near, re.DOTALL) for other in form.others):
                return True
    return False


def _is_among_constants(source: Source, start: int, size: int, text: bytes) -> bool:
    """Return whether a vector constant holds the name's first 8 or 16 bytes without the rest."""
    for width, sequel in ((8, rb"[ -~]"), (16, re.escape(text[16:17]) or rb"[\w\0]")):
        if len(text) > width or len(text) == width == 16:
            pattern = re.compile(rb"%b(?!%b)" % (re.escape(text[:width]), sequel))
            if any(offset % width == 0 for offset in search(source, start, size, pattern)):
                return True
    return False


def _x86(text: bytes) -> _Form:
    """Return regexes for x86 code that builds `text` from mov immediates of 8 or 4 bytes."""
    width = 8 if len(text) >= 8 else 4
    start = re.escape(text[:width])
    movs = [rb"[\x48\x49][\xb8-\xbf]"]
    if width == 4:
        movs = [rb"[\xb8-\xbf]", *(rb"\xc7.{%d}" % count for count in (1, 2, 3, 5, 6))]
    # The literal comes first, for speed.
    is_an_operand = b"|".join(rb"(?<=%b%b)" % (mov, start) for mov in movs)
    rest = text[width:]
    piece = next((rest[:size] for size in (4, 2, 1) if len(rest) >= size), b"")
    return _Form(rb"%b(?:%b)" % (start, is_an_operand), [re.escape(piece)])


def _arm64(text: bytes) -> _Form:
    """Return regexes for arm64 code that builds `text` with movz and movk, 2 bytes at a time."""
    first, *others = _arm64_moves(text[:8].ljust(2, b"\0"))
    return _Form(first, others)


def _arm64_moves(text: bytes) -> Iterator[bytes]:
    for at in range(0, len(text) - 1, 2):
        value = int.from_bytes(text[at : at + 2], "little")
        thirds = bytes(0x80 | shift << 5 | value >> 11 for shift in range(4))
        yield rb"\x%02x[%b][\x52\x72\xd2\xf2](?<=[\x%02x-\x%02x]...)" % (
            value >> 3 & 0xFF,
            thirds,
            (value & 7) << 5,
            (value & 7) << 5 | 31,
        )
