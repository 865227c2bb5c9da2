"""Tell environments and package caches by what their tools leave in them, and not by name."""

import os
import re
from pathlib import Path

from wheelfix.errors import if_readable

CONDA_META, PYVENV, CACHE_TAG = "conda-meta", "pyvenv.cfg", "CACHEDIR.TAG"
_CONDA_INDEX = "info/index.json"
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


def _is_condas(folder: Path) -> bool:
    if not os.path.isfile(folder / "urls.txt"):
        return False
    # Anyone may have a file of that name.
    if folder.name == "pkgs" or os.path.isfile(folder / "urls"):
        return True
    # mamba may sort its packages into folders by their URLs.
    if any(os.path.isdir(folder / scheme) for scheme in ("https", "http", "file")):
        return True
    return _holds_conda_packages(folder)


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
        # uv runs build backends in its cache, and what they have just built is their own.
        if is_package_cache(folder) and not re.fullmatch(r"(builds|sdists)-v\d+", below):
            return folder
        # Older releases of pixi have only a lock beside each package.
        if os.path.isfile(f"{folder}.lock") and is_unpacked_conda_package(folder):
            return folder.parent
        below = folder.name
    return None
