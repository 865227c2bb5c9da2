"""Every call whose form depends on the host's operating system."""

import fcntl
import os
import signal
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import IO, Any, NoReturn

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# The status of a child process that wrote past the limit on the size of a file.
FILE_TOO_LARGE_STATUS = -signal.SIGXFSZ


def split_directories(text: str) -> list[str]:
    """A list of this machine's directories, as a variable or an option gives it."""
    return text.split(os.pathsep)


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def is_musl_host() -> bool:
    return not _has_glibc() and any(Path("/lib").glob("ld-musl-*"))


def _has_glibc() -> bool:
    with suppress(ValueError, OSError):
        return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    return False


def read_at(descriptor: int, offset: int, size: int) -> bytes:
    """Threads may share the descriptor."""
    return os.pread(descriptor, size, offset)


def write_at(file: IO[bytes], offset: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        written = os.pwrite(file.fileno(), view, offset)
        view, offset = view[written:], offset + written


def lock(file: IO[Any], *, wait: bool) -> None:
    """Hold the file until it is closed. Raises OSError where that cannot be done."""
    fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)


def on_first_stopping_signal(stop: Callable[[str, int], NoReturn]) -> None:
    """`stop` gets the signal's name and number. Later ones must not cut the clean-up short."""

    def handle(number: int, _: FrameType | None) -> None:
        for other in _STOPPING_SIGNALS:
            signal.signal(other, signal.SIG_IGN)
        stop(signal.Signals(number).name, number)

    for number in _STOPPING_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, handle)


def kill_session(leader: int) -> None:
    """End a child process that has a session of its own, and all that it started."""
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)


def ending_signal(status: int) -> str:
    """The signal that a child's status stands for, also as a shell passes it on; or empty."""
    number = status - 128 if status > 128 else -status
    return next((each.name for each in signal.Signals if each == number), "")


def make_device(path: Path, minor: int) -> None:
    """One of the kernel's memory devices, such as /dev/null."""
    os.mknod(path, stat.S_IFCHR | 0o666, os.makedev(1, minor))


def may_replace(file: os.stat_result, directory: os.stat_result) -> bool:
    """In a sticky directory, only an owner may rename over a file."""
    is_sticky = directory.st_mode & stat.S_ISVTX
    return not is_sticky or os.geteuid() in (0, directory.st_uid, file.st_uid)


def take_owner(path: Path, old: os.stat_result) -> None:
    for owner in (old.st_uid, -1):  # only root gives files away, but a member may keep the group
        with suppress(OSError):
            os.chown(path, owner, old.st_gid, follow_symlinks=False)
            return


def copy_extended_attributes(original: Path, path: Path) -> None:
    if not hasattr(os, "listxattr"):
        return
    with suppress(OSError):
        for name in os.listxattr(original):
            with suppress(OSError):
                os.setxattr(path, name, os.getxattr(original, name))
