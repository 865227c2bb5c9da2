"""What the reader learns from a PE file."""

from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import ClassVar

from wheelfix.model.binary import Image, Import, Role
from wheelfix.model.graph import SharedObject
from wheelfix.names import family
from wheelfix.settings.libraries import LibraryRole, known_libraries
from wheelfix.settings.symbol_lists import pythons_symbols
from wheelfix.structures import structure


@structure(eq=False, kw_only=True)
class PeImage(Image):
    """Its needed names are in lower case: those imported, then delay-loaded, then forwarded to."""

    format: ClassVar[str] = "pe"

    ordinals: frozenset[int] = frozenset()
    forwards: Mapping[str, Import] = field(default_factory=dict)  # by name, and as in #7
    linked: tuple[str, ...] = ()  # the needed names that either table of imports has
    load_flags: int = 0  # DependentLoadFlags
    linker: tuple[int, int] = (0, 0)
    is_hybrid: bool = False
    is_signed: bool = False

    @property
    def description(self) -> str:
        return f"Windows {self.arch}"

    @property
    def is_linkable(self) -> bool:
        """A plugin imports from the program that loads it."""
        return self.role is not Role.EXECUTABLE or bool(self.ordinals)

    def family_of(self, name: str) -> str:
        """cudnn64_9.dll goes with cudnn_ops64_9.dll."""
        return family(name.lower()).removesuffix("64").removesuffix("32")

    def c_names_from_anywhere(self) -> list[str]:
        """Those from Python's own DLL. What only Windows has is in no list, and is left out."""
        is_pythons = known_libraries().has_role
        pythons = {
            n for n in {s.library for s in self.imports} if is_pythons(n, LibraryRole.PYTHON)
        }
        listed = pythons_symbols()
        return [s.name for s in self.imports if s.library in pythons and s.name in listed]

    def defines(self, symbol: Import) -> bool:
        number = symbol.name.removeprefix("#")
        if number != symbol.name and number.isdecimal() and len(number) <= 5:
            return int(number) in self.ordinals
        return symbol.name in self.exports

    def leaves_undefined(self, symbols: Iterable[Import]) -> list[Import]:
        return [symbol for symbol in symbols if not self.defines(symbol)]


def pe(binary: SharedObject) -> PeImage:
    """The image of a binary that was read. A promised one has only a plain Image."""
    assert isinstance(binary.image, PeImage)
    return binary.image
