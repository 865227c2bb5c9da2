"""Find the programs that --test itself needs, such as bwrap and qemu."""

import os
import shutil
from collections.abc import Mapping

from wheelfix.errors import ToolError
from wheelfix.systems.linux.sandbox.library_dirs import image_of

_QEMU_NAMES = {"i686": "i386", "armv7l": "arm"}


def find_program(name: str, environ: Mapping[str, str]) -> str:
    """Return the path of a program on PATH or the default path, or an empty string."""
    # Joined into one list, an empty PATH would stand for the working directory.
    on_path = shutil.which(name, path=environ.get("PATH", ""))
    return on_path or shutil.which(name, path=os.defpath) or ""


def is_foreign(arch: str) -> bool:
    """Does this machine need an emulator to run programs for a CPU family?"""
    shell = image_of(os.path.realpath("/bin/sh"))
    return shell is not None and shell.arch != arch and (shell.arch, arch) != ("x86_64", "i686")


def find_emulator(arch: str, environ: Mapping[str, str]) -> str:
    """Return the path of qemu for a CPU family. Raises ToolError if it is not installed."""
    name = f"qemu-{_QEMU_NAMES.get(arch, arch)}"
    if found := find_program(name, environ) or find_program(f"{name}-static", environ):
        return found
    raise ToolError(f"--test needs {name}, which is not installed", "Install qemu-user.")
