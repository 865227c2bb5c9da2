"""This machine's paths as the model spells them: with forward slashes, after any drive."""

import os
import re
from collections.abc import Iterator
from pathlib import Path


def slashed(path: Path | str) -> str:
    return os.fspath(path).replace(os.sep, "/")


def real_path(path: Path | str) -> str:
    return slashed(os.path.realpath(path))


def links_on_the_way(path: Path) -> Iterator[Path]:
    """Where each symlink lies that an absolute path leads through. The path must exist."""
    for link in filter(os.path.islink, (path, *path.parents)):
        place = Path(os.path.realpath(link.parent), link.name)
        yield place
        yield from links_on_the_way(place.parent / place.readlink())


def is_absolute(path: str) -> bool:
    return os.path.splitdrive(path)[1].startswith("/")


def is_the_kernels(real: str) -> bool:
    """Such files are made up as they are read, and some never end."""
    return bool(re.match(r"/(proc|sys|dev(?!/shm/))(/|$)", real))


def is_the_systems(real: str) -> bool:
    """Is it among the operating system's own files, and not such as /usr/local or /opt?"""
    is_installed = re.match(r"/usr$|(/usr)?/(lib\w*|s?bin|share|include|etc|System)(/|$)", real)
    return bool(is_installed) or is_the_kernels(real)


def shared_length(one: str, other: str) -> int:
    """That of the folder which holds both."""
    shared = []
    for mine, theirs in zip(one.split("/"), other.split("/"), strict=False):
        if mine != theirs:
            break
        shared.append(mine)
    return len("/".join(shared))
