"""Open an input as the kind of package that it is."""

import os
from collections.abc import Mapping
from pathlib import Path

from wheelfix.archives.base import Package
from wheelfix.archives.wheel.package import Wheel
from wheelfix.errors import UsageError
from wheelfix.host.workers import Workers
from wheelfix.settings.policy import Settings


def is_wheel_file(path: Path) -> bool:
    """Is the path an existing file whose name ends in .whl?"""
    return path.suffix == ".whl" and os.path.isfile(path)


def open_wheel(path: Path, settings: Settings, workers: Workers) -> Wheel:
    """Read a wheel, under the size limits that the settings give for its project."""
    return Wheel(path, settings.wheel_limits(path), workers)


def open_package(
    path: Path,
    settings: Settings,
    workers: Workers,
    environ: Mapping[str, str],
    to_repair: bool = False,
) -> Package:
    """Read a wheel, a conda package, a directory or a single binary, whichever the path is.

    With `to_repair`, a directory is read for a repair in place: its nested environments are
    skipped, and UsageError is raised if it must not be changed, as with a package cache.
    """
    if not path.exists():
        remedy = "Check the path."
        if "*" in path.name:
            remedy = "The pattern matched no file: check that the build wrote one there."
        raise UsageError("it does not exist", remedy)
    if not path.is_dir() and not path.is_file():
        raise UsageError("it is neither a regular file nor a directory", "Save it to a file first.")
    if is_wheel_file(path):
        return open_wheel(path, settings, workers)
    options = settings.options()
    prefix = Path(options.prefix) if options.prefix else None
    if path.is_file() and path.name.endswith((".conda", ".tar.bz2")):
        from wheelfix.archives.conda.package import CondaPackage

        return CondaPackage(path, settings.limits(path.name.rsplit("-", 2)[0]), workers, prefix)
    from wheelfix.archives.directory.package import Directory

    protection = None
    if to_repair:
        from wheelfix.archives.directory.protection import Protection

        protection = Protection(options, environ)
    return Directory(path, settings.limits(), workers, prefix, options.package, environ, protection)
