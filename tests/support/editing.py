"""Run the built-in ELF editor on one file, and the tools that may come after it."""

import shutil
from dataclasses import replace

from tests.support.cli import sh, tool
from tests.support.linux import HOST
from wheelfix.formats.elf.builtin import relink_library
from wheelfix.formats.elf.proof import elf_difference
from wheelfix.formats.reading import read_binary_file

LONG_PATH = "$ORIGIN/" + "a/way/that/needs/more/room/" * 8
LATER_TOOLS = ("strip", "objcopy", "llvm-strip", "a second edit", "patchelf")


def image_of(path):
    return read_binary_file(path, path.name).images[0]


def edit(original, target, renames=None, page=4096, **changes):
    """Raises DeclinedError, since there is no fallback here. The result has passed the proof."""
    before, renames = image_of(original), renames or {}
    needed = tuple(renames.get(name, name) for name in before.linkage.needed)
    wanted = replace(before.linkage, **{"needed": needed} | changes)
    relink_library(original, target, before.linkage, wanted, renames, page)
    assert elf_difference(original, target, before, image_of(target), wanted, page) is None
    return target


def after(step, original, target, toolchain=HOST):
    """A copy that one of LATER_TOOLS has been over. It finds all that the original does."""
    if step in ("strip", "objcopy", "llvm-strip"):
        prefix = toolchain.compiler.removesuffix("gcc") if toolchain.qemu else ""
        shutil.copyfile(original, target)
        sh(tool(step if step == "llvm-strip" else prefix + step), target)
        return target
    paths = (*image_of(original).linkage.search_paths, LONG_PATH + target.name)
    if step == "a second edit":
        return edit(original, target, page=toolchain.page, search_paths=paths)
    words = ["--page-size", toolchain.page, "--force-rpath", "--set-rpath", ":".join(paths)]
    sh(tool("patchelf"), *words, "--output", target, original)
    return target
