"""Apply a planned edit to an ELF file with patchelf, keeping its segments aligned."""

from pathlib import Path

from wheelfix.errors import UnfixableError
from wheelfix.formats.elf import patchelf
from wheelfix.formats.elf.alignment import realign_segments, set_alignments
from wheelfix.formats.elf.edit import ElfEdit
from wheelfix.formats.elf.pages import Damage, worst_damage


def wide_alignments(edit: ElfEdit) -> dict[int, int]:
    """Return {address: p_align} for the segments that are aligned to more than the page size.

    patchelf pads to the largest alignment that it sees, which makes a 20 kB library from an older
    x86-64 linker 4 MB. So these fields are lowered while it runs, and then put back. The result is
    empty if any segment has a wrong p_align or offset, or overlaps a page of the one before it.
    """
    segments = edit.before.segments
    if worst_damage(segments, edit.page) is not Damage.NONE:
        return {}
    return {segment.address: segment.align for segment in segments if segment.align > edit.page}


def patch(program: str, edit: ElfEdit, prepared: Path, target: Path, timeout: int) -> None:
    """Have patchelf apply the edit to `prepared` and write `target`, or raise UnfixableError.

    `program` is patchelf's path, and `prepared` is the file to read. If a segment is aligned to
    more than the page size, `prepared` is changed for a moment, so it must then be a scratch copy.
    """
    words = ["--page-size", str(edit.page)]
    if edit.relinks:
        words += patchelf.arguments(edit.before.linkage, edit.linkage, edit.renames)
    if edit.adds_stack_header:
        words.append("--clear-execstack")
    if wide := wide_alignments(edit):
        set_alignments(prepared, dict.fromkeys(wide, edit.page))
    if complaint := patchelf.run(program, words, prepared, target, timeout):
        raise UnfixableError(
            f"cannot be edited by patchelf: {complaint}",
            "Link it with the search paths that it needs, or try a newer patchelf.",
            file=edit.source.label,
        )
    if wide:
        set_alignments(prepared, wide)
        set_alignments(target, wide)
    realign_segments(target, edit.page)  # patchelf may have misaligned the segments that it added
