"""Plugins and data: what a library takes from this machine, and what goes with it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from wheelfix.model.sources import Setting

if TYPE_CHECKING:
    from wheelfix.model.graph import Mapped, SharedObject
    from wheelfix.model.package import Member


class Resource(NamedTuple):
    """A file or folder of this machine that a copy reads, and that stays behind."""

    library: "SharedObject"
    place: str  # empty where the library is useless without one, and none was found
    variables: tuple[str, ...] = ()  # those that the policy knows to override it
    advice: str = ""
    own: str = ""  # the member that makes it needless


class Overwrite(NamedTuple):
    """One place in a binary's constant strings where a name is made private."""

    offset: int  # in the file
    old: str
    new: str  # as long as the old
    encoding: str
    kind: str = "variable"  # as in a report's changes


class Readers(NamedTuple):
    """What in a wheel still reads a variable by its public name, and is to get the private one."""

    binaries: Mapping["SharedObject", tuple[Overwrite, ...]] = {}
    sources: tuple["Member", ...] = ()
    doubtful: tuple[str, ...] = ()  # the names of files that may use it, and are left as they are


class Shipment(NamedTuple):
    """Files that go into the package, and the variables that lead there."""

    setting: Setting  # without private names where the files are stranded
    places: tuple[str, ...] = ()  # where they are on this machine; none if only a hook is renewed
    libraries: tuple["SharedObject", ...] = ()  # that read them; empty where that is not known
    # These two are by installed path, and leave out what the package has already.
    data: Mapping[str, str] = {}  # each with its real path here
    plugins: Mapping[str, "Mapped"] = {}
    opens: tuple[str, ...] = ()  # libraries that the files ask for by name
    requested: bool = False  # by --ship
    readers: Readers = Readers()
    stale: tuple[str, ...] = ()  # members that were shipped before, and are not among the files

    @property
    def has_changes(self) -> bool:
        """Whether the package lacks any of it, apart from the hook."""
        renames = self.readers.binaries or self.readers.sources
        return bool(self.data or self.plugins or self.stale or renames)


class UnshippableFiles(NamedTuple):
    """Files that no hook can lead to, because their variable cannot be given a private name."""

    variable: str
    places: tuple[str, ...]
    library: "SharedObject | None"  # None where nothing in the wheel is known to read them
    requested: bool


class Resources(NamedTuple):
    left: tuple[Resource, ...] = ()
    shipments: tuple[Shipment, ...] = ()
    stranded: tuple[UnshippableFiles, ...] = ()
    unclaimed: tuple[str, ...] = ()  # paths of --ship for which no variable is known
    excluded: tuple[str, ...] = ()  # paths that --exclude keeps out
