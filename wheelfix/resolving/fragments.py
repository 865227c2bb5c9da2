"""Find a library's name in a binary where the compiler has cut the string up.

At -O2, a C++ std::string is filled from its literal eight or sixteen bytes at a time.
"""

import os
from collections.abc import Iterable

from wheelfix.model.graph import SharedObject

_PIECE = 8
_LARGEST_SEARCHED = 64 << 20


def named_in_pieces(binary: SharedObject, names: Iterable[str], known: Iterable[str]) -> list[str]:
    """Which names does a library on this machine hold? `known` ones explain a piece away."""
    names, whole = list(names), os.fsencode("\0".join(known))
    if not names or binary.member.size > _LARGEST_SEARCHED:
        return []
    with open(binary.path, "rb") as file:
        data = file.read()
    return [name for name in names if _holds(data, os.fsencode(name), whole)]


def _holds(data: bytes, name: bytes, known: bytes) -> bool:
    pieces = [name[at : at + _PIECE] for at in range(0, len(name) - _PIECE + 1, _PIECE)]
    # The end is an overlapping piece or, where it is short, too short to mean anything.
    if len(pieces) < 2 or len(name) % _PIECE > _PIECE // 2:
        pieces.append(name[-_PIECE:])
    return any(piece not in known for piece in pieces) and all(piece in data for piece in pieces)
