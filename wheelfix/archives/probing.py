"""Look quickly for binaries in a folder that is not read in full."""

import os
from collections.abc import Iterator

from wheelfix.errors import if_readable
from wheelfix.formats.reading import is_software

ARCHIVE_SUFFIXES = (".whl", ".conda", ".tar.bz2")
# Files with these suffixes are not opened. They are most of an environment, and opening each one is
# slow on a cold or a network disk.
NEVER_BINARIES = (".py", ".pyc", ".pyi", ".h", ".hpp")
_MOST_PROBED = 2_000


def is_binary_file(path: str) -> bool:
    """Is the path an ELF or Mach-O file, or a PE file named .dll or .pyd?

    Only the name and the first four bytes are examined.
    """
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return is_software(path, file.read(4))


def paths_below(top: str) -> Iterator[str]:
    """Yield each path below `top`, following no symlink. Raise OSError at an unreadable folder."""
    ahead = [top]
    while ahead:
        with os.scandir(ahead.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    ahead.append(entry.path)
                yield entry.path


def may_hold_a_binary(top: str, archives_count: bool = True) -> bool:
    """Might there be a binary below `top`? Return False only if a whole search finds none.

    The search gives up, with True, after 2,000 entries, at a symlinked folder, or at anything
    unreadable. With `archives_count`, a wheel or a conda package counts as a binary. Python files
    and C headers are not opened.
    """
    with if_readable():
        for count, path in enumerate(paths_below(top)):
            if count == _MOST_PROBED or (os.path.islink(path) and os.path.isdir(path)):
                return True
            if archives_count and path.endswith(ARCHIVE_SUFFIXES):
                return True
            if not path.endswith(NEVER_BINARIES) and is_binary_file(path):
                return True
        return False
    return True
