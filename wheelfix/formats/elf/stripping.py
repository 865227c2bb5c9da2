"""Strip an ELF file, and save its debug information where a debugger finds it."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from wheelfix.errors import ToolError
from wheelfix.formats.elf.cpus import CPUS
from wheelfix.formats.elf.edit import ElfEdit
from wheelfix.formats.elf.image import ElfImage
from wheelfix.formats.elf.tools import complaint_of, extra_seconds, run_tool
from wheelfix.host.hashing import sha256_of
from wheelfix.model.plan import DebugFile


class Stripper:
    """Runs a strip program on ELF files, at the level "debug" or "all"."""

    def __init__(self, level: str, environ: Mapping[str, str], timeout: int) -> None:
        self._level, self._environ, self._timeout = level, environ, timeout

    def strip(self, edit: ElfEdit, path: Path) -> None:
        """Strip the file at `path`, in place. Raises ToolError."""
        self._run(edit, ["-g" if self._level == "debug" else "-s", str(path)], path, path)

    def require_stripped(self, edit: ElfEdit, after: ElfImage) -> None:
        """Raise ToolError if `after`, the stripped file, still has what strip was to remove.

        That is debug sections, and at the level "all" the symbol table. Otherwise every round of
        the repair would strip it again.
        """
        if after.has_any_to_strip(self._level):
            raise _refusal(edit, "the strip program left what it was to take")

    def keep_debug(self, edit: ElfEdit, original: Path, target: Path) -> DebugFile:
        """Write the original's debug information to `target`, and return a record of that file.

        The record has the name to store it under, such as .build-id/ab/cdef.debug, where gdb looks.
        """
        self._run(edit, ["--only-keep-debug", "-o", str(target), str(original)], original, target)
        if not target.exists():
            raise _refusal(edit, "the strip program wrote no debug file")
        if build_id := edit.before.build_id.hex():
            name = f".build-id/{build_id[:2]}/{build_id[2:]}.debug"
        else:
            # The hash keeps apart files of the same name from other builds in the debug directory.
            name = f"{edit.member.name}.{sha256_of(target)[:8]}.debug"
        return DebugFile(name, target, edit.before.has_debug_sections)

    def _run(self, edit: ElfEdit, words: list[str], read: Path, written: Path) -> None:
        """Run strip with the arguments `words`, or raise ToolError if no strip program succeeds.

        It tries $STRIP, the cross strip for the file's CPU, strip and llvm-strip, in that order.
        The size of the input `read` extends the timeout. `written` is the output, for errors.
        """
        arch = edit.before.arch
        cross = f"{CPUS[arch].multiarch}-strip" if arch in CPUS else ""
        names = (self._environ.get("STRIP", ""), cross, "strip", "llvm-strip")
        search = self._environ.get("PATH", os.defpath)
        seconds = self._timeout + extra_seconds(read)
        complaint = "no strip program was found"
        for program in filter(None, (shutil.which(name, path=search) for name in names if name)):
            if not (complaint := complaint_of(run_tool([program, *words], seconds), written)):
                return
        raise _refusal(edit, complaint)


def _refusal(edit: ElfEdit, complaint: str) -> ToolError:
    return ToolError(
        f"{edit.source.label} cannot be stripped: {complaint}",
        f"Install binutils for {edit.before.arch}, name its strip in STRIP, or leave out --strip.",
    )
