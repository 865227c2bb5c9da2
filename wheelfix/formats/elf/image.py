"""What the reader learns from an ELF file."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import field, replace
from enum import StrEnum
from typing import ClassVar, NamedTuple

from wheelfix.formats.elf.flaws import Flaw
from wheelfix.model.binary import Image, Import, Linkage
from wheelfix.model.graph import SharedObject
from wheelfix.structures import structure

GLIBC_SONAME = "libc.so.6"


class SearchKind(StrEnum):
    """Which dynamic entry holds a file's search paths: DT_RPATH or DT_RUNPATH."""

    RPATH = "rpath"
    RUNPATH = "runpath"


@structure()
class ElfLinkage(Linkage):
    """An ELF file's SONAME, DT_NEEDED, search paths, interpreter and executable-stack flag."""

    search_kind: SearchKind = SearchKind.RPATH
    executable_stack: bool = False


class Segment(NamedTuple):
    """A loadable segment (PT_LOAD) of an ELF file, with what is needed to judge its alignment."""

    offset: int
    address: int
    file_size: int
    memory_size: int
    align: int
    flags: int
    # True if it holds only the loader's own tables, so that it would work at another address.
    movable: bool
    # The address from which it holds only tables, and so needs no write or execute permission.
    read_only_from: int


class ThreadLocal(NamedTuple):
    """The size of an ELF file's thread-local storage, and what it needs in static TLS.

    Code of the initial-exec model needs static TLS, for the file's own variables or imported ones.
    """

    size: int = 0
    is_static: bool = False
    static_imports: tuple[str, ...] = ()  # each forces its library's block into static TLS


class RuntimeCopy(NamedTuple):
    """Facts about a file that exports its own copy of the C++ runtime, such as libstdc++.

    They say whether the file's calls stay in that copy or can go to another, and whether it can be
    made to call an initializer at load.
    """

    has_load_hook: bool = False  # see `runtime_copy.load_hook`
    calls_itself: bool = False  # the linker has bound its functions, as -Bsymbolic-functions does
    # The file's own symbols that its data relocations still look up, so that another file could
    # interpose them. Empty unless `calls_itself` is true.
    preemptible_data: tuple[str, ...] = ()


@structure(eq=False, kw_only=True)
class ElfImage(Image):
    """The facts about a binary that only ELF has, such as its segments and symbol versions."""

    format: ClassVar[str] = "elf"

    linkage: ElfLinkage = field(default_factory=ElfLinkage)
    abi_flags: int = 0
    segments: tuple[Segment, ...] = ()
    # The symbol versions asked of each library. A weak one is left out unless a strong import
    # has it.
    versions_needed: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The exports that have no default version (name@V, but no name@@V). The value is true if the
    # export is in the file's oldest version, to which glibc binds an import that has no version.
    hidden: Mapping[str, bool] = field(default_factory=dict)
    flaws: frozenset[Flaw] = frozenset()
    is_named_for_musl: bool = False  # a module named like x.cpython-311-x86_64-linux-musl.so
    versions_defined: frozenset[str] = frozenset()
    thread_local: ThreadLocal = field(default_factory=ThreadLocal)
    packed_relocations: bool = False  # it has DT_RELR relocations, which an older glibc ignores
    # Its STB_GNU_UNIQUE variables that hold a C++ runtime's state, according to libraries.toml.
    unique_state: tuple[str, ...] = ()
    runtime_copy: RuntimeCopy | None = None
    flushes_to_zero: bool = False  # loading it makes the CPU treat subnormal numbers as zero
    has_sections: bool = True
    has_many_sections: bool = False  # more than the ELF header can count
    has_stack_header: bool = True
    has_symbol_table: bool = False
    has_debug_sections: bool = False

    def has_any_to_strip(self, level: str) -> bool:
        """Would stripping at this level, "all" or "debug", remove anything from the file?"""
        if level == "all":
            return self.has_symbol_table or self.has_debug_sections
        return level == "debug" and self.has_debug_sections

    def without(self, symbols: Collection[str]) -> "ElfImage":
        """Return a copy of the image that neither imports nor exports these symbols."""
        imports = tuple(symbol for symbol in self.imports if symbol.name not in symbols)
        exports = {name: each for name, each in self.exports.items() if name not in symbols}
        return replace(self, imports=imports, exports=exports)

    @property
    def libc(self) -> str:
        """The C library that the file was built for: "glibc", "musl", or "" if nothing shows.

        Small libraries and static programs often name no C library.
        """
        names = self.linkage.needed
        if any(name == "libc.so" or name.startswith(("libc.musl-", "ld-musl-")) for name in names):
            return "musl"
        if GLIBC_SONAME in names or "libm.so.6" in names:
            return "glibc"
        return "musl" if self.is_named_for_musl else ""

    @property
    def description(self) -> str:
        return f"{self.arch} with musl" if self.libc == "musl" else self.arch

    @property
    def search_tag(self) -> str:
        return self.linkage.search_kind.upper()

    @property
    def opens_named_libraries(self) -> bool:
        return self.calls_dlopen

    def defines(self, symbol: Import) -> bool:
        """Would glibc bind this imported symbol to one of the file's exports?

        An import with no version binds to the symbol's default version. If there is none, it binds
        only if the symbol is defined in the first of the file's versions.
        """
        if not symbol.version and not self.hidden.get(symbol.name, True):
            return False
        return super().defines(symbol)

    def leaves_undefined(self, symbols: Iterable[Import]) -> list[Import]:
        exports, hidden = self.exports, self.hidden
        return [
            symbol
            for symbol in symbols
            # `defines` is slow, so ask it only if the import has a version or its name is hidden.
            if symbol[0] not in exports
            or ((symbol[1] or symbol[0] in hidden) and not self.defines(symbol))
        ]

    def leaves_undefined_on_musl(self, symbols: Iterable[Import]) -> list[Import]:
        """Return those of the imported symbols that musl would not find in this file.

        musl takes a symbol's default version, whichever version is asked for.
        """
        return [s for s in symbols if s.name not in self.exports or s.name in self.hidden]

    def lacking_versions(self, name: str, library: Image) -> list[str]:
        if not isinstance(library, ElfImage):
            return []
        return [v for v in self.versions_needed.get(name, ()) if v not in library.versions_defined]


def elf(binary: SharedObject) -> ElfImage:
    """Return a binary's image as an ElfImage. The binary must be one that was read from a file."""
    assert isinstance(binary.image, ElfImage)
    return binary.image


class Rebinding(NamedTuple):
    """Which of an ELF file's symbols to make weak, protected or undefined.

    It may also name a function that the file is to call when it loads.
    """

    weak: frozenset[str] = frozenset()
    protected: frozenset[str] = frozenset()  # so the file's own uses of them are bound to it
    imported: frozenset[str] = frozenset()  # so it no longer defines them
    initializer: str = ""  # a function that is then called at load
