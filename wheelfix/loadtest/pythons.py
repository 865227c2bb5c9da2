"""Choose the Python with which --test loads a package."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from wheelfix.errors import UsageError, if_readable
from wheelfix.formats.reading import read_binary_file
from wheelfix.host.programs import run_program
from wheelfix.resolving.context.context import Context

_NAME = r"(python|pypy)(3)\.(\d+)(t?)"  # the name of an interpreter or its stdlib folder
_TAG = r"(py|cp|pp)(\d)(\d*)-(\w+)"


class Python(NamedTuple):
    """A Python installation on this machine: its interpreter and its standard library."""

    program: Path  # with no symlink in it, and in no virtual environment
    library: Path  # the standard library's directory

    @property
    def prefix(self) -> Path:
        """The installation's prefix, such as /usr."""
        return self.library.parent.parent

    @property
    def _parts(self) -> re.Match[str]:
        found = re.fullmatch(_NAME, self.library.name)
        assert found
        return found

    @property
    def version(self) -> str:
        """The major and minor version, such as "3.11"."""
        return f"{self._parts[2]}.{self._parts[3]}"

    def fits(self, interpreter_tag: str) -> bool:
        """Return whether this Python can run a wheel with a Python-ABI tag such as cp39-abi3."""
        kind, major, minor, threads = self._parts.groups()
        tag = re.fullmatch(_TAG, interpreter_tag)
        if not tag or tag[2] != major or tag[1] not in ("py", "cp" if kind == "python" else "pp"):
            return False
        is_new_enough, abi = int(tag[3] or 0) <= int(minor), tag[4]
        if abi.startswith("abi3"):
            return is_new_enough and abi.endswith("t") == bool(threads)
        if abi == "none":
            return is_new_enough if tag[1] == "py" else tag[3] in ("", minor)
        return tag[3] == minor and abi.endswith("t") == bool(threads)


def choose_python(context: Context) -> Python | None:
    """Return the Python of --test-python, or else the first that fits the package, or None."""
    if not (given := context.options.test_python):
        found = filter(None, (_examine(context, path) for path in _candidates(context)))
        return next((python for python in found if _fits(context, python)), None)
    python = _examine(context, _base_of(context, given))
    if not python or not _fits(context, python):
        raise UsageError(
            f"--test-python {given} is no Python for {wanted_python(context)}", "Name one that is."
        )
    return python


def wanted_python(context: Context) -> str:
    """Describe the Python that the package needs, for a message: "cp311-cp311 on x86_64"."""
    return " on ".join([*context.contents.interpreters[:1], context.system.archs[0]])


def _fits(context: Context, python: Python) -> bool:
    tags = context.contents.interpreters
    return not tags or any(map(python.fits, tags))


def _candidates(context: Context) -> Iterator[str]:
    """Yield the paths of the Python interpreters that --test might use, best first."""
    if root := context.options.test_root:
        yield from _pythons_in([f"{root}/usr/bin"])
    if host := context.contents.host:
        yield host.path
    yield getattr(sys, "_base_executable", sys.executable)
    folders = os.get_exec_path(context.environ)
    # /opt/python is where the container images for building wheels keep their Pythons.
    yield from _pythons_in([*folders, *sorted(glob.glob("/opt/python/*/bin"))])


def _pythons_in(folders: list[str]) -> Iterator[str]:
    for folder in folders:
        paths = sorted(glob.glob(f"{glob.escape(folder)}/*py*3.*"))
        yield from (path for path in paths if re.fullmatch(_NAME, os.path.basename(path)))


def _base_of(context: Context, given: str) -> str:
    """Return the real interpreter behind --test-python, which may be a shim or a venv's copy."""
    path = shutil.which(given, path=context.environ.get("PATH"))
    if not path:
        raise UsageError(f"--test-python {given} is no program", "Check the path.")
    if _examine(context, path):
        return path
    command = [path, "-I", "-c", "import sys; print(sys._base_executable)"]
    with if_readable():
        return run_program(command, seconds=60).output.strip()
    return path


def _examine(context: Context, path: str) -> Python | None:
    """Return the Python whose executable is `path`, or None if it is no Python for the target.

    Only its files are read, since it may be for another CPU.
    """
    program = Path(os.path.realpath(path))
    is_named_so = program.name.startswith(("python", "pypy"))
    binary = read_binary_file(program, path) if is_named_so and os.path.isfile(program) else None
    if not binary or not any(map(context.system.runs, binary.images)):
        return None
    stdlibs = [found.parent for found in sorted(program.parent.parent.glob("lib*/*py*3.*/os.py"))]
    stdlibs = [lib for lib in stdlibs if re.fullmatch(_NAME, lib.name) and not lib.is_symlink()]
    named = [lib for lib in stdlibs if lib.name == program.name] or stdlibs
    return Python(program, named[0]) if named else None
