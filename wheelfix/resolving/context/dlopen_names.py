"""What a binary's strings suggest about the libraries that it opens."""

from collections.abc import Iterable

from wheelfix.model.dlopen_names import DlopenName, DlopenNameIndex, Form
from wheelfix.model.graph import SharedObject
from wheelfix.names import family
from wheelfix.patterns import lazy_pattern
from wheelfix.resolving.context.system import Naming, Platform

_TEMPLATE = "XXXXXX"  # what mkstemp fills in
# Where libraries' names have a prefix, this is as likely a domain or the end of a sentence.
_BARE_WORD = lazy_pattern(r"(?!lib)[a-z]+\.[a-z]+")


class DlopenNames:
    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        self._of: dict[SharedObject, list[DlopenName]] = {}
        self._indexes: dict[SharedObject, DlopenNameIndex] = {}

    def of(self, binary: SharedObject) -> list[DlopenName]:
        """The libraries that its strings name, less itself and names that are all placeholder."""
        if not binary.image.dlopen_names:
            return []
        if binary not in self._of:
            own = {
                *self._naming.original_names(binary.file_name),
                *self._naming.original_names(binary.image.linkage.name or ""),
            }
            specific = filter(_has_a_stem, binary.image.dlopen_names)
            self._of[binary] = [m for m in specific if not any(map(m.may_be, own))]
        return self._of[binary]

    def may_name(self, binary: SharedObject, file_name: str) -> bool:
        if binary not in self._indexes:
            self._indexes[binary] = DlopenNameIndex(self.of(binary))
        return self._indexes[binary].may_name(file_name)

    def of_all(self, binaries: Iterable[SharedObject]) -> DlopenNameIndex:
        return DlopenNameIndex(
            dlopen_name for binary in binaries for dlopen_name in self.of(binary)
        )


def _has_a_stem(dlopen_name: DlopenName) -> bool:
    stem = family(dlopen_name.name)
    return stem not in ("", "lib") and "%" not in stem


def names_exactly(binary: SharedObject, file_name: str) -> bool:
    """Is the name, which may be its own, a whole string in it?"""
    dlopen_names = binary.image.dlopen_name_set
    return (
        DlopenName(file_name) in dlopen_names
        or DlopenName(file_name, Form.DOUBTFUL) in dlopen_names
    )


def is_sibling(binary: SharedObject, name: str) -> bool:
    """Does the name have the stem of the binary's own?"""
    soname = binary.image.linkage.name or ""
    family_of = binary.image.family_of
    return family_of(name) in (family_of(binary.file_name), family_of(soname))


def as_a_library(platform: Platform, naming: Naming, text: str) -> str:
    """How to name a string that led to no file. Empty where that would only puzzle the reader."""
    if _TEMPLATE in text or (naming.prefix and _BARE_WORD.fullmatch(text)):
        return ""
    # A version is added at run time.
    if text.endswith(".") and any(platform.provides(f"{text}{major}") for major in range(10)):
        return ""
    return text.removesuffix(".")
