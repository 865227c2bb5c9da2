"""Shorten the file names of binaries, for the labels in a report's graph."""

import posixpath

from wheelfix.formats.pe.names import without_long_hash, without_module_tag
from wheelfix.formats.unix_names import original_names, without_abi_suffix


def shortened_names(file: str) -> list[str]:
    """Return three labels for a binary's path, from the shortest to the longest.

    They are its file name without a vendoring hash or minor version, its file name, and its path.
    An extension module's suffix, such as .abi3.so, is removed from all three.
    """
    path = without_module_tag(without_abi_suffix(file))
    name = posixpath.basename(path)
    return [original_names(without_long_hash(name))[-1], name, path]
