"""Let one run at a time change the lists of installed files in a folder."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from wheelfix.errors import if_readable
from wheelfix.host import os_calls, stopping
from wheelfix.host.staging import STAGING_PREFIX

# The lock is a file, since network file systems do not share a folder's lock between machines.
_NAME = f"{STAGING_PREFIX}lock"
_SECONDS_BETWEEN_TRIES = 0.05


@contextmanager
def exclusive(folders: Iterable[Path]) -> Iterator[None]:
    """Lock all the folders for the block, waiting until no other run holds any of them.

    A signal ends the wait, and leaves no lock file behind.
    """
    paths = sorted({folder / _NAME for folder in folders})
    while True:
        with stopping.unbroken(), ExitStack() as held:
            if all(_try_lock(path, held) for path in paths):
                yield
                return
        time.sleep(_SECONDS_BETWEEN_TRIES)


def _try_lock(path: Path, held: ExitStack) -> bool:
    """Take a lock file, and return False if another run holds it.

    Where the folder cannot be locked at all, return True so that the work goes on.
    """
    with if_readable():
        # Another user's lock file can still be locked if it is opened for reading.
        is_read_only = os.path.exists(path) and not os.access(path, os.W_OK)
        file = held.enter_context(open(path, "r" if is_read_only else "a"))  # noqa: SIM115
        try:
            os_calls.lock(file, wait=False)
            # Its last holder may have removed it meanwhile.
            if not os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                return False
        except (BlockingIOError, FileNotFoundError):
            return False
        except OSError:
            pass  # some cluster file systems have no locks
        held.callback(_remove_lock, path, file)
    return True


def _remove_lock(path: Path, file: IO[Any]) -> None:
    """Delete a lock file while it is still held, so that another run's lock is never deleted."""
    try:
        path.unlink()
    except OSError:
        # Windows deletes no open file, so there this fails harmlessly if another run has opened it.
        file.close()
        with suppress(OSError):
            path.unlink()
