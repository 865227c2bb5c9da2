"""Find a library's name in a binary where the compiler has cut the string up.

At -O2, a C++ std::string is filled from its literal eight or sixteen bytes at a time.
"""

import os
from collections.abc import Callable, Iterable
from functools import cache, partial

from wheelfix.host.source import CHUNK_BYTES, Source, open_source
from wheelfix.model.graph import SharedObject

_PIECE = 8


def named_in_pieces(binary: SharedObject, names: Iterable[str], known: Iterable[str]) -> list[str]:
    """Return those of `names` whose eight-byte pieces all occur somewhere in the binary's file.

    `known` are whole strings that the binary is known to hold, such as its needed names. A name is
    left out if those account for all its pieces.
    """
    names, whole = list(names), os.fsencode("\0".join(known))
    if not names:
        return []
    with open_source(binary.path) as source:
        has = cache(partial(_has, source))
        return [name for name in names if _holds(has, os.fsencode(name), whole)]


def _holds(has: Callable[[bytes], bool], name: bytes, known: bytes) -> bool:
    pieces = [name[at : at + _PIECE] for at in range(0, len(name) - _PIECE + 1, _PIECE)]
    # The compiler copies the name's tail as a piece that overlaps the one before. A tail of up to
    # four bytes is copied alone, and is too short to search for.
    if len(pieces) < 2 or len(name) % _PIECE > _PIECE // 2:
        pieces.append(name[-_PIECE:])
    return any(piece not in known for piece in pieces) and all(map(has, pieces))


def _has(source: Source, piece: bytes) -> bool:
    starts = range(0, source.size, CHUNK_BYTES)
    return any(
        piece in source.read(at, min(CHUNK_BYTES + _PIECE, source.size - at)) for at in starts
    )
