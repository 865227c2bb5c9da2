"""What the readers learn from one ELF or Mach-O file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from wheelfix.model.mentions import Mention


class Format(StrEnum):
    ELF = "elf"
    MACHO = "macho"


class Role(StrEnum):
    LIBRARY = "library"
    EXTENSION = "extension"
    EXECUTABLE = "executable"


class SearchKind(StrEnum):
    """The ELF tag that holds the search paths. Mach-O's LC_RPATH behaves as RPATH."""

    RPATH = "rpath"
    RUNPATH = "runpath"


@dataclass(frozen=True)
class Linkage:
    """The part of an image that a repair may change."""

    name: str | None = None  # SONAME, or the install name
    needed: tuple[str, ...] = ()
    search_paths: tuple[str, ...] = ()
    search_kind: SearchKind = SearchKind.RPATH
    interpreter: str | None = None
    executable_stack: bool = False


class Import(NamedTuple):
    """A strong undefined symbol."""

    name: str
    version: str = ""
    library: str = ""  # where its version, or on macOS the symbol itself, is expected


@dataclass(frozen=True, eq=False, kw_only=True)
class Image:
    """Code for one CPU: an ELF file, or one slice of a Mach-O file."""

    arch: str  # as wheel tags spell it: aarch64 on Linux, arm64 on macOS
    role: Role = Role.LIBRARY
    linkage: Linkage = Linkage()
    build_id: bytes = b""  # survives stripping and relinking; empty where the linker wrote none
    calls_dlopen: bool = False
    imports: tuple[Import, ...] = ()
    # Each symbol with the versions that it is defined under; "" stands for no version.
    exports: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def import_names(self) -> frozenset[str]:
        return frozenset(symbol.name for symbol in self.imports)

    def defines(self, symbol: Import) -> bool:
        versions = self.exports.get(symbol.name)
        if versions is None:
            return False
        return not symbol.version or symbol.version in versions or "" in versions

    def leaves_undefined(self, symbols: Iterable[Import]) -> list[Import]:
        exports = self.exports  # looked at first, since most symbols are not there by any version
        return [
            symbol for symbol in symbols if symbol[0] not in exports or not self.defines(symbol)
        ]


class Segment(NamedTuple):
    """One PT_LOAD."""

    offset: int
    address: int
    file_size: int
    memory_size: int
    align: int
    flags: int
    # Holds only the loader's own tables, so no code knows its address.
    movable: bool
    # From this address on it holds only tables that are read, so its other rights do not matter.
    read_only_from: int


class ThreadLocal(NamedTuple):
    """Static, here, is what is reached in the initial-exec model."""

    size: int = 0
    is_static: bool = False
    static_imports: tuple[str, ...] = ()  # each makes the block of its library static


@dataclass(frozen=True, eq=False, kw_only=True)
class ElfImage(Image):
    abi_flags: int = 0
    segments: tuple[Segment, ...] = ()
    versions_needed: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    versions_defined: frozenset[str] = frozenset()
    mentions: tuple[Mention, ...] = ()  # read only where it calls dlopen or a wrapper of that
    # Libraries whose symbols replace its own. Like a dlopen target, each must keep its name.
    filtees: tuple[str, ...] = ()
    isa_level: int = 1  # 2 for x86-64-v2, and so on
    thread_local: ThreadLocal = field(default_factory=ThreadLocal)
    packed_relocations: bool = False  # DT_RELR, which an older glibc passes over
    strippable: bool = False
    has_sections: bool = True  # patchelf cannot edit a file without them


class Signature(StrEnum):
    NONE = "none"
    STALE = "stale"
    AD_HOC = "ad-hoc"
    IDENTITY = "identity"  # valid, and made with a certificate


@dataclass(frozen=True, eq=False, kw_only=True)
class MachOImage(Image):
    weak: frozenset[str] = frozenset()  # the needed libraries that may be absent
    reexported: frozenset[str] = frozenset()  # those whose symbols count as its own
    minimum_os: tuple[int, int] | None = None
    platform: str = "macos"  # or ios, and so on
    signature: Signature = Signature.NONE
    # Header bytes free for load commands, once a signature that an edit must add has its room.
    spare_bytes: int = 0


@dataclass(frozen=True, eq=False)
class Binary:
    format: Format
    images: tuple[Image, ...]
