"""Small projects, and the environments that they are installed in."""

import base64
import csv
import hashlib
import json
import sys

from tests.support import wheels
from tests.support.cli import report, run, sh
from tests.support.linux import extension, library, returns

PORTABLE = "manylinux_2_36_x86_64"
USES_FOO = returns("value", "foo()", "foo")


def project_with(root, name, libraries, source=USES_FOO, requires=(), files=None):
    """A wheel whose module, `name.core`, is linked to libraries that lie beside it."""
    core = extension(root / "build" / name / "core.so", source, *libraries, rpath="$ORIGIN")
    members = {f"{name}/{path.name}": path for path in (core, *libraries)}
    members |= {f"{name}/__init__.py": ""} | (files or {})
    return wheels.pack(root / "dist", members, name=name, platform=PORTABLE, requires=requires)


def foo(root, folder, value, name="libfoo.so.1", more=""):
    return library(root / "build" / folder / name, returns("foo", value) + more)


def user_of(root, libraries, requires=(), files=None, **linking):
    """The wheel of `user`, which is linked to libraries that it does not hold."""
    core = extension(root / "build/user/core.so", USES_FOO, *libraries, **linking)
    members = {"user/__init__.py": "", "user/core.so": core} | (files or {})
    return wheels.pack(root / "dist", members, name="user", requires=requires)


def values(environment, *projects):
    """Of each one's module, imported in this order; or else Python's complaint."""
    imports = "; ".join(f"import {name}.core" for name in projects)
    result = environment.run(
        f"{imports}; print({', '.join(f'{n}.core.value()' for n in projects)})"
    )
    return result.stdout.strip() or result.stderr


def in_place(directory, *arguments, expect=0):
    return report("repair", "--in-place", directory, *arguments, expect=expect)


def reports(command, *arguments, expect):
    """On several inputs, by project."""
    result = run(command, *arguments, "--json")
    assert result.returncode == expect, result.stdout + result.stderr
    packages = json.loads(result.stdout)["packages"]
    return {package["input"].rpartition("/")[2].partition("-")[0]: package for package in packages}


def uninstall(environment, name):
    sh(sys.executable, "-m", "pip", "--python", environment.python, "uninstall", "-y", name)


def untrue_records(site_packages):
    """The files that differ from their row in RECORD, and those that have none."""
    untrue, listed = [], set()
    for record in site_packages.glob("*.dist-info/RECORD"):
        for name, hashed, size in csv.reader(record.read_text().splitlines()):
            listed.add(path := site_packages / name)
            if hashed and (not path.exists() or _row(path) != (hashed, size)):
                untrue.append(name)
    files = (path for path in site_packages.rglob("*") if not path.is_dir())
    return untrue + [str(p) for p in files if p not in listed and p.suffix not in (".pyc", ".pth")]


def _row(path):
    with open(path, "rb") as file:
        digest = base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest())
    return f"sha256={digest.rstrip(b'=').decode()}", str(path.stat().st_size)


def record_conda_package(prefix, name, files, depends=()):
    """Say that files which are there already belong to an installed package."""
    names = [str(path.relative_to(prefix)) for path in files]
    record = {"name": name, "subdir": "linux-64", "depends": [*depends], "files": names}
    (prefix / "conda-meta").mkdir(exist_ok=True)
    (prefix / f"conda-meta/{name}-1.0-0.json").write_text(json.dumps(record))
