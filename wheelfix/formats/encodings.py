"""Byte patterns that find the likely instructions of each instruction set, without decoding.

A pattern may also match inside another instruction. So it serves to count, and to choose what is
worth decoding.
"""

import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from wheelfix.model import cpu_levels
from wheelfix.model.cpu_levels import InstructionSet


class Finder:
    """Finds the likely instructions of some kind in code."""

    def offsets(self, code: bytes) -> Iterator[int]:
        """Yield the offset of each, in no particular order."""
        raise NotImplementedError

    def is_in(self, code: bytes) -> bool:
        """Does the code have any?"""
        return next(self.offsets(code), None) is not None


class _X86(Finder):
    """Finds byte patterns. Each starts with a literal, since that makes a search much faster."""

    def __init__(self, *patterns: bytes) -> None:
        self._patterns = patterns

    @cached_property
    def _compiled(self) -> list[re.Pattern[bytes]]:
        return [re.compile(pattern, re.DOTALL) for pattern in self._patterns]

    def offsets(self, code: bytes) -> Iterator[int]:
        return (match.start() for pattern in self._compiled for match in pattern.finditer(code))

    def is_in(self, code: bytes) -> bool:
        for pattern in self._compiled:  # noqa: SIM110, as any() would take twice as long
            if pattern.search(code):
                return True
        return False


class _Arm(Finder):
    """Finds the words that have, for any (mask, value), that value under the mask."""

    def __init__(self, *forms: tuple[int, int]) -> None:
        self._forms = forms

    def offsets(self, code: bytes) -> Iterator[int]:
        count, found = len(code) // 4, 0
        columns = [code[column : 4 * count : 4] for column in range(4)]
        # One big integer stands for a column of flags, so that no loop runs over the words.
        for mask, value in self._forms:
            agreeing = -1
            for column in (3, 2, 1, 0):
                if agreeing and (bits := mask >> 8 * column & 0xFF):
                    table = _agreement(bits, value >> 8 * column & 0xFF)
                    agreeing &= int.from_bytes(columns[column].translate(table))
            found |= agreeing
        flags = found.to_bytes(count) if found else b""
        return (4 * match.start() for match in re.finditer(b"\1", flags))


@cache
def _agreement(mask: int, value: int) -> bytes:
    return bytes(byte & mask == value for byte in range(256))


class Encoding(NamedTuple):
    """How to find an instruction set in code."""

    instruction_set: InstructionSet
    new: Finder
    # Finds what a compiler writes only if it may not assume the set, where there is such a thing.
    old: Finder | None = None
    # Finds the widest forms, which kernels use and compilers mostly avoid.
    wide: Finder | None = None
    # Finds the test that Microsoft's compiler puts before a loop that it vectorises with the set.
    guard: Finder | None = None


def _isa_available(level: int) -> Finder:
    """Return a finder for a comparison of __isa_available with a level, and the jump after it."""
    return _X86(rb"\x83\x3d....\x0%d.{0,16}?(?:\x7c|\x0f\x8c)" % level)


# Moves, arithmetic, comparisons and clearing: what compilers do with vector registers everywhere.
_COMMON = rb"[\x10\x11\x28\x29\x2a\x2e\x2f\x57-\x59\x5c\x5e\x6f\x7f\xd6\xef]"
_BMI = rb"\xc4[\x42\x62\xc2\xe2][\x00-\xfe][\xf2\xf3\xf5-\xf7]"
# The lookbehind leaves out the distance of a call or a jump.
_VEX = rb"\xc5(?<![\xe8\xe9].)(?:[\xf8-\xfe]%b|\xf8\x77)" % _COMMON
_EVEX = (
    rb"\x62(?<![\xe8\xe9].)[\x61-\x63\x71-\x73\x91-\x93\xa1-\xa3\xb1-\xb3\xd1-\xd3\xe1-\xe3\xf1-\xf3]"
    rb"[%b][\x08-\x5f\x88-\xcf]" % re.escape(bytes(byte for byte in range(256) if byte & 4))
)

SSE4 = Encoding(
    cpu_levels.SSE4,
    _X86(
        rb"\x66[\x41-\x4d]?\x0f(?:\x38[\x00\x10-\x17\x20-\x41]|\x3a[\x08-\x22])",
        rb"\xf3[\x41-\x4d]?\x0f\xb8",  # popcnt
    ),
    guard=_isa_available(2),
)
AVX = Encoding(cpu_levels.AVX, _X86(_VEX, _BMI), _X86(rb"\x0f" + _COMMON), guard=_isa_available(5))
AVX512 = Encoding(
    cpu_levels.AVX512,
    _X86(_EVEX),
    wide=_X86(rb"\x62..[\x40-\x5f\xc0-\xdf]"),
    guard=_isa_available(6),
)
LSE = Encoding(
    cpu_levels.LSE,
    _Arm((0x3F208C00, 0x38200000), (0x3F20FC00, 0x38208000), (0x3FA07C00, 0x08A07C00)),
    # ldxr, ldaxr, and the "cbz w16" with which -moutline-atomics chooses between the two.
    _Arm((0x3FFF7C00, 0x085F7C00), (0xFF00001F, 0x34000010)),
)
# ptrue and whilelo, since a loop needs a predicate. Too much data looks like the rest of SVE.
SVE = Encoding(cpu_levels.SVE, _Arm((0xFF3FFC10, 0x2518E000), (0xFF20EC10, 0x25200C00)))

READS_CPU_ID = _Arm((0xFFFFF000, 0xD5380000))  # mrs of an ID register, which Linux emulates
ASKS_VECTOR_LENGTH = _Arm((0xFFFFFFFF, 0x52800660))  # mov w0, PR_SVE_GET_VL
