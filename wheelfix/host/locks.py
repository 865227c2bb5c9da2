"""Lock folders, so that two wheelfix processes never rewrite a RECORD or conda-meta at once."""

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
    """Hold a lock file in each folder for the block, waiting while another process holds any.

    A signal ends the wait, but one that comes during the block takes effect only after it.
    """
    paths = sorted({folder / _NAME for folder in folders})
    while True:
        with stopping.unbroken(), ExitStack() as held:
            if all(_try_lock(path, held) for path in paths):
                yield
                return
        time.sleep(_SECONDS_BETWEEN_TRIES)


def _try_lock(path: Path, held: ExitStack) -> bool:
    """Lock the file at `path` until `held` closes. Return False if another process holds it.

    Return True if it was locked, and also if locking is impossible there, so that the work goes on.
    """
    with if_readable():
        # Another user's lock file can still be locked if it is opened for reading.
        is_read_only = os.path.exists(path) and not os.access(path, os.W_OK)
        file = held.enter_context(open(path, "r" if is_read_only else "a"))  # noqa: SIM115
        try:
            os_calls.lock(file, wait=False)
            # The last holder may have deleted the file, and a lock on a deleted file excludes
            # nobody.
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
        # Windows cannot delete an open file, so close it first. The second try fails harmlessly if
        # another run has opened the file by then.
        file.close()
        with suppress(OSError):
            path.unlink()
