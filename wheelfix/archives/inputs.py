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
    """Return the inputs that the arguments stand for, with globs and package folders expanded.

    `results` is the output folder. It is skipped, because an earlier run's results are no inputs.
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
    """Expand a glob that the shell left alone. An existing path is no glob, and gives nothing."""
    if os.path.lexists(pattern):
        return []
    return [Path(match) for match in sorted(glob.glob(str(pattern)))]


def inputs_in(directory: Path, results: Path | None, in_place: bool) -> list[Path]:
    """Return the package files below a directory, or [] if it is an input in its own right.

    It is one if it has a binary of its own, or holds an environment that is not skipped. The
    directory itself comes last in the list where more binaries may be nested or linked there, so
    that its report accounts for them.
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
    """Is this a nested environment or cache whose packages are not taken as inputs?

    The choice is the same as when a directory is judged, except that a repair into an output folder
    takes every package.
    """
    if in_place:
        return bool(markers.kind_of(folder))
    return not results and markers.is_package_cache(folder)


def _may_hold_more(directory: Path, nested: list[str], links: list[Path], in_place: bool) -> bool:
    """May the skipped or linked folders hold binaries that are not among the inputs?

    With --in-place, the packages behind a link are not inputs, and so they count too.
    """
    if any(map(may_hold_a_binary, nested)):
        return True
    for real in map(real_path, links):
        is_outside = not Path(real).is_relative_to(real_path(directory))
        if is_outside and not is_kernel_path(real) and may_hold_a_binary(real, in_place):
            return True
    return False


def _packages_behind(links: list[Path], directory: Path, results: Path | None) -> list[Path]:
    """Return the package files in symlinked folders, except for loops and system folders."""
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
    """Drop output folders from a step of `os.walk`, and return the symlinks among the rest."""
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
