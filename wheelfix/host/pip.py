"""Call pip."""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from wheelfix.errors import ToolError


def run_pip(words: list[str], environ: Mapping[str, str], scratch: Path) -> str:
    """Returns its complaint, or "" if it succeeded."""
    command = [*_pip(environ), "--quiet", "--no-input", "--disable-pip-version-check", *words]
    # pip works through TMPDIR, which is tiny on clusters.
    variables = {**environ, "TMPDIR": str(scratch)}
    result = subprocess.run(command, capture_output=True, env=variables, check=False)
    if result.returncode == 0:
        return ""
    lines = os.fsdecode(result.stderr).strip().splitlines() or ["it gave no reason"]
    return lines[-1].removeprefix("ERROR: ").rstrip(".")


def _pip(environ: Mapping[str, str]) -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if program := shutil.which("pip", path=environ.get("PATH")):
        return [program]
    raise ToolError("pip is not installed", "Install pip, or download the wheel and name the file.")
