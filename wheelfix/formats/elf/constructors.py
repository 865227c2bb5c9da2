"""Find a constructor that turns on flush-to-zero, such as the one that -ffast-math links in.

Such a constructor does nothing else, so a few forms of instruction describe it from its first byte
to its return. One that does any work, and may then restore the mode, matches none of them.
"""

import re
from collections.abc import Callable, Iterable

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.elf.layout import DT, Layout
from wheelfix.formats.elf.pointers import pointers_at

_CODE_BYTES = 256
_MOST_CONSTRUCTORS = 1 << 16
# A file over this size is streamed from its archive, where seeks are slow, so only a few of its
# constructors are examined.
_LARGE_FILE_BYTES, _FEW = 48 << 20, 4

_LDMXCSR = rb"(?:\x0f|\xc5\xf8)\xae[\x10\x14\x54\x55]"
_MXCSR_FLUSHES = 0x8040  # FTZ and DAZ
_X86_STEP = rb"""(?xs)
    (?P<load> (?:\x0f|\xc5\xf8)\xae (?:\x10|\x14\x24|\x54\x24.|\x55.) )     # ldmxcsr
    | (?:\x0d|\xb8|\x81[\xc8-\xcf]|[\x81\xc7](?:[\x4c\x44]\x24.|[\x4d\x45].))
      (?P<bits>....)                                                        # or, mov
    | \x83(?:[\xc8-\xcf]|\x4c\x24.|\x4d.) (?P<low>.) | \x80[\xcc-\xcf] (?P<high>.)  # or
    | (?P<end> \xf3?\xc3 )                                                  # ret
    | (?:\x0f|\xc5\xf8)\xae (?:\x18|\x1c\x24|\x5c\x24.|\x5d.)               # stmxcsr
    | \x25.... | \x81[\xe0-\xe7].... | [\x80\x83][\xe0-\xe7].               # and
    | \x48?[\x89\x8b\x8d\x09\x0b\x21\x23]                                   # mov, lea, or, and
      (?:[\xc0-\xff]|[\x04\x0c\x14]\x24|[\x44\x4c\x54]\x24.|[\x45\x4d\x55].)
    | \xf3\x0f\x1e[\xfa\xfb] | [\x50-\x5f\x90\xc9] | \x48?\x83[\xec\xc4].   # its frame
    | \x64\x48[\x8b\x2b\x33\x3b][\x04\x0c\x14]\x25\x28\0\0\0 | \x31\xc0
    | \x48\x39[\xc1\xc8] | \x48\x3b(?:\x44\x24|\x45). | \x75. | \x74\x05\xe8....  # its canary
    """
# On 32-bit x86, crtfastmath.o asks cpuid for SSE, and a helper then asks fxsave for DAZ.
_I686_HELPER = (
    rb"(?s)\x0f\xae[\x04\x44\x84\x85].{0,96}?(?:\x80[\xcc-\xcf]\x80|[\x0d\xc8-\xcf][\0\x40]\x80\0\0)"
    rb".{0,96}?\x0f\xae[\x14\x54\x55\x95]"
)
_I686_CPUID = b"\x0f\xa2"
_ARM_FLUSHES = 1 << 24  # FZ
# vmrs, orr with FZ, vmsr and bx lr, as Thumb code and as ARM code.
_ARM_CONSTRUCTOR = (
    rb"(?s)\xf1\xee\x10.[\x40-\x4c]\xf0\x80[\x70-\x7c]\xe1\xee\x10.\x70\x47"
    rb"|\x10.\xf1\xee\x01.[\x80-\x8c]\xe3\x10.\xe1\xee\x1e\xff\x2f\xe1"
)


def flushes_to_zero(layout: Layout, arch: str, constructors: Iterable[int]) -> bool:
    """Does loading the file make the CPU treat subnormal numbers as zero?

    True only if a constructor is seen to do that and nothing else, as the one from -ffast-math
    does. Only x86 and ARM code is examined.
    """
    try:
        return any(_DETECTORS[arch](layout, address) for address in constructors)
    except DamagedBinaryError:
        return False  # validation.py says what is wrong with such a file


def read_constructors(layout: Layout, arch: str) -> list[int]:
    """Return the sorted addresses of the functions that run when x86 or ARM code is loaded.

    For a file over 48 MB, return only the four that are listed last and the four lowest.
    """
    try:
        return _constructors(layout, arch) if arch in _DETECTORS else []
    except DamagedBinaryError:
        return []


def _constructors(layout: Layout, arch: str) -> list[int]:
    count = min(layout.tags.get(DT.INIT_ARRAYSZ, 0) // layout.codec.word_size, _MOST_CONSTRUCTORS)
    found = []
    if count and DT.INIT_ARRAY in layout.tags:
        found = pointers_at(layout, arch, layout.tags[DT.INIT_ARRAY], count)
    # Older toolchains list the constructors in .ctors, between the markers -1 and 0.
    if section := dict(layout.loaded_sections).get(".ctors"):
        count = min(section.size // layout.codec.word_size, _MOST_CONSTRUCTORS)
        found += pointers_at(layout, arch, section.address, count - 1)[1:]
    found.append(layout.tags.get(DT.INIT, 0))
    found = [address for address in found if address and layout.load_at(address)]
    if layout.source.size > _LARGE_FILE_BYTES:
        # gcc links crtfastmath.o after all other objects, and clang links it before them.
        found = found[-_FEW:] + sorted(found)[:_FEW]
    return sorted(found)


def _x86_flushes(layout: Layout, address: int) -> bool:
    code = layout.read_at_most(address, _CODE_BYTES)
    if not re.search(_LDMXCSR, code):
        return False
    at, bits, flushes = 0, 0, False
    instruction = re.compile(_X86_STEP)
    while step := instruction.match(code, at):
        if step["end"]:
            return flushes
        if step["load"]:
            flushes, bits = bool(bits & _MXCSR_FLUSHES), 0
        bits |= int.from_bytes(
            step["bits"] or step["low"] or b"\0" + (step["high"] or b""), "little"
        )
        at = step.end()
    return False


def _i686_flushes(layout: Layout, address: int) -> bool:
    if _x86_flushes(layout, address):
        return True
    code = layout.read_at_most(address, _CODE_BYTES)
    if _I686_CPUID not in code:
        return False
    offset = layout.file_range(address)[0]
    before = layout.source.read(max(0, offset - _CODE_BYTES), min(offset, _CODE_BYTES))
    return bool(re.search(_I686_HELPER, before + code))


def _aarch64_flushes(layout: Layout, address: int) -> bool:
    code = layout.read_at_most(address, _CODE_BYTES // 2)
    if b"\x44\x1b\xd5" not in code:
        return False
    has_the_bit, flushes = False, False
    for word in layout.codec.numbers("I", code):
        if word == 0xD65F03C0:  # ret
            return flushes
        if word & ~31 == 0xD51B4400:  # msr fpcr
            flushes, has_the_bit = has_the_bit, False
        elif word & 0x7FE00000 == 0x52A00000:  # mov of the upper half
            has_the_bit |= bool((word >> 5 & 0xFFFF) << 16 & _ARM_FLUSHES)
        elif word >> 10 in (0x32080000 >> 10, 0xB2680000 >> 10):  # orr with FZ
            has_the_bit = True
        elif word & 0x7C000000 == 0x14000000:  # b or bl
            break
    return False


def _arm_flushes(layout: Layout, address: int) -> bool:
    return bool(re.match(_ARM_CONSTRUCTOR, layout.read_at_most(address & ~1, 16)))


# GCC has no crtfastmath.o for the other CPUs.
_DETECTORS: dict[str, Callable[[Layout, int], bool]] = {
    "x86_64": _x86_flushes,
    "i686": _i686_flushes,
    "aarch64": _aarch64_flushes,
    "armv7l": _arm_flushes,
}
