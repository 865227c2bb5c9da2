"""Put repaired files in place by renaming, after every reason to refuse has been ruled out."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from wheelfix.archives.base import Commit
from wheelfix.archives.directory.boundary import Boundary
from wheelfix.errors import StorageError, as_storage_error
from wheelfix.host import os_calls, stopping
from wheelfix.host.change_detector import differs
from wheelfix.host.locks import exclusive
from wheelfix.host.paths import real_path
from wheelfix.host.staging import STAGING_PREFIX, staging_directory, sweep
from wheelfix.model.package import Revision, StagedFile

_UNCHANGED = "Nothing was changed."


class Metadata(NamedTuple):
    """The folders to lock, and the function to call, to update RECORD and conda's file lists.

    The lists are read under the lock, since another run may be changing them too.
    """

    folders: Collection[Path]  # to lock
    revise: Callable[[], Mapping[Path, bytes]]  # reads the lists, and gives those that change


def swap(
    boundary: Boundary,
    statuses: Mapping[str, os.stat_result],
    revision: Revision,
    metadata: Metadata,
    dry_run: bool,
    commit: Commit,
) -> None:
    """Repair a directory in place, by staging each new file and then renaming it to its final path.

    `metadata` updates RECORD and conda's file lists, under a lock. `statuses` has each file's
    `os.stat` from when it was read, and if a file to be replaced has changed since, StorageError is
    raised and nothing is changed. `commit()` is entered around the final renames. A dry run only
    makes the checks.
    """
    root = boundary.root
    links = [m for m in revision.links if not _is_link_to(root / m.name, m.link)]
    file_names = [file.member.name for file in revision.files]
    written = {link.name for link in revision.links}.union(file_names)
    removed = sorted(revision.removed - written)
    names = [*file_names, *(link.name for link in links), *removed]
    with ExitStack() as stack:
        stage = _Stage(stack)
        for name in names:
            with _refusing(root / name):
                _require_replaceable(boundary, name, statuses.get(name))
                stage.name_near(root / name)
        if dry_run:
            _revised(metadata, root)
            return
        renames = _prepare(stage, root, statuses, Revision(revision.files, tuple(links)))
        _flush(renames)
        with exclusive(metadata.folders):
            revised = _revised(metadata, root)
            records = [(stage.metadata(path, data), path) for path, data in revised.items()]
            _flush(records)
            for name in names:  # again, as copying and waiting take time
                with _refusing(root / name):
                    _require_replaceable(boundary, name, statuses.get(name))
            with commit():
                # Rename the file lists first. If this run is cut short, the next one still finds
                # broken binaries and repairs them. With the binaries first, it would find nothing
                # to repair, and leave the lists stale.
                _put_in_place([*records, *renames], [root / name for name in removed])


def _revised(metadata: Metadata, root: Path) -> Mapping[Path, bytes]:
    """Return the new bytes of each RECORD or conda file list that changes, by path.

    Raise StorageError if such a file's folder is a symlink that leads out of `root`.
    """
    revised = metadata.revise()
    for path in revised:
        if path.parent.is_symlink() and not Path(real_path(path.parent)).is_relative_to(root):
            raise _written_outside(str(path), root)
    return revised


def _flush(renames: list[tuple[Path, Path]]) -> None:
    for ready, path in renames:
        with _refusing(path):
            if not ready.is_symlink():
                os_calls.flush_to_disk(ready)


def _prepare(
    stage: "_Stage", root: Path, statuses: Mapping[str, os.stat_result], revision: Revision
) -> list[tuple[Path, Path]]:
    """Stage each symlink and file. Return (staged path, final path) pairs in renaming order."""
    new: list[tuple[Path, Path]] = []
    replacing_links: list[tuple[Path, Path]] = []
    replacing_files: list[tuple[Path, Path]] = []
    for link in revision.links:
        path, old = root / link.name, statuses.get(link.name)
        renames = replacing_links if old else new
        renames.append((stage.link(path, link.link or "", old), path))
    for file in revision.files:
        path, old = root / file.member.name, statuses.get(file.member.name)
        renames = replacing_files if old else new
        renames.append((stage.file(path, file, old), path))
    # Put new files in place first, so that an edited binary never needs one that is not there yet.
    return [*new, *replacing_files, *replacing_links]


def _put_in_place(renames: list[tuple[Path, Path]], removed: list[Path]) -> None:
    for ready, path in renames:
        with _changing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            os.replace(ready, path)
    for path in removed:
        with _changing(path):
            path.unlink(missing_ok=True)


def _refusing(path: Path) -> AbstractContextManager[None]:
    """Turn an OSError in the block into a StorageError which says that nothing was changed."""
    remedy = f"{_UNCHANGED} Check that {path.parent} is writable and has room."
    return as_storage_error(f"{path} cannot be replaced", remedy)


def _changing(path: Path) -> AbstractContextManager[None]:
    """Turn an OSError in the block into a StorageError which says to run the repair again."""
    remedy = "Every file is whole, but the repair is not complete. Run it again."
    return as_storage_error(f"{path} could not be replaced", remedy)


def _is_link_to(path: Path, target: str | None) -> bool:
    return os.path.islink(path) and os.readlink(path) == target


def _written_outside(name: str, root: Path) -> StorageError:
    return StorageError(
        f"{name} would be written outside {root}, through a symlink or in something nested there",
        f"{_UNCHANGED} Repair the directory that it is really in.",
    )


def _require_replaceable(boundary: Boundary, name: str, old: os.stat_result | None) -> None:
    """Raise an error unless the file `name` can safely be replaced or created.

    It must lie inside the input directory and in no skipped environment or cache there, still match
    the status `old`, and be one that this user may replace. If `old` is None, it must not exist.
    """
    path = boundary.root / name
    if not boundary.holds(real_path(path.parent)):
        raise _written_outside(name, boundary.root)
    now = os.lstat(path) if os.path.lexists(path) else None
    if old is None:
        if now:
            raise StorageError(
                f"{name} has to be created, but something that was not examined has that name",
                f"{_UNCHANGED} Move it away, or repair the whole directory.",
            )
        return
    if now is None or differs(now, old) or now.st_mode != old.st_mode:
        raise StorageError(f"{name} changed after it was read", f"{_UNCHANGED} Run it again.")
    if not os_calls.may_replace(now, os.stat(path.parent)):
        raise PermissionError(errno.EPERM, "it belongs to another user")


class _Stage:
    """Prepares each replacement in a staging directory on the file system where it is to go.

    `metadata`, `link` and `file` each take the final path, and return the staged path to rename to
    it. The staging directories are removed when `stack` closes.
    """

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._numbers = count()
        self._areas: list[Path] = []
        self._area_for: dict[Path, Path] = {}
        self._staged_inodes: dict[tuple[int, int, str], Path] = {}

    def name_near(self, path: Path) -> Path:
        """Return an unused staging path that can be renamed to `path`.

        Raises OSError if the directory of `path` is not writable.
        """
        directory = next(parent for parent in path.parents if os.path.lexists(parent))
        if directory not in self._area_for:
            sweep(directory)
            with stopping.unbroken():  # so that a signal leaves no probe file behind
                self._area_for[directory] = self._find_area(directory)
        return self._area_for[directory] / str(next(self._numbers))

    def _find_area(self, directory: Path) -> Path:
        """Return a staging directory on the same mount as `directory`, making one if need be."""
        # Try a real rename, since device numbers miss bind mounts and access() misses file servers.
        descriptor, probe = tempfile.mkstemp(prefix=STAGING_PREFIX, dir=directory)
        try:
            os.close(descriptor)
            for area in self._areas:
                with suppress(OSError):
                    os.rename(probe, area / "probe")
                    return area
        finally:
            Path(probe).unlink(missing_ok=True)
        self._areas.append(self._stack.enter_context(staging_directory(directory)))
        return self._areas[-1]

    def metadata(self, path: Path, data: bytes) -> Path:
        with _refusing(path):
            ready = self.name_near(path)
            ready.write_bytes(data)
            _copy_attributes(ready, path, os.stat(path))
        return ready

    def link(self, path: Path, target: str, old: os.stat_result | None) -> Path:
        with _refusing(path):
            ready = self.name_near(path)
            os.symlink(target, ready)
            if old:
                os_calls.take_owner(ready, old)
        return ready

    def file(self, path: Path, file: StagedFile, old: os.stat_result | None) -> Path:
        with _refusing(path):
            ready = self.name_near(path)
            if old:
                key = (old.st_dev, old.st_ino, file.member.sha256)
                first = self._staged_inodes.setdefault(key, ready)
                if first != ready and file.member.sha256 and _try_link(first, ready):
                    return ready
            if not (_is_private(file.location) and _try_link(file.location, ready)):
                shutil.copyfile(file.location, ready)
            if old and stat.S_ISREG(old.st_mode):
                _copy_attributes(ready, path, old)
            else:
                os.chmod(ready, file.member.mode)
        return ready


def _is_private(location: Path) -> bool:
    """Is this a staged file with no other hard link, whose mode and owner are free to change?

    Such a file can be hard-linked into place, and need not be copied.
    """
    status = os.lstat(location)
    in_staging = any(part.startswith(STAGING_PREFIX) for part in location.parts)
    return in_staging and stat.S_ISREG(status.st_mode) and status.st_nlink == 1


def _try_link(existing: Path, new: Path) -> bool:
    try:
        os.link(existing, new)
    except OSError:
        return False
    return True


def _copy_attributes(ready: Path, original: Path, old: os.stat_result) -> None:
    """Give a staged file the owner, extended attributes and mode of the file that it replaces.

    The owner comes first, because a change of owner clears capabilities and set-ID bits. A set-ID
    bit is dropped if its owner or group could not be kept.
    """
    os_calls.take_owner(ready, old)
    os_calls.copy_extended_attributes(original, ready)
    mode, now = stat.S_IMODE(old.st_mode), os.stat(ready)
    # A set-ID bit must not come to grant the rights of whoever ran the repair.
    if now.st_uid != old.st_uid:
        mode &= ~stat.S_ISUID
    if now.st_gid != old.st_gid:
        mode &= ~stat.S_ISGID
    os.chmod(ready, mode)
