"""Make scratch directories beside the output, and rename finished files into place."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from wheelfix.host import os_calls, stopping

# Hidden, and matched by no *.whl or *.conda glob.
STAGING_PREFIX = ".wheelfix-"
_LOCK = "lock"
_SPARE_DESCRIPTORS = 3


@contextmanager
def staging_directory(parent: Path) -> Iterator[Path]:
    """Make a private scratch directory in `parent`, and remove it when the block ends.

    Pass the output's folder as `parent`, so that finished files can be renamed into place. TMPDIR
    would not do, since it is tiny on clusters.
    """
    # Unlike with mkdtemp, the name is known first, so an interrupt cannot leave the directory
    # behind.
    directory = parent.absolute() / f"{STAGING_PREFIX}{os.urandom(8).hex()}"
    try:
        with ExitStack() as held:
            # Reserve descriptors for removing the directory, in case the run uses up all others.
            for _ in range(_SPARE_DESCRIPTORS):
                held.enter_context(open(os.devnull, "rb"))
            with stopping.unbroken():
                stopping.directories.add(directory)
                directory.mkdir(mode=os_calls.STAGING_MODE)
            lock = held.enter_context(open(directory / "unlocked", "w"))
            # Lock the file before giving it the name that `sweep` looks for. Otherwise another run
            # could find it unlocked, and remove this directory.
            with suppress(OSError):  # some cluster file systems have no locks
                os_calls.lock(lock, wait=True)
                os.rename(lock.name, directory / _LOCK)
            yield directory
    finally:
        try:
            stopping.remove_tree(directory)
        finally:
            # Again, in case KeyboardInterrupt cut the first attempt short.
            stopping.remove_tree(directory)
            stopping.directories.discard(directory)


def sweep(parent: Path) -> None:
    """Remove the scratch directories (.wheelfix-*) that killed runs left directly in `parent`.

    A running wheelfix holds a lock on its own, so those stay.
    """
    for directory in parent.glob(f"{STAGING_PREFIX}*"):
        with suppress(OSError), open(directory / _LOCK, "r+") as lock:
            os_calls.lock(lock, wait=False)
            stopping.remove_tree(directory)


def publish(staged: Path, final: Path) -> None:
    """Flush `staged` to disk and rename it over `final`, so that no reader sees a partial file."""
    os_calls.flush_to_disk(staged)
    os.replace(staged, final)
