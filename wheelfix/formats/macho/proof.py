"""Prove that an edit of a Mach-O file changed only its linkage and its signature."""

from pathlib import Path

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.macho.layout import LC, MH_DYLIB, Layout, read_layout
from wheelfix.formats.macho.linkage import LINKAGE_KINDS, fixed_bytes
from wheelfix.formats.macho.slices import Slice, read_slices
from wheelfix.formats.macho.validation import lacks_a_uuid
from wheelfix.formats.spans import has_data_after
from wheelfix.host.source import Source, chunks, open_source, same_bytes


def code_difference(original: Path, edited: Path) -> str | None:
    """Return how two Mach-O files differ beyond install names, rpaths and signature, as a phrase.

    An example is "the architectures differ". Return None if they do not.
    """
    with open_source(original) as before, open_source(edited) as after:
        try:
            return _file_difference(before, after)
        except DamagedBinaryError as error:
            return f"the file is damaged: {error.problem}"


def _file_difference(before: Source, after: Source) -> str | None:
    old_slices, new_slices = read_slices(before), read_slices(after)
    if not old_slices:
        return "the original is not a Mach-O file"
    if [part.cpu for part in old_slices] != [part.cpu for part in new_slices]:
        return "the architectures differ"
    for old, new in zip(old_slices, new_slices, strict=True):
        if difference := _slice_difference(old, new):
            return f"in the {old.cpu.arch} slice, {difference}"
    old_end, new_end = (max(p.offset + p.size for p in parts) for parts in (old_slices, new_slices))
    if not _same_tail(before, old_end, after, new_end):
        return "the data after the last slice differs"
    return None


def _slice_difference(before: Slice, after: Slice) -> str | None:
    old, new = read_layout(before), read_layout(after)
    if old is None or new is None:
        return None if _same_tail(before, 0, after, 0) else "the contents differ"
    # An edit adds an LC_UUID if dyld demands one, and drops LC_ID_DYLIB from all but a dylib.
    healed: list[int] = [LC.UUID] if lacks_a_uuid(old) else []
    if old.file_type != MH_DYLIB:
        healed.append(LC.ID_DYLIB)
    if _fixed_parts(old, healed) != _fixed_parts(new, healed):
        return "the header differs in more than linkage and signature"
    old_end, old_tail = old.signature_bounds
    new_end, new_tail = new.signature_bounds
    # A slice that was unsigned gets zeros before its new signature, to align it.
    if new_end < old_end or any(map(any, chunks(after, old_end, new_end - old_end))):
        return f"code and data end at {new_end:#x}, not at {old_end:#x}"
    offset = _first_difference(before, after, max(old.commands_end, new.commands_end), old_end)
    if offset is not None:
        return f"the byte at {offset:#x} differs"
    if not _same_tail(before, old_tail, after, new_tail):
        return "the data after the signature differs"
    return None


def _fixed_parts(layout: Layout, healed: list[int]) -> list[bytes]:
    """Return the bytes of the header and load commands that must be the same after an edit.

    Install names, LC_RPATHs, the signature and sizes that depend on them are left out. So are the
    kinds of command in `healed`, which the edit may add or drop, such as LC_UUID.
    """
    linkedit = layout.segment(b"__LINKEDIT")
    parts = [layout.header[:16], layout.header[24:]]
    for command in layout.commands:
        if command.kind in (LC.RPATH, LC.CODE_SIGNATURE, *healed):
            continue
        if command.kind in LINKAGE_KINDS:
            parts.append(command.data[:4] + command.data[12 : fixed_bytes(command)])
        elif linkedit and command is linkedit.command:
            # Leave out __LINKEDIT's file and memory sizes, which change with the signature's size.
            parts.append(b"%d %d" % (linkedit.memory.start, linkedit.file.start))
            parts.append(command.data[56 if layout.wide else 40 :])
        else:
            parts.append(command.data)
    return parts


def _first_difference(before: Source, after: Source, start: int, end: int) -> int | None:
    size = end - start
    for old, new in zip(chunks(before, start, size), chunks(after, start, size), strict=True):
        if old != new:
            return start + next(index for index, byte in enumerate(old) if byte != new[index])
        start += len(old)
    return None


def _same_tail(before: Source, old_start: int, after: Source, new_start: int) -> bool:
    """Are two files the same from these offsets on? Tails of only zeros count as the same."""
    if not has_data_after(before, old_start):
        return not has_data_after(after, new_start)
    size = before.size - old_start
    return size == after.size - new_start and same_bytes(before, old_start, after, new_start, size)
