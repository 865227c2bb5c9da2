"""Every call whose form depends on the host's operating system."""

import errno
import os
import re
import select
import shlex
import signal
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

# Signals that end no process, and signals that cannot be caught.
_HARMLESS = ("SIGCHLD", "SIGCONT", "SIGINFO", "SIGURG", "SIGWINCH", "SIGTSTP", "SIGTTIN", "SIGTTOU")
_UNCATCHABLE = ("SIGKILL", "SIGSTOP")
# These get no handler: Python's would return to the faulting instruction, and loop for ever.
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL")
CRASHES = (*_FAULTS, "SIGABRT", "SIGTRAP")
# For each rlimit: the amount to reserve for the main thread, and the cost of each further thread.
# A thread costs address space for its stack and malloc arena, and descriptors for a child's pipes.
_THREAD_COSTS = {"RLIMIT_AS": (256 << 20, 160 << 20), "RLIMIT_NOFILE": (16, 8)}
# The status of a child process that wrote past the limit on the size of a file.
FILE_TOO_LARGE_STATUS: int | None = None
_NONBLOCK = 0
# On Windows, 0o700 makes an ACL that the files keep when they are renamed out of the folder.
STAGING_MODE = 0o777 if sys.platform == "win32" else 0o700
if sys.platform != "win32":
    FILE_TOO_LARGE_STATUS, _NONBLOCK = -signal.SIGXFSZ, os.O_NONBLOCK
_seeking = threading.Lock()  # Windows' Python cannot read at an offset in one step


def split_directories(text: str) -> list[str]:
    """Split a PATH-style list of directories at this machine's separator."""
    directories = text.split(os.pathsep)
    return [each.strip('"') for each in directories] if sys.platform == "win32" else directories


def shell_word(text: str) -> str:
    """Quote text as one argument for a shell command, as `shlex.quote` does on Unix.

    On Windows, return an empty string if the text cannot be quoted safely, as with %X%, which cmd
    expands even in quotes.
    """
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w.:/\\+-]+", text):
        return text
    # cmd and PowerShell each expand something between double quotes.
    is_inert = text.isprintable() and not re.search(r'["%!$`\u201c-\u201e]|\\$', text)
    return f'"{text}"' if is_inert else ""


def terminal_shows_colour() -> bool:
    """Does the terminal understand ANSI colour codes, to judge by the environment variables?

    It does unless TERM is "dumb". On Windows with no TERM, only Windows Terminal does.
    """
    if sys.platform == "win32" and "TERM" not in os.environ:
        return "WT_SESSION" in os.environ  # the older console would print the codes
    return os.environ.get("TERM") != "dumb"


def usable_cpus() -> int:
    """Return the number of CPUs that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def affordable_threads(wanted: int) -> int:
    """Return how many threads to start: `wanted`, or fewer under a tight ulimit, but at least 1.

    The limits that count are those on address space and on open files.
    """
    if sys.platform == "win32":
        return wanted
    import resource

    for kind, (reserved, each) in _THREAD_COSTS.items():
        limit, _ = resource.getrlimit(getattr(resource, kind))
        if limit != resource.RLIM_INFINITY:
            wanted = min(wanted, (limit - reserved) // each)
    return max(1, wanted)


def is_musl_host() -> bool:
    """Is this machine a Linux whose C library is musl?"""
    if sys.platform != "linux":
        return False
    with suppress(ValueError, OSError):
        if os.confstr("CS_GNU_LIBC_VERSION"):
            return False
    return any(Path("/lib").glob("ld-musl-*"))


def open_regular(path: Path | str) -> IO[bytes]:
    """Open a regular file for unbuffered reading, and raise OSError for any other kind of file.

    A plain `open` would wait for ever on a named pipe.
    """
    file = open(path, "rb", 0, opener=lambda p, flags: os.open(p, flags | _NONBLOCK))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
    return file


def read_at(descriptor: int, offset: int, size: int) -> bytes:
    """Read up to `size` bytes at an offset. Threads may share the descriptor."""
    if sys.platform != "win32":
        return os.pread(descriptor, size, offset)
    with _seeking:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)


def write_at(file: IO[bytes], offset: int, data: bytes) -> None:
    """Write all of `data` at an offset. Threads may share the file."""
    if sys.platform == "win32":
        with _seeking:
            file.seek(offset)
            file.write(data)
            file.flush()
        return
    view = memoryview(data)
    while view:
        written = os.pwrite(file.fileno(), view, offset)
        view, offset = view[written:], offset + written


def begin_flush(file: IO[bytes], start: int, end: int) -> None:
    """Start writing a finished range of a file to disk, so that `flush_to_disk` waits less.

    This does nothing except on Linux.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            os.posix_fadvise(file.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)


def flush_to_disk(path: Path) -> None:
    """Wait until a file's bytes are on disk, with fsync."""
    with open(path, "r+b" if sys.platform == "win32" else "rb") as file:
        os.fsync(file.fileno())


def lock(file: IO[Any], *, wait: bool) -> None:
    """Lock a file exclusively until it is closed, or raise OSError.

    If another process holds the lock, wait if `wait` is true, and otherwise raise BlockingIOError.
    """
    if sys.platform == "win32":
        import msvcrt

        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK, 1)
        except PermissionError:
            raise BlockingIOError(errno.EAGAIN, "Another process holds it") from None
        return
    import fcntl

    fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)


def on_ending_signals(handle: Callable[[int], None]) -> None:
    """Have `handle` called, with the signal's number, for SIGTERM, SIGINT and other fatal signals.

    Faults such as SIGSEGV are left alone, and so is a signal that is ignored, as under nohup, or
    has a handler. On Windows, this only makes Ctrl-Break raise KeyboardInterrupt.
    """
    if sys.platform == "win32":
        # A handler could remove no file that is still open, so KeyboardInterrupt unwinds instead.
        signal.signal(signal.SIGBREAK, signal.default_int_handler)
        return
    default_handlers = (signal.SIG_DFL, signal.default_int_handler)
    for number in signal.valid_signals():
        has_default_handler = signal.getsignal(number) in default_handlers
        if has_default_handler and signal_name(number) not in (*_HARMLESS, *_UNCATCHABLE, *_FAULTS):
            with suppress(OSError):  # an emulator reserves some signals for itself
                signal.signal(number, lambda caught, _: handle(caught))


def signal_name(number: int) -> str:
    """Return a signal's name, such as SIGTERM, or "signal N" if it has none."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def write_without_waiting(descriptor: int, data: bytes) -> None:
    """Write a few bytes to a descriptor, or drop them if the write would block or fails."""
    with suppress(OSError):
        if select.select([], [descriptor], [], 0)[1]:
            os.write(descriptor, data)


def read_within(descriptor: int, size: int, seconds: float) -> bytes | None:
    """Read up to `size` bytes from a pipe. Return b"" at its end, and None after the timeout."""
    waiting = select.poll()
    waiting.register(descriptor, select.POLLIN)
    return os.read(descriptor, size) if waiting.poll(seconds * 1000) else None


def kill_session(leader: int) -> None:
    """Kill the process group of the child whose process ID is `leader`, if it still exists.

    On Windows, only the child itself is killed.
    """
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)


def ending_signal(status: int) -> str:
    """Name the signal that a child's exit status stands for, or return "" if there is none.

    Both -N and a shell's 128+N stand for signal N.
    """
    number = status - 128 if status > 128 else -status
    return signal_name(number) if number in signal.valid_signals() else ""


def make_device(path: Path, minor: int) -> None:
    """Create at `path` a character device with major number 1, such as /dev/null (minor 3)."""
    if sys.platform == "win32":
        raise OSError(errno.ENOSYS, "There are no device files")
    os.mknod(path, stat.S_IFCHR | 0o666, os.makedev(1, minor))


def may_replace(file: os.stat_result, directory: os.stat_result) -> bool:
    """Does the directory's sticky bit, if any, let this user rename another file over `file`?

    True if the bit is not set, or the user is root, or owns the file or the directory. Write
    permission is not checked. Always True on Windows.
    """
    if sys.platform == "win32":
        return True
    is_sticky = directory.st_mode & stat.S_ISVTX
    return not is_sticky or os.geteuid() in (0, directory.st_uid, file.st_uid)


def take_owner(path: Path, old: os.stat_result) -> None:
    """Give a file the owner and group in `old`, or as much of that as this user may set.

    Nothing is raised on failure, and nothing is done on Windows.
    """
    if sys.platform == "win32":
        return
    for owner in (old.st_uid, -1):  # only root may set the owner, so try the group alone too
        with suppress(OSError):
            os.chown(path, owner, old.st_gid, follow_symlinks=False)
            return


def copy_extended_attributes(original: Path, path: Path) -> None:
    """Copy those extended attributes of `original` that can be set on `path`. Linux only."""
    if sys.platform != "linux":
        return
    with suppress(OSError):
        for name in os.listxattr(original):
            with suppress(OSError):
                os.setxattr(path, name, os.getxattr(original, name))
