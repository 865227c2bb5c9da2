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
from wheelfix.formats.encodings import Encoding, Finder
from wheelfix.formats.machine_code import Function, MachineCode
from wheelfix.grouping import grouped
from wheelfix.model.binary import Image, Role
from wheelfix.model.cpu_levels import LSE, SSE4, CpuNeed, InstructionSet, names_a_cpu, rank

# How many times as many functions must use the new encoding as use the old one. Among published
# binaries that choose at run time, the most is about 2.
_RATIO = 4
_FEW, _SOME, _MANY = 3, 5, 10  # functions
_STRETCHES, _STRETCHES_NEEDED = 8, 6
_MOST_TRIED, _MOST_DECODED = 16, 200  # places in one stretch, and in all
_MOST_SEARCHED_BYTES = 8 << 20  # nearly all code that is larger tests the CPU somewhere
_LEAD_BYTES, _LONGEST_INSTRUCTION = 96, 15
# Functions and variables by which a binary learns of the CPU from a library or the system.
_ASKS_FOR_THE_CPU = (
    r"(?i)(?<!sched_)(?<!sched_get)cpu|hwcap|simd|avx|processorfeature|sysctl|hardware|_rtld_global"
)
_ASKS_ON_ARM = ("getauxval", "__getauxval", "prctl")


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
    needs = filter(None, (_newest_need(study, code, assumed), image.cpu_need))
    chooses = image.calls_dlopen or names_a_cpu(" ".join(image.linkage.needed))
    return replace(
        image,
        cpu_need=max(needs, key=lambda need: rank(need.level), default=None),
        may_test_cpu=chooses and study.may_dispatch,
    )


def _newest_need(
    study: "_Study", code: MachineCode, assumed: Sequence[InstructionSet]
) -> CpuNeed | None:
    # In code that is built for a newer CPU than the oldest, one instruction may tell how new.
    if code.family == "aarch64":
        if LSE not in assumed and (need := study.replacing(encodings.LSE)):
            return study.sprinkled(encodings.SVE, code.whole(), 1) or need
        return study.sprinkled(encodings.SVE, code.sample, _FEW)
    if need := study.replacing(encodings.AVX):
        newest = study.sprinkled(encodings.AVX512, code.whole(), 1)
        return newest or study.sprinkled(encodings.AVX2, code.sample, 1) or need
    return None if SSE4 in assumed else study.sprinkled(encodings.SSE4, code.sample, _FEW)


def _has(find: Finder, code: bytes) -> bool:
    return next(find(code), None) is not None


class _Study:
    """The samples of one binary's code, and what is known of its means to test the CPU."""

    def __init__(self, code: MachineCode, image: Image) -> None:
        self._code, self._image = code, image

    @cached_property
    def _functions(self) -> list[Function]:
        return self._code.functions_in(self._code.sample)

    @cached_property
    def _exports_kernels(self) -> bool:
        """Whether an exported name such as sum_avx2 leaves the choice of code to the caller."""
        return names_a_cpu("\n".join(islice(self._image.exports, 20_000)))

    @cached_property
    def may_dispatch(self) -> bool:
        """Whether the binary has any means to choose code by the CPU."""
        code, imports = self._code, self._image.import_names
        is_large = code.is_large or code.addresses.size > _MOST_SEARCHED_BYTES
        if is_large or re.search(_ASKS_FOR_THE_CPU, "\n".join(imports)):
            return True
        if code.family == "x86_64":
            asks = any(encodings.has_cpuid(piece.code) for piece in code.whole())
        else:
            is_static = self._image.role is Role.EXECUTABLE and not imports
            asks = is_static or not imports.isdisjoint(_ASKS_ON_ARM)
        return asks or self._exports_kernels

    def replacing(self, encoding: Encoding) -> CpuNeed | None:
        """Return the need for an instruction set that takes the place of older instructions.

        A compiler that may use AVX writes no more SSE, so their shares tell how it was called.
        """
        code = self._code
        if not any(
            _has(encoding.find, each.code) for each in code.sample + code.exported_functions
        ):
            return None
        functions = self._most_functions(encoding) or self._entry_functions(encoding)
        return self._confirmed(encoding, functions, min(_FEW, len(functions)))

    def _most_functions(self, encoding: Encoding) -> list[Function]:
        """Return the sampled functions that use the new encoding, if that is the rule in them."""
        new, old = _users(encoding, self._functions)
        is_the_rule = len(new) >= max(1, _RATIO * old)
        if not is_the_rule and len(new) < max(_SOME, old // 4):
            return []
        ordinary, old = _users(encoding, filter(self._code.makes_calls, self._functions))
        if len(ordinary) >= max(_MANY, _RATIO * old):
            return ordinary
        # The older code may be that of a static runtime, such as Rust's. In a library, it may also
        # be that of kernels between which the caller chooses.
        is_for_all_callers = self._image.role is not Role.LIBRARY or len(ordinary) >= max(
            _MANY, old
        )
        return new if (is_the_rule or is_for_all_callers) and not self.may_dispatch else []

    def _entry_functions(self, encoding: Encoding) -> list[Function]:
        """Return the functions at the binary's interface, if they are built for the new encoding.

        These show the project's own code where a static library is most of the file.
        """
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

    def sprinkled(
        self, encoding: Encoding, windows: Iterable[Function], enough: int
    ) -> CpuNeed | None:
        """Return the need for an instruction set that a compiler uses only where it helps.

        A binary that cannot test the CPU needs it if `enough` places in the windows have it.
        """
        places = [place for window in windows for place in _places(encoding, window)]
        if len(places) < enough:
            return None
        if not self.may_dispatch:
            return self._confirmed(encoding, places, enough)
        if need := self._spread(encoding, places):
            return need
        return self._confirmed(encoding, self._exported_with(encoding), _FEW)

    def _spread(self, encoding: Encoding, places: Iterable[Function]) -> CpuNeed | None:
        """Return the need for an instruction set that ordinary code uses all over the binary.

        The kernels for one CPU come from their own source files, and so lie together.
        """
        ordinary = (p for p in places if self._code.makes_calls(p) and _is_sparse(encoding, p))
        start, size = self._code.addresses.start, self._code.addresses.size
        stretches = grouped(ordinary, lambda place: (place.address - start) * _STRETCHES // size)
        spare, need = len(stretches) - _STRETCHES_NEEDED, None
        for stretch in stretches.values():
            if spare >= 0 and (found := self._confirmed(encoding, stretch[:_MOST_TRIED], 1)):
                need = found
            else:
                spare -= 1
        return need if spare >= 0 else None

    def _confirmed(
        self, encoding: Encoding, functions: Sequence[Function], enough: int
    ) -> CpuNeed | None:
        """Return the need if a decoder finds the instructions in `enough` of these functions."""
        # SSE4's patterns are long enough to be trusted. It is in many healthy packages, and loading
        # the decoder takes longer than checking most of them.
        is_trusted = encoding is encodings.SSE4
        decodes = bool(functions) and not is_trusted and has_decoder()
        for _, code in functions[:_MOST_DECODED]:
            for at in islice(encoding.find(code), 2):
                if not decodes or _starts_an_instruction(self._code.family, code, at):
                    enough -= 1
                    if not enough:
                        example = code[at : at + _LONGEST_INSTRUCTION]
                        return CpuNeed(encoding.instruction_set, example, decodes or is_trusted)
                    break
        return None


def _places(encoding: Encoding, window: Function) -> Iterator[Function]:
    """Yield the code around each likely use of an instruction set. The pieces do not overlap."""
    end = 0
    for at in sorted(encoding.find(window.code)):
        if at >= end:
            start, end = max(end, at - _LEAD_BYTES), at + _LEAD_BYTES
            yield Function(window.address + start, window.code[start:end])


def _is_sparse(encoding: Encoding, place: Function) -> bool:
    return len(list(encoding.find(place.code))) <= _FEW


def _users(encoding: Encoding, functions: Iterable[Function]) -> tuple[list[Function], int]:
    """Return the functions that use only the new encoding, and count those that use the old one.

    One that uses both makes its own test of the CPU.
    """
    new, old = [], 0
    for function in functions:
        if encoding.find_older and _has(encoding.find_older, function.code):
            old += not _has(encoding.find, function.code)
        elif _has(encoding.find, function.code):
            new.append(function)
    return new, old


def _starts_an_instruction(family: str, code: bytes, offset: int) -> bool:
    """Does decoding from a little earlier lead, through valid instructions, to one at `offset`?

    A decoder falls into step with x86 code within a few instructions, and data soon stops it.
    """
    start = max(0, offset - _LEAD_BYTES)
    stretch = code[start : offset + _LONGEST_INSTRUCTION]
    return any(instruction.address == offset for instruction in decode(family, stretch, start))
