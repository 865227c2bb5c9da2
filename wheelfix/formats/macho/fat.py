"""Write fat files, and join files for different CPUs into one, as `lipo -create` does."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from wheelfix.errors import DamagedBinaryError, UsageError
from wheelfix.formats.macho.archive import archive_cpu
from wheelfix.formats.macho.slices import (
    FAT64_MAGIC,
    FAT_ENTRIES,
    FAT_MAGIC,
    Cpu,
    Slice,
    read_slices,
)
from wheelfix.host.source import Source, chunks, open_source, round_up


class OutputSlice(NamedTuple):
    """A Mach-O slice that is yet to be written, with its bytes as a stream."""

    cpu: Cpu
    align_shift: int
    size: int
    content: Iterable[bytes]


def copy_of(part: Slice) -> OutputSlice:
    """Prepare to write an existing slice unchanged."""
    return OutputSlice(part.cpu, part.align_shift, part.size, chunks(part, 0, part.size))


def write_fat(parts: Sequence[OutputSlice], output: BinaryIO, magic: bytes = FAT_MAGIC) -> None:
    """Write these slices as a fat file, with the 64-bit header if they reach past 4 GiB."""
    offsets = _offsets(parts, magic)
    if offsets[-1] + parts[-1].size >= 1 << 32:
        magic = FAT64_MAGIC
        offsets = _offsets(parts, magic)
    output.write(magic + struct.pack(">I", len(parts)))
    for part, offset in zip(parts, offsets, strict=True):
        output.write(FAT_ENTRIES[magic].pack(*part.cpu, offset, part.size, part.align_shift))
    for part, offset in zip(parts, offsets, strict=True):
        output.write(bytes(offset - output.tell()))
        output.writelines(part.content)


def slice_archs(path: Path) -> tuple[str, ...]:
    """Return the architectures of a Mach-O file or static archive, or () for any other file."""
    with open_source(path) as source, labelled_errors(path.name):
        return tuple(part.cpu.arch for part in _joinable_slices(source))


def join_slices(sources: Sequence[Path], target: Path, from_last: str = "") -> None:
    """Write a fat file with every architecture in `sources`, each from the first that has it.

    The architecture named by `from_last` comes from the last that has it.
    """
    require_distinct(sources, target)
    with ExitStack() as stack:
        chosen: dict[str, Slice] = {}
        for path in sources:
            with labelled_errors(path.name):
                slices = _joinable_slices(stack.enter_context(open_source(path)))
            if not slices:
                raise UsageError(f"{path.name} is neither Mach-O nor an archive of Mach-O objects")
            for part in slices:
                if part.cpu.arch not in chosen or part.cpu.arch == from_last:
                    chosen[part.cpu.arch] = part
        # As in lipo, the smallest alignment comes first, which needs the least padding.
        ordered = sorted(chosen.values(), key=lambda part: (part.align_shift, part.cpu))
        with target.open("wb") as output:
            write_fat([copy_of(part) for part in ordered], output)


def require_distinct(sources: Sequence[Path], target: Path) -> None:
    """Raise ValueError if the target is the same file as one of the sources."""
    if target.exists() and any(map(target.samefile, sources)):
        raise ValueError(f"{target} cannot be written while it is being read")


@contextmanager
def labelled_errors(label: str) -> Iterator[None]:
    """Put the file's label into any DamagedBinaryError that is raised in the block."""
    try:
        yield
    except DamagedBinaryError as error:
        raise DamagedBinaryError(f"{label} is a damaged binary: {error.problem}") from None


def _joinable_slices(source: Source) -> list[Slice]:
    if cpu := archive_cpu(source):
        # An archive is never mapped, so it is aligned only to a word.
        return [Slice(source, cpu, 0, source.size, align_shift=3 if cpu.wide else 2)]
    return read_slices(source)


def _offsets(parts: Sequence[OutputSlice], magic: bytes) -> list[int]:
    offsets, end = [], 8 + len(parts) * FAT_ENTRIES[magic].size
    for part in parts:
        offsets.append(round_up(end, 1 << part.align_shift))
        end = offsets[-1] + part.size
    return offsets
