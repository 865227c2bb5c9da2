"""What a binary's strings suggest about the libraries that it opens."""

import posixpath
import re
from collections.abc import Iterable

from wheelfix.model.dlopen_names import DlopenName, DlopenNameIndex, Form
from wheelfix.model.graph import SharedObject
from wheelfix.names import family
from wheelfix.resolving.context.system import Naming, Platform

_TEMPLATE = "XXXXXX"  # what mkstemp fills in
# A name such as "example.so". Where library names start with "lib", it is as likely to be a domain
# or the end of a sentence.
_BARE_WORD = r"(?!lib)[a-z]+\.[a-z]+"


class DlopenNames:
    """Cache of the names of other libraries in each binary's strings."""

    def __init__(self, naming: Naming, platform: Platform) -> None:
        self._naming, self._platform = naming, platform
        self._of: dict[SharedObject, list[DlopenName]] = {}
        self._indexes: dict[SharedObject, DlopenNameIndex] = {}

    def of(self, binary: SharedObject) -> list[DlopenName]:
        """Return the strings in a binary that look like the names of other libraries.

        The binary's own names are left out, and so are names with no fixed start, such as lib%s.so,
        and paths that lead to the system's libraries.
        """
        if not binary.image.dlopen_names:
            return []
        if binary not in self._of:
            own = {
                self._naming.without_version(binary.file_name),
                *self._naming.original_names(binary.file_name),
                *self._naming.original_names(posixpath.basename(binary.image.linkage.name or "")),
            }
            specific = filter(self._is_specific, binary.image.dlopen_names)
            self._of[binary] = [name for name in specific if not any(map(name.may_be, own))]
        return self._of[binary]

    def _is_specific(self, string: DlopenName) -> bool:
        is_the_systems = string.form is Form.WHOLE_PATH and self._platform.is_listed(string.path)
        return _has_a_stem(string) and not is_the_systems

    def may_name(self, binary: SharedObject, file_name: str) -> bool:
        """Return whether one of a binary's strings could become `file_name` at run time.

        Only the strings that `of` returns count, so the binary's own names and lib%s.so do not.
        """
        if binary not in self._indexes:
            self._indexes[binary] = DlopenNameIndex(self.of(binary))
        return self._indexes[binary].may_name(file_name)

    def of_all(self, binaries: Iterable[SharedObject]) -> DlopenNameIndex:
        """Return one index of the library names that `of` finds in these binaries' strings."""
        return DlopenNameIndex(name for binary in binaries for name in self.of(binary))


def _has_a_stem(dlopen_name: DlopenName) -> bool:
    stem = family(dlopen_name.name)
    return stem not in ("", "lib") and "%" not in stem


def names_exactly(binary: SharedObject, file_name: str) -> bool:
    """Return whether `file_name` is a whole string among the names that the binary may dlopen.

    The binary's own name counts too. Strings are read only from a binary that calls dlopen or a
    wrapper of it, so any other gives False.
    """
    names = binary.image.dlopen_name_set
    return DlopenName(file_name) in names or DlopenName(file_name, Form.DOUBTFUL) in names


def is_sibling(binary: SharedObject, name: str) -> bool:
    """Return whether `name` has the same stem as the binary's file name or SONAME.

    The stem ends at the first "-", "_" or ".", so libcudnn_ops.so.9 is a sibling of libcudnn.so.9.
    """
    soname = binary.image.linkage.name or ""
    family_of = binary.image.family_of
    return family_of(name) in (family_of(binary.file_name), family_of(soname))


def reportable_name(platform: Platform, naming: Naming, text: str) -> str:
    """Return the name to report for a dlopen string that matched no file, or "" to omit it.

    Omitted are mkstemp templates, and a system library's name that stops at the dot before its
    version, such as "libm.so.". Where library names start with "lib", so are bare words such as
    "example.so".
    """
    if _TEMPLATE in text or (naming.prefix and re.fullmatch(_BARE_WORD, text)):
        return ""
    if platform.is_idle_name(text):
        return ""
    # A name that ends in a dot, such as "libm.so.", gets its version at run time.
    if text.endswith(".") and any(platform.provides(f"{text}{major}") for major in range(10)):
        return ""
    return text.removesuffix(".")
