"""Refuse archives that would be unsafe to install or too large to read."""

from collections.abc import Collection

from wheelfix.errors import DamagedPackageError, LimitError
from wheelfix.model.package import Limits


def require_safe_name(name: str) -> None:
    """Raise DamagedPackageError for a path in an archive that is absolute, or has .. or a NUL."""
    if name.startswith("/") or ".." in name.replace("\\", "/").split("/") or "\0" in name:
        raise DamagedPackageError(
            f"the member {name} would be written outside the installation",
            "Do not install this package. Build it again with relative names.",
        )


def require_metadata_size(name: str, size: int, limits: Limits) -> None:
    """Raise LimitError if a metadata file is too large to hold in memory."""
    if size > limits.metadata_bytes:
        raise LimitError(
            f"{name} has {size:,} bytes, over the limit of {limits.metadata_bytes:,} "
            "for a metadata file"
        )


def require_member_count(count: int, limits: Limits) -> None:
    """Raise LimitError if a package or directory has more files than the limits allow."""
    if count > limits.members:
        raise LimitError(f"it has more members than the limit of {limits.members:,}")


class Tally:
    """Enforces the limits on the number and size of a package's files, before they are read."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._members = 0
        self._bytes = 0

    def add(self, name: str, size: int) -> None:
        """Count one file, and raise LimitError if it takes the package over a limit."""
        limits = self._limits
        self._members += 1
        self._bytes += size
        require_member_count(self._members, limits)
        if size > limits.member_bytes:
            raise LimitError(
                f"{name} has {size:,} bytes, over the limit of {limits.member_bytes:,} for a member"
            )
        if self._bytes > limits.total_bytes:
            raise LimitError(f"it unpacks to more than the limit of {limits.total_bytes:,} bytes")


def files_that_are_also_folders(paths: Collection[str]) -> list[str]:
    """Return, sorted, the file paths that another of the paths needs as a parent folder."""
    folders = {path.rpartition("/")[0] for path in paths}
    for folder in list(folders):
        while (folder := folder.rpartition("/")[0]) not in folders:
            folders.add(folder)
    return sorted(folders.intersection(paths))
