"""This machine's paths as the model spells them: with forward slashes, after any drive."""

import os
from pathlib import Path


def slashed(path: Path | str) -> str:
    return os.fspath(path).replace(os.sep, "/")


def real_path(path: Path | str) -> str:
    return slashed(os.path.realpath(path))


def is_absolute(path: str) -> bool:
    return os.path.splitdrive(path)[1].startswith("/")


def shared_length(one: str, other: str) -> int:
    """That of the folder which holds both."""
    shared = []
    for mine, theirs in zip(one.split("/"), other.split("/"), strict=False):
        if mine != theirs:
            break
        shared.append(mine)
    return len("/".join(shared))
