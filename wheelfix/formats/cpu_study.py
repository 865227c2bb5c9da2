"""Tell which instruction set a binary needs, as opposed to those that it chooses at run time.

One instruction proves nothing, since many libraries hold code for several CPUs and test which they
are on. But a compiler that was given a CPU uses it in every function, and a binary that cannot test
the CPU chooses nothing. docs/cpus.md has the rules and their limits.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

from wheelfix.formats import encodings
from wheelfix.formats.avx_share import functions_built_for_avx
from wheelfix.formats.decoding import (
    LEAD_BYTES,
    LONGEST_INSTRUCTION,
    has_decoder,
    is_an_instruction,
    offsets_before_leaving,
)
from wheelfix.formats.encodings import Encoding
from wheelfix.formats.machine_code import Function, MachineCode
from wheelfix.formats.usage import FEW, Usage, users_of
from wheelfix.grouping import grouped
from wheelfix.model.binary import Image, Role
from wheelfix.model.cpu_levels import LSE, SSE4, CpuNeed, InstructionSet

_STRETCHES, _MOST_STRETCHES = 8, 6
_MOST_PLACES = 256  # in one window
_MOST_DECODED = 16  # functions, for one question


class Study:
    """Finds one binary's newest need, and has the decoder confirm it."""

    def __init__(self, code: MachineCode, image: Image) -> None:
        self._code, self._image, self._usage = code, image, Usage(code, image)

    def newest_need(self, assumed: Sequence[InstructionSet]) -> CpuNeed | None:
        """Return the newest instruction set that the code uses with no test of the CPU."""
        code = self._code
        if code.family == "x86_64":
            common, newest, need = encodings.AVX, encodings.AVX512, self._avx()
            if not need:
                return self._sprinkled(encodings.SSE4, [] if SSE4 in assumed else code.sample, FEW)
        else:
            common, newest = encodings.LSE, encodings.SVE
            need = self._sprinkled(common, [] if LSE in assumed else code.sample, 2)
        if need:
            # In code that is built for a newer CPU, one instruction may tell how new.
            need = self._sprinkled(newest, code.whole(), 1) or need
        else:
            # Some projects have SVE kernels in each source file, and so all over the binary.
            common, need = newest, self._sprinkled(newest, code.sample, 2, may_be_spread=True)
        return need and need._replace(is_only_in_kernels=self._is_only_in_kernels(common))

    def _is_only_in_kernels(self, encoding: Encoding) -> bool:
        code = self._code
        ordinary, _ = users_of(encoding, filter(code.makes_calls, code.functions_in(code.sample)))
        return len(ordinary) < FEW and not users_of(encoding, code.constructors)[0]

    def _avx(self) -> CpuNeed | None:
        functions = functions_built_for_avx(self._usage)
        need = self._confirmed(encodings.AVX, functions, min(FEW, len(functions)))
        return need or self._at_load(encodings.AVX)

    def _at_load(self, encoding: Encoding) -> CpuNeed | None:
        """Return the need for an instruction set that a function which runs at load is built for.

        That is a constructor or, if a module exports nothing else, its init function.
        """
        functions = self._code.constructors
        if self._image.role is Role.EXTENSION and len(self._code.exported_functions) == 1:
            functions = functions + self._code.exported_functions
        users, _ = users_of(encoding, functions)
        if not users or not has_decoder():
            return None
        for _, code in users[:_MOST_DECODED]:
            likely = set(encoding.new.offsets(code))
            for at in offsets_before_leaving(self._code.family, code):
                if at in likely:
                    return CpuNeed(encoding.instruction_set, code[at : at + LONGEST_INSTRUCTION])
        return None

    def _sprinkled(
        self,
        encoding: Encoding,
        windows: Iterable[Function],
        enough: int,
        *,
        may_be_spread: bool = False,
    ) -> CpuNeed | None:
        """Return the need for an instruction set that a compiler uses only where it helps.

        A binary that cannot test the CPU needs it if `enough` stretches of its code have it. One
        that can needs it if most do, unless its kernels `may_be_spread` as widely.
        """
        if not (stretches := self._stretches_with(encoding, windows)):
            return None
        is_incidental = partial(self._is_incidental, encoding)
        ordinary = [filter(is_incidental, stretch) for stretch in stretches]
        if need := self._spread(encoding, [] if may_be_spread else ordinary, _MOST_STRETCHES):
            return need
        if encoding is encodings.SSE4 and self._code.is_sampled:
            return None  # a search of all the code for a cpuid is too slow for the sake of a note
        if len(stretches) >= enough and not self._usage.may_dispatch:
            need = self._spread(encoding, stretches, enough)
        exported = [] if need else self._usage.exported_with(encoding)
        need = need or self._confirmed(encoding, exported, min(FEW, len(exported)))
        return need if encoding is encodings.SSE4 else need or self._at_load(encoding)

    def _stretches_with(
        self, encoding: Encoding, windows: Iterable[Function]
    ) -> list[list[Function]]:
        """Return the places that seem to use an instruction set, for each eighth of the code."""
        places: list[Function] = []
        for window in windows:
            if self._image.format == "pe" and encoding.guard and encoding.guard.is_in(window.code):
                return []  # the compiler tests for the set, so it was not told to assume it
            places += users_of(encoding, _places(encoding, window))[0]
        start, size = self._code.addresses.start, self._code.addresses.size
        return list(grouped(places, lambda p: (p.address - start) * _STRETCHES // size).values())

    def _is_incidental(self, encoding: Encoding, place: Function) -> bool:
        """Is an instruction set used in passing here, as compilers use it, and not in a kernel?"""
        if encoding.wide and not encoding.wide.is_in(place.code):
            return True
        return self._code.makes_calls(place) and len(list(encoding.new.offsets(place.code))) <= FEW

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
            likely = islice(encoding.new.offsets(code), FEW)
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
