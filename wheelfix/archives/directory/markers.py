"""Recognise environments and package caches by the files that their tools leave in them."""

import os
import re
from itertools import islice
from pathlib import Path

from wheelfix.host.source import names_in

CONDA_META, PYVENV, CACHE_TAG = "conda-meta", "pyvenv.cfg", "CACHEDIR.TAG"
PACKAGE_CACHE = "a package cache"
CONDA_INDEX = "info/index.json"
_CONDA_ARCHIVE = r".+-[^-]+-[^-]+\.(conda|tar\.bz2)"
_MOST_FOLDERS = 2_000  # to search; in a real cache, one of the first few holds a package
# Where uv runs a build backend: its output, an unpacked sdist, or a clone.
_UV_BUILD_FOLDER = r"builds-v\d+/|git-v\d+/checkouts/|sdists-v\d+/([^/]+/){3,5}(src|\.tmp\w+)/"
# A folder with none of these is neither an environment, a cache nor an unpacked conda package.
MARKER_NAMES = frozenset(
    {CONDA_META, PYVENV, CACHE_TAG, "urls.txt", ".cache.lock", "http-v2", "selfcheck", "info"}
)


def is_conda_environment(folder: Path) -> bool:
    """Has the folder a conda-meta directory?"""
    return os.path.isdir(folder / CONDA_META)


def is_environment(folder: Path) -> bool:
    """Is the folder the top of a conda environment or of a virtual environment?"""
    return is_conda_environment(folder) or os.path.isfile(folder / PYVENV)


def environment_around(path: Path) -> Path | None:
    """Return the nearest environment that is, or contains, the path; None if there is none."""
    return next(filter(is_environment, (path, *path.parents)), None)


def is_unpacked_conda_package(folder: Path) -> bool:
    """Has the folder an info/ with a conda package's index and list of files?"""
    lists = (folder / "info/paths.json", folder / "info/files")
    return os.path.isfile(folder / CONDA_INDEX) and any(map(os.path.isfile, lists))


def is_package_cache(folder: Path) -> bool:
    """Is the folder the top of a package cache of conda, mamba, pixi, uv or pip?"""
    tests = (_is_conda_cache, _is_pixi_cache, _is_uv_cache, _is_pip_cache)
    return any(is_cache(folder) for is_cache in tests)


def kind_of(folder: Path) -> str:
    """Return a phrase such as "a nested environment" for a folder of a special kind, or else "".

    The kinds are package caches, environments, unpacked conda packages and folders with a
    CACHEDIR.TAG. They hold other software's files, so the reading of a parent folder may skip them,
    and the phrase tells the user why.
    """
    if is_package_cache(folder):
        return PACKAGE_CACHE
    if is_environment(folder):
        return "a nested environment"
    if is_unpacked_conda_package(folder):
        return "an unpacked conda package"
    return "marked as a cache" if os.path.isfile(folder / CACHE_TAG) else ""


def _is_conda_cache(folder: Path) -> bool:
    if not os.path.isfile(folder / "urls.txt"):
        return False
    # Any folder may have a urls.txt, so a second sign is needed.
    if folder.name == "pkgs" or os.path.isfile(folder / "urls"):
        return True
    # mamba may sort its packages into folders by their URLs.
    by_url = (folder / scheme for scheme in ("https", "http", "file"))
    return _holds_conda_packages(folder) or any(map(_has_a_conda_package_below, by_url))


def _has_a_conda_package_below(top: Path) -> bool:
    """Is there a conda package below `top`, either unpacked or as an archive?"""
    is_archive = re.compile(_CONDA_ARCHIVE).fullmatch
    return any(
        os.path.isfile(Path(folder, CONDA_INDEX)) or any(map(is_archive, names))
        for folder, _, names in islice(os.walk(top), _MOST_FOLDERS)
    )


def _is_pixi_cache(folder: Path) -> bool:
    return os.path.isfile(folder / ".cache.lock") and _holds_conda_packages(folder)


def _holds_conda_packages(folder: Path) -> bool:
    return any(os.path.isfile(folder / name / CONDA_INDEX) for name in names_in(folder))


def _is_uv_cache(folder: Path) -> bool:
    # Environments and Cargo's target/ have a CACHEDIR.TAG too, so a second sign is needed.
    if not os.path.isfile(folder / CACHE_TAG):
        return False
    return any(re.fullmatch(r"archive-v\d+", name) for name in names_in(folder))


def _is_pip_cache(folder: Path) -> bool:
    others = (folder / "http-v2", folder / "selfcheck")
    return os.path.isdir(folder / "wheels") and any(map(os.path.isdir, others))


def package_cache_around(path: Path) -> Path | None:
    """Return the package cache that is, or contains, a real path; None if there is none.

    The folders in which uv runs a build are not counted as part of its cache.
    """
    below = ""
    for folder in (path, *path.parents):
        # A build backend may repair what it has just built in uv's cache, but not a cached wheel.
        if is_package_cache(folder) and not re.match(_UV_BUILD_FOLDER, below):
            return folder
        # Older releases of pixi have only a lock beside each package.
        if os.path.isfile(f"{folder}.lock") and is_unpacked_conda_package(folder):
            return folder.parent
        below = f"{folder.name}/{below}"
    return None
