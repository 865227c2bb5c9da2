"""Tell which instruction set a binary needs, as opposed to those that it chooses at run time.

One instruction proves nothing, since many libraries hold code for several CPUs and test which they
are on. But a compiler that was given a CPU uses it in every function, and a binary that cannot test
the CPU chooses nothing. docs/cpus.md has the rules and their limits.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import TypeVar

from wheelfix.formats import encodings
from wheelfix.formats.cpu_tests import exports_kernels, may_test_cpu
from wheelfix.formats.decoding import (
    LEAD_BYTES,
    LONGEST_INSTRUCTION,
    has_decoder,
    is_an_instruction,
    offsets_before_leaving,
)
from wheelfix.formats.encodings import Encoding
from wheelfix.formats.machine_code import Function, MachineCode
from wheelfix.grouping import grouped
from wheelfix.model.binary import Image, Role
from wheelfix.model.cpu_levels import LSE, SSE4, CpuNeed, InstructionSet, rank

# How many times as many functions must use the new encoding as use the old one. Among published
# modules that choose at run time, the most is 2. But a library, or a binary that has ifuncs or
# exports both kinds of function, may have any number of kernels for each fallback.
_RATIO, _RATIO_WITH_KERNELS = 3, 10
_FEW, _MANY = 3, 10  # functions
_STRETCHES, _MOST_STRETCHES = 8, 6
_MOST_COUNTED = 1000  # functions
_MOST_PLACES = 256  # in one window
_MOST_DECODED = 16  # functions, for one question

AnyImage = TypeVar("AnyImage", bound=Image)


def with_cpu_need(
    image: AnyImage, code: MachineCode | None, assumed: Sequence[InstructionSet] = ()
) -> AnyImage:
    """Return the image with what its code needs of the CPU, if that is more than its headers say.

    `assumed` has the instruction sets that every CPU of the binary's system has.
    """
    if code is None:
        return image
    need = _Study(code, image).newest_need(assumed)
    if need is None or (image.cpu_need and rank(image.cpu_need.level) > rank(need.level)):
        return image
    return replace(image, cpu_need=need)


class _Study:
    """The samples of one binary's code, and what is known of its means to test the CPU."""

    def __init__(self, code: MachineCode, image: Image) -> None:
        self._code, self._image = code, image

    def newest_need(self, assumed: Sequence[InstructionSet]) -> CpuNeed | None:
        """Return the newest instruction set that the code uses with no test of the CPU."""
        code = self._code
        if code.family == "x86_64":
            common, newest, need = encodings.AVX, encodings.AVX512, self._avx()
            if not need:
                return self._sprinkled(encodings.SSE4, [] if SSE4 in assumed else code.sample, _FEW)
        else:
            common, newest = encodings.LSE, encodings.SVE
            need = self._sprinkled(common, [] if LSE in assumed else code.sample, 2)
        if need:
            # In code that is built for a newer CPU, one instruction may tell how new.
            need = self._sprinkled(newest, code.whole(), 1) or need
        else:
            common, need = newest, self._sprinkled(newest, code.sample, 2)
        return need and need._replace(is_only_in_kernels=self._is_only_in_kernels(common))

    def _is_only_in_kernels(self, encoding: Encoding) -> bool:
        code = self._code
        ordinary, _ = _users(encoding, filter(code.makes_calls, code.functions_in(code.sample)))
        return len(ordinary) < _FEW and not _users(encoding, code.constructors)[0]

    @cached_property
    def _may_dispatch(self) -> bool:
        """Whether the binary has any means to choose code by the CPU."""
        return may_test_cpu(self._code, self._image)

    def _avx(self) -> CpuNeed | None:
        """Return the need for AVX, if there is one.

        A compiler that may use AVX writes no more SSE, so their shares tell how it was called.
        """
        encoding, functions = encodings.AVX, []
        windows = sum(encoding.new.is_in(window.code) for window in self._code.sample)
        if windows and self._is_worth_counting(encoding, windows):
            sampled = self._code.functions_in(self._code.sample)
            if windows > _MANY:  # then a part of the functions tells as much as all
                sampled = sampled[:: len(sampled) // _MOST_COUNTED + 1]
            new, old = _users(encoding, sampled)
            functions = self._nearly_all(new, len(old), len(sampled))
            functions = functions or self._many(encoding, new, old)
        if not functions and (windows or self._code.is_sampled):
            functions = self._exported_with(encoding) or self._called_by_exports(encoding)
        need = self._confirmed(encoding, functions, min(_FEW, len(functions)))
        return need or self._at_load(encoding)

    def _is_worth_counting(self, encoding: Encoding, windows: int) -> bool:
        """Might enough functions use an encoding that this many windows of the sample have?

        This clears most binaries, and is much quicker than a count of their functions.
        """
        assert encoding.old
        if windows >= sum(encoding.old.is_in(window.code) for window in self._code.sample) // 8:
            return True
        return windows > 1 and self._image.role is not Role.LIBRARY and not self._may_dispatch

    def _nearly_all(self, new: list[Function], old: int, total: int) -> list[Function]:
        """Return the functions that use the new encoding, if too few are left to fall back on."""
        if len(new) < max(1, _RATIO * old):
            return []
        if not self._may_dispatch or (not old and len(new) > max(_MANY, total // 2)):
            return new
        ordinary = list(filter(self._code.makes_calls, new))
        return ordinary if not old and len(ordinary) >= _FEW else []

    def _many(self, encoding: Encoding, new: list[Function], old: list[Function]) -> list[Function]:
        """Return the ordinary functions that use the new encoding, if they are not just kernels.

        The others may be those of a static runtime, such as Rust's.
        """
        new = list(filter(self._code.makes_calls, new))
        if len(new) < _FEW:
            return []
        others = sum(map(self._code.makes_calls, old))
        exported, exported_old = _users(encoding, self._code.exported_functions)
        offers_both = len(exported_old) >= _FEW
        is_library = self._image.role is Role.LIBRARY
        has_kernels = offers_both or is_library or self._code.has_ifuncs
        ratio = _RATIO_WITH_KERNELS if has_kernels else _RATIO
        if len(new) >= max(_MANY, ratio * others):
            return new
        # Only a library's callers could choose for it.
        if not (offers_both and is_library) and not self._may_dispatch:
            return new
        is_at_the_front = exported and not exported_old and not exports_kernels(self._image)
        return new if len(new) >= max(_MANY, others) and is_at_the_front else []

    def _exported_with(self, encoding: Encoding) -> list[Function]:
        """Return the exported functions that use an instruction set, if most of them do.

        They show the project's own code where a static library is most of the file.
        """
        exported = self._code.exported_functions
        new, old = _users(encoding, exported)
        # Up to half may be kernels, beside their fallbacks.
        if 2 * len(new) <= len(exported) or len(new) < 8 * len(old):
            return []
        # What a module exports beside its init function may be a static library's kernels.
        is_enough = (
            len(new) >= _FEW and self._image.role is Role.LIBRARY
        ) or not self._may_dispatch
        return new if is_enough and not exports_kernels(self._image) else []

    def _called_by_exports(self, encoding: Encoding) -> list[Function]:
        """Return the functions near the exported ones that use the new encoding, if most do."""
        new, old = _users(encoding, self._code.exported_functions)
        if len(old) > len(new):
            return []
        ratio = 1 if new and not old else _RATIO
        new, old = _users(encoding, self._code.exported_and_called)
        return new if len(new) >= max(1, ratio * len(old)) and not self._may_dispatch else []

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
            for at in offsets_before_leaving(self._code.family, code):
                if at in likely:
                    return CpuNeed(encoding.instruction_set, code[at : at + LONGEST_INSTRUCTION])
        return None

    def _sprinkled(
        self, encoding: Encoding, windows: Iterable[Function], enough: int
    ) -> CpuNeed | None:
        """Return the need for an instruction set that a compiler uses only where it helps.

        A binary that cannot test the CPU needs it if `enough` stretches of its code have it.
        """
        if not (stretches := self._stretches_with(encoding, windows)):
            return None
        is_incidental = partial(self._is_incidental, encoding)
        ordinary = [filter(is_incidental, stretch) for stretch in stretches]
        if need := self._spread(encoding, ordinary, _MOST_STRETCHES):
            return need
        if encoding is encodings.SSE4 and self._code.is_sampled:
            return None  # a search of all the code for a cpuid is too slow for the sake of a note
        if len(stretches) >= enough and not self._may_dispatch:
            need = self._spread(encoding, stretches, enough)
        exported = [] if need else self._exported_with(encoding)
        need = need or self._confirmed(encoding, exported, min(_FEW, len(exported)))
        return need if encoding is encodings.SSE4 else need or self._at_load(encoding)

    def _stretches_with(
        self, encoding: Encoding, windows: Iterable[Function]
    ) -> list[list[Function]]:
        """Return the places that seem to use an instruction set, for each eighth of the code."""
        places: list[Function] = []
        for window in windows:
            if self._image.format == "pe" and encoding.guard and encoding.guard.is_in(window.code):
                return []  # the compiler tests for the set, so it was not told to assume it
            places += _users(encoding, _places(encoding, window))[0]
        start, size = self._code.addresses.start, self._code.addresses.size
        return list(grouped(places, lambda p: (p.address - start) * _STRETCHES // size).values())

    def _is_incidental(self, encoding: Encoding, place: Function) -> bool:
        """Is an instruction set used in passing here, as compilers use it, and not in a kernel?"""
        if encoding.wide and not encoding.wide.is_in(place.code):
            return True
        return self._code.makes_calls(place) and len(list(encoding.new.offsets(place.code))) <= _FEW

    def _spread(
        self, encoding: Encoding, stretches: Sequence[Iterable[Function]], enough: int
    ) -> CpuNeed | None:
        """Return the need for an instruction set that is in `enough` of the eighths of the code.

        The kernels for one CPU come from their own source files, and so lie together.
        """
        for done, stretch in enumerate(stretches):
            if len(stretches) - done < enough:
                break
            need = self._confirmed(encoding, stretch, 1)
            if need and not (enough := enough - 1):
                return need
        return None

    def _confirmed(
        self, encoding: Encoding, functions: Iterable[Function], enough: int
    ) -> CpuNeed | None:
        """Return the need if a decoder finds the instructions in `enough` of these functions."""
        # SSE4's patterns are long enough to be trusted. It is in many healthy packages, and loading
        # the decoder takes longer than checking most of them.
        is_trusted = encoding is encodings.SSE4
        decodes, family = not is_trusted and has_decoder(), self._code.family
        for _, code in islice(functions, _MOST_DECODED):
            likely = islice(encoding.new.offsets(code), _FEW)
            real = (at for at in likely if not decodes or is_an_instruction(family, code, at))
            if (at := next(real, None)) is not None and not (enough := enough - 1):
                example = code[at : at + LONGEST_INSTRUCTION]
                return CpuNeed(encoding.instruction_set, example, decodes or is_trusted)
        return None


def _places(encoding: Encoding, window: Function) -> Iterator[Function]:
    """Yield the code around likely uses of an instruction set. The pieces do not overlap."""
    end = 0
    offsets = sorted(encoding.new.offsets(window.code))
    for at in offsets[:: len(offsets) // _MOST_PLACES + 1]:
        if at >= end:
            start, end = max(end, at - LEAD_BYTES), at + LEAD_BYTES
            yield Function(window.address + start, window.code[start:end])


def _users(
    encoding: Encoding, functions: Iterable[Function]
) -> tuple[list[Function], list[Function]]:
    """Return the functions that use only the new encoding, and those that use only the old one.

    One that uses both makes its own test of the CPU, as does one with a guard.
    """
    new, old = [], []
    for function in functions:
        is_old = bool(encoding.old and encoding.old.is_in(function.code))
        if encoding.new.is_in(function.code):
            if not is_old and not (encoding.guard and encoding.guard.is_in(function.code)):
                new.append(function)
        elif is_old:
            old.append(function)
    return new, old
