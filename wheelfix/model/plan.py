"""The wanted state of a package: one edit for each binary, and its metadata."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from wheelfix.model.binary import ElfImage, Linkage
from wheelfix.model.graph import Module
from wheelfix.model.package import Member, Revision


@dataclass(frozen=True)
class Edit:
    source: Module  # any slice of the file to start from
    member: Member  # the result's name, path and mode
    wanted: Mapping[str, Linkage]  # by arch
    renames: Mapping[str, str] = field(default_factory=dict)  # of needed libraries
    strip: bool = False


@dataclass(frozen=True)
class Forwarder:
    """A library with no code that loads another, standing in for a symlink in a wheel."""

    member: Member
    like: ElfImage
    linkage: Linkage


class Expectation(NamedTuple):
    """After the repair, the binary at one path must load the library at the other."""

    requester: str
    arch: str
    provider: str


@dataclass(frozen=True)
class Plan:
    edits: tuple[Edit, ...] = ()
    forwarders: tuple[Forwarder, ...] = ()
    launchers: Mapping[Member, str] = field(default_factory=dict)  # and where the program moved
    revision: Revision = field(default_factory=Revision)  # all that needs no staged file
    rewrites_metadata: bool = False
    expectations: frozenset[Expectation] = frozenset()

    @property
    def is_empty(self) -> bool:
        return not (self.edits or self.rewrites_metadata or self.revision != Revision())
