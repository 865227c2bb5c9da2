"""The smallest Mach-O and PE libraries that wheelfix can edit, packed without a compiler."""

import struct

from tests.support.macho_bytes import (
    LC_BUILD_VERSION,
    LC_ID_DYLIB,
    LC_RPATH,
    LC_SEGMENT_64,
    naming_command,
)

CODE = b"the code"  # all that each file has, so that a test can find it
_LC_UUID = 0x1B


def dylib(install_name, rpath):
    """For macOS 11 on x86-64, and unsigned."""
    text = struct.pack("<16s16s2Q8I", b"__text", b"__TEXT", 2048, len(CODE), 2048, *[0] * 7)
    commands = [
        _segment(b"__TEXT", 0, 5, text),
        _segment(b"__LINKEDIT", 4096, 1),
        naming_command(LC_ID_DYLIB, (0, 0, 0), install_name),
        naming_command(LC_RPATH, (), rpath),
        struct.pack("<2I16s", _LC_UUID, 24, b"some identifier"),
        struct.pack("<6I", LC_BUILD_VERSION, 24, 1, 11 << 16, 11 << 16, 0),
    ]
    table = b"".join(commands)
    header = struct.pack("<8I", 0xFEEDFACF, 0x01000007, 3, 6, len(commands), len(table), 0x85, 0)
    return ((header + table).ljust(2048, b"\0") + CODE).ljust(8192, b"\0")


def _segment(name, start, rights, section=b""):
    fields = name, start, 4096, start, 4096, rights, rights, bool(section), 0
    return struct.pack("<2I16s4Q4I", LC_SEGMENT_64, 72 + len(section), *fields) + section


def dll(needed):
    """For AMD64. It exports the first ordinal, and imports that of one DLL."""
    address = 0x1000  # of its one section
    descriptor = struct.pack("<5I", address + 64, 0, 0, address + 128, address + 96)
    thunks = struct.pack("<Q24x", 1 << 63 | 1) * 2
    imports = descriptor.ljust(64, b"\0") + thunks + needed.encode()
    exports = struct.pack("<16x4I8xI", 1, 1, 0, address + 232, address + 256)
    data = (imports.ljust(192, b"\0") + exports).ljust(256, b"\0") + CODE
    optional = struct.pack("<H22xQ2I16x3IH38xI", 0x20B, 1 << 32, 4096, 512, 8192, 512, 0, 3, 16)
    optional += struct.pack("<4I112x", address + 192, 44, address, 40)
    header = struct.pack("<4s2H12x2H", b"PE", 0x8664, 1, len(optional), 0x2022) + optional
    header += struct.pack("<8s4I12xI", b".text", len(data), address, 512, 512, 0x60000020)
    return (struct.pack("<2s58xI", b"MZ", 64) + header).ljust(512, b"\0") + data.ljust(512, b"\0")
