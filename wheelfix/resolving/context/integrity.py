"""Find the signature or checksum file that editing a binary would invalidate."""

import os
import posixpath
from collections.abc import Iterator

from wheelfix.model.graph import SharedObject
from wheelfix.model.package import Contents

# Where a library that tests itself in FIPS mode keeps its checksum, from its own directory.
_CHECKSUMS = (".{name}.hmac", "{name}.hmac", "fipscheck/{name}.hmac", "{stem}.chk")


def integrity_check_of(contents: Contents, binary: SharedObject) -> str:
    """Return a phrase for the signature or checksum that editing the binary would break.

    It is "its signature" or "the checksum in FILE", and empty if the binary has neither.
    """
    if any(image.has_certificate for image in binary.images):
        return "its signature"
    checksum = checksum_of(contents, binary)
    return checksum and f"the checksum in {checksum}"


def checksum_of(contents: Contents, library: SharedObject) -> str:
    """Return the FIPS checksum file that a library checks itself against, or an empty string.

    It is a path on this machine for a library that is to be copied, and otherwise the file's name
    in the package.
    """
    for path in _checksum_paths(library):
        if library.is_copy and os.path.isfile(path):
            return path
        if library.in_package and path in contents.members:
            return contents.members[path].name
    return ""


def _checksum_paths(library: SharedObject) -> Iterator[str]:
    soname = posixpath.basename(library.image.linkage.name or "")
    for path in (library.label, library.path, f"{library.directory}/{soname}"):
        directory, name = posixpath.split(path)
        for pattern in _CHECKSUMS if name else ():
            yield f"{directory}/{pattern.format(name=name, stem=name.partition('.')[0])}"
