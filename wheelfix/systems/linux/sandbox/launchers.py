"""Make the programs in the sandbox of --test start under qemu, whoever starts them.

qemu does not follow execve: the kernel runs the new program on the real CPU, or refuses it. So each
program is replaced by a script that starts it under qemu. The program keeps its folder, under a
hidden name, so that $ORIGIN means the same.
"""

import os
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.reading import read_binary_file
from wheelfix.model.binary import Role
from wheelfix.systems.linux.sandbox.library_dirs import image_of
from wheelfix.systems.linux.sandbox.origins import runnable_files
from wheelfix.systems.linux.sandbox.root import QEMU, Root

# These make strace log each program that starts, and each process that dies of SIGILL.
STRACE_STARTS = ("-f", "-qq", "-z", "--seccomp-bpf", "-e", "trace=execve", "-e", "signal=SIGILL")
_STARTED = r'(?m)^(\d+) +execve\("((?:[^"\\]|\\.)*)"'


class Launchers:
    """The scripts that stand in for the sandbox's programs for one CPU family."""

    def __init__(self, root: Root, arch: str) -> None:
        """Move the programs aside. None can be started until `write` has been called."""
        self._root = root
        self.originals: dict[Path, Path] = {}  # the former path of each program, by its hidden one
        for program in list(self._programs(arch)):
            hidden = program.rename(program.with_name(f".{program.name}.emulated"))
            self.originals[hidden] = program

    def _programs(self, arch: str) -> Iterator[Path]:
        for path in runnable_files(self._root.top):
            if path not in self._root.tools and _is_a_program(path, arch):
                yield path

    def write(self, emulator_for: Callable[[str], str]) -> None:
        """Write the scripts. `emulator_for` gives qemu's command line for a program's path."""
        for hidden, script in self.originals.items():
            program = f"/{hidden.relative_to(self._root.top)}"
            line = f'exec {emulator_for(program)} -0 "$0" {shlex.quote(program)} "$@"'
            # The test command may have removed the folder, or put a symlink in its place.
            if self._root.real(posixpath.dirname(program)) == script.parent:
                script.unlink(missing_ok=True)
                script.write_bytes(os.fsencode(f"#!/bin/sh\n{line}\n"))
                script.chmod(0o755)

    def bypassed(self, starts: Sequence[tuple[str, str]]) -> Iterator[str]:
        """Yield the programs that started without qemu, other than the shell and its tools.

        `starts` is the result of `starts_in`.
        """
        following: dict[str, str] = {}
        for process, path in reversed(starts):
            if following.get(process) != QEMU and not self._is_a_tool_or_script(path):
                yield path
            following[process] = path

    def _is_a_tool_or_script(self, path: str) -> bool:
        file = self._root.real(posixpath.join("/tmp", path))
        return file is not None and (file in self._root.tools or not image_of(str(file)))


def starts_in(trace: str) -> list[tuple[str, str]]:
    """Return (process, path) for each program in a log of STRACE_STARTS, from the shell on."""
    return list(dropwhile(lambda start: start[1] != "/bin/sh", re.findall(_STARTED, trace)))


def _is_a_program(path: Path, arch: str) -> bool:
    image = image_of(str(path))
    if image and image.arch == arch:
        with suppress(DamagedBinaryError):
            binary = read_binary_file(path, path.name)
            return binary is not None and binary.images[0].role is Role.EXECUTABLE
    return False
