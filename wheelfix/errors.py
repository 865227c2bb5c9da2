"""The exception types, and helpers that convert the operating system's errors to them."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# These mean that the machine has run out of descriptors, memory or processes, so they do not show
# that a file is missing or unreadable.
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)


class WheelfixError(Exception):
    """The base of wheelfix's errors: a problem that stops the work, and its remedy."""

    default_remedy = ""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy or self.default_remedy

    def __str__(self) -> str:
        return f"{self.problem}. {self.remedy}" if self.remedy else self.problem


class UsageError(WheelfixError):
    """An option, a policy or an input that cannot be used as given."""

    default_remedy = "See `wheelfix --help`."


class DamagedPackageError(WheelfixError):
    """An archive that is corrupt, malformed or unsafe to install."""

    default_remedy = "Build or download the package again."


class DamagedBinaryError(WheelfixError):
    """A file that starts as a binary and cannot be read as one."""

    default_remedy = "Build it again, or leave it out of the package."


class LimitError(WheelfixError):
    """A package that is larger than the policy allows."""

    default_remedy = "If the package really is this large, raise [limits] in a policy file."


class ToolError(WheelfixError):
    """An external program, such as patchelf, that is missing, failed or gave a wrong result."""

    default_remedy = "Run `wheelfix doctor`."


class ToolStoppedError(ToolError):
    """An outside program that hung or was killed, and so may well work on its next run."""


class StorageError(WheelfixError):
    """A file that the operating system would not read or write."""


class UnfixableError(WheelfixError):
    """A readable package that cannot be repaired as asked. It gives exit status 1, not 2.

    `file` names the file in the package that is the cause, if there is one.
    """

    def __init__(self, problem: str, remedy: str = "", *, file: str = "") -> None:
        super().__init__(problem, remedy)
        self.file = file


def reraise_shortage(error: OSError) -> None:
    """Raise `error` if it means that the machine is short of descriptors, memory or processes."""
    if error.errno in SHORTAGES:
        raise error


@contextmanager
def errors_about(subject: str) -> Iterator[None]:
    """Put "SUBJECT: " before the message of any WheelfixError that the block raises."""
    try:
        yield
    except WheelfixError as error:
        raise type(error)(f"{subject}: {error.problem}", error.remedy) from None


@contextmanager
def as_storage_error(problem: str, remedy: str) -> Iterator[None]:
    """Turn an OSError in the block into a StorageError that says "PROBLEM: the system's reason".

    A shortage of descriptors, memory or processes is raised unchanged.
    """
    try:
        yield
    except OSError as error:
        reraise_shortage(error)
        raise StorageError(f"{problem}: {error.strerror}", remedy) from None


@contextmanager
def if_readable() -> Iterator[None]:
    """Suppress an OSError in the block, such as that of a missing or unreadable file.

    A shortage of descriptors, memory or processes is still raised, since the file may well be
    there.
    """
    try:
        yield
    except OSError as error:
        reraise_shortage(error)
