"""End the process on a signal, and leave nothing behind.

The signal handler cleans up and exits, and does not raise an exception. An exception would have to
wait for every thread, and is lost if it is raised in a finaliser or an import system callback.
"""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from wheelfix.host import os_calls

# What a signal must clear up. Create each item and add it here within one `unbroken` block.
sessions: set[int] = set()  # the IDs of child processes, each of which leads a session
directories: set[Path] = set()

_STANDARD_ERROR = 2
_lock = threading.RLock()
_caught: list[int] = []


class _Thread(threading.local):
    depth = 0  # how many nested `unbroken` blocks this thread is in
    stop_is_pending = False


_this_thread = _Thread()


def stop_on_signals() -> None:
    """Make SIGTERM, SIGINT and the like kill child programs, remove scratch files and exit.

    Only the command line calls this: a program that imports wheelfix keeps its own handlers.
    """
    os_calls.on_ending_signals(_handle)


@contextmanager
def unbroken() -> Iterator[None]:
    """Delay any stop by a signal until the block ends.

    Keep the block quick: only one thread at a time can be in such a block.
    """
    _this_thread.depth += 1
    try:
        with _lock:
            yield
    finally:
        _this_thread.depth -= 1
        if _this_thread.stop_is_pending and not _this_thread.depth:
            _stop(_caught[0])


def _handle(number: int) -> None:
    _caught.append(number)
    if len(_caught) > 1:
        return  # a second signal must not cut the clean-up short
    if _this_thread.depth:
        _this_thread.stop_is_pending = True
    else:
        _stop(number)


def _stop(number: int) -> NoReturn:
    _lock.acquire()  # never released, so that no thread starts or makes anything more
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
    """Remove a directory tree, with up to 100 tries. Give up silently if it is still there.

    Threads and dying children may still be adding files, and a --test command may have made a
    folder read-only.
    """
    for _ in range(100):
        shutil.rmtree(directory, ignore_errors=True)
        if not os.path.lexists(directory):
            return
        _make_folders_writable(directory)


def _make_folders_writable(directory: Path) -> None:
    for top, names, _ in os.walk(directory):
        for folder in (os.path.join(top, name) for name in names):
            if not os.path.islink(folder):
                with suppress(OSError):
                    os.chmod(folder, 0o700)
