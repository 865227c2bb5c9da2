"""Tell environments and package caches by what their tools leave in them, and not by name."""

import os
import re
from itertools import islice
from pathlib import Path

from wheelfix.errors import if_readable
from wheelfix.patterns import lazy_pattern

CONDA_META, PYVENV, CACHE_TAG = "conda-meta", "pyvenv.cfg", "CACHEDIR.TAG"
PACKAGE_CACHE = "a package cache"
_CONDA_INDEX = "info/index.json"
_CONDA_ARCHIVE = lazy_pattern(r".+-[^-]+-[^-]+\.(conda|tar\.bz2)")
_MOST_FOLDERS = 2_000  # a cache shows a package within the first few
# Where uv runs a build backend: its output, an unpacked sdist, or a clone.
_UVS_BUILD = lazy_pattern(
    r"builds-v\d+/|git-v\d+/checkouts/|sdists-v\d+/([^/]+/){3,5}(src|\.tmp\w+)/"
)
# A folder with none of these is neither an environment, a cache nor an unpacked conda package.
TELLING_NAMES = frozenset(
    {CONDA_META, PYVENV, CACHE_TAG, "urls.txt", ".cache.lock", "http-v2", "selfcheck", "info"}
)


def is_conda_environment(folder: Path) -> bool:
    return os.path.isdir(folder / CONDA_META)


def is_environment(folder: Path) -> bool:
    return is_conda_environment(folder) or os.path.isfile(folder / PYVENV)


def environment_around(path: Path) -> Path | None:
    """The nearest, which may be the path itself."""
    return next(filter(is_environment, (path, *path.parents)), None)


def is_unpacked_conda_package(folder: Path) -> bool:
    lists = (folder / "info/paths.json", folder / "info/files")
    return os.path.isfile(folder / _CONDA_INDEX) and any(map(os.path.isfile, lists))


def is_package_cache(folder: Path) -> bool:
    """Of conda, mamba, pixi, uv or pip."""
    return _is_condas(folder) or _is_pixis(folder) or _is_uvs(folder) or _is_pips(folder)


def kind_of(folder: Path) -> str:
    """What sets a folder apart from the one that holds it; or empty."""
    if is_package_cache(folder):
        return PACKAGE_CACHE
    if is_environment(folder):
        return "a nested environment"
    if is_unpacked_conda_package(folder):
        return "an unpacked conda package"
    return "marked as a cache" if os.path.isfile(folder / CACHE_TAG) else ""


def _is_condas(folder: Path) -> bool:
    if not os.path.isfile(folder / "urls.txt"):
        return False
    # Anyone may have a file of that name.
    if folder.name == "pkgs" or os.path.isfile(folder / "urls"):
        return True
    # mamba may sort its packages into folders by their URLs.
    by_url = (folder / scheme for scheme in ("https", "http", "file"))
    return _holds_conda_packages(folder) or any(map(_has_a_conda_package_below, by_url))


def _has_a_conda_package_below(top: Path) -> bool:
    """Unpacked, or as the archive that a cleaning may have left."""
    for folder, _, names in islice(os.walk(top), _MOST_FOLDERS):
        if os.path.isfile(Path(folder, _CONDA_INDEX)) or any(map(_CONDA_ARCHIVE.fullmatch, names)):
            return True
    return False


def _is_pixis(folder: Path) -> bool:
    return os.path.isfile(folder / ".cache.lock") and _holds_conda_packages(folder)


def _holds_conda_packages(folder: Path) -> bool:
    return any(os.path.isfile(folder / name / _CONDA_INDEX) for name in _names_in(folder))


def _is_uvs(folder: Path) -> bool:
    # Environments and Cargo's target/ have the tag too.
    if not os.path.isfile(folder / CACHE_TAG):
        return False
    return any(re.fullmatch(r"archive-v\d+", name) for name in _names_in(folder))


def _is_pips(folder: Path) -> bool:
    others = (folder / "http-v2", folder / "selfcheck")
    return os.path.isdir(folder / "wheels") and any(map(os.path.isdir, others))


def _names_in(folder: Path) -> list[str]:
    with if_readable():
        return os.listdir(folder)
    return []


def package_cache_around(path: Path) -> Path | None:
    """The one that a real path is or lies in."""
    below = ""
    for folder in (path, *path.parents):
        # What a build backend has just built is its own. The wheel that uv keeps is not.
        if is_package_cache(folder) and not _UVS_BUILD.match(below):
            return folder
        # Older releases of pixi have only a lock beside each package.
        if os.path.isfile(f"{folder}.lock") and is_unpacked_conda_package(folder):
            return folder.parent
        below = f"{folder.name}/{below}"
    return None
