"""What an argument stands for: a pattern for its matches, and a folder for the packages in it."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from wheelfix.host.paths import is_the_systems
from wheelfix.host.staging import STAGING_PREFIX
from wheelfix.systems import is_software

ARCHIVE_SUFFIXES = (".whl", ".conda", ".tar.bz2")


def expand_inputs(arguments: Iterable[Path], results: Path | None, in_place: bool) -> list[Path]:
    """`results` is where results go: those of an earlier run are no inputs."""
    inputs: list[Path] = []
    for argument in arguments:
        for path in _matches(argument) or [argument]:
            try:
                inputs += _packages_in(path, results, in_place) or [path]
            except (OSError, RecursionError):
                inputs.append(path)  # a file; or a directory, and judging it says what is wrong
    return inputs


def _matches(pattern: Path) -> list[Path]:
    """For one that the shell left alone, because it was quoted."""
    if os.path.lexists(pattern):
        return []
    return [Path(match) for match in sorted(glob.glob(str(pattern)))]


def _packages_in(directory: Path, results: Path | None, in_place: bool) -> list[Path]:
    """Empty where it has a binary of its own, and so is itself what is to be judged."""
    packages, others, links = [], [], []
    for top, folders, names in os.walk(directory, onerror=_raise):
        if "conda-meta" in folders or "pyvenv.cfg" in names:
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
    linked = _packages_behind(links, directory, results)
    # Those are not to be changed, and judging the directory says so.
    return [] if linked and in_place else sorted([*packages, *linked])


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


def is_binary_file(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return is_software(path, file.read(4))


def _raise(error: OSError) -> None:
    """A folder that is passed over in silence could hold a broken package."""
    raise error
