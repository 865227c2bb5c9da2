"""Tell which instruction set a binary needs, as opposed to those that it chooses at run time.

One instruction proves nothing, since many libraries hold code for several CPUs and test which they
are on. But a compiler that was given a CPU uses it in every function, and a binary that cannot test
the CPU chooses nothing. docs/cpus.md has the rules and their limits.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TypeVar

from wheelfix.formats import encodings
from wheelfix.formats.decoding import decode, has_decoder
from wheelfix.formats.encodings import Encoding
from wheelfix.formats.machine_code import Function, MachineCode
from wheelfix.grouping import grouped
from wheelfix.model.binary import Image, Role
from wheelfix.model.cpu_levels import LSE, SSE4, CpuNeed, InstructionSet, names_a_cpu, rank

# How many times as many functions must use the new encoding as use the old one. Among published
# binaries that choose at run time, the most is 2.5.
_RATIO = 4
_FEW, _SOME, _MANY = 3, 5, 10  # functions
_STRETCHES, _MOST_STRETCHES = 8, 6
_MOST_DECODED = 16  # functions, for one question
_MOST_NAMES = 500
_MOST_SEARCHED_BYTES = 8 << 20  # nearly all code that is larger tests the CPU somewhere
_LEAD_BYTES, _LONGEST_INSTRUCTION = 96, 15
_LEAVES = ("ret", "jmp", "ud2", "int3", "hlt", "b", "br", "brk")
# Functions and variables by which a binary learns of the CPU from a library or the system.
_ASKS = ("cpu", "hwcap", "simd", "avx", "processorfeature", "sysctl", "hardware", "_rtld_global")
_ASKS_OF_THE_SCHEDULER = r"sched_(?:get)?cpu"
_ASKS_ON_ARM = ("getauxval", "__getauxval")

AnyImage = TypeVar("AnyImage", bound=Image)


def with_cpu_need(
    image: AnyImage, code: MachineCode | None, assumed: Sequence[InstructionSet] = ()
) -> AnyImage:
    """Return the image with what its code needs of the CPU, if that is more than its headers say.

    `assumed` has the instruction sets that every CPU of the binary's system has.
    """
    if code is None:
        return image
    study = _Study(code, image)
    needs = filter(None, (study.newest_need(assumed), image.cpu_need))
    chooses = image.calls_dlopen or names_a_cpu(" ".join(image.linkage.needed))
    return replace(
        image,
        cpu_need=max(needs, key=lambda need: rank(need.level), default=None),
        may_test_cpu=chooses and study.may_dispatch,
    )


class _Study:
    """The samples of one binary's code, and what is known of its means to test the CPU."""

    def __init__(self, code: MachineCode, image: Image) -> None:
        self._code, self._image = code, image

    def newest_need(self, assumed: Sequence[InstructionSet]) -> CpuNeed | None:
        """Return the newest instruction set that the code uses with no test of the CPU."""
        code = self._code
        # In code that is built for a newer CPU than the oldest, one instruction may tell how new.
        if code.family == "aarch64":
            if LSE not in assumed and (need := self._replacing(encodings.LSE)):
                return self._sprinkled(encodings.SVE, code.whole(), 1) or need
            return self._sprinkled(encodings.SVE, code.sample, _FEW)
        if need := self._replacing(encodings.AVX):
            return self._sprinkled(encodings.AVX512, code.whole(), 1) or need
        return None if SSE4 in assumed else self._sprinkled(encodings.SSE4, code.sample, _FEW)

    @cached_property
    def may_dispatch(self) -> bool:
        """Whether the binary has any means to choose code by the CPU."""
        code, imports = self._code, self._image.import_names
        is_large = code.is_large or code.addresses.size > _MOST_SEARCHED_BYTES
        names = re.sub(_ASKS_OF_THE_SCHEDULER, "", "\n".join(imports)).lower()
        if is_large or any(word in names for word in _ASKS):
            return True
        if code.family == "x86_64":
            asks = any(encodings.has_cpuid(piece.code) for piece in code.whole())
        else:
            is_static = self._image.role is Role.EXECUTABLE and not imports
            asks = is_static or not imports.isdisjoint(_ASKS_ON_ARM)
        return asks or self._exports_kernels

    @cached_property
    def _exports_kernels(self) -> bool:
        """Whether an exported name such as sum_avx2 leaves the choice of code to the caller."""
        names = islice(self._image.exports, _MOST_NAMES)
        return names_a_cpu("\n".join(name for name in names if "PyInit_" not in name))

    def _replacing(self, encoding: Encoding) -> CpuNeed | None:
        """Return the need for an instruction set that takes the place of older instructions.

        A compiler that may use AVX writes no more SSE, so their shares tell how it was called.
        """
        code, functions = self._code, []
        assert encoding.old
        # Most binaries are cleared by a count of windows, which is quicker than one of functions.
        with_new = sum(encoding.new.is_in(window.code) for window in code.sample)
        if with_new and with_new >= sum(encoding.old.is_in(w.code) for w in code.sample) // 8:
            functions = self._most_functions(encoding)
        if not functions and (with_new or code.is_sampled):
            functions = self._entry_functions(encoding)
        need = self._confirmed(encoding, functions, min(_FEW, len(functions)))
        return need or self._at_load(encoding)

    def _most_functions(self, encoding: Encoding) -> list[Function]:
        """Return the sampled functions that use the new encoding, if that is the rule in them."""
        functions = self._code.functions_in(self._code.sample)
        new, old = _users(encoding, functions)
        is_the_rule = len(new) >= max(1, _RATIO * old)
        if not is_the_rule and len(new) < max(_SOME, old // _RATIO):
            return []
        ordinary, old = _users(encoding, filter(self._code.makes_calls, functions))
        if len(ordinary) >= max(_MANY, _RATIO * old):
            return ordinary
        # The older code may be that of a static runtime, such as Rust's. In a library, it may also
        # be that of kernels between which the caller chooses.
        is_most = len(ordinary) >= max(_MANY, old)
        if not self.may_dispatch:
            return new if is_the_rule or is_most or self._image.role is not Role.LIBRARY else []
        near, old = _users(encoding, self._code.exported_and_called if is_most else ())
        return near if len(near) >= max(_MANY, old) and not self._exports_kernels else []

    def _entry_functions(self, encoding: Encoding) -> list[Function]:
        """Return the functions at the binary's interface, if they are built for the new encoding.

        These show the project's own code where a static library is most of the file.
        """
        new, old = _users(encoding, self._code.exported_functions)
        if old > len(new):
            return []
        new, old = _users(encoding, self._code.exported_and_called)
        if len(new) < max(1, _RATIO * old):
            return []
        # An exported function may test the CPU before it calls another.
        return self._exported_with(encoding) if self.may_dispatch else new

    def _exported_with(self, encoding: Encoding) -> list[Function]:
        """Return the exported functions that use an instruction set, if a fair share of them do."""
        exported = self._code.exported_functions
        new, old = _users(encoding, exported)
        is_common = len(new) >= max(_FEW, 2 * _RATIO * old, len(exported) // 4)
        return new if is_common and not self._exports_kernels else []

    def _at_load(self, encoding: Encoding) -> CpuNeed | None:
        """Return the need for an instruction set that a function which runs at load is built for.

        That is a constructor or, if a module exports nothing else, its init function.
        """
        functions = self._code.constructors
        if self._image.role is Role.EXTENSION and len(self._code.exported_functions) == 1:
            functions = functions + self._code.exported_functions
        users, _ = _users(encoding, functions)
        if not users or not has_decoder():
            return None
        for _, code in users[:_MOST_DECODED]:
            likely = set(encoding.new.offsets(code))
            for at, _, mnemonic, _ in decode(self._code.family, code, 0):
                if at in likely:
                    return CpuNeed(encoding.instruction_set, code[at : at + _LONGEST_INSTRUCTION])
                if mnemonic in _LEAVES:
                    break
        return None

    def _sprinkled(
        self, encoding: Encoding, windows: Iterable[Function], enough: int
    ) -> CpuNeed | None:
        """Return the need for an instruction set that a compiler uses only where it helps.

        A binary that cannot test the CPU needs it if `enough` stretches of its code have it.
        """
        places = [place for window in windows for place in _places(encoding, window)]
        if len(places) < enough:
            return None
        if not self.may_dispatch:
            need = self._spread(encoding, places, enough)
        else:
            ordinary = (place for place in places if self._is_incidental(encoding, place))
            need = self._spread(encoding, ordinary, _MOST_STRETCHES)
        need = need or self._confirmed(encoding, self._exported_with(encoding), _FEW)
        return need or self._at_load(encoding)

    def _is_incidental(self, encoding: Encoding, place: Function) -> bool:
        """Is an instruction set used in passing here, as compilers use it, and not in a kernel?"""
        if encoding.wide and not encoding.wide.is_in(place.code):
            return True
        return self._code.makes_calls(place) and len(list(encoding.new.offsets(place.code))) <= _FEW

    def _spread(
        self, encoding: Encoding, places: Iterable[Function], enough: int
    ) -> CpuNeed | None:
        """Return the need for an instruction set that is in `enough` eighths of the code.

        The kernels for one CPU come from their own source files, and so lie together.
        """
        start, size = self._code.addresses.start, self._code.addresses.size
        stretches = grouped(places, lambda place: (place.address - start) * _STRETCHES // size)
        for done, stretch in enumerate(stretches.values()):
            if len(stretches) - done < enough:
                break
            need = self._confirmed(encoding, stretch, 1)
            if need and not (enough := enough - 1):
                return need
        return None

    def _confirmed(
        self, encoding: Encoding, functions: Sequence[Function], enough: int
    ) -> CpuNeed | None:
        """Return the need if a decoder finds the instructions in `enough` of these functions."""
        # SSE4's patterns are long enough to be trusted. It is in many healthy packages, and loading
        # the decoder takes longer than checking most of them.
        is_trusted = encoding is encodings.SSE4
        decodes = bool(functions) and not is_trusted and has_decoder()
        for _, code in functions[:_MOST_DECODED]:
            likely = islice(encoding.new.offsets(code), _FEW)
            real = (at for at in likely if not decodes or self._is_an_instruction(code, at))
            if (at := next(real, None)) is not None and not (enough := enough - 1):
                example = code[at : at + _LONGEST_INSTRUCTION]
                return CpuNeed(encoding.instruction_set, example, decodes or is_trusted)
        return None

    def _is_an_instruction(self, code: bytes, offset: int) -> bool:
        """Does decoding from a little earlier lead, through valid instructions, to one at `offset`?

        A decoder falls into step with x86 code within a few instructions, and data soon stops it.
        """
        start = max(0, offset - _LEAD_BYTES)
        instructions = decode(self._code.family, code[start : offset + _LONGEST_INSTRUCTION], start)
        return any(instruction.address == offset for instruction in instructions)


def _places(encoding: Encoding, window: Function) -> Iterator[Function]:
    """Yield the code around each likely use of an instruction set. The pieces do not overlap."""
    end = 0
    for at in sorted(encoding.new.offsets(window.code)):
        if at >= end:
            start, end = max(end, at - _LEAD_BYTES), at + _LEAD_BYTES
            yield Function(window.address + start, window.code[start:end])


def _users(encoding: Encoding, functions: Iterable[Function]) -> tuple[list[Function], int]:
    """Return the functions that use only the new encoding, and count those that use the old one.

    One that uses both makes its own test of the CPU.
    """
    new, old = [], 0
    for function in functions:
        if encoding.old and encoding.old.is_in(function.code):
            old += not encoding.new.is_in(function.code)
        elif encoding.new.is_in(function.code):
            new.append(function)
    return new, old
