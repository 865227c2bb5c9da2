"""The CPUs that Linux wheels are built for, with their ELF constants and their other names."""

from typing import NamedTuple


class Cpu(NamedTuple):
    """A CPU architecture: its constants in ELF files, and its names in Debian, musl and conda."""

    machine: int  # ELF's e_machine
    wide: bool
    order: str  # the byte order, "<" or ">"
    multiarch: str  # Debian's directory
    musl: str
    conda: str
    tls_offset: int  # the relocation type for an offset from the thread pointer
    ifunc: int  # the IRELATIVE relocation type, which only glibc applies
    relative: int  # the RELATIVE relocation type, for an address in the same file


CPUS = {
    "x86_64": Cpu(62, True, "<", "x86_64-linux-gnu", "x86_64", "linux-64", 18, 37, 8),
    "i686": Cpu(3, False, "<", "i386-linux-gnu", "i386", "linux-32", 14, 42, 8),
    "aarch64": Cpu(
        183, True, "<", "aarch64-linux-gnu", "aarch64", "linux-aarch64", 1030, 1032, 1027
    ),
    "armv7l": Cpu(40, False, "<", "arm-linux-gnueabihf", "armhf", "linux-armv7l", 19, 160, 23),
    "ppc64le": Cpu(
        21, True, "<", "powerpc64le-linux-gnu", "powerpc64le", "linux-ppc64le", 73, 248, 22
    ),
    "ppc64": Cpu(21, True, ">", "powerpc64-linux-gnu", "powerpc64", "linux-ppc64", 73, 248, 22),
    "s390x": Cpu(22, True, ">", "s390x-linux-gnu", "s390x", "linux-s390x", 56, 61, 12),
    "riscv64": Cpu(243, True, "<", "riscv64-linux-gnu", "riscv64", "linux-riscv64", 11, 58, 3),
    "loongarch64": Cpu(
        258, True, "<", "loongarch64-linux-gnu", "loongarch64", "linux-loongarch64", 11, 12, 3
    ),
}
