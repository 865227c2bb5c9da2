"""Check a Mach-O slice's header as dyld does. Most checks apply only from some SDK on."""

from collections.abc import Iterator
from itertools import pairwise

from wheelfix.formats.macho.flaws import Flaw
from wheelfix.formats.macho.layout import (
    LC,
    MH_DYLIB,
    MH_EXECUTE,
    UUID_COMMAND_BYTES,
    Layout,
    Segment,
)
from wheelfix.formats.macho.linkage import DEPENDENCY_KINDS, spare_bytes, text_of
from wheelfix.formats.spans import Span
from wheelfix.model.binary import Linkage, Role

Version = tuple[int, int]

_FALL_2025 = (16, 0)  # macOS 26. Every number from 16 on counts as at least that
_REQUIRED = 0x80000000
_READ, _WRITE, _EXECUTE = 1, 2, 4
_SG_READ_ONLY = 0x10
_MH_NO_DYNAMIC_ACCESS, _MH_PIE = 0x400, 0x200000
_COMMAND_SIZES: dict[int, int] = {
    LC.SYMTAB: 24,
    LC.DYSYMTAB: 80,
    LC.UUID: 24,
    LC.MAIN: 24,
    LC.DYLD_INFO: 48,
    LC.DYLD_INFO_ONLY: 48,
    LC.VERSION_MIN_MACOSX: 16,
    LC.SEGMENT_SPLIT_INFO: 16,
    LC.FUNCTION_STARTS: 16,
    LC.DYLD_EXPORTS_TRIE: 16,
    LC.DYLD_CHAINED_FIXUPS: 16,
}
_KNOWN_COMMANDS = frozenset(LC)


def find_flaws(layout: Layout, role: Role) -> frozenset[Flaw]:
    """Return the defects for which dyld would refuse the slice."""
    is_static = layout.file_type == MH_EXECUTE and not layout.all(LC.LOAD_DYLINKER)
    if is_static:
        return frozenset()  # dyld never sees it
    found = {*_command_flaws(layout), *_linkage_flaws(layout), *_layout_flaws(layout)}
    for segment in layout.segments:
        found.update(_segment_flaws(layout, segment))
    if role is Role.EXTENSION and layout.flags & _MH_NO_DYNAMIC_ACCESS:
        found.add(Flaw.NO_DLOPEN)
    return frozenset(found)


def _is_enforced(layout: Layout, since: Version) -> bool:
    """Was the slice built with an SDK new enough for dyld to apply a check to it?

    A program needs the SDK of macOS 26 or later, whatever `since` is. Any other file needs the SDK
    `since` or later.
    """
    return layout.sdk >= (_FALL_2025 if layout.file_type == MH_EXECUTE else since)


def lacks_a_uuid(layout: Layout) -> bool:
    """Does the slice have no LC_UUID, although dyld demands one for its SDK?"""
    return _is_enforced(layout, (12, 0)) and not layout.all(LC.UUID)


def room_for_linkage(layout: Layout, linkage: Linkage) -> int:
    """Return the header bytes that are free for longer install names and more LC_RPATHs.

    This is `spare_bytes`, less the size of an LC_UUID if an edit must add one.
    """
    return spare_bytes(layout, linkage) - (UUID_COMMAND_BYTES if lacks_a_uuid(layout) else 0)


def _command_flaws(layout: Layout) -> Iterator[Flaw]:
    for command in layout.commands:
        if len(command.data) != _COMMAND_SIZES.get(command.kind, len(command.data)):
            yield Flaw.COMMAND_SIZE
        if command.kind & _REQUIRED and command.kind not in _KNOWN_COMMANDS:
            yield Flaw.UNKNOWN_COMMAND
    if lacks_a_uuid(layout):
        yield Flaw.NO_UUID
    if layout.file_type == MH_EXECUTE and len(layout.all(LC.MAIN, LC.UNIXTHREAD)) != 1:
        yield Flaw.ENTRY_POINT


def _linkage_flaws(layout: Layout) -> Iterator[Flaw]:
    needed = [text_of(command) for command in layout.all(*DEPENDENCY_KINDS)]
    if layout.file_type != MH_DYLIB and layout.all(LC.ID_DYLIB):
        yield Flaw.NAMED_BUNDLE
    if not needed and layout.sdk >= (15, 4):
        yield Flaw.NO_LIBRARIES
    # The dyld of macOS 15.4 refused this from SDK 15 on. Later ones do from SDK 26 on.
    if len(set(needed)) < len(needed) and _is_enforced(layout, (15, 0)):
        yield Flaw.LINKED_TWICE


def _layout_flaws(layout: Layout) -> Iterator[Flaw]:
    segments, text = layout.segments, layout.segment(b"__TEXT")
    if layout.source.offset % (1 << layout.cpu.page_shift):
        yield Flaw.SLICE_ALIGNMENT
    if not text or text.file.start or min(text.file.size, text.memory.size) < layout.commands_end:
        yield Flaw.NO_TEXT
    if _overlap([s.memory for s in segments]) or _overlap([s.file for s in segments]):
        yield Flaw.OVERLAP
    if len({segment.name for segment in segments}) < len(segments) and layout.sdk >= _FALL_2025:
        yield Flaw.SEGMENT_NAME
    if _is_enforced(layout, (10, 15)) and not _are_in_order(layout):
        yield Flaw.SEGMENT_ORDER


def _overlap(spans: list[Span]) -> bool:
    ordered = sorted(span for span in spans if span.size)
    return any(first.end > second.start for first, second in pairwise(ordered))


def _are_in_order(layout: Layout) -> bool:
    """Are the segments in order of offset and address? As in dyld, the last is not checked."""
    is_fixed = layout.file_type == MH_EXECUTE and not layout.flags & _MH_PIE
    for first, second in pairwise(layout.segments[:-1]):
        if second.file.size and second.file.start < first.file.start:
            return False
        if second.memory.start < first.memory.start and not is_fixed:
            return False
    return True


def _segment_flaws(layout: Layout, segment: Segment) -> Iterator[Flaw]:
    memory = segment.memory
    if segment.file.size > memory.size:
        if memory.size or segment.rights:  # Go's __DWARF is never mapped
            yield Flaw.SEGMENT_SIZE
        return
    if segment.rights != _rights_demanded(layout, segment):
        yield Flaw.SEGMENT_RIGHTS
    is_for_the_cache = layout.file_type == MH_DYLIB and layout.all(LC.SEGMENT_SPLIT_INFO)
    is_writable = segment.name == b"__DATA_CONST" and not segment.flags & _SG_READ_ONLY
    if is_writable and layout.sdk >= _FALL_2025 and not is_for_the_cache:
        yield Flaw.WRITABLE_CONSTANTS
    for section in segment.sections:
        ends_outside = section.memory.end > memory.end and _is_enforced(layout, (11, 0))
        if section.memory.start < memory.start or ends_outside:
            yield Flaw.SECTION_ADDRESS


def _rights_demanded(layout: Layout, segment: Segment) -> int:
    """Return the read, write and execute bits that dyld requires a segment to have.

    An example is read and execute for __TEXT. Where dyld has no rule, return the segment's own.
    """
    if segment.name == b"__TEXT" and _is_enforced(layout, (10, 15)):
        return _READ | _EXECUTE
    if segment.name == b"__LINKEDIT" and _is_enforced(layout, (10, 11)):
        return _READ
    if segment.name in (b"__DATA", b"__DATA_CONST") and layout.sdk >= _FALL_2025:
        return _READ | _WRITE
    return segment.rights & (_READ | _WRITE | _EXECUTE)
