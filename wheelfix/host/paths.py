"""Spell this machine's paths with forward slashes, also on Windows, and classify them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path


def slashed(path: Path | str) -> str:
    """Return a path with forward slashes as its separators."""
    return os.fspath(path).replace(os.sep, "/")


def real_path(path: Path | str) -> str:
    """Resolve a path's symlinks, and return it with forward slashes."""
    return slashed(os.path.realpath(path))


def links_on_the_way(path: Path) -> Iterator[Path]:
    """Yield each symlink that is followed to resolve a path, which must exist and be absolute.

    That includes parent folders that are symlinks, and symlinks in other symlinks' targets. Each
    comes as the real path of its folder, joined with its own name.
    """
    for link in filter(os.path.islink, (path, *path.parents)):
        location = Path(os.path.realpath(link.parent), link.name)
        yield location
        yield from links_on_the_way(location.parent / location.readlink())


def is_absolute(path: str) -> bool:
    """Does the path start with a slash, after any drive letter?"""
    return os.path.splitdrive(path)[1].startswith("/")


def is_kernel_path(real: str) -> bool:
    """Is a real path in /proc, /sys or /dev, where files are generated and may never end?

    A path below /dev/shm is not, since its files are ordinary.
    """
    return bool(re.match(r"/(proc|sys|dev(?!/shm/))(/|$)", real))


def is_system_path(real: str) -> bool:
    """Is a resolved path in a system folder, such as /usr/lib, /bin, /etc or /proc?

    /usr/local and /opt are not system folders.
    """
    is_installed = re.match(r"/usr$|(/usr)?/(lib\w*|s?bin|share|include|etc|System)(/|$)", real)
    return bool(is_installed) or is_kernel_path(real)


def common_prefix_length(one: str, other: str) -> int:
    """Return the length in characters of two paths' common parent: 4 for /usr/lib and /usr/bin.

    Whole components are compared, and equal paths give their full length.
    """
    shared = []
    for mine, theirs in zip(one.split("/"), other.split("/"), strict=False):
        if mine != theirs:
            break
        shared.append(mine)
    return len("/".join(shared))
