"""Edit one ELF file: mend, strip and realign it, then relink it, with patchelf if need be.

If either editor has moved data that the file's own code reads by address, the built-in one does the
work again. Most repairs need only the built-in editor, so the rest is imported when used.
"""

import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from wheelfix.errors import ToolError, UnfixableError
from wheelfix.formats.elf.appended import append_again, displaced_data
from wheelfix.formats.elf.builtin import relink_library
from wheelfix.formats.elf.cpus import CPUS
from wheelfix.formats.elf.edit import ElfEdit
from wheelfix.formats.elf.got import follow_dynamic
from wheelfix.formats.elf.image import ElfImage
from wheelfix.formats.elf.layout import PF_X, PT, Layout
from wheelfix.formats.elf.proof import elf_difference
from wheelfix.formats.elf.section_map import DeclinedError
from wheelfix.host.source import open_source
from wheelfix.model.binary import Binary, Role
from wheelfix.model.plan import DebugFile, Edit
from wheelfix.model.report import PatchelfInfo
from wheelfix.planning.editor import Editor
from wheelfix.resolving.context.context import Context

if TYPE_CHECKING:
    from wheelfix.formats.elf.stripping import Stripper
    from wheelfix.systems.elf.doctor import CheckedPatchelf


class ElfEditor(Editor):
    """Writes and verifies edited ELF files, with wheelfix's built-in editor or with patchelf.

    The built-in editor is the default, and leaves to patchelf what it cannot do, such as most
    programs. --patcher or --patchelf can choose patchelf from the start.
    """

    def __init__(self, context: Context, edits: Sequence[Edit], scratch: Path) -> None:
        self._context, self._options, self._scratch = context, context.options, scratch
        # How each file was edited, by the path of the result.
        self._built_in: set[str] = set()
        self._declined: dict[str, str] = {}  # with why the built-in editor gave up
        self._redone: set[str] = set()  # edited again, so as not to move data that they read
        self._patched: dict[str, PatchelfInfo] = {}
        for edit in edits:
            assert isinstance(edit, ElfEdit)
            if edit.needs_an_editor and self._options.patcher == "none":
                problem = "needs an edit, and --patcher is none"
                raise UnfixableError(problem, "Leave out --patcher.", file=edit.source.label)
            if edit.needs_an_editor and not self._is_for_builtin(edit):
                self._patchelf_for(edit)  # test patchelf now, while the files are being unpacked

    def edit(self, edit: Edit, original: Path, target: Path) -> None:
        assert isinstance(edit, ElfEdit)
        self._write(edit, original, target)
        if not (data := displaced_data(original, target)):
            return
        if edit.before.role is Role.EXECUTABLE:
            raise UnfixableError(
                "is a program with data appended, which it would not find after an edit",
                "Repair it before the data is appended, and leave out --strip.",
                file=edit.source.label,
            )
        append_again(original, data, target)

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
        if edit.member.path in self._built_in and after.linkage.needed != edit.linkage.needed:
            return "it does not need its libraries in the order that was asked for"
        before, rebinding = edit.before, edit.rebinding
        if rebinding:
            before, after = before.without(rebinding.imported), after.without(rebinding.imported)
        fault = elf_difference(original, edited, before, after, edit.linkage, edit.page)
        if rebinding and not fault:
            from wheelfix.formats.elf.binding import binding_difference

            is_all = edit.only_rebinds
            return binding_difference(original, edited, rebinding, is_the_only_edit=is_all)
        return fault

    def tool_for(self, edit: Edit) -> PatchelfInfo | None:
        return self._patched.get(edit.member.path)

    def falls_back(self, edit: Edit, fault: str) -> bool:
        if edit.member.path not in self._built_in - self._redone:
            return False
        self._built_in.remove(edit.member.path)
        self._declined[edit.member.path] = f"failed verification after an edit: {fault}"
        return True

    def suspect(self, edit: Edit) -> tuple[str, str] | None:
        if (tool := self.tool_for(edit)) and tool.warnings:
            remedy = "Install patchelf>=0.19.1, or link it with the paths that it needs."
            return f"patchelf {tool.version}", remedy
        return None

    @cached_property
    def _stripper(self) -> "Stripper":
        from wheelfix.formats.elf.stripping import Stripper

        return Stripper(self._options.strips, self._context.environ, self._options.tool_timeout)

    def _is_for_builtin(self, edit: ElfEdit) -> bool:
        is_chosen = self._options.patcher == "builtin" and not self._options.patchelf
        # patchelf sees no sections in a file that has too many for e_shnum to count.
        return (is_chosen or edit.before.has_many_sections) and not self._why_not_builtin(edit)

    def _why_not_builtin(self, edit: ElfEdit) -> str:
        """Return why the built-in editor cannot edit the file, such as "is a program", or ""."""
        if edit.before.role is Role.EXECUTABLE and not edit.before.has_many_sections:
            return "is a program"
        if edit.before.arch not in CPUS:
            return f"is for {edit.before.arch}"
        if edit.linkage.interpreter != edit.before.linkage.interpreter:
            return "is to have another interpreter"
        if edit.adds_stack_header:
            return "has no PT_GNU_STACK"
        return self._declined.get(edit.member.path, "")

    def _write(self, edit: ElfEdit, original: Path, target: Path) -> None:
        if not edit.needs_an_editor:
            self._prepare(edit, original, target)
        else:
            prepared = original
            if edit.strip or edit.mends or edit.realigns:
                prepared = self._prepare(edit, original, target.with_suffix(".prepared"))
            if not (self._is_for_builtin(edit) and self._relink(edit, prepared, target)):
                self._patch(edit, original, prepared, target)
            self._keep_self_read_data(edit, prepared, target)
            follow_dynamic(prepared, target)
            target.with_suffix(".prepared").unlink(missing_ok=True)
        if edit.clears_stack:
            _clear_stack(target)
        if edit.rebinding:
            from wheelfix.formats.elf.binding import rebind

            rebind(target, edit.rebinding)

    def _prepare(self, edit: ElfEdit, original: Path, copy: Path) -> Path:
        """Write the file to `copy`, with the header fixes, strip and realignment. Return it."""
        shutil.copyfile(original, copy)
        if edit.mends:
            from wheelfix.formats.elf.mending import mend

            mend(copy, edit.mends)
        if edit.strip:
            self._stripper.strip(edit, copy)
            _require_startable(edit, original, copy)
        if edit.strip or edit.realigns:
            from wheelfix.formats.elf.alignment import realign_segments

            realign_segments(copy, edit.page)  # so that an editor builds on a sound layout
        return copy

    def _relink(self, edit: ElfEdit, prepared: Path, target: Path) -> bool:
        """Make the edit with the built-in editor. Return False if that editor declines."""
        old, new = edit.before.linkage, edit.linkage
        try:
            relink_library(prepared, target, old, new, edit.renames, edit.page)
        except DeclinedError as reason:
            self._declined[edit.member.path] = str(reason)
            return False
        self._built_in.add(edit.member.path)
        return True

    def _keep_self_read_data(self, edit: ElfEdit, prepared: Path, target: Path) -> None:
        """Redo the edit until it moves nothing that the file's own code reads by address.

        The built-in editor makes each new try, from `prepared`. Raise UnfixableError if it cannot
        leave that data in place.
        """
        from wheelfix.formats.elf.self_reading import displaced_sections

        old, new, read = edit.before.linkage, edit.linkage, dict[int, str]()
        while found := displaced_sections(prepared, target, edit.before.arch):
            if found.keys() <= read.keys() or edit.adds_stack_header:
                raise _cannot_keep(edit, found, "cannot be edited with that left in place")
            read.update(found)
            try:
                relink_library(prepared, target, old, new, edit.renames, edit.page, read)
            except DeclinedError as reason:
                raise _cannot_keep(edit, read, str(reason)) from None
            self._patched.pop(edit.member.path, None)
            self._built_in.add(edit.member.path)
            self._redone.add(edit.member.path)

    def _patch(self, edit: ElfEdit, original: Path, prepared: Path, target: Path) -> None:
        from wheelfix.formats.elf.patching import patch, wide_alignments

        program = self._patchelf_for(edit)
        self._patched[edit.member.path] = program.info([edit.source])
        if prepared == original and wide_alignments(edit):
            prepared = self._prepare(edit, original, target.with_suffix(".prepared"))
        target.unlink(missing_ok=True)  # a first try may have left it
        patch(program.path, edit, prepared, target, self._options.tool_timeout)

    def _patchelf_for(self, edit: ElfEdit) -> "CheckedPatchelf":
        from wheelfix.systems.elf.doctor import patchelf_of

        try:
            return patchelf_of(self._context, self._scratch)
        except ToolError as error:
            if not (reason := self._why_not_builtin(edit)):
                raise
            problem = f"{edit.source.label} {reason}, so it needs patchelf, and {error.problem}"
            raise ToolError(problem, error.remedy) from None


def _require_startable(edit: ElfEdit, original: Path, stripped: Path) -> None:
    """Raise UnfixableError if stripping has left a program that old kernels cannot start.

    strip packs the segments, and so shifts program headers that an earlier edit had moved.
    """
    if edit.before.role is not Role.EXECUTABLE or not edit.before.linkage.interpreter:
        return
    with open_source(original) as old, open_source(stripped) as new:
        if Layout(old).headers_start is not None and Layout(new).headers_start is None:
            raise UnfixableError(
                "would no longer start on a kernel before 5.18 once it is stripped",
                "Strip it before its first repair, or leave out --strip.",
                file=edit.source.label,
            )


def _cannot_keep(edit: ElfEdit, read: Mapping[int, str], reason: str) -> UnfixableError:
    return UnfixableError(
        f"finds its own {' and '.join(read.values())} by address, and {reason}",
        "Link it with a SONAME and a search path, such as -Wl,-rpath,'$ORIGIN', so that the edit "
        "has less to add.",
        file=edit.source.label,
    )


def _clear_stack(path: Path) -> None:
    """Clear the executable flag of the file's PT_GNU_STACK. patchelf before 0.18 cannot."""
    with open_source(path) as source:
        layout = Layout(source)
        programs = layout.programs
    with open(path, "r+b") as file:
        file.seek(layout.header.program_offset)
        for program in programs:
            flags = program.flags & ~PF_X if program.type == PT.GNU_STACK else program.flags
            file.write(layout.codec.pack_program(program._replace(flags=flags)))
