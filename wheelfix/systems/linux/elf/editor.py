"""Edit one ELF file: strip, heal, patch and heal again."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelfix.errors import UnfixableError
from wheelfix.host.source import open_source
from wheelfix.model.binary import Binary, Role
from wheelfix.model.plan import DebugFile, Edit
from wheelfix.settings.options import Options
from wheelfix.systems.base import Editor
from wheelfix.systems.linux.elf import patchelf
from wheelfix.systems.linux.elf.alignment import heal, set_alignments
from wheelfix.systems.linux.elf.doctor import examine_patchelf
from wheelfix.systems.linux.elf.edit import ElfEdit
from wheelfix.systems.linux.elf.flaws import Flaw
from wheelfix.systems.linux.elf.image import ElfImage
from wheelfix.systems.linux.elf.layout import PF_X, PT, Layout
from wheelfix.systems.linux.elf.mending import mend
from wheelfix.systems.linux.elf.pages import Damage, worst_damage
from wheelfix.systems.linux.elf.proof import displaces_appended_data, elf_difference
from wheelfix.systems.linux.elf.stripping import Stripper


class ElfEditor(Editor):
    def __init__(
        self, options: Options, environ: Mapping[str, str], edits: Sequence[Edit], scratch: Path
    ) -> None:
        self._stripper = Stripper(options.strips, environ, options.tool_timeout)
        self._patience = options.tool_timeout
        if options.patcher != "none":
            self.tool = examine_patchelf(options, scratch, [edit.source for edit in edits])
        elif needy := next(filter(_patchelf_arguments, edits), None):
            problem = "needs an edit, and --patcher is none"
            raise UnfixableError(problem, "Leave out --patcher.", file=needy.source.label)

    def edit(self, edit: Edit, original: Path, target: Path) -> None:
        assert isinstance(edit, ElfEdit)
        self._write(edit, original, target)
        if edit.before.role is Role.EXECUTABLE and displaces_appended_data(original, target):
            raise UnfixableError(
                "is a program with data appended, which it would not find after an edit",
                "Repair it before the data is appended, and leave out --strip.",
                file=edit.source.label,
            )

    def debug_file(self, edit: Edit, original: Path, target: Path) -> DebugFile:
        assert isinstance(edit, ElfEdit)
        return self._stripper.keep_debug(edit, original, target)

    def fault(self, edit: Edit, original: Path, edited: Path, result: Binary | None) -> str | None:
        assert isinstance(edit, ElfEdit)
        after = result.images[0] if result else None
        if not isinstance(after, ElfImage):
            return "it is no longer a binary"
        if edit.strip:
            self._stripper.require_stripped(edit, after)
        return elf_difference(original, edited, edit.before, after, edit.linkage, edit.page)

    def suspect(self, edit: Edit) -> tuple[str, str] | None:
        if self.tool and self.tool.warnings and _patchelf_arguments(edit):
            remedy = "Install patchelf>=0.19.1, or link it with the paths that it needs."
            return f"patchelf {self.tool.version}", remedy
        return None

    def _write(self, edit: ElfEdit, original: Path, target: Path) -> None:
        segments, page, words = edit.before.segments, edit.page, _patchelf_arguments(edit)
        clears_stack = edit.before.linkage.executable_stack and not edit.linkage.executable_stack
        is_sound = worst_damage(segments, page) is Damage.NONE
        # patchelf pads to the largest alignment that it sees, which makes a 20 kB library from an
        # older x86-64 linker 4 MB. So it is shown the page size, and the fields are then put back.
        wide = {}
        if words and is_sound:
            wide = {segment.address: segment.align for segment in segments if segment.align > page}
        needs_preparing = edit.strip or edit.mends or clears_stack or wide or not is_sound
        prepared = original
        if needs_preparing or not words:
            prepared = self._prepare(edit, original, target.with_suffix(".prepared"), wide)
            if clears_stack and not _clear_stack(prepared):
                words.append("--clear-execstack")
        if words:
            self._patch(edit, words, prepared, target, wide)
        else:
            prepared.rename(target)

    def _prepare(self, edit: ElfEdit, original: Path, copy: Path, wide: Mapping[int, int]) -> Path:
        shutil.copyfile(original, copy)
        if edit.mends:
            mend(copy, edit.mends)
        if edit.strip:
            self._stripper.strip(edit, copy)
        heal(copy, edit.page)  # so that patchelf builds on a sound layout
        set_alignments(copy, dict.fromkeys(wide, edit.page))
        return copy

    def _patch(
        self, edit: ElfEdit, words: list[str], prepared: Path, target: Path, wide: Mapping[int, int]
    ) -> None:
        program = self.tool.path if self.tool else "patchelf"
        words = ["--page-size", str(edit.page), *words]
        if complaint := patchelf.run(program, words, prepared, target, self._patience):
            raise UnfixableError(
                f"cannot be edited by patchelf: {complaint}",
                "Link it with the search paths that it needs, or try a newer patchelf.",
                file=edit.source.label,
            )
        if wide:
            set_alignments(target, wide)
        heal(target, edit.page)  # in case patchelf made an unsound layout


def _patchelf_arguments(edit: Edit) -> list[str]:
    assert isinstance(edit, ElfEdit)
    if Flaw.STATIC_WITH_SEARCH_PATH in edit.mends:
        return []  # mending takes the search path, and it has no other linkage
    return patchelf.arguments(edit.before.linkage, edit.linkage, edit.renames)


def _clear_stack(path: Path) -> bool:
    """patchelf before 0.18 cannot do this. False where there is no header to change."""
    with open_source(path) as source:
        layout = Layout(source)
        programs = layout.programs
    with open(path, "r+b") as file:
        file.seek(layout.header.program_offset)
        for program in programs:
            flags = program.flags & ~PF_X if program.type == PT.GNU_STACK else program.flags
            file.write(layout.codec.pack_program(program._replace(flags=flags)))
    return any(program.type == PT.GNU_STACK for program in programs)
