"""What the reader learns from one slice of a Mach-O file."""

from enum import StrEnum
from functools import cached_property
from typing import ClassVar

from wheelfix.formats.macho.flaws import Flaw
from wheelfix.model.binary import Image
from wheelfix.model.graph import SharedObject
from wheelfix.structures import structure


class Signature(StrEnum):
    """The state of a Mach-O slice's code signature."""

    NONE = "none"
    STALE = "stale"
    AD_HOC = "ad-hoc"
    IDENTITY = "identity"  # valid, and made with a certificate


@structure(eq=False, kw_only=True)
class MachOImage(Image):
    """The facts about a slice that only Mach-O has, such as its minimum OS and its signature."""

    format: ClassVar[str] = "macho"

    reexported: frozenset[str] = frozenset()  # the needed libraries whose symbols count as its own
    minimum_os: tuple[int, int] | None = None
    sdk: tuple[int, int] = (0, 0)
    flaws: frozenset[Flaw] = frozenset()
    from_anywhere: tuple[str, ...] = ()  # the strong imports that name no library
    lazy: frozenset[str] = frozenset()  # those of them that may be bound only when called
    # The imports of weak definitions, such as templates, that dyld takes from any loaded image.
    coalesced: frozenset[str] = frozenset()
    platform: str = "macos"  # or ios, and so on
    signature: Signature = Signature.NONE
    # It is a program that loads only Apple's libraries and those of its signer's team.
    validates_libraries: bool = False
    # The header bytes that are free for longer install names and more LC_RPATHs, after an edit has
    # added any LC_UUID or LC_CODE_SIGNATURE that it must. It may be negative.
    spare_bytes: int = 0

    @property
    def description(self) -> str:
        return f"{'macOS' if self.platform == 'macos' else self.platform} {self.arch}"

    @property
    def search_tag(self) -> str:
        return "LC_RPATH"

    @property
    def is_linkable(self) -> bool:
        """Can another binary link to this one? Not to a program, or one with no install name."""
        return super().is_linkable and bool(self.linkage.name)

    @property
    def opens_named_libraries(self) -> bool:
        return self.calls_dlopen

    @cached_property
    def import_names(self) -> frozenset[str]:
        return frozenset([*(symbol.name for symbol in self.imports), *self.from_anywhere])

    @property
    def has_certificate(self) -> bool:
        return self.signature is Signature.IDENTITY

    def c_names_from_anywhere(self) -> list[str]:
        return [name.removeprefix("_") for name in self.from_anywhere]

    def exports_c_name(self, name: str) -> bool:
        return f"_{name}" in self.exports


def macho(binary: SharedObject) -> MachOImage:
    """Return a binary's image as a MachOImage. The binary must be one that was read from a file."""
    assert isinstance(binary.image, MachOImage)
    return binary.image
