"""Where a directory ends: at a nested environment, a cache, or a symlink that leads out of it."""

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
from wheelfix.host.paths import is_the_kernels, is_the_systems, real_path
from wheelfix.host.source import is_barred
from wheelfix.host.staging import STAGING_PREFIX
from wheelfix.model.package import Limits, Unread

_MOST_BEHIND_A_LINK = 50_000  # files and folders: a link may lead to a whole disk of data


class Purpose(Enum):
    CHECK = auto()  # read all that a loader may meet
    REPAIR = auto()  # read only what may be changed
    PACK = auto()  # the files are on their way into an archive, and symlinks go in as they are


def reading(name: str) -> AbstractContextManager[None]:
    remedy = "Make it readable, or name a directory that does not hold it."
    return as_storage_error(f"{name} cannot be read", remedy)


class Boundary:
    """Chooses what is read of one directory, and keeps account of what is not."""

    def __init__(self, root: Path, purpose: Purpose, named: str = "") -> None:
        """`named` is the one file that is the input, if it is one."""
        self.root, self._purpose, self._named = root, purpose, named
        self._lead = f"{root.as_posix().rstrip('/')}/"
        self._environment = markers.environment_around(root)
        self._real_folder = cache(real_path)
        self._cache_around = cache(lambda folder: markers.package_cache_around(Path(folder)))
        self._kinds: dict[str, str] = {}  # by real path
        self._owned: Container[str] = ()
        self._is_installers: Callable[[str, str], bool] = lambda name, target: False
        self._linked_folders: dict[str, str] = {}  # each that is read, by its real path
        self._nested: dict[str, Unread] = {}  # by name
        self._unread_links: dict[str, Unread] = {}

    def take_owners(self, owned: Container[str], is_installers: Callable[[str, str], bool]) -> bool:
        """What a package installed is the environment's. Says if a walk would now go further.

        `is_installers` tells by a symlink's name and target if it was made in place of a copy.
        """
        self._owned, self._is_installers = owned, is_installers
        nested = [folder for folder, kind in self._kinds.items() if kind]
        self._kinds.clear()
        return not all(map(self._kind, nested))

    def walk(self, limits: Limits) -> list[str]:
        """The name of each file and symlink. A linked folder that is read gives its files'."""
        self._nested.clear()
        self._linked_folders.clear()
        names: list[str] = []
        ahead = [("", self._lead)]
        while ahead:
            parent, real = ahead.pop()
            with reading(parent or str(self.root)), os.scandir(real) as found:
                entries = sorted(found, key=lambda entry: entry.name)
            is_telling = any(entry.name in markers.TELLING_NAMES for entry in entries)
            if parent and is_telling and self._is_skipped(parent[:-1], real[:-1]):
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
        if (kind := self._kind(real)) and may_hold_a_binary(real):
            may_be_named = kind != markers.PACKAGE_CACHE
            self._nested[name] = Unread(name, f"is {kind}", may_be_named=may_be_named)
        return bool(kind)

    def _kind(self, real: str) -> str:
        """What a folder is, if that sets it apart from the directory that holds it."""
        if real not in self._kinds:
            self._kinds[real] = "" if self._purpose is Purpose.PACK else self._tell_kind(real)
        return self._kinds[real]

    def _tell_kind(self, real: str) -> str:
        folder, name = Path(real), real.removeprefix(self._lead)
        signs = (*markers.TELLING_NAMES, "info/index.json", f"{markers.CONDA_META}/history")
        if any(f"{name}/{sign}" in self._owned for sign in signs):
            return ""
        kind = markers.kind_of(folder)
        # A check of a plain folder covers the environments in it. One's prefix is not another's.
        is_covered = self._purpose is Purpose.CHECK and not self._environment
        return "" if is_covered and kind != markers.PACKAGE_CACHE else kind

    def holds(self, folder: str) -> bool:
        """Is a real folder within the directory, and in nothing that is nested there?"""
        while f"{folder}/".startswith(self._lead):
            if f"{folder.rstrip('/')}/" == self._lead:
                return True
            if self._kind(folder):
                return False
            folder = posixpath.dirname(folder)
        return False

    def _is_read(self, folder: str) -> bool:
        is_linked = any(f"{folder}/".startswith(f"{top}/") for top in self._linked_folders)
        return is_linked or self.holds(folder)

    def _folder_behind(self, name: str, path: str) -> str:
        """The real path of a folder outside, if it is to be read where the symlink is."""
        if not os.path.isdir(path) or self._is_read(real := real_path(path)):
            return ""
        if self._kind(real):
            self._is_skipped(name, real)
            return ""
        if self._may_follow(real) and _is_small_and_readable(real):
            self._linked_folders[real] = name
            return real
        if not is_the_kernels(real) and may_hold_a_binary(real):
            self._leave(name, real)
        return ""

    def _may_follow(self, real: str) -> bool:
        """Of a symlink that somebody made on purpose."""
        if self._purpose is not Purpose.CHECK or is_the_systems(real):
            return False
        # The rest of its environment is judged where it lies.
        is_a_neighbour = self._environment and Path(real).is_relative_to(self._environment)
        return not is_a_neighbour and not self.root.is_relative_to(real)

    def _leave(self, name: str, real: str) -> None:
        may_be_named = not is_the_systems(real)
        # A folder is best named by its link, since that leads to the records of its files.
        file = "" if os.path.isdir(real) else real
        self._unread_links[name] = Unread(name, f"is a symlink to {real}", file, may_be_named)

    def unread_among(self, names: Container[str]) -> tuple[Unread, ...]:
        """The symlinks of these names that were not followed, and all that is nested."""
        links = (each for name, each in self._unread_links.items() if name in names)
        return tuple(sorted((*self._nested.values(), *links)))

    def nested_folders(self) -> list[Path]:
        return [Path(real) for real, kind in self._kinds.items() if kind and self.name_of(real)]

    def real_path_of(self, name: str) -> str:
        """Of a file in a linked folder; empty for any other."""
        if not self._linked_folders:
            return ""
        folder, file_name = posixpath.split(self._lead + name)
        real = self._real_folder(folder)
        return "" if real == folder else posixpath.join(real, file_name)

    def name_of(self, real: str) -> str:
        """Of a file in the directory or in a linked folder; empty for any other."""
        if real.startswith(self._lead):
            return real.removeprefix(self._lead)
        for top, name in self._linked_folders.items():
            if real.startswith(f"{top}/"):
                return name + real.removeprefix(top)
        return ""

    def file_behind(self, name: str, target: str) -> str:
        """The real path of a file outside, if it is to be read where the symlink is."""
        path, is_named = self._lead + name, name == self._named
        folder, file_name = os.path.split(os.path.join(os.path.dirname(path), target))
        folder = self._real_folder(folder)
        if self._is_read(folder) and not is_named:
            return ""  # if that is a symlink too, it has its own turn
        real = posixpath.join(folder, file_name)
        if os.path.islink(real):
            real = real_path(real)
        if (self._is_read(posixpath.dirname(real)) and not is_named) or os.path.isdir(real):
            return ""
        is_installers = self._is_installers(name, real)
        is_the_host = not (is_installers or is_named) and _is_a_venvs_python(path)
        if is_the_host or is_the_kernels(real):
            return ""
        if not os.path.isfile(real) or is_barred(real):
            self._leave_unreadable(name, real, is_installers)
            return ""
        is_a_stand_in = is_installers or self._cache_around(posixpath.dirname(real))
        if is_named or (is_a_stand_in and self._purpose is not Purpose.PACK):
            return real
        if self._may_follow(real):
            return real
        if not name.endswith(NEVER_BINARIES) and is_binary_file(real):
            self._leave(name, real)
        return ""

    def _leave_unreadable(self, name: str, real: str, is_installers: bool) -> None:
        if is_barred(real):
            why = f"is a symlink to {real}, which cannot be read"
            self._unread_links[name] = Unread(name, why)
        elif not os.path.exists(real) and (is_installers or not name.endswith(NEVER_BINARIES)):
            why = f"is a symlink to {real}, which does not exist"
            is_lost = is_installers and not is_the_systems(real)
            self._unread_links[name] = Unread(name, why, is_lost=is_lost)


def _is_a_venvs_python(path: str) -> bool:
    """That is the host of the environment's projects, and none of its files."""
    is_named_so = posixpath.basename(path).startswith(("python", "pypy", "graalpy"))
    return is_named_so and os.path.isfile(Path(path).parent.parent / markers.PYVENV)


def _is_small_and_readable(top: str) -> bool:
    with if_readable():
        paths = list(islice(paths_below(top), _MOST_BEHIND_A_LINK + 1))
        return len(paths) <= _MOST_BEHIND_A_LINK and not any(map(is_barred, paths))
    return False
