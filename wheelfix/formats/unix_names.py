"""How libraries and extension modules are named in the ELF and Mach-O formats."""

from collections.abc import Container

from wheelfix.names import without_hashes
from wheelfix.patterns import lazy_pattern

_ABI_SUFFIX = lazy_pattern(r"\.(cpython-[^.]+|abi3t?|pypy[^.]+|graalpy[^.]+)\.so$")


def is_extension_module(file_name: str, exports: Container[str], prefix: str = "") -> bool:
    """`prefix` is what the format puts before the name of a C function."""
    stem = file_name.partition(".")[0]
    initialisers = (f"{prefix}PyInit_{stem}", f"{prefix}PyModExport_{stem}")
    initialises = file_name.endswith(".so") and any(name in exports for name in initialisers)
    return initialises or has_abi_suffix(file_name)


def has_abi_suffix(file_name: str) -> bool:
    return bool(_ABI_SUFFIX.search(file_name))


def without_abi_suffix(path: str) -> str:
    return _ABI_SUFFIX.sub("", path) or path


def original_names(file_name: str) -> list[str]:
    """For libpq-a17e3caa.so.5.17: libpq.so.5.17, then libpq.so.5."""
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
