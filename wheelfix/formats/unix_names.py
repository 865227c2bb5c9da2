"""How libraries and extension modules are named in the ELF and Mach-O formats."""

import re
from collections.abc import Container

from wheelfix.names import without_hashes

_ABI_SUFFIX = r"\.(cpython-[^.]+|abi3t?(?:-[^.]+)?|pypy[^.]+|graalpy[^.]+)\.so$"


def is_extension_module(file_name: str, exports: Container[str], prefix: str = "") -> bool:
    """Is the file a Python extension module, to judge by its name and exports?

    It is if it has a suffix such as .abi3.so, or if NAME.so exports PyInit_NAME or
    PyModExport_NAME. `prefix` is what the format puts before a C name, such as Mach-O's underscore.
    """
    stem = file_name.partition(".")[0]
    initialisers = (f"{prefix}PyInit_{stem}", f"{prefix}PyModExport_{stem}")
    initialises = file_name.endswith(".so") and any(name in exports for name in initialisers)
    return initialises or has_abi_suffix(file_name)


def has_abi_suffix(file_name: str) -> bool:
    """Does the name end like an extension module's, as in .abi3.so or .cpython-311-darwin.so?"""
    return bool(re.search(_ABI_SUFFIX, file_name))


def without_abi_suffix(path: str) -> str:
    """Remove an extension module's suffix, such as .abi3.so, unless nothing else would be left."""
    return re.sub(_ABI_SUFFIX, "", path) or path


def original_names(file_name: str) -> list[str]:
    """Return the names that a vendored library may have had before a hash was added.

    The longest comes first: libpq-a17e3caa.so.5.17 gives libpq.so.5.17, then libpq.so.5.
    """
    names = [without_hashes(file_name)]
    parts = names[0].split(".")
    words = len(parts)  # where the run of plain words at the end begins
    while words > 1 and parts[words - 1].replace("_", "0").isalnum():
        words -= 1
    for place in range(words, len(parts)):
        if parts[place] == "so" and (place > 1 or parts[0]):
            ends = range(len(parts) - 1, place + 1, -1)
            return names + [".".join(parts[:end]) for end in ends]
    return names
