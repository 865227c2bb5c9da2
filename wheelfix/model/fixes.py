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
    """The base class of the fixes that edit one binary's headers. A system may add its own."""

    def __init__(self, binary: SharedObject) -> None:
        self.binary = binary


class Bind(BinaryFix):
    """A fix that makes a binary find a needed library, usually by adding a search path.

    The path normally goes into the binary that needs the library. If `ancestor` is given, it goes
    into `ancestor` instead, which loads that binary directly or indirectly.
    """

    def __init__(self, link: Link, ancestor: Loaded | None = None) -> None:
        self.link, self.ancestor = link, ancestor
        self.holder = ancestor or link.requester
        super().__init__(self.holder.binary)


class AddSearchPaths(BinaryFix):
    """A fix that adds directories to a binary's search paths, in the order given.

    With `relative`, each is written as a path from the binary's own folder, as with $ORIGIN.
    """

    def __init__(self, holder: Loaded, directories: tuple[str, ...], *, relative: bool) -> None:
        super().__init__(holder.binary)
        self.holder, self.directories, self.relative = holder, directories, relative


class DropSearchPath(BinaryFix):
    """Remove one entry from a binary's search paths."""

    def __init__(self, binary: SharedObject, entry: str) -> None:
        super().__init__(binary)
        self.entry = entry


class Unlink(BinaryFix):
    """A fix that drops `name` from a binary's list of needed libraries. No file is deleted."""

    def __init__(self, binary: SharedObject, name: str) -> None:
        super().__init__(binary)
        self.name = name


class Rewrite(BinaryFix):
    """A fix that passes a binary through the editor, with no change of names or paths asked for.

    That alone cures some faults. An ELF edit realigns segments. A Mach-O edit signs the file, drops
    repeated LC_RPATHs and mends some load commands.
    """


class Ship(Fix):
    """A fix that copies an --include library into the package.

    The copy normally keeps the name by which it was found. It gets a hashed name if the import hook
    redirects ctypes or cffi to it, or if it replaces a system library and a binary links to it.
    """

    def __init__(self, library: Loaded) -> None:
        self.library = library


class ShipFiles(Fix):
    """A fix that copies plugins or data into the package, and points variables at them.

    The import hook sets the environment variables. `sites` are the Python files that get the hook.
    """

    def __init__(self, shipment: Shipment, sites: tuple[str, ...]) -> None:
        self.shipment, self.sites = shipment, sites


class Preload(Fix):
    """A fix that makes the import hook load a library, so that later requests for `name` get it.

    `sites` are the Python files that get the hook.
    """

    def __init__(
        self, name: str, library: SharedObject, sites: tuple[str, ...], search_path: str = ""
    ) -> None:
        self.name, self.library, self.sites = name, library, sites
        self.search_path = search_path  # where to find a library that stays outside the package


class Redirect(Fix):
    """A fix that makes the import hook open `library` when ctypes or cffi is asked for `name`.

    `site` is the Python file that gets the hook.
    """

    def __init__(self, name: str, library: Loaded, site: str) -> None:
        self.name, self.library, self.site = name, library, site


class FindInProject(Fix):
    """A fix that makes the import hook find another project's library, wherever that is installed.

    `paths` are where the library may be beside the wheel. `sites` are the files that get the hook.
    With `always`, the hook loads the library even if it is beside the wheel.
    """

    def __init__(self, paths: tuple[str, ...], sites: tuple[str, ...], always: bool) -> None:
        self.paths, self.sites, self.always = paths, sites, always


class RenewHook(Fix):
    """A fix that rewrites an old-format import hook in each of the Python files `sites`."""

    def __init__(self, sites: tuple[str, ...]) -> None:
        self.sites = sites


class Launch(Fix):
    """A fix that wraps a wheel's native command in a launcher, which runs the import hook first."""

    def __init__(self, program: SharedObject) -> None:
        self.program = program


class Rename(Fix):
    """A fix that gives a library a unique name, so that it cannot clash with another copy."""

    def __init__(self, library: SharedObject, *, is_only_linked: bool = False) -> None:
        self.library = library
        self.is_only_linked = is_only_linked  # nothing opens it, so its old name need not work


class Remove(Fix):
    """Delete a library from the package."""

    def __init__(self, library: SharedObject) -> None:
        self.library = library


class Symlink(Fix):
    """Make `path` a symlink to `target`. Both are paths as installed."""

    def __init__(self, path: str, target: str) -> None:
        self.path, self.target = path, target


class MakeExecutable(Fix):
    """Set the run bit of a wheel's program."""

    def __init__(self, program: SharedObject) -> None:
        self.program = program


class Retag(Fix):
    """Give the package these platform tags."""

    def __init__(self, platforms: tuple[str, ...]) -> None:
        self.platforms = platforms


class NarrowPythons(Fix):
    """Tag a wheel for no CPython but those of these minor versions."""

    def __init__(self, minors: frozenset[int]) -> None:
        self.minors = minors


class Pin(Fix):
    """Put the requirement `new` in the place of `old`, or add it if `old` is empty."""

    def __init__(self, old: str, new: str) -> None:
        self.old, self.new = old, new


class RewriteMetadata(Fix):
    """A fix that regenerates RECORD, or conda's file lists, to match the package's files."""


class Proposal(NamedTuple):
    """What a rule yields: a problem to report, with the fixes that would resolve it, if any."""

    finding: Finding
    fixes: tuple[Fix, ...] = ()
    requested: bool = False  # an option asked for the fixes, so ignoring the rule keeps them
    refusal: bool = False  # no repair can be written, so even --ignore cannot let it pass
