"""The symbols that Python and the system's libraries define, the same on every host.

scripts/generate-symbols writes the lists.
"""

import re
from collections.abc import Collection
from functools import cache

from wheelfix.data import POLICY_DIRECTORY
from wheelfix.model.binary import Image
from wheelfix.model.graph import Link
from wheelfix.settings.libraries import LibraryRole, known_libraries
from wheelfix.systems.linux.elf.image import ElfImage

_DIRECTORY = POLICY_DIRECTORY / "symbols"
_LISTED_PYTHONS = re.compile(r"cp3\d+-cp3(8|9|1[0-4])t?")
# A module's own initialiser looks like Python's API, and is not.
_LIKE_PYTHON = re.compile(r"_?Py(?!Init_)|_?HPy|_?pypy_|Graal")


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
    return known_libraries().has_role(library, LibraryRole.LIBC)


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
    if covered or not _LIKE_PYTHON.match(symbol):
        return False
    return not known_libraries().only_looks_like_pythons(symbol)


def refused_versions(link: Link) -> list[str]:
    """For a library with no versions at all, the loader only prints a warning."""
    library = link.library
    if library and isinstance(library.image, ElfImage) and library.image.versions_defined:
        return link.lacking_versions(library)
    return []
