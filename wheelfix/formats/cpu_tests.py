"""Tell whether a binary has any means to test the CPU, and so to choose its code at run time."""

import re
from itertools import islice

from wheelfix.formats import encodings
from wheelfix.formats.machine_code import MachineCode
from wheelfix.model.binary import Image, Role
from wheelfix.model.cpu_levels import names_a_cpu

_MOST_NAMES = 500
_MOST_SEARCHED_BYTES = 8 << 20  # nearly all code that is larger tests the CPU somewhere
# Parts of the names by which a binary learns of the CPU from a library or the system.
_ASKS = ("cpu", "hwcap", "simd", "avx", "processorfeature", "sysctl", "hardwaresupport")
_COUNTS_CPUS = r"sched_(?:get)?cpu"
_ASKS_ON_ARM = ("getauxval", "__getauxval")
_FLAGS_ON_ARM = rb"(?<=[\0 ])(?:sve2?|atomics)[\0 ]"  # as /proc/cpuinfo spells them
_CPUID = rb"(?s)\x0f\xa2(?!.?\0|.?\xff\xff)"  # but not in the distance of a jump
_XGETBV = b"\x0f\x01\xd0"
_RDRAND = (
    rb"(?s)\x0f\xc7[\xf0-\xf7].{0,12}(?:[\x72\x73]|\x0f[\x42\x92])"  # and the test of its result
)
_CPUID_LEAF = (
    rb"(?s)\xb8[\x00-\x24]\0\0[\0\x40\x80]|[\x31\x33][\xc0\xc9]|[\x89\x8b][\x44\x45\xc0-\xf8]"
)


def may_test_cpu(code: MachineCode, image: Image) -> bool:
    """Can the binary test the CPU, or does it leave that to its callers? True if in doubt."""
    if code.has_ifuncs or code.is_large or code.addresses.size > _MOST_SEARCHED_BYTES:
        return True
    imports = re.sub(_COUNTS_CPUS, "", "\n".join(image.import_names)).lower()
    if any(word in imports for word in _ASKS) or exports_kernels(image):
        return True
    return _has_cpuid(code) if code.family == "x86_64" else _asks_on_arm(code, image)


def exports_kernels(image: Image) -> bool:
    """Does an exported name, such as sum_avx2, leave the choice of code to the caller?"""
    names = islice(image.exports, _MOST_NAMES)
    return names_a_cpu("\n".join(name for name in names if "PyInit_" not in name))


def _has_cpuid(code: MachineCode) -> bool:
    """Is there a cpuid, other than that with which a C++ runtime looks for rdrand?

    A proper test for AVX also has xgetbv, which that one lacks.
    """
    pieces = [piece for _, piece in code.whole()]
    leads = (p[max(0, m.start() - 32) : m.start()] for p in pieces for m in re.finditer(_CPUID, p))
    if not any(re.search(_CPUID_LEAF, lead) for lead in leads):
        return False
    return any(_XGETBV in p for p in pieces) or not any(re.search(_RDRAND, p) for p in pieces)


def _asks_on_arm(code: MachineCode, image: Image) -> bool:
    imports = image.import_names
    is_static = image.role is Role.EXECUTABLE and not imports
    if is_static or not imports.isdisjoint(_ASKS_ON_ARM) or code.file_has(b"/proc/self/auxv"):
        return True
    if code.file_has(b"/proc/cpuinfo") and code.file_has(_FLAGS_ON_ARM):
        return True
    finders = [encodings.READS_CPU_ID]
    if "prctl" in imports:
        finders.append(encodings.ASKS_VECTOR_LENGTH)
    return any(finder.is_in(piece) for _, piece in code.whole() for finder in finders)
