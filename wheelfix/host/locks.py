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

# A file, since network file systems do not share a lock on a folder between machines.
_NAME = f"{STAGING_PREFIX}lock"
_SECONDS_BETWEEN_TRIES = 0.05


@contextmanager
def exclusive(folders: Iterable[Path]) -> Iterator[None]:
    """Wait until no other run holds any of them. A signal ends the wait, and leaves no lock."""
    paths = sorted({folder / _NAME for folder in folders})
    while True:
        with stopping.unbroken(), ExitStack() as held:
            if all(_take(path, held) for path in paths):
                yield
                return
        time.sleep(_SECONDS_BETWEEN_TRIES)


def _take(path: Path, held: ExitStack) -> bool:
    """False where another run has it. A folder that cannot be locked counts as taken."""
    with if_readable():
        # One that another user made can still be locked, if only for reading.
        is_anothers = os.path.exists(path) and not os.access(path, os.W_OK)
        file = held.enter_context(open(path, "r" if is_anothers else "a"))  # noqa: SIM115
        try:
            os_calls.lock(file, wait=False)
            # Its last holder may have removed it meanwhile.
            if not os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                return False
        except (BlockingIOError, FileNotFoundError):
            return False
        except OSError:
            pass  # some cluster file systems have no locks
        held.callback(_remove, path, file)
    return True


def _remove(path: Path, file: IO[Any]) -> None:
    """While it is still held, so that it is never another run's."""
    try:
        path.unlink()
    except OSError:
        # Not every system removes an open file. Such a one spares it if another run has opened it.
        file.close()
        with suppress(OSError):
            path.unlink()
