"""Expand the paths on the command line: a glob to its matches, and a folder to its packages."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from wheelfix.archives.directory import markers
from wheelfix.archives.probing import ARCHIVE_SUFFIXES, is_binary_file, may_hold_a_binary
from wheelfix.host.paths import is_kernel_path, is_system_path, real_path
from wheelfix.host.staging import STAGING_PREFIX


def expand_inputs(arguments: Iterable[Path], results: Path | None, in_place: bool) -> list[Path]:
    """Expand command-line paths: a glob to its matches, and a folder of packages to its files.

    Any other path is returned as it is. `results` is the output folder, which is skipped so that an
    earlier run's results do not become inputs. With `in_place`, packages in nested environments, in
    caches and behind symlinked folders are left out, so that they are not changed.
    """
    inputs: list[Path] = []
    for argument in arguments:
        for path in _glob_matches(argument) or [argument]:
            try:
                inputs += inputs_in(path, results, in_place) or [path]
            except (OSError, RecursionError):
                inputs.append(path)  # a file, or a bad directory whose check will say what is wrong
    return inputs


def _glob_matches(pattern: Path) -> list[Path]:
    """Return the sorted matches of a glob, or [] if a file has that very name."""
    if os.path.lexists(pattern):
        return []
    return [Path(match) for match in sorted(glob.glob(str(pattern)))]


def inputs_in(directory: Path, results: Path | None, in_place: bool) -> list[Path]:
    """Return the wheels and conda packages below a directory, as in a wheelhouse.

    The search skips the output folder `results`. With `in_place` it also skips nested environments
    and caches, and a read-only command skips package caches.

    Return [] if the directory is to be judged as one input: it has no package, has a loose binary,
    or is or holds an environment that is not skipped. If `results` is None, and skipped or
    symlinked folders may hold more binaries, the directory itself is the last item, so that its
    report covers them.
    """
    packages, others, links, nested = [], [], [], []
    for top, folders, names in os.walk(directory, onerror=_raise):
        has_marker = not markers.MARKER_NAMES.isdisjoint((*folders, *names))
        if has_marker and Path(top) != directory and _is_skipped(Path(top), results, in_place):
            nested.append(top)
            folders.clear()
            continue
        if markers.CONDA_META in folders or markers.PYVENV in names:
            return []
        links += _prune_and_find_links(top, folders, results)
        for name in names:
            if name.endswith(ARCHIVE_SUFFIXES):
                packages.append(Path(top, name))
            else:
                others.append(os.path.join(top, name))
    if not packages or any(map(is_binary_file, others)):
        return []
    has_more = not results and _may_hold_more(directory, nested, links, in_place)
    if not in_place:
        packages += _packages_behind(links, directory, results)
    return [*sorted(packages), directory] if has_more else sorted(packages)


def _is_skipped(folder: Path, results: Path | None, in_place: bool) -> bool:
    """Is a nested folder left out of the search for wheels and conda packages?

    With --in-place, environments, caches and unpacked conda packages are. A check skips only
    package caches, and a repair into an output folder (`results`) skips nothing.
    """
    if in_place:
        return bool(markers.kind_of(folder))
    return not results and markers.is_package_cache(folder)


def _may_hold_more(directory: Path, nested: list[str], links: list[Path], in_place: bool) -> bool:
    """Might a binary lie in a skipped folder, or behind a symlink that leads out of `directory`?

    `nested` are the skipped folders, and `links` the symlinks to folders. In a skipped folder, a
    wheel or conda package counts as a binary. Behind a symlink, such a package counts only with
    `in_place`, since otherwise it becomes an input of its own.
    """
    if any(map(may_hold_a_binary, nested)):
        return True
    for real in map(real_path, links):
        is_outside = not Path(real).is_relative_to(real_path(directory))
        if is_outside and not is_kernel_path(real) and may_hold_a_binary(real, in_place):
            return True
    return False


def _packages_behind(links: list[Path], directory: Path, results: Path | None) -> list[Path]:
    """Return the wheels and conda packages below `links`, which are symlinks to folders.

    Symlinks found on the way are followed too, and appended to `links`. None is followed to a
    system folder, or to one that overlaps `directory` or another folder already searched. The
    output folder `results` is skipped.
    """
    packages, seen = [], [Path(os.path.realpath(directory))]
    for link in links:
        real = Path(os.path.realpath(link))
        is_seen = any(real.is_relative_to(each) or each.is_relative_to(real) for each in seen)
        if is_seen or is_system_path(real.as_posix()):
            continue
        seen.append(real)
        for top, folders, names in os.walk(link):
            links += _prune_and_find_links(top, folders, results)
            packages += [Path(top, name) for name in names if name.endswith(ARCHIVE_SUFFIXES)]
    return packages


def _prune_and_find_links(top: str, folders: list[str], results: Path | None) -> list[Path]:
    """Remove output and staging folders from `folders`, and return the symlinks among the rest.

    `top` and `folders` come from `os.walk`, which then does not enter the removed ones.
    """
    folders[:] = [name for name in folders if not _is_output(Path(top, name), results)]
    return [link for name in folders if (link := Path(top, name)).is_symlink()]


def _is_output(folder: Path, results: Path | None) -> bool:
    """Is this a staging directory, or the folder that results are written to?"""
    if folder.name.startswith(STAGING_PREFIX):
        return True
    return results is not None and os.path.isdir(results) and folder.samefile(results)


def _raise(error: OSError) -> None:
    """Make `os.walk` fail at an unreadable folder, which could hide a broken package."""
    raise error
