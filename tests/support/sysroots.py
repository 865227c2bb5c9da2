"""Old releases of glibc, as conda-forge has them."""

import subprocess

from tests.support import locks
from tests.support.cache import cached
from tests.support.linux import CALLS_A_LIBRARY, executable

SYSROOT = "x86_64-conda-linux-gnu/sysroot"


def from_conda_forge(name, *options):
    """The prefix of an environment that tests/locks/conda.toml names."""

    def create(directory):
        locks.create_conda_environment(name, directory, directory / "env", *options)

    return cached(f"{name}-{locks.digest(locks.conda_lock(name))}", create) / "env"


def glibc_2_17():
    """Its root, and a Python that runs on it."""
    home = from_conda_forge("old-system")
    return home / SYSROOT, home / "bin/python"


def glibc_2_28():
    return from_conda_forge("sysroot-2.28") / SYSROOT


def call_on(root, path):
    """What the library's value() returns under that root's loader, or else its complaint."""

    def build(directory):
        oldest, _ = glibc_2_17()
        flags = [f"--sysroot={oldest}", f"-B{oldest}/usr/lib64", f"-L{oldest}/usr/lib64"]
        executable(directory / "loader", CALLS_A_LIBRARY, "-ldl", flags=flags)

    caller = cached("dlopen/old-glibc", build) / "loader"
    loader = [root / "lib64/ld-linux-x86-64.so.2", "--library-path", root / "lib64"]
    result = subprocess.run(
        [*loader, caller, "value", path], capture_output=True, text=True, env={}
    )
    return int(result.stdout) if result.returncode == 0 else result.stdout + result.stderr
