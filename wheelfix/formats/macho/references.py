"""Find the code and the pointers of a Mach-O slice that refer to a range of its bytes."""

import re
from collections.abc import Iterator

from wheelfix.formats.addressing import FINDERS, REACH, Code
from wheelfix.formats.macho.layout import Layout, Section
from wheelfix.formats.spans import Span
from wheelfix.host.source import CHUNK_BYTES, search

_FINDERS = {"x86_64": FINDERS["x86_64"], "arm64": FINDERS["aarch64"]}
_WRITABLE = 2


def references_into(layout: Layout, offset: int, size: int) -> list[int]:
    """Return the offsets in a range of the slice that a pointer or an instruction refers to.

    Only the instructions of x86_64 and arm64 are understood.
    """
    holder = next((segment for segment in layout.segments if segment.file.holds(offset)), None)
    if not holder:
        return []
    span = Span.sized(holder.memory.start + offset - holder.file.start, size)
    found: set[int] = set()
    for segment in layout.segments:
        for section in (section for section in segment.sections if section.offset):
            if section.name == b"__text":
                found.update(_computed(layout, section, span))
            elif segment.rights & _WRITABLE:  # dyld has to adjust every pointer
                found.update(_pointed_to(layout, section, span))
    return [offset + address - span.start for address in found if span.holds(address)]


def _computed(layout: Layout, section: Section, span: Span) -> Iterator[int]:
    """Yield the addresses in or near the span that a section's instructions compute."""
    if not (find := _FINDERS.get(layout.cpu.arch)):
        return
    for start in range(0, section.memory.size, CHUNK_BYTES):
        size = min(CHUNK_BYTES + 2 * REACH, section.memory.size - start)
        data = layout.source.read(section.offset + start, size)
        code = Code(data, section.memory.start + start, "little", got=0, is_fixed=False)
        yield from (use.target for use in find(code, span))


def _pointed_to(layout: Layout, section: Section, span: Span) -> Iterator[int]:
    """Yield each address in the span whose low 32 bits are in a section of data.

    A chained fixup keeps only those bits of a pointer as they are.
    """
    for address in range(span.start, span.end):
        pointer = re.compile(re.escape((address % (1 << 32)).to_bytes(4, "little")))
        places = search(layout.source, section.offset, section.memory.size, pointer)
        if any(at % 4 == 0 for at in places):
            yield address
