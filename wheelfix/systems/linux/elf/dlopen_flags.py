"""Tell from a file's code whether it may call dlopen with RTLD_NOLOAD.

Compilers put constant flags in the second argument's register just before the call. Where that is
not seen, the answer is that it may.
"""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from wheelfix.systems.linux.elf.addressing import Code
from wheelfix.systems.linux.elf.anatomy import Span, in_memory
from wheelfix.systems.linux.elf.code import code_pieces, uses
from wheelfix.systems.linux.elf.layout import Layout
from wheelfix.systems.linux.elf.pointers import places_of_symbol
from wheelfix.systems.linux.elf.symbols import Tables

_NOLOAD = 4
# RTLD_LAZY or RTLD_NOW, with any of NOLOAD, DEEPBIND, GLOBAL and NODELETE.
_FLAGS = [sum(each) for each in product((1, 2), (0, _NOLOAD), (0, 8), (0, 0x100), (0, 0x1000))]
_BEFORE_A_CALL = 48  # bytes in which the flags are looked for
_STUB_START = 8  # how far a PLT entry may start before it reads the GOT


class _Cpu(NamedTuple):
    branches: Callable[[Code], Iterator[tuple[int, int]]]  # the address and target of each
    loading: Callable[[int], bytes]  # the instruction that makes a number the second argument


def may_use_noload(layout: Layout, arch: str) -> bool:
    """False only if each call of dlopen is seen to have other flags."""
    tables, cpu = Tables(layout), _CPUS.get(arch)
    number = tables.number_of("dlopen", defined=False)
    if not cpu or number is None or tables.number_of("dlmopen", defined=False) is not None:
        return True
    calls = list(_calls(layout, arch, list(places_of_symbol(layout, number))))
    for call in calls:
        before = layout.read_at_most(call - _BEFORE_A_CALL, _BEFORE_A_CALL)
        seen = [flags for flags in _FLAGS if cpu.loading(flags) in before]
        if not seen or any(flags & _NOLOAD for flags in seen):
            return True
    return not calls


def _calls(layout: Layout, arch: str, slots: Sequence[int]) -> Iterator[int]:
    """The addresses of the calls through these entries of the GOT, directly or by the PLT."""
    plts = [in_memory(each) for name, each in layout.program_sections if name.startswith(".plt")]
    stubs: set[int] = set()
    for place, target in uses(layout, arch, [Span(slot, slot + 1) for slot in slots]):
        if target in slots and any(plt.holds(place) for plt in plts):
            stubs.update(range(place - _STUB_START, place + 1))
        elif target in slots:
            yield place
    for code in code_pieces(layout, arch) if stubs else ():
        yield from (place for place, target in _CPUS[arch].branches(code) if target in stubs)


def _x86_branches(code: Code) -> Iterator[tuple[int, int]]:
    """call and jmp, and the conditional jumps that clang makes of a last call."""
    for found in re.finditer(rb"(?s)(?:[\xe8\xe9]|\x0f[\x80-\x8f])(?=(....))", code.data):
        distance = int.from_bytes(found[1], "little", signed=True)
        yield code.address + found.start(), code.address + found.end(1) + distance


def _aarch64_branches(code: Code) -> Iterator[tuple[int, int]]:
    for number, word in enumerate(code.codec.numbers("I", code.data[: len(code.data) & ~3])):
        if word & 0x7C000000 == 0x14000000:  # b or bl
            place = code.address + 4 * number
            yield place, place + 4 * ((word & 0x1FFFFFF) - (word & 0x2000000))


_CPUS = {
    "x86_64": _Cpu(_x86_branches, lambda flags: struct.pack("<BI", 0xBE, flags)),
    "aarch64": _Cpu(_aarch64_branches, lambda flags: struct.pack("<I", 0x52800001 | flags << 5)),
}
