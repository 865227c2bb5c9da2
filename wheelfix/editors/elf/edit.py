"""Edit one ELF file: strip, heal, patch and heal again."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from wheelfix.binaries.elf.layout import PF_X, PT, Layout
from wheelfix.binaries.elf.pages import Damage, worst_damage
from wheelfix.binaries.source import open_source
from wheelfix.editors.elf import patchelf
from wheelfix.editors.elf.alignment import heal, set_alignments
from wheelfix.errors import ToolError, UnfixableError
from wheelfix.model.binary import ElfImage
from wheelfix.model.plan import Edit
from wheelfix.platforms.cpus import CPUS


def patchelf_arguments(edit: Edit) -> list[str]:
    image = edit.source.image
    return patchelf.arguments(image.linkage, edit.wanted[image.arch], edit.renames)


def edit_elf(
    edit: Edit, original: Path, target: Path, page: int, program: str, environ: Mapping[str, str]
) -> None:
    image, label = edit.source.image, edit.source.label
    assert isinstance(image, ElfImage)
    words = patchelf_arguments(edit)
    clears = image.linkage.executable_stack and not edit.wanted[image.arch].executable_stack
    sound = worst_damage(image.segments, page) is Damage.NONE
    # patchelf pads to the largest alignment that it sees, which makes a 20 kB library from an
    # older x86-64 linker 4 MB. So it is shown the page size, and the fields are then put back.
    wide = {s.address: s.align for s in image.segments if s.align > page and words and sound}
    prepared = original
    if not words or edit.strip or clears or wide or not sound:
        prepared = shutil.copyfile(original, target.with_suffix(".prepared"))
        if edit.strip:
            _strip(prepared, image.arch, label, environ)
        # Before, so that patchelf builds on a sound layout; after, in case it made an unsound one.
        heal(prepared, page)
        set_alignments(prepared, dict.fromkeys(wide, page))
        if clears and not _clear_stack(prepared):
            words.append("--clear-execstack")
    if not words:
        prepared.rename(target)
        return
    if complaint := patchelf.run(program, ["--page-size", str(page), *words], prepared, target):
        remedy = "Link it with the search paths that it needs, or try a newer patchelf."
        raise UnfixableError(f"cannot be edited by patchelf: {complaint}", remedy, file=label)
    if wide:
        set_alignments(target, wide)
    heal(target, page)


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


def _strip(path: Path, arch: str, label: str, environ: Mapping[str, str]) -> None:
    cross = f"{CPUS[arch].multiarch}-strip" if arch in CPUS else ""
    names = (environ.get("STRIP", ""), cross, "strip", "llvm-strip")
    search = environ.get("PATH", os.defpath)
    complaint = "no strip program was found"
    for program in filter(None, (shutil.which(name, path=search) for name in names if name)):
        if not (complaint := patchelf.run_tool([program, "-s", str(path)], path)):
            return
    raise ToolError(
        f"{label} cannot be stripped: {complaint}",
        f"Install binutils for {arch}, name its strip in STRIP, or leave out --strip.",
    )
