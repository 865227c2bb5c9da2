"""Read ELF and Mach-O files: a seekable source in, a Binary out."""

import struct
from pathlib import Path

from wheelfix.binaries.source import Source, open_source
from wheelfix.errors import DamagedBinaryError
from wheelfix.model.binary import Binary

_ELF_MAGIC = b"\x7fELF"
_MACHO_MAGICS = (
    b"\xcf\xfa\xed\xfe",
    b"\xce\xfa\xed\xfe",
    b"\xfe\xed\xfa\xcf",
    b"\xfe\xed\xfa\xce",
    b"\xca\xfe\xba\xbe",
    b"\xca\xfe\xba\xbf",
)


def looks_like_binary(head: bytes | bytearray) -> bool:
    return head.startswith((_ELF_MAGIC, *_MACHO_MAGICS))


def read_binary(source: Source, label: str) -> Binary | None:
    """Return None for what no loader opens: text, object files, debug files, Java classes."""
    head = source.read(0, min(4, source.size))
    try:
        if head == _ELF_MAGIC:
            from wheelfix.binaries.elf.reader import read_elf

            return read_elf(source, label)
        if head in _MACHO_MAGICS:
            from wheelfix.binaries.macho.reader import read_macho

            return read_macho(source, label)
    except DamagedBinaryError as error:
        raise DamagedBinaryError(f"{label} is a damaged binary: {error.problem}") from None
    except struct.error:
        raise DamagedBinaryError(f"{label} is a damaged binary: a table is cut short") from None
    return None


def read_binary_file(path: Path | str, label: str) -> Binary | None:
    with open_source(path) as source:
        return read_binary(source, label)
