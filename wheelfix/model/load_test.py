"""What --test saw."""

from typing import NamedTuple

from wheelfix.model.graph import SharedObject
from wheelfix.model.report import Route
from wheelfix.model.resources import Resource

# A test has to supply a library that is needed by one of these.
LEFT_TO_THE_USER = (Route.SYSTEM, Route.DRIVER, Route.EXCLUDED)


class Misses(NamedTuple):
    """What a run looked for in vain."""

    libraries: tuple[str, ...] = ()
    files: tuple[str, ...] = ()


class Load(NamedTuple):
    """One entry point under the real loader."""

    entry: SharedObject
    complaint: str = ""  # empty if it loaded
    lacking: str = ""  # what the user's machine is to have, and the test had not
    unexpected: tuple[str, ...] = ()  # the package's files that only the model loads with it
    misses: Misses = Misses()


class CommandRun(NamedTuple):
    complaint: str = ""  # empty if it passed
    misses: Misses = Misses()


class LoadTestResult(NamedTuple):
    place: str  # for messages: "in a bare root"
    loads: tuple[Load, ...]
    command: CommandRun | None
    caveats: tuple[str, ...]  # how it fell short of the usual test
    left: tuple[Resource, ...]  # what the repair left on this machine
