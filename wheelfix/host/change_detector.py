"""Notice a file that is overwritten, truncated, replaced or removed after it was first read."""

import os
from pathlib import Path

from wheelfix.errors import StorageError, if_readable


def has_changed(path: Path | str, old: os.stat_result) -> bool:
    """Has the file changed, or gone out of reach, since `os.stat` returned `old` for it?"""
    with if_readable():
        return differs(os.stat(path), old)
    return True


def differs(new: os.stat_result, old: os.stat_result) -> bool:
    """Do two `os.stat` results for one path show that the file was rewritten or replaced?

    A new ctime alone counts, unless a change of link count, mode or owner explains it.
    """
    if (new.st_ino, new.st_size, new.st_mtime_ns) != (old.st_ino, old.st_size, old.st_mtime_ns):
        return True
    # `cp -p` restores the mtime, but cannot restore the ctime. The ctime also moves for harmless
    # reasons, as when another environment makes a hard link to the file.
    is_explained = any(
        getattr(new, field) != getattr(old, field)
        for field in ("st_nlink", "st_mode", "st_uid", "st_gid")
    )
    return new.st_ctime_ns != old.st_ctime_ns and not is_explained


class ChangeDetector:
    """Remembers `os.stat` of each input file, to tell later whether one has changed since."""

    def __init__(self) -> None:
        self._statuses: dict[str, os.stat_result] = {}

    def add(self, path: Path | str, status: os.stat_result | None = None) -> None:
        """Remember a file's `os.stat` result, unless one is recorded. Call this before reading it.

        If the file has been read already, pass as `status` the result from before that read. A file
        that cannot be examined is skipped, because the code that reads it reports the error.
        """
        with if_readable():
            self._statuses.setdefault(str(path), status or os.stat(path))

    def status_of(self, path: Path) -> os.stat_result:
        """Return the `os.stat` result that was remembered when the file was first added."""
        return self._statuses[str(path)]

    def require_unchanged(self) -> None:
        """Raise StorageError if any remembered file has changed, and forget them all."""
        statuses, self._statuses = self._statuses, {}
        for path, status in statuses.items():
            if has_changed(path, status):
                raise StorageError(
                    f"{path} changed after it was read",
                    "Nothing was written. Run wheelfix again once nothing else is writing it.",
                )
