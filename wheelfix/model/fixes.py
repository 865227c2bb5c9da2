"""What rules ask of the planner. A fix says what should hold, not how to edit."""

from typing import NamedTuple

from wheelfix.model.graph import Link, Mapped, SharedObject
from wheelfix.model.report import Finding
from wheelfix.model.resources import Shipment


class Fix:
    """Plain classes, since a dataclass takes a millisecond of every start-up to define."""


class BinaryFix(Fix):
    """A fix to the headers of one binary. A system may define more, for its own relinking."""

    def __init__(self, binary: SharedObject) -> None:
        self.binary = binary


class Bind(BinaryFix):
    """The requester gets the provider by a search path of its own, or of `heir`."""

    def __init__(self, link: Link, heir: Mapped | None = None) -> None:
        self.link, self.heir = link, heir
        self.holder = heir or link.requester
        super().__init__(self.holder.binary)


class AddSearchPaths(BinaryFix):
    """The holder searches these directories too, in this order."""

    def __init__(self, holder: Mapped, directories: tuple[str, ...], *, relative: bool) -> None:
        super().__init__(holder.binary)
        self.holder, self.directories, self.relative = holder, directories, relative


class DropSearchPath(BinaryFix):
    def __init__(self, binary: SharedObject, entry: str) -> None:
        super().__init__(binary)
        self.entry = entry


class Unlink(BinaryFix):
    """The binary no longer needs the library."""

    def __init__(self, binary: SharedObject, name: str) -> None:
        super().__init__(binary)
        self.name = name


class Rewrite(BinaryFix):
    """Any edit leaves a file aligned and signed, with each search path once."""


class Ship(Fix):
    """The library is in the package under the name by which it was found."""

    def __init__(self, library: Mapped) -> None:
        self.library = library


class ShipFiles(Fix):
    """The files are in the package, and the hook in each source file of `sites` leads there."""

    def __init__(self, shipment: Shipment, sites: tuple[str, ...]) -> None:
        self.shipment, self.sites = shipment, sites


class Preload(Fix):
    """The hook in each source file of `sites` loads the library, which then answers to the name."""

    def __init__(
        self, name: str, library: SharedObject, sites: tuple[str, ...], search_path: str = ""
    ) -> None:
        self.name, self.library, self.sites = name, library, sites
        self.search_path = search_path  # for a library that stays outside the package


class Redirect(Fix):
    """The hook at `site` gives the library to its own package's calls for the name."""

    def __init__(self, name: str, library: Mapped, site: str) -> None:
        self.name, self.library, self.site = name, library, site


class RenewHook(Fix):
    """The hook in each source file of `sites` is in the present format."""

    def __init__(self, sites: tuple[str, ...]) -> None:
        self.sites = sites


class Launch(Fix):
    """The command is a launcher, which runs the hook and then starts the program."""

    def __init__(self, program: SharedObject) -> None:
        self.program = program


class Rename(Fix):
    """The library gets a name that no other has."""

    def __init__(self, library: SharedObject, *, is_only_linked: bool = False) -> None:
        self.library = library
        self.is_only_linked = is_only_linked  # so nothing has to stay under the old name


class Remove(Fix):
    def __init__(self, library: SharedObject) -> None:
        self.library = library


class Symlink(Fix):
    """Both are installed paths."""

    def __init__(self, path: str, target: str) -> None:
        self.path, self.target = path, target


class Retag(Fix):
    def __init__(self, platforms: tuple[str, ...]) -> None:
        self.platforms = platforms


class RewriteMetadata(Fix):
    """The package's list of its files is true."""


class Proposal(NamedTuple):
    """A finding, with the fixes that would cure it."""

    finding: Finding
    fixes: tuple[Fix, ...] = ()
    requested: bool = False  # an option asked for the fixes, so they outlive the rule
    refusal: bool = False  # there is no result to write, so no setting can let it pass
