"""Decide where a directory ends: at a nested environment, a cache or a symlink out of it."""

import os
import posixpath
from collections.abc import Callable, Container
from contextlib import AbstractContextManager
from enum import Enum, auto
from functools import cache
from itertools import islice
from pathlib import Path

from wheelfix.archives.directory import markers
from wheelfix.archives.probing import NEVER_BINARIES, is_binary_file, may_hold_a_binary, paths_below
from wheelfix.archives.safety import require_member_count
from wheelfix.errors import as_storage_error, if_readable
from wheelfix.host.paths import is_kernel_path, is_system_path, real_path
from wheelfix.host.source import lacks_permission
from wheelfix.host.staging import STAGING_PREFIX
from wheelfix.model.package import Limits, Unread

_MOST_BEHIND_A_LINK = 50_000  # files and folders: a link may lead to a whole disk of data


class Purpose(Enum):
    """Why a directory is read, which decides whether symlinks and nested folders are entered."""

    CHECK = auto()  # symlinks out of the directory may be followed, as a loader would
    REPAIR = auto()  # nested environments and ordinary symlinks out of it are left alone
    PACK = auto()  # the files are on their way into an archive, and symlinks go in as they are


def reading(name: str) -> AbstractContextManager[None]:
    """Turn an OSError in the block into a StorageError which says that `name` is unreadable."""
    remedy = "Make it readable, or name a directory that does not hold it."
    return as_storage_error(f"{name} cannot be read", remedy)


class Boundary:
    """Chooses which files of a directory are read, and notes the folders and symlinks left out."""

    def __init__(self, root: Path, purpose: Purpose, named: str = "") -> None:
        """Start at `root`. If the input is a single file there, `named` is its name."""
        self.root, self._purpose, self._named = root, purpose, named
        self._lead = f"{root.as_posix().rstrip('/')}/"
        self._environment = markers.environment_around(root)
        self._real_folder = cache(real_path)
        self._cache_around = cache(lambda folder: markers.package_cache_around(Path(folder)))
        self._kinds: dict[str, str] = {}  # by real path
        self._owned: Container[str] = ()
        self._is_installer_link: Callable[[str, str], bool] = lambda name, target: False
        self._linked_folders: dict[str, str] = {}  # the link name of each one read, by real path
        self._nested: dict[str, Unread] = {}  # by name
        self._unread_links: dict[str, Unread] = {}

    def take_owners(
        self, owned: Container[str], is_installer_link: Callable[[str, str], bool]
    ) -> bool:
        """Note which files installed packages own, and return whether `walk` must run again.

        `owned` has the files' names relative to the directory. A folder that looks like an
        environment or a cache is read after all if a package owns its marker file, such as
        pyvenv.cfg. The result is True if `walk` has already skipped such a folder.
        `is_installer_link(name, target)` says whether an installer made a symlink instead of a
        copy.
        """
        self._owned, self._is_installer_link = owned, is_installer_link
        nested = [folder for folder, kind in self._kinds.items() if kind]
        self._kinds.clear()
        return not all(map(self._kind, nested))

    def walk(self, limits: Limits) -> list[str]:
        """Return the files and symlinks to read, by their paths relative to the directory.

        Skipped environments and caches are left out. A symlinked folder that is followed adds its
        files under the symlink's name.
        """
        self._nested.clear()
        self._linked_folders.clear()
        names: list[str] = []
        ahead = [("", self._lead)]
        while ahead:
            parent, real = ahead.pop()
            with reading(parent or str(self.root)), os.scandir(real) as found:
                entries = sorted(found, key=lambda entry: entry.name)
            has_marker = any(entry.name in markers.MARKER_NAMES for entry in entries)
            if parent and has_marker and self._is_skipped(parent[:-1], real[:-1]):
                continue
            for entry in entries:
                name = parent + entry.name
                if entry.name.startswith(STAGING_PREFIX):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    ahead.append((f"{name}/", f"{real}{entry.name}/"))
                elif entry.is_symlink() and (behind := self._folder_behind(name, entry.path)):
                    ahead.append((f"{name}/", f"{behind}/"))
                else:
                    names.append(name)
                    require_member_count(len(names), limits)
        return names

    def _is_skipped(self, name: str, real: str) -> bool:
        """Is the folder a nested environment or cache, whose files are not to be read?

        If so, and if it may hold a binary, it is recorded as unread under `name`, its path relative
        to the directory. `real` is its real path.
        """
        if (kind := self._kind(real)) and may_hold_a_binary(real):
            may_be_named = kind != markers.PACKAGE_CACHE
            self._nested[name] = Unread(name, f"is {kind}", may_be_named=may_be_named)
        return bool(kind)

    def _kind(self, real: str) -> str:
        """Return a phrase such as "a package cache" if the folder is skipped, and else ""."""
        if real not in self._kinds:
            self._kinds[real] = "" if self._purpose is Purpose.PACK else self._detect_kind(real)
        return self._kinds[real]

    def _detect_kind(self, real: str) -> str:
        folder, name = Path(real), real.removeprefix(self._lead)
        signs = (*markers.MARKER_NAMES, markers.CONDA_INDEX, f"{markers.CONDA_META}/history")
        if any(f"{name}/{sign}" in self._owned for sign in signs):
            return ""
        kind = markers.kind_of(folder)
        # A check of a folder that is in no environment enters the environments below it. A check of
        # an environment does not, and no check enters a package cache.
        is_covered = self._purpose is Purpose.CHECK and not self._environment
        return "" if is_covered and kind != markers.PACKAGE_CACHE else kind

    def holds(self, folder: str) -> bool:
        """Is the real path `folder` within the input, and in no skipped environment or cache?"""
        return self._is_reached(folder, self._lead)

    def _is_reached(self, folder: str, top: str) -> bool:
        """Is `folder` at or below `top`, which ends in a slash, with no skipped folder between?"""
        while f"{folder}/".startswith(top):
            if f"{folder.rstrip('/')}/" == top:
                return True
            if self._kind(folder):
                return False
            folder = posixpath.dirname(folder)
        return False

    def _is_read(self, folder: str) -> bool:
        """Are the files in `folder`, a real path, read as part of the input?

        They are if it is in the input directory, or in an outside folder to which `walk` has
        followed a symlink, and in no skipped environment or cache there.
        """
        is_linked = any(self._is_reached(folder, f"{top}/") for top in self._linked_folders)
        return is_linked or self.holds(folder)

    def _folder_behind(self, name: str, path: str) -> str:
        """Return the real path of the outside folder that a symlink leads to, if it is to be read.

        Return "" otherwise. `name` is the symlink's relative path, and `path` its absolute one. The
        folder must pass `_may_follow`, be readable and not huge, and be neither read already nor an
        environment or cache to skip. A folder that stays unread is noted for the report if it may
        hold a binary, unless it is a kernel path such as /proc.
        """
        if not os.path.isdir(path) or self._is_read(real := real_path(path)):
            return ""
        if self._kind(real):
            self._is_skipped(name, real)
            return ""
        if self._may_follow(real) and _is_small_and_readable(real):
            self._linked_folders[real] = name
            return real
        if not is_kernel_path(real) and may_hold_a_binary(real):
            self._note_unread(name, real)
        return ""

    def _may_follow(self, real: str) -> bool:
        """May an ordinary symlink be followed to the path `real`, outside the directory?

        A repair never follows such a link. `wheelfix check` does, unless `real` is a system path, a
        parent of the directory, or in the same environment as the directory.
        """
        if self._purpose is not Purpose.CHECK or is_system_path(real):
            return False
        # Other files of the same environment are judged at their own paths.
        is_in_same_environment = self._environment and Path(real).is_relative_to(self._environment)
        return not is_in_same_environment and not self.root.is_relative_to(real)

    def _note_unread(self, name: str, real: str) -> None:
        may_be_named = not is_system_path(real)
        # Give no real path for a folder: the user should pass the link as an input, because only
        # that path leads to the RECORD or conda-meta that lists the folder's files.
        file = "" if os.path.isdir(real) else real
        self._unread_links[name] = Unread(name, f"is a symlink to {real}", file, may_be_named)

    def unread_among(self, names: Container[str]) -> tuple[Unread, ...]:
        """Return the skipped folders and unfollowed symlinks that may hide a binary, sorted.

        A symlink is included only if its name is in `names`. The folders are included regardless.
        """
        links = (each for name, each in self._unread_links.items() if name in names)
        return tuple(sorted((*self._nested.values(), *links)))

    def nested_folders(self) -> list[Path]:
        """Return the real paths of the environments and caches in the directory that were skipped.

        Unlike `unread_among`, this includes those with no binary. Call it after `walk`.
        """
        return [Path(real) for real, kind in self._kinds.items() if kind and self.name_of(real)]

    def real_path_of(self, name: str) -> str:
        """Return the real path of the file `name` if it is below a followed symlink, or ""."""
        if not self._linked_folders:
            return ""
        folder, file_name = posixpath.split(self._lead + name)
        real = self._real_folder(folder)
        return "" if real == folder else posixpath.join(real, file_name)

    def name_of(self, real: str) -> str:
        """Turn a real path into a name relative to the directory, or "" if it lies outside.

        A file in a symlinked folder that was followed is named through the symlink.
        """
        if real.startswith(self._lead):
            return real.removeprefix(self._lead)
        # The innermost comes first, since an outer one may hold it only inside a skipped cache.
        for top, name in sorted(self._linked_folders.items(), reverse=True):
            if real.startswith(f"{top}/"):
                return name + real.removeprefix(top)
        return ""

    def file_behind(self, name: str, target: str) -> str:
        """Return the real path of the outside file to read in place of the symlink `name`, or "".

        `target` is the link's text. The link is followed if it is the input itself, if it stands
        for an installed file (`_replaces_a_copy`), or if `_may_follow` allows it. A virtual
        environment's link to its base Python is followed only if it is the input or an installer's.
        An unfollowed link that may hide a binary is recorded as unread.
        """
        path, is_named = self._lead + name, name == self._named
        if not (real := self._file_outside(path, target, is_named)):
            return ""
        is_installer_link = self._is_installer_link(name, real)
        is_interpreter = not (is_installer_link or is_named) and _is_venv_python(path)
        if is_interpreter or is_kernel_path(real):
            return ""
        if not os.path.isfile(real) or lacks_permission(real):
            self._note_unreadable(name, real, is_installer_link)
            return ""
        if self._replaces_a_copy(real, is_installer_link) or is_named or self._may_follow(real):
            return real
        if not name.endswith(NEVER_BINARIES) and is_binary_file(real):
            self._note_unread(name, real)
        return ""

    def _file_outside(self, path: str, target: str, is_named: bool) -> str:
        """Return the real path of the file behind the symlink at `path`, unless it is read anyway.

        `target` is the link's text. Return "" if the link leads to a folder, or into a folder whose
        files are read anyway. `is_named` says that the symlink is the whole input, in which case no
        other file is read, and only a link to a folder gives "".
        """
        folder, file_name = os.path.split(os.path.join(os.path.dirname(path), target))
        folder = self._real_folder(folder)
        if self._is_read(folder) and not is_named:
            return ""  # if the target is a symlink too, it is examined in its own turn
        real = posixpath.join(folder, file_name)
        if os.path.islink(real):
            real = real_path(real)
        is_read_anyway = self._is_read(posixpath.dirname(real)) and not is_named
        return "" if is_read_anyway or os.path.isdir(real) else real

    def _replaces_a_copy(self, real: str, is_installer_link: bool) -> bool:
        """Does a symlink to `real` stand in for a file that an installer would have copied?

        It does if an installer made it or it leads into a package cache, unless the directory is
        about to be packed into an archive.
        """
        is_installed = is_installer_link or self._cache_around(posixpath.dirname(real))
        return bool(is_installed) and self._purpose is not Purpose.PACK

    def _note_unreadable(self, name: str, real: str, is_installer_link: bool) -> None:
        if lacks_permission(real):
            why = f"is a symlink to {real}, which cannot be read"
            self._unread_links[name] = Unread(name, why)
        elif not os.path.exists(real) and (is_installer_link or not name.endswith(NEVER_BINARIES)):
            why = f"is a symlink to {real}, which does not exist"
            is_lost = is_installer_link and not is_system_path(real)
            self._unread_links[name] = Unread(name, why, is_lost=is_lost)


def _is_venv_python(path: str) -> bool:
    """Is the path a virtual environment's own interpreter, such as its bin/python3?"""
    has_python_name = posixpath.basename(path).startswith(("python", "pypy", "graalpy"))
    return has_python_name and os.path.isfile(Path(path).parent.parent / markers.PYVENV)


def _is_small_and_readable(top: str) -> bool:
    with if_readable():
        paths = list(islice(paths_below(top), _MOST_BEHIND_A_LINK + 1))
        return len(paths) <= _MOST_BEHIND_A_LINK and not any(map(lacks_permission, paths))
    return False
