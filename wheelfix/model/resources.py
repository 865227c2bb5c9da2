"""Plugins and data: what a library takes from this machine, and what goes with it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from wheelfix.model.sources import Setting

if TYPE_CHECKING:
    from wheelfix.model.graph import Mapped, SharedObject


class Resource(NamedTuple):
    """A file or folder of this machine that a copy reads, and that stays behind."""

    library: "SharedObject"
    place: str  # empty where the library is useless without one, and none was found
    variables: tuple[str, ...] = ()  # those that the policy knows to override it
    advice: str = ""
    guesses: tuple[str, ...] = ()  # for an unknown library, its strings that may be such variables
    own: str = ""  # the member that makes it needless


class Shipment(NamedTuple):
    """Files that go into the package, and the variables that lead there."""

    setting: Setting
    places: tuple[str, ...]  # where they are on this machine
    libraries: tuple["SharedObject", ...]  # that read them; empty where that is not known
    # These two are by installed path, and leave out what the package has already.
    data: Mapping[str, str]  # each with its real path here
    plugins: Mapping[str, "Mapped"]
    opens: tuple[str, ...]  # libraries that the files ask for by name
    requested: bool  # by --ship


class Resources(NamedTuple):
    left: tuple[Resource, ...] = ()
    shipments: tuple[Shipment, ...] = ()
    unclaimed: tuple[str, ...] = ()  # paths of --ship for which no variable is known
    excluded: tuple[str, ...] = ()  # paths that --exclude keeps out
