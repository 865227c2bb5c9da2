"""Call pip."""

import importlib.util
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from wheelfix.errors import ToolError
from wheelfix.host.programs import run_program


def run_pip(words: list[str], environ: Mapping[str, str], scratch: Path) -> str:
    """Returns its complaint, or "" if it succeeded."""
    command = [*_pip(environ), "--quiet", "--no-input", "--disable-pip-version-check", *words]
    # pip works through TMPDIR, which is tiny on clusters.
    variables = {**environ, "TMPDIR": str(scratch)}
    result = run_program(command, environ=variables)
    if result.status == 0:
        return ""
    lines = result.complaint.strip().splitlines() or ["it gave no reason"]
    return lines[-1].removeprefix("ERROR: ").rstrip(".")


def _pip(environ: Mapping[str, str]) -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if program := shutil.which("pip", path=environ.get("PATH")):
        return [program]
    raise ToolError("pip is not installed", "Install pip, or download the wheel and name the file.")
