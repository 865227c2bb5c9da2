"""Fetch the wheel for a requirement, with pip."""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wheelfix.errors import ToolError, UsageError
from wheelfix.names import requirement_name
from wheelfix.pipeline.deliver import staging_in
from wheelfix.pipeline.run import Run
from wheelfix.settings.options import Options


@contextmanager
def fetched(run: Run, source: Path) -> Iterator[Path]:
    """The wheel that an input is, or that it is a requirement for."""
    if source.suffix == ".whl":
        yield source
        return
    if source.exists():
        remedy = "Name a .whl file."
        if source.is_dir():
            remedy = f"Name the wheels in it, or write '{source}>=0' for a requirement."
        raise UsageError("it is neither a wheel nor a requirement", remedy)
    options = run.settings.options(requirement_name(str(source)))
    if options.in_place:
        raise UsageError("a requirement cannot be changed in place", "Leave out --in-place.")
    with staging_in(Path(options.wheel_dir), options.dry_run) as staging:
        yield _fetch(str(source), options, run, staging)


def _fetch(requirement: str, options: Options, run: Run, staging: Path) -> Path:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        is_name = Requirement(requirement).url is None
    except InvalidRequirement:
        is_name = False
    if not is_name or requirement.endswith((".conda", ".tar.bz2", ".tar.gz", ".zip", ".txt")):
        raise UsageError(
            "it is neither a wheel nor a requirement",
            "Name a .whl file, or a requirement such as numpy==2.4.6.",
        )
    command = [*_pip(run), "download", "--quiet", "--no-input", "--disable-pip-version-check"]
    command += ["--no-deps", "--only-binary=:all:", f"--dest={staging}"]
    command += [f"--find-links={place}" for place in options.find_links]
    if options.python:
        command.append(f"--python-version={options.python}")
    # pip downloads through TMPDIR, which is tiny on clusters.
    environ = {**run.environ, "TMPDIR": str(staging)}
    result = subprocess.run([*command, requirement], capture_output=True, env=environ, check=False)
    if result.returncode or not (wheel := next(staging.glob("*.whl"), None)):
        lines = os.fsdecode(result.stderr).strip().splitlines() or ["it fetched nothing"]
        raise UsageError(
            f"pip could not fetch a wheel for it: {lines[-1].removeprefix('ERROR: ').rstrip('.')}",
            "Check the requirement, --python and --find-links.",
        )
    return wheel


def _pip(run: Run) -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if program := shutil.which("pip", path=run.environ.get("PATH")):
        return [program]
    raise ToolError("pip is not installed", "Install pip, or download the wheel and name the file.")
