"""What an argument stands for: a pattern for its matches, and a folder for the packages in it."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from wheelfix.archives.directory import markers
from wheelfix.archives.probing import ARCHIVE_SUFFIXES, is_binary_file, may_hold_a_binary
from wheelfix.host.paths import is_the_kernels, is_the_systems, real_path
from wheelfix.host.staging import STAGING_PREFIX


def expand_inputs(arguments: Iterable[Path], results: Path | None, in_place: bool) -> list[Path]:
    """`results` is where results go: those of an earlier run are no inputs."""
    inputs: list[Path] = []
    for argument in arguments:
        for path in _matches(argument) or [argument]:
            try:
                inputs += inputs_in(path, results, in_place) or [path]
            except (OSError, RecursionError):
                inputs.append(path)  # a file; or a directory, and judging it says what is wrong
    return inputs


def _matches(pattern: Path) -> list[Path]:
    """For one that the shell left alone, because it was quoted."""
    if os.path.lexists(pattern):
        return []
    return [Path(match) for match in sorted(glob.glob(str(pattern)))]


def inputs_in(directory: Path, results: Path | None, in_place: bool) -> list[Path]:
    """Its packages. Empty where it has a binary of its own, and so is itself what is to be judged.

    The directory follows them where more is nested or linked there: its report accounts for that.
    """
    packages, others, links, nested = [], [], [], []
    for top, folders, names in os.walk(directory, onerror=_raise):
        is_telling = not markers.TELLING_NAMES.isdisjoint((*folders, *names))
        if is_telling and Path(top) != directory and _is_skipped(Path(top), results, in_place):
            nested.append(top)
            folders.clear()
            continue
        if markers.CONDA_META in folders or markers.PYVENV in names:
            return []
        folders[:] = [name for name in folders if not _is_passed_over(Path(top, name), results)]
        links += [link for name in folders if (link := Path(top, name)).is_symlink()]
        for name in names:
            if name.endswith(ARCHIVE_SUFFIXES):
                packages.append(Path(top, name))
            else:
                others.append(os.path.join(top, name))
    if not packages or any(map(is_binary_file, others)):
        return []
    has_more = not results and (
        any(map(may_hold_a_binary, nested))
        or any(_leads_to_more(link, directory, in_place) for link in links)
    )
    if not in_place:
        packages += _packages_behind(links, directory, results)
    return [*sorted(packages), directory] if has_more else sorted(packages)


def _is_skipped(folder: Path, results: Path | None, in_place: bool) -> bool:
    """As it is where a directory is judged. A repair that writes elsewhere takes every package."""
    if in_place:
        return bool(markers.kind_of(folder))
    return not results and markers.is_package_cache(folder)


def _leads_to_more(link: Path, directory: Path, in_place: bool) -> bool:
    """Than is among the inputs. With --in-place, no package behind a link is."""
    real = real_path(link)
    if Path(real).is_relative_to(real_path(directory)) or is_the_kernels(real):
        return False
    return may_hold_a_binary(real, archives_count=in_place)


def _packages_behind(links: list[Path], directory: Path, results: Path | None) -> list[Path]:
    """In linked folders. One that leads back, or into the system, is passed over."""
    packages, seen = [], [Path(os.path.realpath(directory))]
    for link in links:
        real = Path(os.path.realpath(link))
        is_seen = any(real.is_relative_to(each) or each.is_relative_to(real) for each in seen)
        if is_seen or is_the_systems(real.as_posix()):
            continue
        seen.append(real)
        for top, folders, names in os.walk(link):
            folders[:] = [n for n in folders if not _is_passed_over(Path(top, n), results)]
            links += [inner for name in folders if (inner := Path(top, name)).is_symlink()]
            packages += [Path(top, name) for name in names if name.endswith(ARCHIVE_SUFFIXES)]
    return packages


def _is_passed_over(folder: Path, results: Path | None) -> bool:
    if folder.name.startswith(STAGING_PREFIX):
        return True
    return results is not None and os.path.isdir(results) and folder.samefile(results)


def _raise(error: OSError) -> None:
    """A folder that is passed over in silence could hold a broken package."""
    raise error
