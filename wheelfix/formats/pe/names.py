"""How DLLs, extension modules and wheels are named."""

import re

from wheelfix.names import without_hashes

TAGS = {"x86": "win32", "amd64": "win_amd64", "arm64": "win_arm64"}
_DELVEWHEELS_HASH = r"-[0-9a-f]{32}(?=\.\w+$)"
_MODULE_TAG = r"\.(cp3\d+t?|pypy[^.]+|graalpy[^.]+)-win(32|_\w+)\.pyd$"


def original_name(file_name: str) -> str:
    """Return a DLL's name in lower case, without the hash that a vendored copy has."""
    return without_hashes(without_long_hash(file_name.lower()))


def without_long_hash(file_name: str) -> str:
    """Remove the 32-digit hash that delvewheel puts in the name of a vendored DLL."""
    return re.sub(_DELVEWHEELS_HASH, "", file_name)


def is_tagged_module(file_name: str) -> bool:
    """Does the name end like an extension module's, as in .cp311-win_amd64.pyd?"""
    return bool(re.search(_MODULE_TAG, file_name))


def python_tag_of(file_name: str) -> str:
    """Return the Python tag in a module's file name, such as cp311, or "" if it has none."""
    found = re.search(_MODULE_TAG, file_name)
    return found[1] if found else ""


def without_module_tag(path: str) -> str:
    """Remove a suffix such as .cp311-win_amd64.pyd, unless nothing else would be left."""
    return re.sub(_MODULE_TAG, "", path) or path
