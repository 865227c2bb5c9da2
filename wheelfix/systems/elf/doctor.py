"""Find patchelf, and test it: distributions backport fixes and mislabel versions."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from wheelfix.archives.wheel.record import parse_record
from wheelfix.errors import DamagedBinaryError, ToolError
from wheelfix.formats.elf import patchelf
from wheelfix.formats.elf.cpus import CPUS
from wheelfix.formats.elf.image import ElfImage, ElfLinkage
from wheelfix.formats.elf.proof import elf_difference
from wheelfix.formats.elf.tiny import tiny_library
from wheelfix.formats.elf.tools import run_tool
from wheelfix.formats.reading import read_binary_file
from wheelfix.model.graph import SharedObject
from wheelfix.model.report import PatchelfInfo
from wheelfix.names import version_key
from wheelfix.resolving.context.context import Context
from wheelfix.settings.options import Options

_REMEDY = "Install patchelf>=0.19.1 beside wheelfix, or name a sound one with --patchelf."


class KnownBug(NamedTuple):
    """A bug that patchelf has from version `first` to version `last`."""

    first: tuple[int, ...]
    last: tuple[int, ...]
    text: str
    affects: str  # "all" makes wheelfix refuse the version; other values are from `_kinds`


_KNOWN_BUGS = (
    KnownBug((0,), (0, 11, 99), "uses its host's page size, not the target's", "all"),
    KnownBug((0,), (0, 13, 99), "has an unreliable --replace-needed", "all"),
    KnownBug((0,), (0, 14, 3), "corrupts files with several edits in one call", "all"),
    KnownBug((0, 18, 0), (0, 18, 0), "writes misaligned segments that old glibc refuses", "all"),
    KnownBug((0, 16), (0, 17, 2), "can make executables crash", "executable"),
    KnownBug((0, 16), (0, 17, 2), "can damage files for armv7l", "armv7l"),
    KnownBug((0,), (0, 18, 0), "can leave DT_INIT stale; each edit is checked for that", "any"),
    KnownBug((0,), (0, 18, 99), "cannot edit files over 4 GB", "huge"),
    KnownBug((0, 16), (0, 19, 1), "can damage big-endian program headers", "big-endian"),
)
# The test libraries, as (CPU, segment alignment, page size). patchelf up to 0.11 gets large pages
# wrong, and 0.18.0 gets the 2M alignment of older x86-64 linkers wrong.
_PROBES = (("ppc64le", 1 << 16, 1 << 16), ("x86_64", 1 << 21, 1 << 12))


class CheckedPatchelf(NamedTuple):
    """A patchelf program that has correctly edited the tiny libraries that wheelfix tries it on."""

    path: str
    version: str
    chosen_because: str
    bugs: list[KnownBug]

    def info(self, files: Iterable[SharedObject] | None = None) -> PatchelfInfo:
        """Describe this patchelf for a report, with a warning for each bug that may hit `files`.

        With no files given, every known bug of its version gets a warning.
        """
        bugs = self.bugs
        if bugs and files is not None:
            kinds = {kind for binary in files for kind in _kinds(binary)}
            bugs = [bug for bug in bugs if bug.affects in kinds]
        warnings = tuple(f"patchelf {self.version} {bug.text}" for bug in bugs)
        return PatchelfInfo(self.path, self.version, self.chosen_because, warnings)


def patchelf_of(context: Context, scratch: Path) -> CheckedPatchelf:
    """Return the patchelf to use, which is found and tested only once in each run."""
    options = context.options
    key = (_program_name(options), options.patchelf)
    return context.binary_cache.host_cache.tool_tests.outcome(
        key, lambda: examine_patchelf(options, scratch)
    )


def examine_patchelf(options: Options, scratch: Path) -> CheckedPatchelf:
    """Find patchelf and test it. Raise ToolError if it is missing or edits wrongly."""
    program, reason = _locate(options)
    version = _version(program, options.tool_timeout)
    bugs = _known_bugs(version) if _program_name(options) == "patchelf" else []
    if fatal := [bug.text for bug in bugs if bug.affects == "all"]:
        raise ToolError(f"{program} is patchelf {version}, which {fatal[0]}", _REMEDY)
    for probe in _PROBES:
        if complaint := _probe(program, options.tool_timeout, scratch, *probe):
            problem = f"{program} says it is patchelf {version}, and failed on a test library"
            raise ToolError(f"{problem} for {probe[0]}: {complaint}", _REMEDY)
    return CheckedPatchelf(program, version, reason, bugs)


def _program_name(options: Options) -> str:
    """Return the name of the external ELF editor, which is patchelf unless --patcher names one.

    With --patcher builtin it is patchelf too, which makes the edits that the built-in one cannot.
    """
    return "patchelf" if options.patcher == "builtin" else options.patcher


def _known_bugs(version: str) -> list[KnownBug]:
    if version == "unknown":
        return []
    number = (*version_key(version), 0, 0)[:3]
    return [bug for bug in _KNOWN_BUGS if bug.first <= number <= bug.last]


def _kinds(binary: SharedObject) -> Iterator[str]:
    """Yield the binary's values for `KnownBug.affects`, such as its CPU, "executable" or "huge"."""
    image = binary.image
    yield from ("any", image.arch)
    if binary.is_program:
        yield "executable"
    if binary.member.size >= 1 << 32:
        yield "huge"
    if image.arch in CPUS and CPUS[image.arch].order == ">":
        yield "big-endian"


def _locate(options: Options) -> tuple[str, str]:
    """Return the path of the patchelf to use, and the reason why it was chosen."""
    if options.patchelf:
        if not (program := shutil.which(options.patchelf)):
            raise ToolError(f"--patchelf {options.patchelf} is not a program", "Check the path.")
        return os.path.abspath(program), "it was named with --patchelf"
    name = _program_name(options)
    if name == "patchelf" and (program := _from_distribution()):
        return program, "it belongs to the patchelf package installed beside wheelfix"
    if not (program := shutil.which(name)):
        raise ToolError(f"{name} is not installed", _REMEDY)
    return os.path.abspath(program), "it is the first on PATH"


def _from_distribution() -> str | None:
    """Return the program that the patchelf package from PyPI installed, or None.

    pipx and uv do not put a tool's dependencies on PATH.
    """
    # Importing importlib.metadata would add a twentieth to the repair of a small wheel.
    paths = (
        os.path.abspath(os.path.join(directory, name))
        for directory in filter(os.path.isabs, sys.path)
        for record in Path(directory).glob("patchelf-*.dist-info/RECORD")
        for name in parse_record(record.read_bytes())
        if os.path.basename(name) == "patchelf"
    )
    return next(filter(shutil.which, paths), None)


def _version(program: str, timeout: int) -> str:
    result = run_tool([program, "--version"], timeout)
    found = re.search(r"\d+(\.\d+)+", result.output + result.error_output)
    return found[0] if found else "unknown"


def _probe(
    program: str, timeout: int, scratch: Path, arch: str, alignment: int, page: int
) -> str | None:
    """Have the program edit a tiny test library. Return what went wrong, or None.

    The library is made in `scratch` for the CPU `arch`, with its segments aligned to `alignment`.
    The edited file must be laid out for pages of `page` bytes.
    """
    old = ElfLinkage("libprobe.so", ("libold.so", "libgone.so"), ("/build",))
    new = replace(old, name="libprobe-01234567.so", needed=("libnew-01234567.so",))
    new = replace(new, search_paths=("$ORIGIN/../a/search/path/that/needs/a/new/segment",))
    original, edited = scratch / f"probe-{arch}", scratch / f"probe-{arch}-edited"
    original.write_bytes(tiny_library(arch, 0, old, alignment))
    words = patchelf.arguments(old, new, {"libold.so": "libnew-01234567.so"})
    if complaint := patchelf.run(program, words, original, edited, timeout):
        return complaint
    if not edited.exists():
        return "it wrote nothing"
    try:
        before, after = (read_binary_file(path, "it") for path in (original, edited))
        if not (before and after):
            return "it is no longer a library"
        assert isinstance(before.images[0], ElfImage) and isinstance(after.images[0], ElfImage)
        return elf_difference(original, edited, before.images[0], after.images[0], new, page)
    except DamagedBinaryError as error:
        return error.problem
