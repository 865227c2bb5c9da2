"""How DLLs, extension modules and wheels are named."""

from wheelfix.names import without_hashes
from wheelfix.patterns import lazy_pattern

TAGS = {"x86": "win32", "amd64": "win_amd64", "arm64": "win_arm64"}
_DELVEWHEELS_HASH = lazy_pattern(r"-[0-9a-f]{32}(?=\.\w+$)")
_MODULE_TAG = lazy_pattern(r"\.(cp3\d+t?|pypy[^.]+|graalpy[^.]+)-win(32|_\w+)\.pyd$")


def original_name(file_name: str) -> str:
    """In lower case, and without the hash of a copy."""
    return without_hashes(without_long_hash(file_name.lower()))


def without_long_hash(file_name: str) -> str:
    return _DELVEWHEELS_HASH.sub("", file_name)


def is_tagged_module(file_name: str) -> bool:
    return bool(_MODULE_TAG.search(file_name))


def python_tag_of(file_name: str) -> str:
    """As in cp311. Empty for a module whose name states none."""
    found = _MODULE_TAG.search(file_name)
    return found[1] if found else ""


def without_module_tag(path: str) -> str:
    return _MODULE_TAG.sub("", path) or path
