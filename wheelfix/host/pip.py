"""Call pip, and say why it failed."""

import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wheelfix.errors import ToolError
from wheelfix.host.programs import ProgramResult, run_program

if TYPE_CHECKING:
    from wheelfix.host.pip_launcher import PipTarget

_UNATTENDED = ("--no-input", "--disable-pip-version-check", "--no-color")
WOULD_BUILD = "would have to be built"
# The lines in pip's error output that do not tell the cause of a failure.
_NOISE = (
    r"WARNING|DEPRECATION|Usage:|\[notice\]|Reason for being yanked|ERROR: (Ignored the following"
    r"|ResolutionImpossible: for help|No matching distribution found)"
)
# All but the last five entries in pip's list of available versions.
_OLDER_VERSIONS = r"(\(from versions:) (?:[^,]+, )+(?=(?:[^,]+, ){4}[^,]+\))"


def run_pip(
    words: list[str], environ: Mapping[str, str], scratch: Path, view: "PipTarget | None" = None
) -> str:
    """Run pip with the arguments `words`. Return one line on why it failed, or "" on success.

    With a `view`, pip runs through pip_launcher.py: it resolves for `view.python`, sees each
    Requires-Dist as `view.edit` rewrites it, and may build nothing from source. `scratch` is pip's
    TMPDIR.
    """
    command = _launcher_command(view, environ, scratch) if view else _pip_command(environ)
    result = _run_unattended(command, words, environ, scratch)
    return _failure_reason(result) if result.status else ""


def available_versions(
    project: str, words: Sequence[str], environ: Mapping[str, str], scratch: Path
) -> list[str]:
    """Return the releases that pip finds of a project with the options `words`, if any."""
    query = ["index", "versions", "--pre", *words, "--", project]
    result = _run_unattended(_pip_command(environ), query, environ, scratch)
    if listed := re.search(r"(?m)^Available versions: (.+)", result.output):
        return listed[1].strip().split(", ")
    if result.status and "No matching distribution" in result.error_output:
        return []
    problem = f"pip could not list the releases of {project}: {_failure_reason(result)}"
    raise ToolError(problem, "Run `pip index versions` on it to see why.")


def platforms_from_portable_to_native(environ: Mapping[str, str]) -> list[str]:
    """Return the wheel platform tags that this machine supports, with plain linux_* tags last.

    The order makes pip prefer a manylinux or musllinux wheel to a locally built one. Tags that a
    _manylinux.py module refuses are included. A child process finds the tags, since `packaging`
    caches that module once it has imported it.
    """
    code = (
        "import sys; sys.modules['_manylinux'] = None; "
        "from packaging.tags import platform_tags; print(*platform_tags())"
    )
    tags = run_program([sys.executable, "-P", "-c", code], environ=environ).output.split()
    return sorted(tags, key=lambda tag: tag.startswith("linux_"))


def python_of_pip(environ: Mapping[str, str]) -> str:
    """Return the version of the Python that runs pip, which pip fetches wheels for by default."""
    if importlib.util.find_spec("pip"):
        return ".".join(map(str, sys.version_info[:3]))
    return _pip_on_the_path(environ)[1]


def _run_unattended(
    command: Sequence[str], words: Sequence[str], environ: Mapping[str, str], scratch: Path
) -> ProgramResult:
    # pip downloads and unpacks into TMPDIR, and the default one is tiny on clusters.
    # A pip that is configured to be quiet would print neither its answer nor why it failed.
    variables = {**environ, "TMPDIR": str(scratch), "PIP_QUIET": "0"}
    return run_program([*command, *_UNATTENDED, *words], environ=variables)


def _pip_command(environ: Mapping[str, str]) -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if program := shutil.which("pip", path=environ.get("PATH")):
        return [program]
    remedy = "Install pip, or download the wheel and name the file. check takes it with --with."
    raise ToolError("pip is not installed", remedy)


def _pip_on_the_path(environ: Mapping[str, str]) -> tuple[str, str]:
    """Return the site-packages folder and the Python version (X.Y) of the `pip` on PATH."""
    (program,) = _pip_command(environ)
    output = run_program([program, "--version"], environ=environ).output
    if not (match := re.search(r" from (.+) \(python (\d+\.\d+)\)", output)):
        remedy = "Install pip where wheelfix is installed."
        raise ToolError(f"{program} does not answer --version as pip does", remedy)
    return os.path.dirname(match[1]), match[2]


def _launcher_command(view: "PipTarget", environ: Mapping[str, str], scratch: Path) -> list[str]:
    import pickle

    if not importlib.util.find_spec("pip"):
        view = view._replace(folder_of_pip=_pip_on_the_path(environ)[0])
    (file := scratch / "view").write_bytes(pickle.dumps(view))
    return [sys.executable, "-P", "-m", "wheelfix.host.pip_launcher", str(file)]


def _failure_reason(result: ProgramResult) -> str:
    """Condense the output of a failed pip into one line that gives the cause."""
    lines = [line.strip() for line in result.error_output.splitlines() if line.strip()]
    if not lines:
        return "it gave no reason"
    if lines[-1].endswith(WOULD_BUILD):
        begun = re.findall(r"(?m)^(?:Collecting|Processing|Obtaining) (.+)", result.output)
        return f"{begun[-1]} {WOULD_BUILD}" if begun else lines[-1]
    if any(line.startswith("Traceback") for line in lines):
        return lines[-1].removeprefix("SystemExit: ").rstrip(".")
    causes = [line for line in lines if not re.match(_NOISE, line)] or lines[-1:]
    # pip prints the sides of a conflict on stdout, and reports a dead network only as a warning.
    conflict = re.search(r"(?s)The conflict is caused by:\n(.*?)(\n\n|$)", result.output)
    causes += conflict[1].splitlines() if conflict else []
    if "require a different python version" in result.error_output:
        causes.append("some versions require a different Python")
    causes += re.findall(r"connection broken by .*", result.error_output)[-1:]
    return "; ".join(map(_shortened, causes))


def _shortened(line: str) -> str:
    line = line.strip().removeprefix("ERROR: ").rstrip(".:")
    return re.sub(_OLDER_VERSIONS, r"\1 ..., ", line)
