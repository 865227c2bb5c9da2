"""Tell from a file's code that a string is only ever the name that it passes to dlopen.

Compilers put such a string's address in the first argument's register just before the call. Any
other use of the string, and any other CPU, gives no proof.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from wheelfix.systems.linux.elf.anatomy import Span, in_memory
from wheelfix.systems.linux.elf.code import uses
from wheelfix.systems.linux.elf.layout import ET_EXEC, Layout
from wheelfix.systems.linux.elf.pointers import places_of_symbol, pointers_into
from wheelfix.systems.linux.elf.symbols import Tables

_AHEAD = 48  # bytes in which the call must follow
_STUB_START = 8  # how far a PLT entry may start before it reads the GOT
# Nothing that could keep the address may stand between the instruction that forms it and the call.
_X86_CALL = rb"""(?sx)
    \x48\x8d (?: \x3d.... | \x05....\x48\x89\xc7 )              # lea into %rdi, or through %rax
    (?: \xbe.... | \x89[\xce\xd6\xde\xee]                       # the flags
      | \x48\x83[\xec\xc4]. | \x41[\x54-\x5f] | [\x53\x55\x5b\x5d] | \x48\x89\xe5  # the frame
    )*+
    (?: [\xe8\xe9] | (?P<indirect>\xff[\x15\x25]) ) (?P<distance>....)
"""
# As masks and values: mov to w1, stp and ldp of x29 and x30, mov x29, and the hints for signing.
_AARCH64_HARMLESS = (
    (0xFFE0001F, 0x52800001),
    (0xFE007FFF, 0xA8007BFD),
    (0xFFFFFFFF, 0x910003FD),
    (0xFFFFF01F, 0xD503201F),
)


class _Call(NamedTuple):
    target: int
    is_indirect: bool = False  # the target is a GOT entry


def only_goes_to_dlopen(layout: Layout, arch: str, offset: int) -> bool:
    """Whether code uses the string at this offset in the file, and only as dlopen's argument."""
    number = Tables(layout).number_of("dlopen", defined=False)
    if arch not in _NEXT_CALLS or number is None or layout.header.type == ET_EXEC:
        return False
    load = next(each for each in layout.loads if 0 <= offset - each.offset < each.file_size)
    address = offset + load.address - load.offset
    slots = list(places_of_symbol(layout, number))
    stubs = {
        at for place in _stubs(layout, arch, slots) for at in range(place - _STUB_START, place)
    }
    calls = [_NEXT_CALLS[arch](layout, place) for place, _ in _uses_of(layout, arch, [address])]
    go_there = all(call and call.target in (slots if call.is_indirect else stubs) for call in calls)
    return bool(calls) and go_there and not pointers_into(layout, arch, {address})


def _uses_of(layout: Layout, arch: str, addresses: Sequence[int]) -> Iterator[tuple[int, int]]:
    found = uses(layout, arch, [Span(address, address + 1) for address in addresses])
    return (use for use in found if use.target in addresses)


def _stubs(layout: Layout, arch: str, slots: Sequence[int]) -> Iterator[int]:
    """Where the PLT reads these entries of the GOT."""
    plts = [in_memory(each) for name, each in layout.program_sections if name.startswith(".plt")]
    places = (place for place, _ in _uses_of(layout, arch, slots))
    return (place for place in places if any(plt.holds(place) for plt in plts))


def _on_x86_64(layout: Layout, displacement: int) -> _Call | None:
    start = displacement - 3
    code = layout.read_at_most(start, _AHEAD)
    found = re.match(_X86_CALL, code)
    if not found:
        return None
    distance = int.from_bytes(found["distance"], "little", signed=True)
    return _Call(start + found.end() + distance, is_indirect=bool(found["indirect"]))


def _on_aarch64(layout: Layout, place: int) -> _Call | None:
    code = layout.read_at_most(place, _AHEAD)
    words = layout.codec.numbers("I", code[: len(code) & ~3])
    if words[0] & 0xFFC0001F != 0x91000000:  # add, into x0
        return None
    for number, word in enumerate(words[1:], 1):
        if word & 0x7C000000 == 0x14000000:  # b or bl
            return _Call(place + 4 * (number + (word & 0x1FFFFFF) - (word & 0x2000000)))
        if not any(word & mask == value for mask, value in _AARCH64_HARMLESS):
            break
    return None


# Each gives the call that gets, as its first argument, the address that is formed at a place.
_NEXT_CALLS: dict[str, Callable[[Layout, int], _Call | None]] = {
    "x86_64": _on_x86_64,
    "aarch64": _on_aarch64,
}
