"""Fetch the wheel for a requirement, with pip."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wheelfix.errors import UsageError
from wheelfix.host.pip import run_pip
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
            requirement = shlex.quote(f"{source}>=0")
            remedy = f"Name a folder of wheels, or write {requirement} for a requirement."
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
    words = ["download", "--no-deps", "--only-binary=:all:", f"--dest={staging}"]
    words += [f"--find-links={place}" for place in options.find_links]
    if options.python:
        words.append(f"--python-version={options.python}")
    complaint = run_pip([*words, requirement], run.environ, staging)
    if complaint or not (wheel := next(staging.glob("*.whl"), None)):
        raise UsageError(
            f"pip could not fetch a wheel for it: {complaint or 'it fetched nothing'}",
            "Check the requirement, --python and --find-links.",
        )
    return wheel
