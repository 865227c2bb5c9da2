"""The results of --test, which loads a package with the real loader."""

from typing import NamedTuple

from wheelfix.model.graph import SharedObject
from wheelfix.model.report import Route
from wheelfix.model.resources import Resource

# The routes of libraries that the user's machine provides, and so a test has to provide too.
LEFT_TO_THE_USER = (Route.SYSTEM, Route.DRIVER, Route.EXCLUDED)


class Misses(NamedTuple):
    """The libraries and files that a process run by --test looked for and did not find."""

    libraries: tuple[str, ...] = ()
    files: tuple[str, ...] = ()


class IllegalInstruction(NamedTuple):
    """The explanation of a SIGILL that killed a process under --test."""

    account: str  # sentences that name the instruction and its file
    remedy: str
    is_inconclusive: bool = False  # the emulator or the test's own system is at fault
    is_trap: bool = False  # it stops the program on every CPU


class Load(NamedTuple):
    """The result of loading one entry point with the real loader, under --test."""

    entry: SharedObject
    complaint: str = ""  # the failure; empty if it loaded
    lacking: str = ""  # a library that is left to the user's machine, and that the test lacked
    unexpected: tuple[str, ...] = ()  # files that wheelfix expected to be loaded, and were not
    misses: Misses = Misses()
    illegal: IllegalInstruction | None = None


class CommandRun(NamedTuple):
    """How the user's own test command ended: its failure, if any, and the files that it missed."""

    complaint: str = ""  # the failure; empty if it passed
    misses: Misses = Misses()
    illegal: IllegalInstruction | None = None


class LoadTestResult(NamedTuple):
    """The outcome of --test for one package: each entry point's load, and the test command."""

    place: str  # where it ran, for messages: "in a bare root"
    loads: tuple[Load, ...]
    command: CommandRun | None
    caveats: tuple[str, ...]  # each way in which this test proves less than the usual one
    left: tuple[Resource, ...]  # the plugins and data that the repair left on this machine
