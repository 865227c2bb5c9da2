"""What rules ask of the planner. A fix says what should hold, not how to edit."""

from dataclasses import dataclass

from wheelfix.model.graph import Link, Loaded, Module
from wheelfix.model.report import Finding


@dataclass(frozen=True)
class Bind:
    """The requester gets the provider by a search path of its own, or of `heir`."""

    link: Link
    heir: Loaded | None = None


@dataclass(frozen=True)
class Unlink:
    module: Module
    name: str


@dataclass(frozen=True)
class Ship:
    """The library is in the package under the name by which it was found."""

    library: Loaded


@dataclass(frozen=True)
class Reach:
    requester: Loaded
    directory: str


@dataclass(frozen=True)
class AddSearchPath:
    module: Module
    entry: str


@dataclass(frozen=True)
class DropSearchPath:
    module: Module
    entry: str


@dataclass(frozen=True)
class Symlink:
    path: str
    target: str  # an installed path too


@dataclass(frozen=True)
class Retag:
    platforms: tuple[str, ...]


@dataclass(frozen=True)
class RewriteMetadata:
    pass


@dataclass(frozen=True)
class Rename:
    """The library gets a name that no other has."""

    module: Module


@dataclass(frozen=True)
class Remove:
    module: Module


@dataclass(frozen=True)
class Rewrite:
    """Any edit leaves a file aligned and signed, with each search path once."""

    module: Module


@dataclass(frozen=True)
class ClearStack:
    module: Module


@dataclass(frozen=True)
class SetInterpreter:
    module: Module
    path: str


ModuleFix = Unlink | AddSearchPath | DropSearchPath | Rewrite | ClearStack | SetInterpreter
Fix = Bind | Ship | Reach | Symlink | Retag | RewriteMetadata | Rename | Remove | ModuleFix


@dataclass(frozen=True)
class Diagnosis:
    finding: Finding
    fixes: tuple[Fix, ...] = ()
    requested: bool = False  # an option asked for the fixes, so they outlive the rule
