"""wheelfix, installed outside its checkout, with its environment's bin not on PATH."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import locks, wheels
from tests.support.cli import sh, tool

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["sdist", "git"])
def test_an_installed_wheelfix_repairs_a_wheel(project, source):
    """pip makes a wheel of each, so that form is tested too."""
    checkout = project.root / "checkout"
    checkout.mkdir()
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, checkout)
    for name in ("wheelfix", "policies"):
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
    if source == "git":
        author = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid"]
        for words in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Copy"]):
            sh(tool("git"), *words, cwd=checkout)
        requirement = f"git+{checkout.as_uri()}"
    else:
        sh(sys.executable, "-m", "build", "--no-isolation", "--sdist", checkout)
        (requirement,) = checkout.glob("dist/*")
    home = wheels.Environment(project.root / "tools")
    pip = [sys.executable, "-m", "pip", "--python", home.python, "install", "-qq", "--no-compile"]
    locked = ["--constraint", locks.PYTHON_LOCK, "--build-constraint", locks.PYTHON_LOCK]
    if source == "git":
        sh(*pip, *locked, requirement)
    else:
        # Both declare the same dependencies, so this one borrows them from the tests.
        sh(*pip, *locked, "--no-deps", requirement)
        (home.site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(checkout)

    command = [home.directory / "bin/wheelfix", "repair", project.simple(), "-l", project.libs]
    sh(*command, "--report", "report.html", env={"PATH": os.defpath})
    project.delete_build()

    assert project.value(*project.root.glob("wheelhouse/*")) == "42"
    assert (home.site_packages / "wheelfix/report/schema.json").exists()
    assert (home.site_packages / "wheelfix/policies/symbols/glibc.txt").exists()
