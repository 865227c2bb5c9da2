"""unmanylinuxize: fetch a wheel if need be, and repair it for this site."""

import importlib.util
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from wheelfix.errors import ToolError, UsageError
from wheelfix.model.report import PackageReport
from wheelfix.names import requirement_name
from wheelfix.pipeline.deliver import staging_in
from wheelfix.pipeline.repair import repair_one
from wheelfix.pipeline.run import Run
from wheelfix.platforms.baselines import is_portable
from wheelfix.settings.options import Options


def unmanylinuxize_one(run: Run, source: Path) -> PackageReport:
    if source.suffix == ".whl":
        return _rebuild(run, source)
    if source.exists():
        remedy = "Name a .whl file."
        if source.is_dir():
            remedy = f"Name the wheels in it, or write '{source}>=0' for a requirement."
        raise UsageError("it is neither a wheel nor a requirement", remedy)
    options = run.settings.options(requirement_name(str(source)))
    if options.in_place:
        raise UsageError("a requirement cannot be changed in place", "Leave out --in-place.")
    with staging_in(Path(options.wheel_dir), options.dry_run) as staging:
        return replace(_rebuild(run, _fetch(str(source), options, run, staging)), input=source)


def _rebuild(run: Run, wheel: Path) -> PackageReport:
    platforms = wheel.stem.rpartition("-")[2]
    if platforms.startswith(("macosx", "win")):
        raise UsageError(f"it is a wheel for {platforms}", "unmanylinuxize takes Linux wheels.")
    here = "musllinux" if any(Path("/lib").glob("ld-musl-*")) and not _has_glibc() else "manylinux"
    only_for_others = all(
        is_portable(tag) and not tag.startswith(here) for tag in platforms.split(".")
    )
    if only_for_others and not run.settings.options(wheel.name.partition("-")[0]).sysroot:
        raise UsageError(
            f"it is a wheel for {platforms}, and a linux_* tag would hide that from pip",
            f"Name the {here} wheel, or the tree of the other libc with --sysroot.",
        )
    return repair_one(run, wheel)


def _has_glibc() -> bool:
    with suppress(ValueError, OSError):
        return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    return False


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
    command += [f"--python-version={options.python}"] * bool(options.python)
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
