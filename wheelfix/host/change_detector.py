"""Notice a file that is overwritten, truncated, replaced or removed after it was first read."""

import os
from pathlib import Path

from wheelfix.errors import StorageError, if_readable


def has_changed(path: Path | str, old: os.stat_result) -> bool:
    with if_readable():
        return differs(os.stat(path), old)
    return True


def differs(new: os.stat_result, old: os.stat_result) -> bool:
    if (new.st_ino, new.st_size, new.st_mtime_ns) != (old.st_ino, old.st_size, old.st_mtime_ns):
        return True
    # `cp -p` puts the time of writing back, and cannot do so with the time of change. But that one
    # also moves when another environment links to the file.
    is_explained = any(
        getattr(new, field) != getattr(old, field)
        for field in ("st_nlink", "st_mode", "st_uid", "st_gid")
    )
    return new.st_ctime_ns != old.st_ctime_ns and not is_explained


class ChangeDetector:
    """The files that a verdict or a result rests on."""

    def __init__(self) -> None:
        self._statuses: dict[str, os.stat_result] = {}

    def add(self, path: Path | str, status: os.stat_result | None = None) -> None:
        """Before the file is read. Whoever reads it says why, if that cannot be done."""
        with if_readable():
            self._statuses.setdefault(str(path), status or os.stat(path))

    def status_of(self, path: Path) -> os.stat_result:
        return self._statuses[str(path)]

    def settle(self) -> None:
        """Raise if any has changed. From now on they may."""
        statuses, self._statuses = self._statuses, {}
        for path, status in statuses.items():
            if has_changed(path, status):
                raise StorageError(
                    f"{path} changed after it was read",
                    "Nothing was written. Run wheelfix again once nothing else is writing it.",
                )
