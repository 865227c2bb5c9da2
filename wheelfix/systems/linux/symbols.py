"""What Python and the system's libraries define on Linux, and since when."""

from collections.abc import Mapping

from wheelfix.formats.elf.image import ElfImage
from wheelfix.model.graph import Link
from wheelfix.settings.libraries import LibraryRole, known_libraries
from wheelfix.settings.symbol_lists import (
    NOWHERE,
    python_api_symbols,
    symbol_fields,
    symbol_list,
)


def in_python(symbol: str) -> bool:
    """Does any version of CPython in policies/symbols/ export the symbol?"""
    return symbol in python_api_symbols()


def in_libc(symbol: str, libc: str) -> bool:
    """Is the symbol in wheelfix's list of what this libc, "glibc" or "musl", exports?"""
    return symbol in (symbol_list(libc) or ())


def first_version(symbol: str, listed: Mapping[str, str], arch: str) -> str | None:
    """Return the symbol version in which a library added the symbol, by the library's list.

    The result is empty if the library has always had it, and None if it lacks it on this CPU.
    """
    if symbol not in listed:
        return None
    versions = symbol_fields(listed[symbol])
    version = versions.get(arch, versions.get("", ""))
    return None if version == NOWHERE else version


def is_libc(library: str) -> bool:
    """Is the name that of libc, its loader, or one of the libraries that come with it?"""
    return known_libraries().has_role(library, LibraryRole.LIBC)


def system_symbols(library: str, libc: str) -> Mapping[str, str] | None:
    """Return a system library's symbols from policies/symbols/, or None if it has no list there.

    Each maps to the text from which `first_version` reads the version that added it.
    """
    return symbol_list(libc if is_libc(library) else library)


def refused_versions(link: Link) -> list[str]:
    """Return the symbol versions that a needed library lacks, if that makes glibc refuse it."""
    library = link.library
    if not library or not isinstance(library.image, ElfImage):
        return []
    image, lacking = library.image, link.lacking_versions(library)
    if image.versions_defined or not lacking:
        return lacking
    # If the library defines no versions, glibc only warns. But if it needs none either, it has no
    # version table, and glibc up to 2.40 fails an assertion on finding a versioned import there.
    if image.versions_needed:
        return []
    asked = (symbol for symbol in link.user.image.imports if symbol.library == link.name)
    return list(dict.fromkeys(symbol.version for symbol in asked if symbol.name in image.exports))
