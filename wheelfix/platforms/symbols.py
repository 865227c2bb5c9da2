"""The symbols that Python and the system's libraries define, the same on every host.

scripts/generate-symbols writes the lists.
"""

import re
from collections.abc import Collection
from functools import cache

from wheelfix.data import POLICY_DIRECTORY
from wheelfix.model.binary import Image

_DIRECTORY = POLICY_DIRECTORY / "symbols"
_LIBC = re.compile(r"lib(c|m|dl|pthread|rt|util)\.(so|musl-).*|ld(64|-.+)?\.so.*|ld-musl-.*")
_LISTED_PYTHONS = re.compile(r"cp3\d+-cp3(8|9|1[0-4])t?")
# NumPy's tables and a module's own initialiser look like Python's API, and are not.
_LIKE_PYTHON = re.compile(r"_?Py(?!Init_|Array_API|UFunc_API)|_?HPy|_?pypy_|Graal")


@cache
def _listed(name: str) -> frozenset[str] | None:
    path = _DIRECTORY / f"{name}.txt"
    return frozenset(path.read_text().split()) if "/" not in name and path.is_file() else None


def in_python(symbol: str) -> bool:
    return symbol in (_listed("python") or ())


def in_libc(symbol: str, libc: str) -> bool:
    return symbol in (_listed(libc) or ())


def is_libc(library: str) -> bool:
    """libc itself, its loader, or one of the libraries that come with it."""
    return bool(_LIBC.fullmatch(library))


def system_symbols(library: str, libc: str) -> frozenset[str] | None:
    """What one of the system's libraries defines, or None if that is not known."""
    return _listed(libc if is_libc(library) else library)


def beyond_the_systems(library: str, user: Image, own_build: Image) -> set[str]:
    """What a binary takes from its own build of a system library, and the system's lacks."""
    listed = None if is_libc(library) else _listed(library)
    return set() if listed is None else (own_build.exports.keys() & user.import_names) - listed


def may_be_pythons(symbol: str, interpreters: Collection[str]) -> bool:
    """Could an interpreter that the list does not cover define this?"""
    covered = interpreters and all(map(_LISTED_PYTHONS.fullmatch, interpreters))
    return not covered and bool(_LIKE_PYTHON.match(symbol))
