"""The plugins and data that a library reads on this machine, and which go into the package."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from wheelfix.model.sources import Setting

if TYPE_CHECKING:
    from wheelfix.model.graph import Loaded, SharedObject
    from wheelfix.model.package import Member


class Resource(NamedTuple):
    """A plugin or data path that a copied library reads, and that the repair does not copy in.

    It is on this machine, and so may be missing on the user's.
    """

    library: "SharedObject"
    place: str  # its path; empty if the library needs one and none was found
    variables: tuple[str, ...] = ()  # the environment variables that override the path
    advice: str = ""
    own: str = ""  # a member of the package that serves in its place


class Overwrite(NamedTuple):
    """An edit that replaces a string in a binary with another of the same length.

    It gives an environment variable, or a library that is opened with dlopen, a name that is
    private to the wheel.
    """

    offset: int  # in the file
    old: str
    new: str  # as long as the old
    encoding: str
    kind: str = "variable"  # as in a report's changes


class VariableReaders(NamedTuple):
    """The binaries and Python files of a wheel that read one environment variable.

    The repair edits them to read it under a name that is private to the wheel.
    """

    binaries: Mapping["SharedObject", tuple[Overwrite, ...]] = {}
    sources: tuple["Member", ...] = ()
    doubtful: tuple[str, ...] = ()  # the files that may read the variable, but are not edited


class Shipment(NamedTuple):
    """Plugins or data to copy into the package, with the environment variables that locate them."""

    setting: Setting  # its `private` is empty if the variables could not be renamed
    places: tuple[str, ...] = ()  # where they are on this machine; none if only a hook is renewed
    libraries: tuple["SharedObject", ...] = ()  # the libraries that read the files, if known
    # `data` and `plugins` are keyed by installed path, and omit what the package has already.
    data: Mapping[str, str] = {}  # the values are real paths on this machine
    plugins: Mapping[str, "Loaded"] = {}
    opens: tuple[str, ...] = ()  # libraries that the files ask for by name
    requested: bool = False  # --ship asked for it
    readers: VariableReaders = VariableReaders()
    stale: tuple[str, ...] = ()  # the members that an earlier repair shipped, and that are to go

    @property
    def has_changes(self) -> bool:
        """Whether any file must be added, removed or edited, apart from the import hook."""
        renames = self.readers.binaries or self.readers.sources
        return bool(self.data or self.plugins or self.stale or renames)


class UnshippableFiles(NamedTuple):
    """Plugins or data whose environment variable cannot get a name that is private to the wheel.

    The import hook would have to set the variable under such a name, so the files are not copied
    into the package unless --ship asks for them.
    """

    variable: str
    places: tuple[str, ...]
    library: "SharedObject | None"  # None where nothing in the wheel is known to read them
    requested: bool


class Resources(NamedTuple):
    """The plugins and data that a package's libraries read: those to copy in, and the rest."""

    left: tuple[Resource, ...] = ()
    shipments: tuple[Shipment, ...] = ()
    unshippable: tuple[UnshippableFiles, ...] = ()
    unclaimed: tuple[str, ...] = ()  # paths of --ship for which no variable is known
    excluded: tuple[str, ...] = ()  # paths that --exclude keeps out
