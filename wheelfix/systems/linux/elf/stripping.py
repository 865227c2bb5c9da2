"""Strip an ELF file, and keep what is taken where a debugger finds it."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from wheelfix.errors import ToolError
from wheelfix.systems.linux.cpus import CPUS
from wheelfix.systems.linux.elf.edit import ElfEdit
from wheelfix.systems.linux.elf.patchelf import run_tool


class Stripper:
    def __init__(self, level: str, environ: Mapping[str, str]) -> None:
        self._level, self._environ = level, environ

    def strip(self, edit: ElfEdit, path: Path) -> None:
        self._run(edit, ["-g" if self._level == "debug" else "-s", str(path)], path)

    def keep_debug(self, edit: ElfEdit, original: Path, target: Path) -> str:
        """Returns the name under which gdb looks for it."""
        self._run(edit, ["--only-keep-debug", "-o", str(target), str(original)], target)
        build_id = edit.before.build_id.hex()
        if not build_id:
            return f"{edit.member.name}.debug"
        return f".build-id/{build_id[:2]}/{build_id[2:]}.debug"

    def _run(self, edit: ElfEdit, words: list[str], written: Path) -> None:
        arch = edit.before.arch
        cross = f"{CPUS[arch].multiarch}-strip" if arch in CPUS else ""
        names = (self._environ.get("STRIP", ""), cross, "strip", "llvm-strip")
        search = self._environ.get("PATH", os.defpath)
        complaint = "no strip program was found"
        for program in filter(None, (shutil.which(name, path=search) for name in names if name)):
            if not (complaint := run_tool([program, *words], written)):
                return
        raise ToolError(
            f"{edit.source.label} cannot be stripped: {complaint}",
            f"Install binutils for {arch}, name its strip in STRIP, or leave out --strip.",
        )
