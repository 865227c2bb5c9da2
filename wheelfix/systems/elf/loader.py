"""What the loaders of all ELF systems have in common."""

import re
from functools import lru_cache

from wheelfix.formats.elf.image import ElfLinkage, SearchKind
from wheelfix.model.graph import SharedObject
from wheelfix.systems.unix import UnixLoader

ORIGIN = r"\$(?:ORIGIN\b|\{ORIGIN\})"


@lru_cache(maxsize=4096)
def _around_origin(entry: str) -> list[str]:
    return re.split(ORIGIN, entry)


def has_runpath(binary: SharedObject) -> bool:
    """Does the binary keep its search paths in DT_RUNPATH, and not in DT_RPATH?"""
    linkage = binary.image.linkage
    return isinstance(linkage, ElfLinkage) and linkage.search_kind is SearchKind.RUNPATH


def tag_of(binary: SharedObject) -> str:
    """Return the name of the dynamic tag that holds the binary's search paths."""
    return "DT_RUNPATH" if has_runpath(binary) else "DT_RPATH"


class ElfLoader(UnixLoader):
    """A loader of ELF files, which expands $ORIGIN in search paths."""

    origin = "$ORIGIN"
    path_variable = "LD_LIBRARY_PATH"

    def expand(self, entry: str, directory: str) -> str:
        return directory.join(_around_origin(entry)) if "$" in entry else entry

    def fixed_part(self, entry: str) -> str:
        return entry.partition("/$")[0]
