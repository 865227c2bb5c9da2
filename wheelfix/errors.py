"""Typed errors. Each says what is wrong and what to do about it."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# These say nothing about the file at hand, so nothing may be concluded from them.
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)


class WheelfixError(Exception):
    """Something that stops the work on one input, or on all of them."""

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
    """An outside program, such as patchelf, that is missing, unsound or failed."""

    default_remedy = "Run `wheelfix doctor`."


class ToolStoppedError(ToolError):
    """One that hung or was killed, which says nothing of its next run."""


class StorageError(WheelfixError):
    """A file that the operating system would not read or write."""


class UnfixableError(WheelfixError):
    """A readable package that cannot be repaired as asked. Exit status 1, not 2."""

    def __init__(self, problem: str, remedy: str = "", *, file: str = "") -> None:
        super().__init__(problem, remedy)
        self.file = file


@contextmanager
def as_storage_error(problem: str, remedy: str) -> Iterator[None]:
    """The operating system's reason follows the problem."""
    try:
        yield
    except OSError as error:
        if error.errno in SHORTAGES:
            raise
        raise StorageError(f"{problem}: {error.strerror}", remedy) from None


@contextmanager
def if_readable() -> Iterator[None]:
    """Go on without a file that is absent or barred, but not for want of descriptors or memory."""
    try:
        yield
    except OSError as error:
        if error.errno in SHORTAGES:
            raise
