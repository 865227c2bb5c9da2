"""What rules ask of the planner. A fix says what should hold, not how to edit."""

from typing import NamedTuple

from wheelfix.model.graph import Link, Loaded, SharedObject
from wheelfix.model.report import Finding
from wheelfix.model.resources import Shipment


class Fix:
    """Something that a rule wants to be true of the repaired package.

    Fixes are plain classes, since each dataclass adds a millisecond to every start-up.
    """


class BinaryFix(Fix):
    """A fix to the headers of one binary. A system may define more, for its own relinking."""

    def __init__(self, binary: SharedObject) -> None:
        self.binary = binary


class Bind(BinaryFix):
    """Make a link's requester find its provider, by its own search path or an ancestor's."""

    def __init__(self, link: Link, ancestor: Loaded | None = None) -> None:
        self.link, self.ancestor = link, ancestor
        self.holder = ancestor or link.requester
        super().__init__(self.holder.binary)


class AddSearchPaths(BinaryFix):
    """Make a binary search these directories too, in this order."""

    def __init__(self, holder: Loaded, directories: tuple[str, ...], *, relative: bool) -> None:
        super().__init__(holder.binary)
        self.holder, self.directories, self.relative = holder, directories, relative


class DropSearchPath(BinaryFix):
    """Remove one entry from a binary's search paths."""

    def __init__(self, binary: SharedObject, entry: str) -> None:
        super().__init__(binary)
        self.entry = entry


class Unlink(BinaryFix):
    """Remove a library from those that a binary needs."""

    def __init__(self, binary: SharedObject, name: str) -> None:
        super().__init__(binary)
        self.name = name


class Rewrite(BinaryFix):
    """Rewrite a binary as it is. Any edit aligns and signs it, and drops repeated search paths."""


class Ship(Fix):
    """Put a library into the package, under the name by which it was found."""

    def __init__(self, library: Loaded) -> None:
        self.library = library


class ShipFiles(Fix):
    """Put plugins or data into the package, and make the hook in each of `sites` lead there."""

    def __init__(self, shipment: Shipment, sites: tuple[str, ...]) -> None:
        self.shipment, self.sites = shipment, sites


class Preload(Fix):
    """Make the hook in each of `sites` load a library, so that requests for `name` get it."""

    def __init__(
        self, name: str, library: SharedObject, sites: tuple[str, ...], search_path: str = ""
    ) -> None:
        self.name, self.library, self.sites = name, library, sites
        self.search_path = search_path  # for a library that stays outside the package


class Redirect(Fix):
    """Make the hook in `site` open a library when its package asks ctypes or cffi for `name`."""

    def __init__(self, name: str, library: Loaded, site: str) -> None:
        self.name, self.library, self.site = name, library, site


class RenewHook(Fix):
    """Rewrite the hook in each source file of `sites` in the present format."""

    def __init__(self, sites: tuple[str, ...]) -> None:
        self.sites = sites


class Launch(Fix):
    """Replace a command with a launcher, which runs the hook and then starts the program."""

    def __init__(self, program: SharedObject) -> None:
        self.program = program


class Rename(Fix):
    """Give a library a name that no other library has."""

    def __init__(self, library: SharedObject, *, is_only_linked: bool = False) -> None:
        self.library = library
        self.is_only_linked = is_only_linked  # so nothing has to stay under the old name


class Remove(Fix):
    """Delete a library from the package."""

    def __init__(self, library: SharedObject) -> None:
        self.library = library


class Symlink(Fix):
    """Make `path` a symlink to `target`. Both are paths as installed."""

    def __init__(self, path: str, target: str) -> None:
        self.path, self.target = path, target


class Retag(Fix):
    """Give the package these platform tags."""

    def __init__(self, platforms: tuple[str, ...]) -> None:
        self.platforms = platforms


class RewriteMetadata(Fix):
    """Rewrite the package's list of its files, so that it matches them."""


class Proposal(NamedTuple):
    """A finding, with the fixes that would resolve it."""

    finding: Finding
    fixes: tuple[Fix, ...] = ()
    requested: bool = False  # an option asked for the fixes, so they outlive the rule
    refusal: bool = False  # there is no result to write, so no setting can let it pass
