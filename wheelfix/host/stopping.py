"""End the process on a signal, and leave nothing behind.

The handler clears up and exits by itself. An exception would have to wait for every thread, and is
lost if it is raised in a finaliser or in one of the import system's callbacks.
"""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from wheelfix.host import os_calls

# Add to these inside `unbroken`, together with making what they stand for.
sessions: set[int] = set()  # the children, each of which leads one
directories: set[Path] = set()

_STANDARD_ERROR = 2
_lock = threading.RLock()
_caught: list[int] = []


class _Thread(threading.local):
    depth = 0  # of `unbroken` blocks
    owes_a_stop = False


_this_thread = _Thread()


def stop_on_signals() -> None:
    """For the command line only: a program that imports wheelfix keeps its own handlers."""
    os_calls.on_ending_signals(_handle)


@contextmanager
def unbroken() -> Iterator[None]:
    """A stop comes before these few quick steps or after them."""
    _this_thread.depth += 1
    try:
        with _lock:
            yield
    finally:
        _this_thread.depth -= 1
        if _this_thread.owes_a_stop and not _this_thread.depth:
            _stop(_caught[0])


def _handle(number: int) -> None:
    _caught.append(number)
    if len(_caught) > 1:
        return  # it must not cut the clearing up short
    if _this_thread.depth:
        _this_thread.owes_a_stop = True
    else:
        _stop(number)


def _stop(number: int) -> NoReturn:
    _lock.acquire()  # for good, so that no thread starts or makes anything more
    for leader in list(sessions):
        os_calls.kill_session(leader)
    for directory in list(directories):
        remove_tree(directory)
    message = f"error: stopped by {os_calls.signal_name(number)}. No file was left half-written.\n"
    if os.isatty(_STANDARD_ERROR):
        message = f"\n{message}"  # after ^C, or a progress bar
    os_calls.write_without_waiting(_STANDARD_ERROR, message.encode())
    os._exit(128 + number)


def remove_tree(directory: Path) -> None:
    """Threads and dying children may still be adding files, and a test may have locked a folder."""
    for _ in range(100):
        shutil.rmtree(directory, ignore_errors=True)
        if not os.path.lexists(directory):
            return
        _unlock_folders(directory)


def _unlock_folders(directory: Path) -> None:
    for top, names, _ in os.walk(directory):
        for folder in (os.path.join(top, name) for name in names):
            if not os.path.islink(folder):
                with suppress(OSError):
                    os.chmod(folder, 0o700)
