"""Read NUL-terminated names from string tables, and search data for file names."""

import re
from collections.abc import Iterator, Sequence

from wheelfix.errors import DamagedBinaryError
from wheelfix.host.source import CHUNK_BYTES, LARGEST_TABLE_BYTES, Source, require_range

_BATCH = 64
_LONGEST_USUAL_NAME, _LONGEST_NAME = 1 << 12, 1 << 20


class StringTable:
    """A table of NUL-terminated names, in which ELF, Mach-O and PE keep their symbols' names."""

    def __init__(self, data: bytes) -> None:
        # In Latin-1 a character is a byte, so the table is decoded once and sliced by offset.
        self.text = data.decode("latin-1")
        # This limits the total length of the names that `at` returns. Names may overlap, so a
        # hostile file could otherwise take quadratic time and memory.
        self._budget = min(64 * len(data), 2 * LARGEST_TABLE_BYTES) + (1 << 20)

    def at(self, offsets: Sequence[int]) -> list[str]:
        """Return the name that starts at each offset. Raises DamagedBinaryError."""
        text, end, found = self.text, self.text.index, []
        for start in range(0, len(offsets), _BATCH):
            try:
                batch = [
                    text[at : end("\0", at, at + _LONGEST_NAME)]
                    for at in offsets[start : start + _BATCH]
                ]
            except ValueError:
                problem = "a name lies outside its string table, or is over a megabyte long"
                raise DamagedBinaryError(problem) from None
            self._budget -= sum(map(len, batch))
            if self._budget < 0:
                raise DamagedBinaryError("its names overlap beyond what any linker writes")
            found += batch
        return found


def names_at(source: Source, table: int, size: int, offsets: Sequence[int]) -> list[str]:
    """Return the names at these offsets in a file's string table, which starts at `table`.

    Only the part of the table that holds them is read. With debug symbols, the rest can be huge.
    """
    require_range(source, table, size)
    if not offsets:
        return []
    first, last = min(*offsets, size), max(offsets)
    data = source.read(table + first, min(last + _LONGEST_USUAL_NAME, size) - first)
    if data.find(b"\0", last - first) < 0:
        data = source.read(table + first, min(last + _LONGEST_NAME, size) - first)
    return StringTable(data).at([at - first for at in offsets])


def find_suffixes(
    source: Source, offset: int, size: int, suffix: bytes, longest: int
) -> Iterator[tuple[bytes, re.Match[bytes], int]]:
    """Search a range of a file for `suffix`, a regex for the end of a file name such as ".so".

    For each match, yield (up to `longest` bytes before it, the match, the file offset of its end).
    The range is read in overlapping chunks, so a match may be yielded twice.
    """
    pattern = re.compile(suffix)
    for start in range(offset, offset + size, CHUNK_BYTES):
        first = max(offset, start - longest)
        data = source.read(first, min(offset + size, start + CHUNK_BYTES + longest) - first)
        for found in pattern.finditer(data, start - first):
            yield data[max(0, found.start() - longest) : found.start()], found, first + found.end()
