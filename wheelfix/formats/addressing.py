"""Find the instructions that compute a given address, in the machine code of each CPU.

Nothing is disassembled. Each finder searches for the bytes that such an instruction must have, so
data among the code may be mistaken for one. That errs on the safe side: at worst, an edit is
avoided that would have done no harm.
"""

import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress, count
from typing import Literal, NamedTuple

from wheelfix.formats.spans import Span

REACH = 4096  # the most bytes allowed between the two instructions that form one address
_HALF = 1 << 16  # how many 32-bit numbers share their upper 16 bits
_PAGE = 4096


class Code(NamedTuple):
    """A chunk of an executable section, with what is needed to decode the addresses in it."""

    data: bytes
    address: int
    byte_order: Literal["little", "big"]
    got: int  # the address of the GOT, since some code states an address as an offset from it
    is_fixed: bool  # the code is not position-independent, so it may hold absolute addresses

    @property
    def order(self) -> str:
        """The byte order, as `struct` spells it."""
        return "<" if self.byte_order == "little" else ">"

    def number(self, at: int, size: int = 4) -> int:
        """Read an unsigned integer at an offset in the chunk. Outside the chunk, return 0."""
        data = self.data[at : at + size] if at >= 0 else b""
        return int.from_bytes(data, self.byte_order)

    def encode(self, value: int, size: int) -> bytes:
        """Return the low `size` bytes of an integer, in the file's byte order."""
        return (value % (1 << 8 * size)).to_bytes(size, self.byte_order)


class Use(NamedTuple):
    """The address of an instruction, and the address that it computes or branches to."""

    place: int  # the address of the instruction, or on x86 and s390x that of its operand
    target: int


# A finder yields every use of an address in the span, and may yield uses of nearby addresses.
Finder = Callable[[Code, Span], Iterator[Use]]
# A search yields each offset, between a start and an end, at which the data has the needle.
_Search = Callable[[bytes, bytes, int, int], Iterator[int]]


def _signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _find_all(data: bytes, needle: bytes, start: int, end: int) -> Iterator[int]:
    """Yield each offset of `needle` between `start` and `end`, from the last to the first.

    A backward search is faster here: it compares the needle's first byte first, and the last byte
    is mostly 0 or 255.
    """
    while (at := data.rfind(needle, start, end)) >= 0:
        yield at
        end = at + len(needle) - 1


def _numbers_in(
    code: Code, values: Span, part: Span | None = None, size: int = 4, search: _Search = _find_all
) -> Iterator[tuple[int, int]]:
    """Yield (offset, value) for each `size`-byte integer in the code whose value is in `values`.

    `part`, if given, is the range of offsets to look in. `search` finds the candidates, by the
    integer's upper bytes.
    """
    start, end = part or (0, len(code.data))
    first, width = values.start, values.size
    low_bytes = 1 if width <= 512 else 2
    skew = low_bytes if code.order == "<" else 0
    unpack = struct.Struct(code.order + ("I" if size == 4 else "Q")).unpack_from
    modulus = 1 << 8 * size
    stop = max(0, min(end + size - 1, len(code.data)) - low_bytes + skew)
    for top in range(first >> 8 * low_bytes, (values.end - 1 >> 8 * low_bytes) + 1):
        for at in search(code.data, code.encode(top, size - low_bytes), start + skew, stop):
            if (above := (unpack(code.data, at - skew)[0] - first) % modulus) < width:
                yield at - skew, first + above


def _distances_to(
    code: Code, span: Span, unit: int = 1, search: _Search = _find_all
) -> Iterator[tuple[int, int]]:
    """Yield (offset in the chunk, target) for each 32-bit displacement that leads into the span.

    The target is the integer's own address, plus its value times `unit`.
    """
    start, end = span.start - code.address, span.end - code.address
    least = (start - len(code.data)) // unit
    # Displacements with the same upper 16 bits reach the span from only one stretch of the code.
    for first in range(least - least % _HALF, end // unit + 1, _HALF):
        values = Span(first, first + _HALF)
        part = Span(max(0, start - values.end * unit), end - first * unit)
        for at, value in _numbers_in(code, values, part, search=search):
            if span.holds(target := code.address + at + value * unit):
                yield at, target


def _page_loads(code: Code, page: int, instruction: Callable[[int], int]) -> list[tuple[int, int]]:
    """Return (offset, register) for each instruction, such as adrp, that forms a page's address.

    `page` is the address divided by 4096. `instruction` encodes the instruction for register 0,
    given how many pages away the target is. The search skips its lowest byte, which has the
    register.
    """
    found, skew = [], 1 if code.order == "<" else 0
    for here in range(code.address // _PAGE, (code.address + len(code.data)) // _PAGE + 1):
        needle, start = code.encode(instruction(page - here) >> 8, 3), here * _PAGE - code.address
        at = max(start, 0) - 1
        while (at := code.data.find(needle, at + 1, start + _PAGE)) >= 0:
            if (at - skew) % 4 == 0:
                found.append(at - skew)
    return [
        (at, code.data[at] & 31)
        for at in found
        if code.data[at] >> 5 == instruction(page - (code.address + at) // _PAGE) >> 5 & 7
    ]


def _low_part_uses(
    code: Code, highs: Sequence[tuple[int, int]], lows: Mapping[int, int], mask: int, shift: int
) -> Iterator[Use]:
    """Yield each instruction that completes a two-part address, such as the add after an adrp.

    `highs` has the offset and register of each first instruction. `lows` maps a second
    instruction's bits under `mask` to the address that it completes. A second instruction counts if
    its base register, at bit `shift`, is that of a first one less than REACH bytes away.
    """
    words = struct.unpack_from(f"{code.order}{len(code.data) // 4 if highs else 0}I", code.data)
    for index in compress(count(), map(lows.__contains__, map(mask.__and__, words))):
        base = words[index] >> shift & 31
        if any(register == base and abs(4 * index - at) < REACH for at, register in highs):
            yield Use(code.address + 4 * index, lows[words[index] & mask])


def _by_top_byte(code: Code, span: Span, reach: int, top_bytes: bytes) -> Iterator[tuple[int, int]]:
    """Yield the address and bits of each 4-byte instruction whose top byte is in `top_bytes`.

    Yield nothing if the span is more than `reach` bytes away from the code.
    """
    if span.meets(Span(code.address - reach, code.address + len(code.data) + reach)):
        column = code.data[3 if code.order == "<" else 0 :: 4]
        marks = column.translate(bytes(byte in top_bytes for byte in range(256)))
        for index in compress(count(), marks):
            yield code.address + 4 * index, code.number(4 * index)


# The x86 bytes that may come before a 32-bit address or offset: the opcode of a push or of a mov to
# a register, or a ModRM or SIB byte.
_X86_BEFORE_OFFSET = rb"(?s).[\x80-\xbf]|[\x84\x8c\x94\x9c\xa4\xac\xb4\xbc][^\x24]"
_X86_BEFORE_ADDRESS = (
    rb"(?s)(?:[\x68\x3d\x80-\xbf\x05\x0d\x15\x1d\x25\x2d\x35]|[\x81\xc7][\xc0-\xff]"
    rb"|[\x04\x0c\x14\x1c\x24\x2c\x34\x3c\x84\x8c\x94\x9c\xa4\xac\xb4\xbc\x45].|\xc7\x44\x24.)\Z"
)
# The size of the immediate that follows the displacement, by opcode, for cmp and test.
_X86_IMMEDIATES = {0x80: 1, 0x83: 1, 0xF6: 1, 0x81: 4, 0xF7: 4}


def _x86_absolute(code: Code, span: Span) -> Iterator[Use]:
    if not code.is_fixed:
        return
    before_address = re.compile(_X86_BEFORE_ADDRESS)
    for at, target in _numbers_in(code, span):
        if before_address.search(code.data[max(0, at - 4) : at]):
            yield Use(code.address + at, target)


def _got_offsets(code: Code, span: Span, size: int) -> Iterator[tuple[int, int]]:
    """Yield (offset, target) for each integer that, added to the GOT's address, is in the span."""
    for at, value in _numbers_in(code, Span(span.start - code.got, span.end - code.got), size=size):
        yield at, code.got + value


# For each upper half of a displacement within 512 kB, a regex that matches it only where the
# displacement follows a ModRM byte for %rip.
_X86_SHORT = {
    half: rb"(?s)%b(?<=[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]....)" % re.escape(half)
    for half in (struct.pack("<h", top) for top in range(-8, 8))
}


def _find_after_rip(data: bytes, needle: bytes, start: int, end: int) -> Iterator[int]:
    """Yield each offset of `needle`, the upper half of an x86-64 displacement, in a range.

    For a small displacement, skip the matches that have no ModRM byte for %rip before them. Code is
    full of small numbers, and a regular expression rejects them faster than Python can.
    """
    if needle not in _X86_SHORT:
        yield from _find_all(data, needle, start, end)
        return
    pattern = re.compile(_X86_SHORT[needle])
    while found := pattern.search(data, start, end):
        yield found.start()
        start = found.start() + 1


def _x86_64(code: Code, span: Span) -> Iterator[Use]:
    for at, target in _distances_to(code, Span(span.start - 8, span.end), search=_find_after_rip):
        if code.number(at - 1, 1) & 0xC7 == 5:  # relative to %rip
            immediate = _X86_IMMEDIATES.get(code.number(at - 2, 1), 0)
            yield Use(code.address + at, target + 4 + immediate)
    for at, target in _got_offsets(code, span, 8):
        if code.number(at - 2, 2) & 0xF8FE == 0xB848:  # movabs, in the medium and large models
            yield Use(code.address + at, target)
    yield from _x86_absolute(code, span)


def _i686(code: Code, span: Span) -> Iterator[Use]:
    before_offset = re.compile(_X86_BEFORE_OFFSET)
    for at, target in _got_offsets(code, span, 4):
        if before_offset.fullmatch(code.data[max(0, at - 2) : at]):
            yield Use(code.address + at, target)
    yield from _x86_absolute(code, span)


def _s390x(code: Code, span: Span) -> Iterator[Use]:
    """Yield the s390x instructions, such as larl, that address the span relative to the pc."""
    for at, target in _distances_to(code, Span(span.start, span.end + 2), unit=2):
        opcode = code.number(at - 2, 2)
        if at % 2 == 0 and (opcode & 0xFF0F == 0xC000 or opcode >> 8 in (0xC4, 0xC6)):
            yield Use(code.address + at, target - 2)


# The AArch64 opcodes that supply an address's low 12 bits: add, and ldr into each kind of register.
# The key is the size by which the instruction scales its offset.
_A64_LOW_PARTS = {
    1: (0x91000000, 0x39400000, 0x39800000, 0x39C00000, 0x3D400000),
    2: (0x79400000, 0x79800000, 0x79C00000, 0x7D400000),
    4: (0xB9400000, 0xB9800000, 0xBD400000),
    8: (0xF9400000, 0xFD400000),
    16: (0x3DC00000,),
}
# The top bytes of adr, and of ldr from a literal.
_A64_PC_RELATIVE = b"\x10\x30\x50\x70\x18\x58\x98\x1c\x5c\x9c"


def _adrp(pages: int) -> int:
    return 0x90000000 | (pages & 3) << 29 | pages % (1 << 21) >> 2 << 5


def _aarch64(code: Code, span: Span) -> Iterator[Use]:
    for page in range(span.start // _PAGE, (span.end - 1) // _PAGE + 1):
        highs = _page_loads(code, page, _adrp)
        addresses = range(max(span.start, page * _PAGE), min(span.end, (page + 1) * _PAGE))
        lows = {
            opcode | address % _PAGE // size << 10: address
            for address in (addresses if highs else ())
            for size, opcodes in _A64_LOW_PARTS.items()
            for opcode in opcodes
            if address % size == 0
        }
        yield from _low_part_uses(code, highs, lows, 0xFFFFFC00, 5)
    for place, word in _by_top_byte(code, span, 1 << 20, _A64_PC_RELATIVE):
        odd_bytes = 0 if word & 0x08000000 else word >> 29 & 3  # only adr has byte precision
        yield Use(place, place + 4 * _signed(word >> 5, 19) + odd_bytes)


# The PowerPC opcodes that supply an address's low 16 bits: addi, and the loads of integers.
_PPC_LOW_PARTS = (14, 32, 34, 40, 42, 58)
_PPC_TOC_BIAS, _PPC_TOC_REGISTER = 0x8000, 2


def _ppc64(code: Code, span: Span) -> Iterator[Use]:
    toc = code.got + _PPC_TOC_BIAS
    for high in range(span.start - toc + 0x8000 >> 16, (span.end - toc + 0x7FFF >> 16) + 1):
        addis = 15 << 26 | _PPC_TOC_REGISTER << 16 | high & 0xFFFF
        highs = [
            (place - code.address, word >> 21 & 31)
            for place, word in _by_top_byte(code, span, 1 << 32, b"\x3c\x3d\x3e\x3f")
            if word & 0xFC1FFFFF == addis
        ]
        if not high:  # within 32 kB of the TOC, the linker drops the addis and uses r2 directly
            highs += [(at, _PPC_TOC_REGISTER) for at in range(0, len(code.data), REACH)]
        middle = toc + (high << 16)
        addresses = range(max(span.start, middle - 0x8000), min(span.end, middle + 0x8000))
        lows = {op << 26 | a - middle & 0xFFFF: a for a in addresses for op in _PPC_LOW_PARTS}
        yield from _low_part_uses(code, highs, lows, 0xFC00FFFF, 16)
    for place, prefix in _by_top_byte(code, span, 1 << 33, b"\x04\x06"):
        if prefix & 1 << 20:  # a Power10 prefixed instruction that is relative to the pc
            low = code.number(place - code.address + 4) & 0xFFFF
            yield Use(place, place + _signed(prefix << 16 | low, 34))


def _riscv64(code: Code, span: Span) -> Iterator[Use]:
    """Yield each auipc or lui that, with a later addi or load, forms an address near the span."""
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


# The LoongArch opcodes that supply an address's low 12 bits: addi.d, and the loads of integers.
_LOONGARCH_LOW_PARTS = (0x0B, 0xA0, 0xA1, 0xA2, 0xA3, 0xA8, 0xA9, 0xAA)


def _pcalau12i(pages: int) -> int:
    return 0x1A000000 | pages % (1 << 20) << 5


def _loongarch64(code: Code, span: Span) -> Iterator[Use]:
    for page in range((span.start + 0x800) // _PAGE, (span.end + 0x7FF) // _PAGE + 1):
        highs = _page_loads(code, page, _pcalau12i)
        middle = page * _PAGE
        addresses = range(max(span.start, middle - 0x800), min(span.end, middle + 0x800))
        lows = {op << 22 | a % _PAGE << 10: a for a in addresses for op in _LOONGARCH_LOW_PARTS}
        yield from _low_part_uses(code, highs, lows, 0xFFFFFC00, 5)
    for place, word in _by_top_byte(code, span, 1 << 21, b"\x18\x19"):  # pcaddi
        yield Use(place, place + 4 * _signed(word >> 5, 20))


def _arm(code: Code, span: Span) -> Iterator[Use]:
    """Yield the 32-bit ARM instructions that form an address in or near the span.

    Those add the pc to a value from a literal pool. In position-dependent code, absolute addresses
    and movw instructions count too.
    """
    for at, near in _distances_to(code, Span(span.start - REACH, span.end + REACH)):
        distance = near - code.address - at
        first = span.start - distance - code.address
        for user in range(max(0, first - 8) & ~1, first + span.size, 2) if at % 4 == 0 else ():
            register, lead = _arm_adds_pc(code, user)
            if lead and _arm_loads(code, user, register, at):
                yield Use(code.address + user, code.address + user + lead + distance)
    if code.is_fixed:
        yield from (Use(code.address + at, value) for at, value in _numbers_in(code, span))
        yield from _arm_movw(code, span)


def _arm_adds_pc(code: Code, at: int) -> tuple[int, int]:
    """Decode the ARM or Thumb instruction at offset `at`, if it adds the pc to a register.

    Return (the register, how far ahead the pc reads: 4 or 8), or (0, 0) for any other instruction.
    """
    half, word = code.number(at, 2), code.number(at)
    if half & 0xFF78 == 0x4478:
        return half >> 4 & 8 | half & 7, 4
    if at % 4 == 0 and word & 0x0FFF0FF0 in (0x008F0000, 0x079F0000, 0x07DF0000):
        return word & 15, 8
    return 0, 0


def _arm_loads(code: Code, before: int, register: int, literal: int) -> bool:
    """Does an ldr in the 1 kB before offset `before` load the register from offset `literal`?"""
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


_ARM_MOVW = rb"(?s)(?=[\x40-\x4f][\xf2\xf6].[\0-\x7f]|..[\0-\x0f]\xe3)"


def _arm_movw(code: Code, span: Span) -> Iterator[Use]:
    """Yield each ARM movw, which loads the low 16 bits of an address, as a use of an address.

    The upper bits are not decoded, so the target is the first address from `span.start` that fits.
    """
    for at in (found.start() for found in re.finditer(_ARM_MOVW, code.data)):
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
    for place, word in _by_top_byte(code, span, 1 << 27, b"\x14\x15\x16\x17\x94\x95\x96\x97"):
        if span.holds(target := place + 4 * _signed(word, 26)):
            yield Use(place, target)


# These finders yield the calls and jumps into a span.
BRANCH_FINDERS: dict[str, Finder] = {"x86_64": _x86_64_branches, "aarch64": _aarch64_branches}
