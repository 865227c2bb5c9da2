"""Choose the Python that a package is tested with."""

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
from wheelfix.patterns import lazy_pattern
from wheelfix.resolving.context.context import Context

_HOME = lazy_pattern(r"(python|pypy)(3)\.(\d+)(t?)")
_TAG = lazy_pattern(r"(py|cp|pp)(\d)(\d*)-(\w+)")


class Python(NamedTuple):
    program: Path  # with no symlink in it, and in no virtual environment
    library: Path  # the standard one

    @property
    def prefix(self) -> Path:
        return self.library.parent.parent

    @property
    def _parts(self) -> re.Match[str]:
        found = _HOME.fullmatch(self.library.name)
        assert found
        return found

    @property
    def version(self) -> str:
        return f"{self._parts[2]}.{self._parts[3]}"

    def fits(self, interpreter_tag: str) -> bool:
        kind, major, minor, threads = self._parts.groups()
        tag = _TAG.fullmatch(interpreter_tag)
        if not tag or tag[2] != major or tag[1] not in ("py", "cp" if kind == "python" else "pp"):
            return False
        is_new_enough, abi = int(tag[3] or 0) <= int(minor), tag[4]
        if abi.startswith("abi3"):
            return is_new_enough and abi.endswith("t") == bool(threads)
        if abi == "none":
            return is_new_enough if tag[1] == "py" else tag[3] in ("", minor)
        return tag[3] == minor and abi.endswith("t") == bool(threads)


def choose_python(context: Context) -> Python | None:
    """None where this machine has none that fits."""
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
    return " on ".join([*context.contents.interpreters[:1], context.system.archs[0]])


def _fits(context: Context, python: Python) -> bool:
    tags = context.contents.interpreters
    return not tags or any(map(python.fits, tags))


def _candidates(context: Context) -> Iterator[str]:
    folders = [f"{root}/usr/bin" for root in filter(None, [context.options.test_root])]
    yield from _pythons_in(folders)
    if host := context.contents.host:
        yield host.path
    yield getattr(sys, "_base_executable", sys.executable)
    folders = os.get_exec_path(context.environ)
    # Where the images that wheels are built in keep theirs.
    yield from _pythons_in([*folders, *sorted(glob.glob("/opt/python/*/bin"))])


def _pythons_in(folders: list[str]) -> Iterator[str]:
    for folder in folders:
        paths = sorted(glob.glob(f"{glob.escape(folder)}/*py*3.*"))
        yield from (path for path in paths if _HOME.fullmatch(os.path.basename(path)))


def _base_of(context: Context, given: str) -> str:
    """A version manager's script and a virtual environment's copy must be asked."""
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
    """By its files alone, since it may be for another CPU."""
    program = Path(os.path.realpath(path))
    is_named_so = program.name.startswith(("python", "pypy"))
    binary = read_binary_file(program, path) if is_named_so and os.path.isfile(program) else None
    if not binary or not any(map(context.system.runs, binary.images)):
        return None
    homes = [found.parent for found in sorted(program.parent.parent.glob("lib*/*py*3.*/os.py"))]
    homes = [home for home in homes if _HOME.fullmatch(home.name) and not home.is_symlink()]
    named = [home for home in homes if home.name == program.name] or homes
    return Python(program, named[0]) if named else None
