"""What is read from a binary file in any format: its CPUs, names, search paths and symbols."""

from collections.abc import Iterable, Mapping
from dataclasses import field
from enum import StrEnum
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model.cpu_levels import CpuNeed
from wheelfix.model.dlopen_names import DlopenName
from wheelfix.names import family
from wheelfix.structures import structure


class Role(StrEnum):
    """How a binary is used: as a library, as a Python extension module or as a program."""

    LIBRARY = "library"
    EXTENSION = "extension"
    EXECUTABLE = "executable"


@structure()
class Linkage:
    """A binary's own name, needed libraries, search paths and dynamic loader.

    These are the header entries that a repair may change.
    """

    name: str | None = None  # the SONAME, or what the format has in its place
    needed: tuple[str, ...] = ()
    search_paths: tuple[str, ...] = ()
    interpreter: str | None = None  # the dynamic loader that starts a program


class Import(NamedTuple):
    """A symbol that a binary leaves undefined, for a library to supply. Weak ones are left out."""

    name: str
    version: str = ""
    library: str = ""  # the needed library that is to define it; empty if the binary names none

    @property
    def label(self) -> str:
        """The symbol as messages spell it: name@version, or only the name."""
        return f"{self.name}@{self.version}" if self.version else self.name


def as_imports(rows: Iterable[tuple[str, str, str]]) -> tuple[Import, ...]:
    """Turn (name, version, library) rows into Imports, three times as fast as Import() does."""
    return tuple(map(partial(tuple.__new__, Import), rows))


class GpuCode(NamedTuple):
    """The CUDA or HIP kernels in a binary. `gpu_targets.py` says how targets are spelt."""

    objects: dict[frozenset[str], int]  # the number of object files that have each set of targets
    unread: str = ""  # why there may be more


class ApiUse(NamedTuple):
    """A binary's use of a project's C API, such as NumPy's, which it fetches from a capsule."""

    project: str
    needs: str  # the oldest release that it can use; empty if it does not say
    build: int | None  # which of the project's `builds` in policies/c_apis.toml it is, if any


@structure(eq=False, kw_only=True)
class Image:
    """The headers and symbols of a binary's code for one CPU.

    Each file format has a subclass. A plain Image is a stand-in where there is no file to read, as
    for a library that only the user's machine will have.
    """

    format: ClassVar[str] = ""  # the name of its folder in formats/

    arch: str  # as wheel tags spell it
    role: Role = Role.LIBRARY
    linkage: Linkage = Linkage()
    build_id: bytes = b""  # survives stripping and relinking; empty where the linker wrote none
    # A value that a renamed copy keeps, such as a DLL's link time and a checksum of its first code.
    # It stands in for a build ID, but equal stamps do not prove that two files are one build.
    stamp: bytes = b""
    imports: tuple[Import, ...] = ()
    # Each symbol with the versions that it is defined under; "" stands for no version.
    exports: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    weak: frozenset[str] = frozenset()  # the needed libraries that may be absent
    deferred: frozenset[str] = frozenset()  # the needed libraries that are delay-loaded
    calls_dlopen: bool = False
    is_windowed: bool = False  # a program that starts with no console
    dlopen_names: tuple[DlopenName, ...] = ()  # read only if it calls dlopen or a wrapper of that
    # The libraries in its ELF filter entries, whose symbols replace its own. Like a library that is
    # opened with dlopen, each must keep its name.
    filtees: tuple[str, ...] = ()
    # The newest instruction set that its code, or a header, asks of every CPU that runs it.
    cpu_need: CpuNeed | None = None
    gpu_code: GpuCode | None = None
    api_uses: tuple[ApiUse, ...] = ()
    # Why the file could not be parsed. It is recorded, and not raised, in a format whose files may
    # be mere data.
    damage: str = ""

    @property
    def description(self) -> str:
        """The image's CPU and system for messages, such as "macOS arm64" or "x86_64 with musl"."""
        return self.arch

    @property
    def search_tag(self) -> str:
        """The name of the header entry that holds the search paths, such as DT_RUNPATH."""
        return ""

    @property
    def is_linkable(self) -> bool:
        """Whether another binary can name this one as a needed library.

        A program cannot be named so, except a Windows program that exports symbols. Nor can a
        Mach-O file that has no install name.
        """
        return self.role is not Role.EXECUTABLE

    @property
    def opens_named_libraries(self) -> bool:
        """Whether the image calls dlopen, so its strings may name what it opens.

        A PE image gives False.
        """
        return False

    @property
    def has_certificate(self) -> bool:
        """Whether the file is signed with a certificate, so that a repair cannot sign it again."""
        return False

    def family_of(self, name: str) -> str:
        """Return the stem that related libraries share: libcudnn, for libcudnn_adv.so.9."""
        return family(name)

    def lacking_versions(self, name: str, library: "Image") -> list[str]:
        """Return the symbol versions, such as GLIBC_2.34, that the image needs and `library` lacks.

        `name` is the needed-library entry that `library` is to satisfy.
        """
        return []

    @cached_property
    def import_names(self) -> frozenset[str]:
        """The names of the imported symbols, without their versions."""
        return frozenset([symbol.name for symbol in self.imports])

    @cached_property
    def dlopen_name_set(self) -> frozenset[DlopenName]:
        """The `dlopen_names` as a set, for quick tests of membership."""
        return frozenset(self.dlopen_names)

    @cached_property
    def imports_by_library(self) -> Mapping[str, list[Import]]:
        """The imported symbols, grouped by the library that each is expected in."""
        return grouped(self.imports, lambda symbol: symbol.library)

    def c_names_from_anywhere(self) -> list[str]:
        """Return the imported symbols that name no library to come from, spelt as in C source.

        An extension module imports Python's C API in this way. On Windows every import names a DLL,
        so the C API symbols that are imported from Python's DLL are returned instead.
        """
        return [symbol.name for symbol in self.imports if not symbol.library]

    def exports_c_name(self, name: str) -> bool:
        """Return whether the image exports the symbol that C source calls `name`."""
        return name in self.exports

    def defines(self, symbol: Import) -> bool:
        """Return whether the image exports the symbol, in a version that satisfies the import."""
        versions = self.exports.get(symbol.name)
        if versions is None:
            return False
        return not symbol.version or symbol.version in versions or "" in versions

    def leaves_undefined(self, symbols: Iterable[Import]) -> list[Import]:
        """Return those of the symbols that this image does not define."""
        # Tested before `defines`, which is slower, since most names are absent.
        exports = self.exports
        return [
            symbol for symbol in symbols if symbol[0] not in exports or not self.defines(symbol)
        ]


class Binary(NamedTuple):
    """A parsed file of native code: one Image for each CPU that it has code for."""

    images: tuple[Image, ...]  # several in a file that holds code for several CPUs


class Part(NamedTuple):
    """The address, file offset and size of a code or data section, which no edit may change."""

    address: int
    offset: int
    size: int
    is_code: bool
