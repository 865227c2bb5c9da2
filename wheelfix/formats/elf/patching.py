"""Have patchelf edit one file, on a sound layout."""

from pathlib import Path

from wheelfix.errors import UnfixableError
from wheelfix.formats.elf import patchelf
from wheelfix.formats.elf.alignment import heal, set_alignments
from wheelfix.formats.elf.edit import ElfEdit
from wheelfix.formats.elf.pages import Damage, worst_damage


def wide_alignments(edit: ElfEdit) -> dict[int, int]:
    """patchelf pads to the largest alignment that it sees, which makes a 20 kB library from an
    older x86-64 linker 4 MB. So it is shown the page size, and these fields are then put back.
    """
    segments = edit.before.segments
    if worst_damage(segments, edit.page) is not Damage.NONE:
        return {}
    return {segment.address: segment.align for segment in segments if segment.align > edit.page}


def patch(program: str, edit: ElfEdit, prepared: Path, target: Path, patience: int) -> None:
    """`prepared` is changed for a time if it has wide alignments, so it must then be a copy."""
    words = ["--page-size", str(edit.page)]
    if edit.relinks:
        words += patchelf.arguments(edit.before.linkage, edit.linkage, edit.renames)
    if edit.adds_stack_header:
        words.append("--clear-execstack")
    if wide := wide_alignments(edit):
        set_alignments(prepared, dict.fromkeys(wide, edit.page))
    if complaint := patchelf.run(program, words, prepared, target, patience):
        raise UnfixableError(
            f"cannot be edited by patchelf: {complaint}",
            "Link it with the search paths that it needs, or try a newer patchelf.",
            file=edit.source.label,
        )
    if wide:
        set_alignments(prepared, wide)
        set_alignments(target, wide)
    heal(target, edit.page)  # in case patchelf made an unsound layout
