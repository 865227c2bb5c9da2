"""Recognise a build's own environment, which is gone by the time that its wheel is installed."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from wheelfix.host.os_calls import split_directories
from wheelfix.model.package import Contents
from wheelfix.settings.options import Options


def build_environment_of(path: str) -> str:
    """Return the virtual environment or pip build environment that holds a path, or empty."""
    for directory in (Path(path), *Path(path).parents):
        is_pips = directory.parent.name.startswith("pip-build-env-")
        if is_pips or os.path.isfile(directory / "pyvenv.cfg"):
            return directory.as_posix()
    return ""


def find_build_environments(
    contents: Contents, options: Options, environ: Mapping[str, str]
) -> list[str]:
    """Return the top folder of each venv or pip build environment that may supply libraries.

    Those are the ones that hold a directory from --lib-path, --ldpaths, a *_LIBRARY_PATH variable
    or a binary's absolute search paths.
    """
    directories = _library_directories(contents, options, environ)
    found = {build_environment_of(os.path.abspath(directory)) for directory in directories}
    return sorted(top for top in found if top and any(Path(top).glob("lib*/*/site-packages")))


def _library_directories(
    contents: Contents, options: Options, environ: Mapping[str, str]
) -> Iterator[str]:
    listed = [value for name, value in environ.items() if name.endswith("_LIBRARY_PATH")]
    for text in (*options.lib_path, options.ldpaths or "", *listed):
        yield from filter(None, split_directories(text))
    entries = {entry for image in contents.images() for entry in image.linkage.search_paths}
    yield from (entry for entry in entries if entry.startswith("/") and "\0" not in entry)
