"""Find the library names that an ELF file could pass to dlopen."""

import re

from wheelfix.binaries.elf.layout import PF_W, Layout
from wheelfix.binaries.source import CHUNK_BYTES

_LONGEST_NAME = 200
# The regex starts at the rare literal: one that starts at the name is 50 times slower.
_SUFFIX = re.compile(rb"\.so(?:\.(?:\d{1,8}|%[a-z]{1,2})){0,4}\.?\0")
# Backwards: a name, then a path from $ORIGIN or from the root, or else a slash or a space.
_REVERSED_NAME = re.compile(rb"[\w+%.-]+(?:(?:/[\w+.-]+)*/NIGIRO\$|(?:/[\w+.-]+)+/(?=\0|$)|[/ ])?")


def named_libraries(layout: Layout) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for offset, size in _data_ranges(layout):
        for start in range(offset, offset + size, CHUNK_BYTES):
            first = max(offset, start - _LONGEST_NAME)
            end = min(offset + size, start + CHUNK_BYTES + _LONGEST_NAME)
            data = layout.source.read(first, end - first)
            for suffix in _SUFFIX.finditer(data, start - first):
                before = data[max(0, suffix.start() - _LONGEST_NAME) : suffix.start()]
                if name := _REVERSED_NAME.match(before[::-1]):
                    names[(name[0][::-1] + suffix[0][:-1]).decode()] = None
    return tuple(names)


def _data_ranges(layout: Layout) -> list[tuple[int, int]]:
    if layout.sections:
        wanted = (".rodata", ".lrodata", ".data")
        ranges = [(s.offset, s.size) for n, s in layout.program_sections if n.startswith(wanted)]
    else:
        ranges = [(load.offset, load.file_size) for load in layout.loads if not load.flags & PF_W]
    return ranges[:16]  # linkers write a few; a damaged file could repeat one without end
