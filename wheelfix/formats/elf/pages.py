"""Judge an ELF file's segments as a kernel with a given page size would map them."""

from collections.abc import Sequence
from enum import Enum

from wheelfix.formats.elf.image import Segment


class Damage(Enum):
    """How a segment is misaligned for a page size, from the mildest way to the worst."""

    NONE = 0
    ALIGNMENT_FIELD = 1  # only p_align is wrong, which glibc before 2.35 refuses
    OFFSET = 2  # offset and address differ modulo the page size
    SHARED_PAGE = 3  # it loads, but its first page is mapped over the end of the segment before it
    OFFSET_AND_SHARED_PAGE = 4
    LINKED_FOR_SMALL_PAGES = 5  # code or data is misplaced, and only a linker can move that


def damage_to(segments: Sequence[Segment], index: int, page: int) -> Damage:
    """Return how the segment at this index is misaligned for a page size, or Damage.NONE.

    `segments` must be sorted by address.
    """
    segment = segments[index]
    skew = segment.address - segment.offset
    shared = index > 0 and _maps_over(segment, segments[index - 1], page)
    if shared or skew % page:
        if not segment.movable:
            return Damage.LINKED_FOR_SMALL_PAGES
        if not shared:
            return Damage.OFFSET
        return Damage.OFFSET_AND_SHARED_PAGE if skew % page else Damage.SHARED_PAGE
    if segment.align % page or (segment.align and skew % segment.align):
        return Damage.ALIGNMENT_FIELD
    return Damage.NONE


def worst_damage(segments: Sequence[Segment], page: int) -> Damage:
    """Return the worst misalignment that any of the segments has for this page size."""
    found = (damage_to(segments, index, page) for index in range(len(segments)))
    return max(found, key=lambda damage: damage.value, default=Damage.NONE)


def _maps_over(segment: Segment, earlier: Segment, page: int) -> bool:
    """Would mapping the segment's first page spoil the end of the earlier segment?

    It would if the two share that page, and the later mapping gives the page other bytes, or takes
    away a permission that the earlier segment needs there.
    """
    page_start = segment.address // page * page
    if page_start >= earlier.address + earlier.memory_size:
        return False
    # Sharing is harmless if both segments map the same bytes there, and the later one has every
    # permission that the earlier one needs in that page.
    return not (
        segment.address - segment.offset == earlier.address - earlier.offset
        and earlier.file_size == earlier.memory_size
        and (segment.flags & earlier.flags == earlier.flags or earlier.read_only_from <= page_start)
    )
