"""Find where machine code forms a given address, as each CPU's compilers have it do.

Nothing is disassembled. Each finder searches for the bytes that such an instruction must have, so
data among the code may pass for one. That errs towards leaving something where it is.
"""

import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress, count
from typing import NamedTuple

from wheelfix.formats.elf.layout import Codec
from wheelfix.formats.elf.section_map import Span
from wheelfix.patterns import lazy_pattern

REACH = 4096  # how far apart the parts of one address are looked for
_HALF = 1 << 16  # the numbers that have one upper half
_PAGE = 4096


class Code(NamedTuple):
    """A piece of an executable section."""

    data: bytes
    address: int
    codec: Codec
    got: int  # the address of the GOT, which some code counts from
    is_fixed: bool  # it is not position-independent, so it may hold whole addresses

    def number(self, at: int, size: int = 4) -> int:
        """Unsigned, and 0 outside the piece."""
        data = self.data[at : at + size] if at >= 0 else b""
        return int.from_bytes(data, "little" if self.codec.order == "<" else "big")

    def spell(self, value: int, size: int) -> bytes:
        return (value % (1 << 8 * size)).to_bytes(
            size, "little" if self.codec.order == "<" else "big"
        )


class Use(NamedTuple):
    place: int  # the address of the instruction, or nearly
    target: int


# Each gives every use of an address in the span, and may give some that are near it.
Finder = Callable[[Code, Span], Iterator[Use]]
# Each gives the offsets of a needle between two offsets.
_Search = Callable[[bytes, bytes, int, int], Iterator[int]]


def _signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _anywhere(data: bytes, needle: bytes, start: int, end: int) -> Iterator[int]:
    """Backwards, since that compares the first byte first, and the last is mostly 0 or 255."""
    while (at := data.rfind(needle, start, end)) >= 0:
        yield at
        end = at + len(needle) - 1


def _numbers_in(
    code: Code, values: Span, part: Span | None = None, size: int = 4, search: _Search = _anywhere
) -> Iterator[tuple[int, int]]:
    """The offset and value of each number in a range. Its upper bytes are searched for."""
    start, end = part or (0, len(code.data))
    first, width = values.start, values.size
    low_bytes = 1 if width <= 512 else 2
    skew = low_bytes if code.codec.order == "<" else 0
    unpack = struct.Struct(code.codec.order + ("I" if size == 4 else "Q")).unpack_from
    modulus = 1 << 8 * size
    stop = max(0, min(end + size - 1, len(code.data)) - low_bytes + skew)
    for top in range(first >> 8 * low_bytes, (values.end - 1 >> 8 * low_bytes) + 1):
        for at in search(code.data, code.spell(top, size - low_bytes), start + skew, stop):
            if (above := (unpack(code.data, at - skew)[0] - first) % modulus) < width:
                yield at - skew, first + above


def _distances_to(
    code: Code, span: Span, unit: int = 1, search: _Search = _anywhere
) -> Iterator[tuple[int, int]]:
    """Each 32-bit number that leads from its own place into the span, and the address there."""
    start, end = span.start - code.address, span.end - code.address
    least = (start - len(code.data)) // unit
    # Numbers with the same upper half can only lead there from one stretch of the code.
    for first in range(least - least % _HALF, end // unit + 1, _HALF):
        values = Span(first, first + _HALF)
        part = Span(max(0, start - values.end * unit), end - first * unit)
        for at, value in _numbers_in(code, values, part, search=search):
            if span.holds(target := code.address + at + value * unit):
                yield at, target


def _page_loads(code: Code, upper_bytes: Callable[[int], bytes]) -> Iterator[int]:
    """The offset of each 4-byte instruction whose upper bytes are those for its own page."""
    for page in range(code.address // _PAGE, (code.address + len(code.data)) // _PAGE + 1):
        needle, start = upper_bytes(page), page * _PAGE - code.address
        skew = 4 - len(needle) if code.codec.order == "<" else 0
        at = max(start, 0) - 1
        while (at := code.data.find(needle, at + 1, start + _PAGE)) >= 0:
            if (at - skew) % 4 == 0:
                yield at - skew


def _completions(
    code: Code, highs: Sequence[tuple[int, int]], lows: Mapping[int, int], mask: int, shift: int
) -> Iterator[Use]:
    """The instructions that add a low part to a register which was given the high part nearby.

    `highs` has offsets and registers, and `lows` the address that a masked instruction completes.
    """
    words = code.codec.numbers("I", code.data[: len(code.data) & ~3] if highs else b"")
    for index in compress(count(), map(lows.__contains__, map(mask.__and__, words))):
        base = words[index] >> shift & 31
        if any(register == base and abs(4 * index - at) < REACH for at, register in highs):
            yield Use(code.address + 4 * index, lows[words[index] & mask])


def _near(code: Code, span: Span, reach: int, top_bytes: bytes) -> Iterator[tuple[int, int]]:
    """The address and bits of each 4-byte instruction in reach that has such a top byte."""
    if span.meets(Span(code.address - reach, code.address + len(code.data) + reach)):
        column = code.data[3 if code.codec.order == "<" else 0 :: 4]
        marks = column.translate(bytes(byte in top_bytes for byte in range(256)))
        for index in compress(count(), marks):
            yield code.address + 4 * index, code.number(4 * index)


# What may come before a 32-bit address or offset: mov to a register, push, or a ModRM or SIB byte.
_X86_BEFORE_OFFSET = lazy_pattern(rb"(?s).[\x80-\xbf]|[\x84\x8c\x94\x9c\xa4\xac\xb4\xbc][^\x24]")
_X86_BEFORE_ADDRESS = lazy_pattern(
    rb"(?s)(?:[\x68\x3d\x80-\xbf\x05\x0d\x15\x1d\x25\x2d\x35]|[\x81\xc7][\xc0-\xff]"
    rb"|[\x04\x0c\x14\x1c\x24\x2c\x34\x3c\x84\x8c\x94\x9c\xa4\xac\xb4\xbc\x45].|\xc7\x44\x24.)\Z"
)
# The bytes that follow the displacement, by opcode: cmp and test with a constant.
_X86_IMMEDIATES = {0x80: 1, 0x83: 1, 0xF6: 1, 0x81: 4, 0xF7: 4}


def _x86_whole_addresses(code: Code, span: Span) -> Iterator[Use]:
    for at, target in _numbers_in(code, span) if code.is_fixed else ():
        if _X86_BEFORE_ADDRESS.search(code.data[max(0, at - 4) : at]):
            yield Use(code.address + at, target)


def _from_the_got(code: Code, span: Span, size: int) -> Iterator[tuple[int, int]]:
    for at, value in _numbers_in(code, Span(span.start - code.got, span.end - code.got), size=size):
        yield at, code.got + value


# The upper half of a short distance, behind a ModRM byte that makes it relative to %rip.
_X86_SHORT = {
    half: lazy_pattern(rb"(?s)%b(?<=[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]....)" % re.escape(half))
    for half in (struct.pack("<h", top) for top in range(-8, 8))
}


def _after_rip(data: bytes, needle: bytes, start: int, end: int) -> Iterator[int]:
    """Code is full of small numbers, so a pattern sorts those out before Python sees them."""
    if needle not in _X86_SHORT:
        yield from _anywhere(data, needle, start, end)
        return
    while found := _X86_SHORT[needle].search(data, start, end):
        yield found.start()
        start = found.start() + 1


def _x86_64(code: Code, span: Span) -> Iterator[Use]:
    for at, target in _distances_to(code, Span(span.start - 8, span.end), search=_after_rip):
        if code.number(at - 1, 1) & 0xC7 == 5:  # relative to %rip
            yield Use(
                code.address + at, target + 4 + _X86_IMMEDIATES.get(code.number(at - 2, 1), 0)
            )
    for at, target in _from_the_got(code, span, 8):
        if code.number(at - 2, 2) & 0xF8FE == 0xB848:  # movabs, in the medium and large models
            yield Use(code.address + at, target)
    yield from _x86_whole_addresses(code, span)


def _i686(code: Code, span: Span) -> Iterator[Use]:
    for at, target in _from_the_got(code, span, 4):
        if _X86_BEFORE_OFFSET.fullmatch(code.data[max(0, at - 2) : at]):
            yield Use(code.address + at, target)
    yield from _x86_whole_addresses(code, span)


def _s390x(code: Code, span: Span) -> Iterator[Use]:
    """larl, and the loads and comparisons that count halfwords from themselves as it does."""
    for at, target in _distances_to(code, Span(span.start, span.end + 2), unit=2):
        opcode = code.number(at - 2, 2)
        if at % 2 == 0 and (opcode & 0xFF0F == 0xC000 or opcode >> 8 in (0xC4, 0xC6)):
            yield Use(code.address + at, target - 2)


# By the size that scales the offset: add, and ldr into each kind of register.
_A64_LOW_PARTS = {
    1: (0x91000000, 0x39400000, 0x39800000, 0x39C00000, 0x3D400000),
    2: (0x79400000, 0x79800000, 0x79C00000, 0x7D400000),
    4: (0xB9400000, 0xB9800000, 0xBD400000),
    8: (0xF9400000, 0xFD400000),
    16: (0x3DC00000,),
}


def _aarch64(code: Code, span: Span) -> Iterator[Use]:
    for page in range(span.start // _PAGE, (span.end - 1) // _PAGE + 1):

        def adrp(here: int, page: int = page) -> bytes:
            distance = (page - here) % (1 << 21)
            return code.spell((0x90000000 | (distance & 3) << 29 | distance >> 2 << 5) >> 8, 3)

        highs = [
            (at, code.data[at] & 31)
            for at in _page_loads(code, adrp)
            if code.data[at] >> 5 == (page - (code.address + at) // _PAGE) >> 2 & 7
        ]
        addresses = range(max(span.start, page * _PAGE), min(span.end, (page + 1) * _PAGE))
        lows = {
            opcode | address % _PAGE // size << 10: address
            for address in (addresses if highs else ())
            for size, opcodes in _A64_LOW_PARTS.items()
            for opcode in opcodes
            if address % size == 0
        }
        yield from _completions(code, highs, lows, 0xFFFFFC00, 5)
    for place, word in _near(code, span, 1 << 20, b"\x10\x30\x50\x70\x18\x58\x98\x1c\x5c\x9c"):
        odd_bytes = 0 if word & 0x08000000 else word >> 29 & 3  # ldr has none, and adr may
        yield Use(place, place + 4 * _signed(word >> 5, 19) + odd_bytes)


# addi, and the loads of integers.
_PPC_LOW_PARTS = (14, 32, 34, 40, 42, 58)
_PPC_TOC_BIAS, _PPC_TOC_REGISTER = 0x8000, 2


def _ppc64(code: Code, span: Span) -> Iterator[Use]:
    toc = code.got + _PPC_TOC_BIAS
    for high in range(span.start - toc + 0x8000 >> 16, (span.end - toc + 0x7FFF >> 16) + 1):
        addis = 15 << 26 | _PPC_TOC_REGISTER << 16 | high & 0xFFFF
        highs = [
            (place - code.address, word >> 21 & 31)
            for place, word in _near(code, span, 1 << 32, b"\x3c\x3d\x3e\x3f")
            if word & 0xFC1FFFFF == addis
        ]
        if not high:  # the linker then drops the addis
            highs += [(at, _PPC_TOC_REGISTER) for at in range(0, len(code.data), REACH)]
        middle = toc + (high << 16)
        addresses = range(max(span.start, middle - 0x8000), min(span.end, middle + 0x8000))
        lows = {op << 26 | a - middle & 0xFFFF: a for a in addresses for op in _PPC_LOW_PARTS}
        yield from _completions(code, highs, lows, 0xFC00FFFF, 16)
    for place, prefix in _near(code, span, 1 << 33, b"\x04\x06"):
        if prefix & 1 << 20:  # Power10's are relative to themselves
            low = code.number(place - code.address + 4) & 0xFFFF
            yield Use(place, place + _signed(prefix << 16 | low, 34))


def _riscv64(code: Code, span: Span) -> Iterator[Use]:
    """auipc or lui, and then addi or a load with that register."""
    slack = Span(span.start - _PAGE, span.end + _PAGE)
    highs = [(at, 0x17, target) for at, target in _distances_to(code, slack)]
    if code.is_fixed:
        highs += [(at, 0x37, value) for at, value in _numbers_in(code, slack)]
    for at, opcode, target in highs:
        word = code.number(at)
        if at % 2 or word & 0x7F != opcode:
            continue
        for later in range(at + 4, at + 128, 2):
            user = code.number(later)
            is_addi_or_load = user & 0x707F == 0x13 or user & 0x7F == 0x03
            if is_addi_or_load and user >> 15 & 31 == word >> 7 & 31:
                yield Use(code.address + at, target - (word & 0xFFF) + _signed(user >> 20, 12))
                break


# addi.d, and the loads of integers.
_LOONGARCH_LOW_PARTS = (0x0B, 0xA0, 0xA1, 0xA2, 0xA3, 0xA8, 0xA9, 0xAA)


def _loongarch64(code: Code, span: Span) -> Iterator[Use]:
    for page in range((span.start + 0x800) // _PAGE, (span.end + 0x7FF) // _PAGE + 1):

        def pcalau12i(here: int, page: int = page) -> bytes:
            return code.spell((0x1A000000 | (page - here) % (1 << 20) << 5) >> 8, 3)

        highs = [
            (at, code.data[at] & 31)
            for at in _page_loads(code, pcalau12i)
            if code.data[at] >> 5 == (page - (code.address + at) // _PAGE) & 7
        ]
        middle = page * _PAGE
        addresses = range(max(span.start, middle - 0x800), min(span.end, middle + 0x800))
        lows = {op << 22 | a % _PAGE << 10: a for a in addresses for op in _LOONGARCH_LOW_PARTS}
        yield from _completions(code, highs, lows, 0xFFFFFC00, 5)
    for place, word in _near(code, span, 1 << 21, b"\x18\x19"):  # pcaddi
        yield Use(place, place + 4 * _signed(word >> 5, 20))


def _arm(code: Code, span: Span) -> Iterator[Use]:
    """A register is loaded from a literal among the code, and then has the pc added to it."""
    for at, near in _distances_to(code, Span(span.start - REACH, span.end + REACH)):
        distance = near - code.address - at
        first = span.start - distance - code.address
        for user in range(max(0, first - 8) & ~1, first + span.size, 2) if at % 4 == 0 else ():
            register, lead = _arm_adds_pc(code, user)
            if lead and _arm_loads(code, user, register, at):
                yield Use(code.address + user, code.address + user + lead + distance)
    if code.is_fixed:
        yield from (Use(code.address + at, value) for at, value in _numbers_in(code, span))
        yield from _arm_halves(code, span)


def _arm_adds_pc(code: Code, at: int) -> tuple[int, int]:
    """The register, and how far ahead the pc reads. That is 0 for any other instruction."""
    half, word = code.number(at, 2), code.number(at)
    if half & 0xFF78 == 0x4478:
        return half >> 4 & 8 | half & 7, 4
    if at % 4 == 0 and word & 0x0FFF0FF0 in (0x008F0000, 0x079F0000, 0x07DF0000):
        return word & 15, 8
    return 0, 0


def _arm_loads(code: Code, before: int, register: int, literal: int) -> bool:
    for at in range(before - 2, max(-1, before - REACH // 4), -2):
        half, word, ahead = code.number(at, 2), code.number(at), literal - (at + 4 & ~3)
        if register < 8 and 0 <= ahead < 1024 and half == 0x4800 | register << 8 | ahead // 4:
            return True
        if word == (register << 12 | abs(ahead)) << 16 | (0xF8DF if ahead >= 0 else 0xF85F):
            return True
        ahead = literal - at - 8
        if word & 0x0FFFFFFF == 0x051F0000 | (ahead >= 0) << 23 | register << 12 | abs(ahead):
            return True
    return False


_ARM_MOVW = lazy_pattern(rb"(?s)(?=[\x40-\x4f][\xf2\xf6].[\0-\x7f]|..[\0-\x0f]\xe3)")


def _arm_halves(code: Code, span: Span) -> Iterator[Use]:
    """movw gives the lower half of an address. Any upper half is taken to be the span's."""
    for at in (found.start() for found in _ARM_MOVW.finditer(code.data)):
        word = code.number(at)
        if word >> 24 == 0xE3:
            low = word >> 4 & 0xF000 | word & 0xFFF
        else:
            low = (word & 15) << 12 | word << 1 & 0x800 | word >> 20 & 0x700 | word >> 16 & 0xFF
        if at % 2 == 0:
            yield Use(code.address + at, span.start + (low - span.start) % (1 << 16))


FINDERS: dict[str, Finder] = {
    "x86_64": _x86_64,
    "i686": _i686,
    "aarch64": _aarch64,
    "armv7l": _arm,
    "ppc64le": _ppc64,
    "ppc64": _ppc64,
    "s390x": _s390x,
    "riscv64": _riscv64,
    "loongarch64": _loongarch64,
}


def _x86_64_branches(code: Code, span: Span) -> Iterator[Use]:
    for at, target in _distances_to(code, Span(span.start - 4, span.end - 4)):
        is_conditional = code.number(at - 2, 2) & 0xF0FF == 0x800F
        if is_conditional or code.number(at - 1, 1) in (0xE8, 0xE9):
            yield Use(code.address + at, target + 4)


def _aarch64_branches(code: Code, span: Span) -> Iterator[Use]:
    for place, word in _near(code, span, 1 << 27, b"\x14\x15\x16\x17\x94\x95\x96\x97"):
        if span.holds(target := place + 4 * _signed(word, 26)):
            yield Use(place, target)


# Each gives the calls and jumps into a span.
BRANCH_FINDERS: dict[str, Finder] = {"x86_64": _x86_64_branches, "aarch64": _aarch64_branches}
