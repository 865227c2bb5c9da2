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


def find_emulator(arch: str, environ: Mapping[str, str]) -> str:
    """Return the path of qemu for a CPU, or an empty string if this machine needs none for it."""
    shell = image_of(os.path.realpath("/bin/sh"))
    if not shell or shell.arch == arch or (shell.arch, arch) == ("x86_64", "i686"):
        return ""
    name = f"qemu-{_QEMU_NAMES.get(arch, arch)}"
    if found := find_program(name, environ) or find_program(f"{name}-static", environ):
        return found
    raise ToolError(f"--test needs {name}, which is not installed", "Install qemu-user.")
