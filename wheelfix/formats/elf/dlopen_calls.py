"""Prove from an ELF file's machine code that a string is used only as dlopen's argument.

Compilers put such a string's address in the first argument's register just before the call. Any
other use of the string gives no proof, and nor does a CPU other than x86-64 and AArch64.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from wheelfix.formats.addressing import BRANCH_FINDERS
from wheelfix.formats.elf.code import code_pieces, uses
from wheelfix.formats.elf.layout import ET_EXEC, SHT, Layout
from wheelfix.formats.elf.pointers import places_of_symbol, pointers_into
from wheelfix.formats.elf.references import symbols_in
from wheelfix.formats.elf.section_map import in_memory
from wheelfix.formats.elf.symbols import Tables
from wheelfix.formats.spans import Span
from wheelfix.host.source import CHUNK_BYTES

_AHEAD = 48  # the call must come within this many bytes of the instruction that forms the address
_LONGEST_TABLE = 1 << 14  # the most bytes searched for the start of a table of relative offsets
_STUB_START = 8  # how far a PLT entry may start before it reads the GOT
# This matches x86-64 code that puts an address in the first argument and then calls or jumps. The
# only instructions allowed in between are ones that cannot store the address anywhere else.
_X86_CALL = rb"""(?sx)
    \x48\x8d (?: \x3d.... | \x05....\x48\x89\xc7 )              # lea into %rdi, or through %rax
    (?: \xbe.... | \x89[\xce\xd6\xde\xee]                       # the flags
      | \x48\x83[\xec\xc4]. | \x41[\x54-\x5f] | [\x53\x55\x5b\x5d] | \x48\x89\xe5  # the frame
    )*+
    (?P<opcode> [\xe8\xe9] | (?P<indirect>\xff[\x15\x25]) ) (?P<distance>....)
"""
# The AArch64 instructions allowed between forming the address and the call, as (mask, value):
# mov to w1, stp and ldp of x29 and x30, mov x29, and hints such as pointer authentication.
_AARCH64_HARMLESS = (
    (0xFFE0001F, 0x52800001),
    (0xFE007FFF, 0xA8007BFD),
    (0xFFFFFFFF, 0x910003FD),
    (0xFFFFF01F, 0xD503201F),
)


class _Call(NamedTuple):
    """The target of a call or jump, and how it is reached."""

    target: int
    is_tail: bool  # a jump, after which dlopen uses the search paths of the caller's caller
    is_indirect: bool = False  # the target is a GOT entry


class _Dlopen(NamedTuple):
    """The GOT and PLT entries through which a file calls dlopen."""

    slots: list[int]  # the addresses of the GOT entries
    stubs: list[Span]  # for each PLT entry, a range that includes its first instruction

    def is_target_of(self, call: _Call | None) -> bool:
        """Does this call go to dlopen?"""
        if call and call.is_indirect:
            return call.target in self.slots
        return call is not None and any(stub.holds(call.target) for stub in self.stubs)


def only_goes_to_dlopen(layout: Layout, arch: str, offset: int, *, tail_calls: bool) -> bool:
    """Does code use the string at this file offset, and provably only as dlopen's argument?

    Each instruction that forms its address must lead straight to a call of dlopen, and no pointer,
    table or exported symbol may refer to it. Unless `tail_calls` is true, a tail call to dlopen
    with the string makes the answer False, as dlopen then uses another file's search paths.
    """
    dlopen, address = _find_dlopen(layout, arch), layout.address_of(offset)
    if not dlopen or address is None:
        return False
    calls = [_NEXT_CALLS[arch](layout, place) for place, _ in _uses_of(layout, arch, [address])]
    if (
        not calls
        or not all(map(dlopen.is_target_of, calls))
        or pointers_into(layout, arch, {address})
    ):
        return False
    if not tail_calls and any(call and call.is_tail for call in calls):
        return False
    return not _is_exported(layout, address) and not _is_in_a_table(layout, arch, address)


def dlopen_only_gets(layout: Layout, arch: str, offsets: Sequence[int]) -> bool:
    """Does the file call dlopen, and provably always with a string at one of these file offsets?"""
    if not (dlopen := _find_dlopen(layout, arch)):
        return False
    addresses = [at for at in map(layout.address_of, offsets) if at is not None]
    forming = {place for place, _ in _uses_of(layout, arch, addresses)}
    known = sum(dlopen.is_target_of(_NEXT_CALLS[arch](layout, place)) for place in forming)
    calls = {place for place, _ in _uses_of(layout, arch, dlopen.slots)}
    calls.difference_update(stub.end for stub in dlopen.stubs)
    for code in code_pieces(layout, arch):
        calls.update(use.place for stub in dlopen.stubs for use in BRANCH_FINDERS[arch](code, stub))
    return 0 < len(calls) <= known


def _find_dlopen(layout: Layout, arch: str) -> _Dlopen | None:
    """Return the GOT and PLT entries through which the file calls dlopen.

    Return None if it does not import dlopen, is a non-PIE program, or is not x86-64 or AArch64.
    """
    number = Tables(layout).import_index("dlopen")
    if arch not in _NEXT_CALLS or number is None or layout.header.type == ET_EXEC:
        return None
    slots = list(places_of_symbol(layout, number))
    return _Dlopen(slots, [Span(at - _STUB_START, at) for at in _plt_reads(layout, arch, slots)])


def _is_exported(layout: Layout, address: int) -> bool:
    """Is the address inside an exported variable, which other files can read?"""
    holders = [each for _, each in layout.program_sections if in_memory(each).holds(address)]
    word = layout.codec.word
    for table in (each for each in layout.sections if each.type == SHT.DYNSYM):
        for offset, value, _ in symbols_in(layout, table, holders):
            (size,) = word.unpack(layout.source.read(offset + word.size, word.size))
            if value <= address < value + max(size, 1):
                return True
    return False


def _is_in_a_table(layout: Layout, arch: str, address: int) -> bool:
    """Does code use a table of relative offsets that lists the string at this address?

    clang can compile an array of string pointers to such a table. Each entry is the distance from
    the table's start to a string, so no relocation reveals it.
    """
    spans = (in_memory(each) for _, each in layout.program_sections)
    span = next((each for each in spans if each.holds(address)), Span(0, 0))

    def distances(start: int, size: int) -> Sequence[int]:
        return layout.codec.numbers("i", layout.read_at_most(start, size))

    starts = set()
    for first in range(span.start & ~3, span.end, CHUNK_BYTES):
        for number, distance in enumerate(distances(first, min(CHUNK_BYTES, span.end - first))):
            start, before = address - distance, first + 4 * number - address + distance
            if not (0 <= before < _LONGEST_TABLE and distance and span.holds(start)) or start % 4:
                continue
            if all(span.holds(start + each) for each in distances(start, before + 4)):
                starts.add(start)
    return any(_uses_of(layout, arch, sorted(starts)))


def _uses_of(layout: Layout, arch: str, addresses: Sequence[int]) -> Iterator[tuple[int, int]]:
    found = uses(layout, arch, [Span(address, address + 1) for address in addresses])
    return (use for use in found if use.target in addresses)


def _plt_reads(layout: Layout, arch: str, slots: Sequence[int]) -> Iterator[int]:
    """Yield the address of each PLT instruction that reads one of the GOT entries at `slots`."""
    plts = [in_memory(each) for name, each in layout.program_sections if name.startswith(".plt")]
    places = (place for place, _ in _uses_of(layout, arch, slots))
    return (place for place in places if any(plt.holds(place) for plt in plts))


def _next_call_x86_64(layout: Layout, displacement: int) -> _Call | None:
    start = displacement - 3
    found = re.match(_X86_CALL, layout.read_at_most(start, _AHEAD))
    if not found:
        return None
    distance = int.from_bytes(found["distance"], "little", signed=True)
    is_tail = found["opcode"] in (b"\xe9", b"\xff\x25")
    return _Call(start + found.end() + distance, is_tail, is_indirect=bool(found["indirect"]))


def _next_call_aarch64(layout: Layout, place: int) -> _Call | None:
    words = layout.codec.numbers("I", layout.read_at_most(place, _AHEAD))
    if words[0] & 0xFFC0001F != 0x91000000:  # add, into x0
        return None
    for number, word in enumerate(words[1:], 1):
        if word & 0x7C000000 == 0x14000000:  # b or bl
            distance = number + (word & 0x1FFFFFF) - (word & 0x2000000)
            return _Call(place + 4 * distance, is_tail=not word >> 31)
        if not any(word & mask == value for mask, value in _AARCH64_HARMLESS):
            break
    return None


# Given the `Use.place` where an address is computed, each function returns the call that takes it
# as its first argument, or None if no such call plainly follows.
_NEXT_CALLS: dict[str, Callable[[Layout, int], _Call | None]] = {
    "x86_64": _next_call_x86_64,
    "aarch64": _next_call_aarch64,
}
