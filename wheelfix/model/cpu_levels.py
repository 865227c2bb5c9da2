"""CPU levels, and the instruction sets that put a binary's code at each."""

import re
from collections.abc import Iterable
from typing import NamedTuple

# Each family's levels, oldest first. A CPU of one level runs the code of those before it.
LEVELS = {
    "x86_64": ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"),
    "aarch64": ("armv8-a", "armv8.1-a", "armv8-a+sve"),
}
# The family of each architecture that has levels, by its names in ELF, Mach-O and PE.
FAMILIES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_CPU_WORDS = (
    r"avx|ssse3|sse[34]|vnni|x86.?(?:64.?)?v[234]|sandybridge|haswell|sapphirerapids|znver"
    r"|(?:sky|ice|cascade|cooper|cannon|tiger|alder)lake|neoverse|graviton|armv(?:8[._]\d|9)"
    r"|(?<![a-z])(?:sve|sme|fma|bmi|amx|zen|skx|hsw|popcnt)(?![a-z])"
    r"|_zgv[b-es][nm]"  # the clones that `omp declare simd` makes
)


class InstructionSet(NamedTuple):
    """An extension of a CPU family's instructions, which the older CPUs of the family lack."""

    name: str
    level: str
    cpu_flag: str  # in Linux's /proc/cpuinfo
    lacked_by: str
    compiler_flags: str


_NATIVE = "-march=native, {}, Rust's target-cpu, or Zig without -Dcpu=baseline"
_ARM_NATIVE = "-mcpu=native, -march=native, {} or Rust's target-cpu"
SSE4 = InstructionSet(
    "SSSE3 or SSE4",
    "x86-64-v2",
    "sse4_1",
    "some CPUs before 2011, and from qemu's default CPU",
    "-march=x86-64-v2 or -msse4.2, which some compilers have by default",
)
AVX = InstructionSet(
    "AVX or AVX2",
    "x86-64-v3",
    "avx",
    "old CPUs, Intel's Atom, Celeron and Pentium before 2021, and many virtual machines",
    _NATIVE.format("-march=haswell, -mavx, -mavx2, /arch:AVX2"),
)
AVX512 = InstructionSet(
    "AVX-512",
    "x86-64-v4",
    "avx512f",
    "AMD's CPUs before Zen 4, and from most of Intel's desktop and laptop CPUs",
    _NATIVE.format("-mavx512f, /arch:AVX512"),
)
LSE = InstructionSet(
    "LSE",
    "armv8.1-a",
    "atomics",
    "the Raspberry Pi 4, and from other Cortex-A53 and Cortex-A72 CPUs",
    _ARM_NATIVE.format("-march=armv8.2-a"),
)
SVE = InstructionSet(
    "SVE",
    "armv8-a+sve",
    "sve",
    "Apple's CPUs, the Raspberry Pi, Graviton2 and Ampere Altra",
    _ARM_NATIVE.format("+sve"),
)


class CpuNeed(NamedTuple):
    """An instruction set that a binary's code uses with no test of the CPU."""

    instruction_set: InstructionSet
    example: bytes = b""  # starts with one such instruction; empty if only a header states the need
    is_confirmed: bool = True  # False if a decoder was needed, and none is installed
    is_only_in_kernels: bool = False  # next to none of the functions with it call another

    @property
    def level(self) -> str:
        """The oldest CPU level that has the instruction set."""
        return self.instruction_set.level

    @property
    def label(self) -> str:
        """The instruction set and its level, for messages."""
        return f"{self.instruction_set.name} ({self.level})"


def rank(level: str) -> int:
    """Return a level's place in its family, which is 0 for the oldest."""
    return next(levels.index(level) for levels in LEVELS.values() if level in levels)


def levels_for(archs: Iterable[str]) -> list[str]:
    """Return the levels of the families that these architectures belong to."""
    families = {FAMILIES.get(arch) for arch in archs}
    return [level for family in LEVELS if family in families for level in LEVELS[family]]


def one_of_each(*levels: str | None) -> tuple[str, ...]:
    """Return, for each family of CPUs, the first of these levels that belongs to it."""
    of_each = ([level for level in levels if level and level in known] for known in LEVELS.values())
    return tuple(found[0] for found in of_each if found)


def names_a_cpu(text: str) -> bool:
    """Does a file's or a symbol's name say that it is for particular CPUs, as sum_avx2 does?"""
    return bool(re.search(_CPU_WORDS, text.lower()))


def level_in_name(name: str) -> str | None:
    """Return the x86-64 level that a file's path promises, as _avx2.so or x86-64-v2/ does."""
    if re.search(r"avx.?(512|10)", name.lower()):
        return None
    if stated := re.search(r"x86.?64.?v([234])", name.lower()):
        return f"x86-64-v{stated[1]}"
    return "x86-64-v3" if re.search(r"avx2|haswell", name.lower()) else None
