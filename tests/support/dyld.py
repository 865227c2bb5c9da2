"""Judge a repaired macOS package with tools that are not wheelfix, and on a Mac with dyld."""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import macho
from tests.support.cli import sh

_CALL = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).value())"


def loaded_by(entry, arch="arm64", already=()):
    """Every file that loading one brings in, found from what otool prints; or what is missing.

    dyld takes a library that is `already` loaded, if that has the install name that is asked for.
    """
    named = {macho.describe(path, arch).install_name: path for path in already}
    found, pending = {}, [(Path(entry).resolve(), [])]
    for path, inherited in pending:
        if path in found:
            continue
        loads = found[path] = macho.describe(path, arch)
        here = str(path.parent)
        rpaths = [entry.replace("@loader_path", here) for entry in loads.rpaths] + inherited
        weak = {command["name"] for command in loads.all("LC_LOAD_WEAK_DYLIB")}
        for name in loads.needed:
            if name.startswith(("/usr/lib/", "/System/Library/")):
                continue
            tries = [name.replace("@rpath", rpath) for rpath in rpaths if "@rpath" in name]
            tries.append(name.replace("@loader_path", here))
            if target := named.get(name) or next(filter(os.path.isfile, tries), None):
                pending.append((Path(target).resolve(), rpaths))
            elif name not in weak:
                return f"Library not loaded: {name}"
    return list(found)


def require_loads(entry, value, archs=("arm64",)):
    for arch in archs:
        files = loaded_by(entry, arch)
        assert isinstance(files, list), files
        for path in files:
            rpaths = macho.describe(path, arch).rpaths
            assert len(rpaths) == len(set(rpaths)), path
            assert macho.verdicts(path)[arch] in ("valid", "unsigned" * (arch != "arm64")), path
    if macho.ON_A_MAC and platform.machine() in archs:
        for path in files:
            sh("codesign", "--verify", "--arch", platform.machine(), path)
        assert sh(sys.executable, "-c", _CALL, entry, env={}) == f"{value}\n"


def delocate_listdeps(wheel):
    """The libraries outside the wheel, and delocate's complaints about those it cannot find."""
    with tempfile.TemporaryDirectory() as tools:
        Path(tools, "otool").write_text(_otool())
        Path(tools, "otool").chmod(0o755)
        command = [Path(sys.executable).with_name("delocate-listdeps"), "--all", wheel]
        env = {"PATH": os.environ["PATH"] if macho.ON_A_MAC else f"{tools}:{os.defpath}"}
        result = subprocess.run(command, capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stderr
    return result.stdout.split(), result.stderr


def _otool():
    """delocate passes two flags that LLVM's otool does not have, and needs neither here."""
    return f"""#!/bin/sh
        for word; do shift; case $word in -m|-arch|all) ;; *) set -- "$@" "$word";; esac; done
        exec {macho.tool("otool")} "$@"
    """
