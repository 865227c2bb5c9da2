"""The locked versions of what the tests install. scripts/generate-locks writes them."""

import hashlib
import os
import tomllib
from pathlib import Path

from tests.support.cli import sh, tool

LOCKS = Path(__file__).parents[1] / "locks"
PYTHON_LOCK = LOCKS / "python.txt"
CONDA_ENVIRONMENTS = tomllib.loads((LOCKS / "conda.toml").read_text())


def conda_lock(name):
    return LOCKS / f"conda-{name}.txt"


def digest(lock):
    """For the name of a cached directory, so that a new lock gets a new one."""
    return hashlib.sha256(lock.read_bytes()).hexdigest()[:8]


def micromamba_create(name, root, prefix, *arguments):
    """Run `micromamba create` for the platform of an environment in conda.toml."""
    command = [tool("micromamba"), "create", "-qy", "--no-rc", "-c", "conda-forge"]
    command += ["--platform", CONDA_ENVIRONMENTS[name]["platform"], "-r", root, "-p", prefix]
    variables = {"CONDA_PKGS_DIRS": str(root / "pkgs"), "CONDA_OVERRIDE_GLIBC": "2.36"}
    return sh(*command, *arguments, env=os.environ | variables)


def create_conda_environment(name, root, prefix, *options):
    """Install exactly the locked builds. The packages are unpacked in root/pkgs."""
    micromamba_create(name, root, prefix, "--no-deps", "--file", conda_lock(name), *options)
