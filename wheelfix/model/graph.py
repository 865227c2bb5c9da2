"""Who loads what: the result of following a loader from every entry point."""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import NamedTuple

from wheelfix.model.binary import Binary, ElfImage, Image, MachOImage, Role
from wheelfix.model.mentions import Form, Mention
from wheelfix.model.package import Member
from wheelfix.model.report import Route
from wheelfix.names import family, original_names


class Origin(Enum):
    PACKAGE = auto()
    COPY = auto()  # on this machine, and to be copied into the package
    COMPANION = auto()  # in a package that is installed alongside
    SITE = auto()  # on this machine, where it stays
    PROMISED = auto()  # will be on the user's machine, and cannot be read here


@dataclass(frozen=True, eq=False)
class Module:
    """One image of one file."""

    member: Member  # for a file on this machine, `name` is its path as it was found
    image: Image
    origin: Origin
    owner: str = ""  # the project that holds a companion

    @property
    def label(self) -> str:
        return self.member.name

    @property
    def path(self) -> str:
        """With symlinks resolved."""
        return self.member.path

    @property
    def file_name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def binary(self) -> Binary:
        assert self.member.binary
        return self.member.binary

    @property
    def shipped(self) -> bool:
        """Is it in the repaired package, so that a repair may edit it?"""
        return self.origin in (Origin.PACKAGE, Origin.COPY)

    @property
    def linkable(self) -> bool:
        """Neither a program nor, on macOS, a bundle."""
        is_bundle = isinstance(self.image, MachOImage) and not self.image.linkage.name
        return self.image.role is not Role.EXECUTABLE and not is_bundle

    @cached_property
    def mentions(self) -> list[Mention]:
        """The libraries that its strings name, less itself and names that are all placeholder."""
        own = {*original_names(self.file_name), *original_names(self.image.linkage.name or "")}
        return [
            mention
            for mention in (self.image.mentions if isinstance(self.image, ElfImage) else ())
            if (stem := family(mention.name)) not in ("", "lib") and "%" not in stem
            if not any(map(mention.may_be, own))
        ]

    @property
    def filtees(self) -> tuple[str, ...]:
        return self.image.filtees if isinstance(self.image, ElfImage) else ()

    def may_name(self, file_name: str) -> bool:
        return any(mention.may_be(file_name) for mention in self.mentions)

    def names_exactly(self, file_name: str) -> bool:
        """Is the name, which may be its own, a whole string in it?"""
        whole = (Mention(file_name), Mention(file_name, Form.DOUBTFUL))
        return isinstance(self.image, ElfImage) and any(m in self.image.mentions for m in whole)

    def is_sibling_of(self, name: str) -> bool:
        return family(name) in (family(self.file_name), family(self.image.linkage.name or "/"))

    def would_lose(self, old: "Module", new: Iterable["Module"]) -> list[str]:
        """The symbols that it takes from one library, and that the others do not define."""
        offered = [module.image for module in new]
        return sorted(
            f"{symbol.name}@{symbol.version}" if symbol.version else symbol.name
            for symbol in self.image.imports
            if old.image.defines(symbol) and not any(image.defines(symbol) for image in offered)
        )

    def is_other_build_of(self, other: "Module") -> bool:
        """False where either has no build ID to tell by."""
        mine, theirs = self.image.build_id, other.image.build_id
        return bool(mine and theirs) and mine != theirs

    def same_code(self, other: "Module") -> bool:
        mine, theirs = (self.image.build_id, other.image.build_id)
        digest = self.member.sha256
        return (
            self.path == other.path
            or (bool(mine) and mine == theirs)
            or (bool(digest) and digest == other.member.sha256)
        )


@dataclass(frozen=True, eq=False)
class Loaded:
    """A module as one process met it."""

    module: Module
    path: str  # by which it was opened; its directory is $ORIGIN
    parent: "Loaded | None" = None  # what it inherits search paths from

    @property
    def directory(self) -> str:
        return posixpath.dirname(self.path)

    def ancestry(self) -> list["Loaded"]:
        """Itself, then what loaded it, and so on."""
        chain = [self]
        while parent := chain[-1].parent:
            chain.append(parent)
        return chain


class Miss(StrEnum):
    ABSENT = "not there"
    UNSEEN = "not on the user's machine"
    OTHER_CPU = "built for another CPU or libc"
    NOT_A_LIBRARY = "not a library"


class Attempt(NamedTuple):
    """One path that a loader tries."""

    path: str
    holder: Module  # whose header suggested it
    tag: str  # DT_RPATH, LC_RPATH and so on
    entry: str  # the search path as written; empty where the name is itself a path
    certain: bool = True  # False where it depends on the distribution, as $LIB does


class Link(NamedTuple):
    """One need of one module, and how it is met or could be. A tuple is the quickest to copy."""

    requester: Loaded
    name: str
    route: Route
    # What the loader gives or, where it fails, what a repair would supply.
    provider: Loaded | None = None
    attempts: tuple[tuple[Attempt, Miss | None], ...] = ()
    opened: bool = False  # by dlopen
    added: bool = False  # by --add-needed
    # What the requester's own path would give, had another library not taken the name.
    shadowed: Module | None = None
    replaced: Module | None = None  # what the loader gives now, where the provider is better
    via: tuple[str, ...] = ()  # the --add-rpath entries that lead to the provider
    aliases: tuple[str, ...] = ()  # other names that dlopen may ask for it by
    unfit: tuple[str, ...] = ()  # files of the right name for the wrong CPU

    @property
    def module(self) -> Module:
        return self.requester.module

    @property
    def target(self) -> Module | None:
        return self.provider.module if self.provider else None

    @property
    def weak(self) -> bool:
        """May the library be absent?"""
        return isinstance(self.module.image, MachOImage) and self.name in self.module.image.weak

    def could_swap(self, old: Module, new: Module) -> bool:
        """Does one library have every symbol and version that this link takes from another?"""
        return not self.lacking_versions(new) and not self.module.would_lose(old, [new])

    def lacking_versions(self, library: Module) -> list[str]:
        """The symbol versions that are asked for under this name, and that a library lacks."""
        image, offered = self.module.image, library.image
        if not isinstance(image, ElfImage) or not isinstance(offered, ElfImage):
            return []
        return [
            v for v in image.versions_needed.get(self.name, ()) if v not in offered.versions_defined
        ]


@dataclass(frozen=True, eq=False)
class Load:
    """What one import, one exec or one dlopen brings in."""

    entry: Module
    scope: tuple[Module, ...]  # where its symbols are looked up, the entry included
    links: tuple[Link, ...]
    opens: tuple[Link, ...] = ()  # the dlopen calls of what it brings in
    opener: "Load | None" = None

    @property
    def first(self) -> "Load":
        """The import or exec that the process began with."""
        return self.opener.first if self.opener else self

    @property
    def root(self) -> Module:
        return self.first.entry


@dataclass(frozen=True)
class Graph:
    loads: tuple[Load, ...] = ()
    links: tuple[Link, ...] = ()  # each need once, as it fares at its worst
    modules: tuple[Module, ...] = ()
    # The library names in a module's strings that lead to no file.
    unopened: Mapping[Module, tuple[str, ...]] = field(default_factory=dict)
    included: Mapping[str, Loaded | None] = field(default_factory=dict)  # by --include
    dropped: tuple[Module, ...] = ()  # bundled, and unused once the site's libraries are in

    @cached_property
    def shipped(self) -> list[Module]:
        return [module for module in self.modules if module.shipped]
