"""Put repaired files in place by rename. All that can be refused is found out first."""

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
from wheelfix.host.staging import STAGING_PREFIX, flush, staging_directory, sweep
from wheelfix.model.package import Revision, StagedFile

_UNCHANGED = "Nothing was changed."


class Metadata(NamedTuple):
    """The lists of installed files, which other runs may be changing too."""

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
    """`statuses` has each member as it was when it was read."""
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
        to_write = Revision(files=revision.files, links=tuple(links))
        renames = _prepare(stage, root, statuses, to_write)
        _flush(renames)
        with exclusive(metadata.folders):
            revised = _revised(metadata, root)
            records = [(stage.metadata(path, data), path) for path, data in revised.items()]
            _flush(records)
            for name in names:  # again, as copying and waiting take time
                with _refusing(root / name):
                    _require_replaceable(boundary, name, statuses.get(name))
            with commit():
                # Metadata goes first: after a run that is cut short, the next one makes it true by
                # finishing the files. The other way round, it would find nothing left to do.
                _put_in_place([*records, *renames], [root / name for name in removed])


def _revised(metadata: Metadata, root: Path) -> Mapping[Path, bytes]:
    revised = metadata.revise()
    for path in revised:
        if path.parent.is_symlink() and not Path(real_path(path.parent)).is_relative_to(root):
            raise _written_outside(str(path), root)
    return revised


def _flush(renames: list[tuple[Path, Path]]) -> None:
    for ready, path in renames:
        with _refusing(path):
            if not ready.is_symlink():
                flush(ready)


def _prepare(
    stage: "_Stage",
    root: Path,
    statuses: Mapping[str, os.stat_result],
    revision: Revision,
) -> list[tuple[Path, Path]]:
    """Stage everything. Return where each is ready and where it goes, in the order to rename."""
    new_links, replacing_links, new_files, replacing_files = [], [], [], []
    for link in revision.links:
        path, old = root / link.name, statuses.get(link.name)
        ready = stage.link(path, link.link or "", old)
        if old:
            replacing_links.append((ready, path))
        else:
            new_links.append((ready, path))
    for file in revision.files:
        path, old = root / file.member.name, statuses.get(file.member.name)
        ready = stage.file(path, file, old)
        if old:
            replacing_files.append((ready, path))
        else:
            new_files.append((ready, path))
    # New names come before the files that will look for them.
    return [*new_links, *new_files, *replacing_files, *replacing_links]


def _put_in_place(renames: list[tuple[Path, Path]], removed: list[Path]) -> None:
    for ready, path in renames:
        with _changing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            os.replace(ready, path)
    for path in removed:
        with _changing(path):
            path.unlink(missing_ok=True)


def _refusing(path: Path) -> AbstractContextManager[None]:
    remedy = f"{_UNCHANGED} Check that {path.parent} is writable and has room."
    return as_storage_error(f"{path} cannot be replaced", remedy)


def _changing(path: Path) -> AbstractContextManager[None]:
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
    """Makes each replacement ready on the file system where it is to go."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._numbers = count()
        self._areas: list[Path] = []
        self._area_for: dict[Path, Path] = {}
        self._twins: dict[tuple[int, int, str], Path] = {}

    def name_near(self, path: Path) -> Path:
        """A free name from which one rename reaches `path`. Fails where that is not writable."""
        directory = next(parent for parent in path.parents if os.path.lexists(parent))
        if directory not in self._area_for:
            sweep(directory)
            with stopping.unbroken():  # so that the probe is never left
                self._area_for[directory] = self._find_area(directory)
        return self._area_for[directory] / str(next(self._numbers))

    def _find_area(self, directory: Path) -> Path:
        # Only trying tells: device numbers miss bind mounts, and access() misses network servers.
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
            _inherit(ready, path, os.stat(path))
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
                twin = self._twins.setdefault(key, ready)
                if twin != ready and file.member.sha256 and _try_link(twin, ready):
                    return ready
            if not (_is_private(file.location) and _try_link(file.location, ready)):
                shutil.copyfile(file.location, ready)
            if old and stat.S_ISREG(old.st_mode):
                _inherit(ready, path, old)
            else:
                os.chmod(ready, file.member.mode)
        return ready


def _is_private(location: Path) -> bool:
    """Whether a staged file can be given a mode and an owner without touching any other."""
    status = os.lstat(location)
    in_staging = any(part.startswith(STAGING_PREFIX) for part in location.parts)
    return in_staging and stat.S_ISREG(status.st_mode) and status.st_nlink == 1


def _try_link(existing: Path, new: Path) -> bool:
    try:
        os.link(existing, new)
    except OSError:
        return False
    return True


def _inherit(ready: Path, original: Path, old: os.stat_result) -> None:
    """In this order, because a change of owner clears capabilities and set-ID bits."""
    os_calls.take_owner(ready, old)
    os_calls.copy_extended_attributes(original, ready)
    mode, now = stat.S_IMODE(old.st_mode), os.stat(ready)
    # A set-ID bit must not come to grant the rights of whoever ran the repair.
    if now.st_uid != old.st_uid:
        mode &= ~stat.S_ISUID
    if now.st_gid != old.st_gid:
        mode &= ~stat.S_ISGID
    os.chmod(ready, mode)
