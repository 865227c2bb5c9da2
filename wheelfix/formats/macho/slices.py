"""Find the slices of a fat file. A thin Mach-O file is its own only slice."""

import struct
from itertools import pairwise
from typing import NamedTuple

from wheelfix.errors import DamagedBinaryError
from wheelfix.host.source import Source, require_range

# The byte order, and whether it is 64-bit.
THIN_MAGICS = {
    b"\xcf\xfa\xed\xfe": ("<", True),
    b"\xce\xfa\xed\xfe": ("<", False),
    b"\xfe\xed\xfa\xcf": (">", True),
    b"\xfe\xed\xfa\xce": (">", False),
}
FAT_MAGIC, FAT64_MAGIC = b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf"
FAT_ENTRIES = {FAT_MAGIC: struct.Struct(">5I"), FAT64_MAGIC: struct.Struct(">2I2QI4x")}

_ABI64 = 0x01000000
_X86, _ARM, _PPC = 7, 12, 18
_FAMILIES = {
    _X86: "i386",
    _X86 | _ABI64: "x86_64",
    _ARM: "arm",
    _ARM | _ABI64: "arm64",
    _ARM | 0x02000000: "arm64_32",
    _PPC: "ppc",
    _PPC | _ABI64: "ppc64",
}
_VARIANTS = {
    (_X86 | _ABI64, 8): "x86_64h",
    (_ARM | _ABI64, 2): "arm64e",
    (_ARM, 6): "armv6",
    (_ARM, 9): "armv7",
    (_ARM, 11): "armv7s",
    (_ARM, 12): "armv7k",
}
_ARM64_V8 = 1
_CAPABILITY_BITS = 0xFF000000
# A Java class has the same magic, and its version where the count of slices would be.
_OLDEST_JAVA_VERSION = 45
_LARGEST_ALIGN_SHIFT = 20


def is_wide(arch: str) -> bool:
    """Does this architecture have 64-bit headers? An unknown one is taken to have them."""
    return not arch.startswith(("i386", "armv", "arm64_32")) and arch not in ("arm", "ppc")


class Cpu(NamedTuple):
    """The CPU type and subtype in a Mach-O header."""

    type: int
    subtype: int

    @property
    def arch(self) -> str:
        """The architecture's name, such as x86_64 or arm64e."""
        subtype = self.subtype & ~_CAPABILITY_BITS
        if variant := _VARIANTS.get((self.type, subtype)):
            return variant
        if self.type == _ARM | _ABI64 and subtype > _ARM64_V8:
            return f"arm64 subtype {subtype}"  # which a plain arm64 process cannot load
        return _FAMILIES.get(self.type, f"Mach-O CPU {self.type:#x}")

    @property
    def wide(self) -> bool:
        """Do slices for this CPU have 64-bit headers?"""
        return is_wide(self.arch)

    @property
    def page_shift(self) -> int:
        """The page size as a power of two: 14 (16K) for ARM, and otherwise 12 (4K)."""
        return 14 if self.type & ~_CAPABILITY_BITS == _ARM else 12


class Slice:
    """The part of a Mach-O file that is for one CPU, readable as a file of its own."""

    def __init__(self, file: Source, cpu: Cpu, offset: int, size: int, align_shift: int) -> None:
        require_range(file, offset, size)
        self._file = file
        self.cpu = cpu
        self.offset = offset
        self.size = size
        self.align_shift = align_shift

    def read(self, offset: int, size: int) -> bytes:
        """Read exactly `size` bytes at an offset from the start of the slice."""
        require_range(self, offset, size)
        return self._file.read(self.offset + offset, size)


def magic_of(source: Source) -> bytes:
    """Return the first four bytes of a file or slice, or fewer if it is shorter."""
    return source.read(0, min(4, source.size))


def thin_cpu(header: bytes) -> Cpu | None:
    """Return the CPU in a single-architecture Mach-O header, or None for any other bytes."""
    if header[:4] not in THIN_MAGICS:
        return None
    if len(header) < 12:
        raise DamagedBinaryError("it is truncated: its header is cut short")
    order, _ = THIN_MAGICS[header[:4]]
    return Cpu(*struct.unpack_from(f"{order}2I", header, 4))


def read_slices(source: Source) -> list[Slice]:
    """Return a fat file's slices in table order, a thin file as one slice, or [] if not Mach-O."""
    head = source.read(0, min(12, source.size))
    if cpu := thin_cpu(head):
        return [Slice(source, cpu, 0, source.size, cpu.page_shift)]
    entry = FAT_ENTRIES.get(head[:4])
    if entry is None:
        return []
    count = int.from_bytes(source.read(4, 4), "big")
    if count >= _OLDEST_JAVA_VERSION:
        return []
    table = source.read(8, count * entry.size)
    slices = [
        Slice(source, Cpu(cpu_type, subtype), offset, size, align_shift)
        for cpu_type, subtype, offset, size, align_shift in entry.iter_unpack(table)
    ]
    _check_table(slices, 8 + len(table))
    return slices


def _check_table(slices: list[Slice], table_end: int) -> None:
    spans = sorted([(0, table_end), *((part.offset, part.offset + part.size) for part in slices)])
    if any(end > start for (_, end), (start, _) in pairwise(spans)):
        raise DamagedBinaryError("its slices overlap")
    if len({part.cpu.arch for part in slices}) < len(slices):
        raise DamagedBinaryError("it has two slices for the same architecture")
    if any(part.align_shift > _LARGEST_ALIGN_SHIFT for part in slices):
        raise DamagedBinaryError("one of its slices has an impossible alignment")
