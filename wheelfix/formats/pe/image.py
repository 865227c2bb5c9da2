"""What the reader learns from a PE file."""

from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import ClassVar

from wheelfix.model.binary import Image, Import, Role
from wheelfix.model.graph import SharedObject
from wheelfix.names import family
from wheelfix.settings.libraries import LibraryRole, known_libraries
from wheelfix.settings.symbol_lists import python_api_symbols
from wheelfix.structures import structure


@structure(eq=False, kw_only=True)
class PeImage(Image):
    """The facts about a binary that only PE has, such as its ordinals and forwarded exports.

    The names of its needed DLLs are in lower case. The imported ones come first, then the
    delay-loaded ones, then those that exports are forwarded to.
    """

    format: ClassVar[str] = "pe"

    ordinals: frozenset[int] = frozenset()
    forwards: Mapping[str, Import] = field(default_factory=dict)  # by name, and by "#7"
    linked: tuple[str, ...] = ()  # the needed DLLs that are imported or delay-loaded
    load_flags: int = 0  # DependentLoadFlags
    linker: tuple[int, int] = (0, 0)
    is_hybrid: bool = False
    is_signed: bool = False

    @property
    def description(self) -> str:
        return f"Windows {self.arch}"

    @property
    def is_linkable(self) -> bool:
        """Can another binary import from this file? True for a DLL, or a program with exports."""
        return self.role is not Role.EXECUTABLE or bool(self.ordinals)

    def family_of(self, name: str) -> str:
        """Return the stem that related DLLs share, such as cudnn for cudnn64_9.dll.

        A 32 or 64 at the end of the stem is dropped, so that cudnn_ops64_9.dll gives the same.
        """
        return family(name.lower()).removesuffix("64").removesuffix("32")

    def c_names_from_anywhere(self) -> list[str]:
        """Return the names of the C API symbols that the file imports from Python's own DLL.

        Those that wheelfix's list of the C API lacks, such as Windows-only ones, are left out.
        """
        known, libraries = known_libraries(), {symbol.library for symbol in self.imports}
        pythons = {name for name in libraries if known.has_role(name, LibraryRole.PYTHON)}
        listed = python_api_symbols()
        return [s.name for s in self.imports if s.library in pythons and s.name in listed]

    def defines(self, symbol: Import) -> bool:
        number = symbol.name.removeprefix("#")
        if number != symbol.name and number.isdecimal() and len(number) <= 5:
            return int(number) in self.ordinals
        return symbol.name in self.exports

    def leaves_undefined(self, symbols: Iterable[Import]) -> list[Import]:
        return [symbol for symbol in symbols if not self.defines(symbol)]


def pe(binary: SharedObject) -> PeImage:
    """Return a binary's image as a PeImage. The binary must be one that was read from a file."""
    assert isinstance(binary.image, PeImage)
    return binary.image
