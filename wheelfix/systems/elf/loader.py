"""What the loaders of all ELF systems have in common."""

from functools import lru_cache

from wheelfix.formats.elf.image import ElfLinkage, SearchKind
from wheelfix.model.graph import SharedObject
from wheelfix.patterns import lazy_pattern
from wheelfix.systems.unix import UnixLoader

ORIGIN = lazy_pattern(r"\$(?:ORIGIN\b|\{ORIGIN\})")


@lru_cache(maxsize=4096)
def _around_origin(entry: str) -> list[str]:
    return ORIGIN.split(entry)


def has_runpath(binary: SharedObject) -> bool:
    linkage = binary.image.linkage
    return isinstance(linkage, ElfLinkage) and linkage.search_kind is SearchKind.RUNPATH


def tag_of(binary: SharedObject) -> str:
    return "DT_RUNPATH" if has_runpath(binary) else "DT_RPATH"


class ElfLoader(UnixLoader):
    origin = "$ORIGIN"

    def expand(self, entry: str, directory: str) -> str:
        return directory.join(_around_origin(entry)) if "$" in entry else entry

    def fixed_part(self, entry: str) -> str:
        return entry.partition("/$")[0]
