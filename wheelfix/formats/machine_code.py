"""A binary's main section of code, and samples of its functions.

Functions are told apart by their last instructions, and not by a table. So this works for a
stripped file, for one with no unwind tables, and for the leaf functions that Windows does not list.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from wheelfix.formats.spans import Span
from wheelfix.host.source import CHUNK_BYTES, Source, round_up, search
from wheelfix.model.cpu_levels import FAMILIES

# A larger file is streamed from its archive, where each seek inflates megabytes.
_LARGE_FILE_BYTES = 48 << 20
_FEW_BLOCKS_BYTES = 2 << 20
_SAMPLE_BYTES, _WINDOWS = 256 << 10, 64
_FEWEST_BLOCKS = 4
_MOST_EXPORTS, _MOST_CALLED = 48, 128
_LONGEST_FUNCTION = 2048  # as far as an exported function, or one that it calls, is read

_PADDING = rb"[\xcc\x90]|\x66[\x90\x0f\x2e\x66]|\x0f\x1f"
_PROLOGUE = rb"[\x53\x55]|\xf3\x0f\x1e|\x41[\x54-\x57]|\x48\x83\xec"
_X86_END = rb"(?s)\xc3(?=%b|%b)|\xe9...[\x00\xff](?=%b)" % (_PADDING, _PROLOGUE, _PADDING)
# A short jump ends many functions, but is too often in the middle of one to end an exported one.
_X86_BREAK = _X86_END + rb"|\xeb[\x80-\xff](?=%b)" % _PADDING
_X86_CALL = rb"(?s)(?:\xe8|\xff\x15)...[\x00-\x07\xf8-\xff]"
_X86_BRANCH = rb"(?s)[\xe8\xe9](...[\x00\xff])"
_ARM_END = rb"\xc0\x03\x5f\xd6"
_ARM_CALL = rb"[\x94\x97]"  # the top byte of bl


class Function(NamedTuple):
    """The code of a function, or of a part of one."""

    address: int
    code: bytes


def sampled_blocks(file_size: int) -> range:
    """Return the indexes of the 1 MB blocks from which a large file's code is sampled."""
    stride = 4 * -(-file_size // (128 * CHUNK_BYTES))
    return range(0, -(-file_size // CHUNK_BYTES), stride)


def largest_code(
    arch: str,
    source: Source,
    parts: Iterable[tuple[int, int, int]],
    exported: Callable[[], Sequence[int]],
    constructors: Sequence[int] = (),
    has_ifuncs: bool = False,
) -> "MachineCode | None":
    """Return the largest of a file's parts of code, each given as (size, offset, address).

    Return None if there is none, or wheelfix knows no levels of the CPU.
    """
    whole = [
        (size, at, address) for size, at, address in parts if size and at + size <= source.size
    ]
    if arch not in FAMILIES or not whole:
        return None
    size, offset, address = max(whole)
    return MachineCode(
        FAMILIES[arch],
        source,
        Span.sized(offset, size),
        address,
        exported,
        constructors,
        has_ifuncs,
    )


class MachineCode:
    """The main section of a binary's code for x86-64 or aarch64, such as .text."""

    def __init__(
        self,
        family: str,
        source: Source,
        offsets: Span,
        address: int,
        exported: Callable[[], Sequence[int]],
        constructors: Sequence[int],
        has_ifuncs: bool,
    ) -> None:
        """`offsets` is the section's place in `source`, and `address` its place in memory.

        `exported` returns the addresses of the binary's exported symbols, and `constructors` has
        those of the functions that run when it is loaded. `has_ifuncs` says that the loader chooses
        some of its functions.
        """
        self.family, self._source, self._offsets = family, source, offsets
        self.addresses = Span.sized(address, offsets.size)
        self._exported, self._constructors = exported, constructors
        self.is_sampled = offsets.size > _SAMPLE_BYTES
        self.is_large = source.size > _LARGE_FILE_BYTES and offsets.size > _FEW_BLOCKS_BYTES
        self.has_ifuncs = has_ifuncs

    def _read(self, address: int, size: int) -> Function:
        offset = self._offsets.start + address - self.addresses.start
        return Function(address, self._source.read(offset, min(size, self._offsets.end - offset)))

    def file_has(self, pattern: bytes) -> bool:
        """Does the pattern match anywhere in the file? A large file is not searched."""
        size = self._source.size if self._source.size <= _LARGE_FILE_BYTES else 0
        return next(search(self._source, 0, size, re.compile(pattern)), None) is not None

    def whole(self) -> Iterator[Function]:
        """Yield all the code in pieces of 1 MB. Of a large file, yield only the sample."""
        if self.is_large:
            return iter(self.sample)
        return (self._read(at, CHUNK_BYTES) for at in range(*self.addresses, CHUNK_BYTES))

    @cached_property
    def sample(self) -> list[Function]:
        """Evenly spaced windows on the code, which have about 256 kB in all."""
        size = self._offsets.size
        if not self.is_sampled:
            return [self._read(self.addresses.start, size)]
        windows, regions = [], self._regions()
        for start, end in regions:
            step = round_up((end - start) * len(regions) // _WINDOWS + 1, 16)
            for at in range(start, end, step):
                address = self.addresses.start + at - self._offsets.start
                windows.append(self._read(address, min(_SAMPLE_BYTES // _WINDOWS, end - at)))
        return windows

    def _regions(self) -> list[Span]:
        """Return the ranges to sample: all the code, or a few blocks of a large file."""
        if not self.is_large:
            return [self._offsets]
        blocks = (
            Span.sized(n * CHUNK_BYTES, CHUNK_BYTES) for n in sampled_blocks(self._source.size)
        )
        inside = list(filter(self._offsets.covers, blocks))
        return inside if len(inside) >= _FEWEST_BLOCKS else [self._offsets]

    def functions_in(self, windows: Sequence[Function]) -> list[Function]:
        """Split windows on the code into functions."""
        functions, end = [], re.compile(_X86_BREAK if self.family == "x86_64" else _ARM_END)
        for address, code in windows:
            start = 0
            for stop in (*(match.end() for match in end.finditer(code)), len(code)):
                functions.append(Function(address + start, code[start:stop]))
                start = stop
        return functions

    def _function_at(self, address: int) -> Function:
        code = self._read(address, _LONGEST_FUNCTION).code
        end = re.search(_X86_END if self.family == "x86_64" else _ARM_END, code)
        return Function(address, code[: end.end()] if end else code)

    @cached_property
    def constructors(self) -> list[Function]:
        """The functions that run when the binary is loaded."""
        return [self._function_at(at) for at in self._constructors if self.addresses.holds(at)]

    @cached_property
    def exported_functions(self) -> list[Function]:
        """Up to 48 of the exported functions, evenly chosen. There are none for a large file."""
        if self.is_large:
            return []
        addresses = sorted(self._exported())
        start, end = (bisect_left(addresses, limit) for limit in self.addresses)
        chosen = addresses[start : end : (end - start) // _MOST_EXPORTS + 1]
        return list(map(self._function_at, dict.fromkeys(chosen)))

    @cached_property
    def exported_and_called(self) -> list[Function]:
        """The `exported_functions`, and the nearest of those that x86 code calls directly."""
        functions = list(self.exported_functions)
        seen = {function.address for function in functions}
        for function in functions:
            own = Span.sized(function.address, len(function.code))
            for target in _branch_targets(function):
                if len(functions) >= _MOST_CALLED:
                    return functions
                if target not in seen and self.addresses.holds(target) and not own.holds(target):
                    seen.add(target)
                    functions.append(self._function_at(target))
        return functions

    def makes_calls(self, function: Function) -> bool:
        """Does the function call another? The kernels that a CPU test selects seldom do."""
        if self.family == "x86_64":
            return bool(re.search(_X86_CALL, function.code))
        return bool(re.search(_ARM_CALL, function.code[3::4]))


def _branch_targets(function: Function) -> Iterator[int]:
    for match in re.finditer(_X86_BRANCH, function.code):
        yield function.address + match.end() + int.from_bytes(match[1], "little", signed=True)
