"""A clean Windows machine: conda-forge's Python under wine or, on Windows, the running Python."""

import ctypes
import json
import os
import shutil
import struct
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.support import locks
from tests.support.cache import cached
from tests.support.cli import sh, tool
from tests.support.wheels import with_uv_cache

IS_WINDOWS = sys.platform == "win32"
_WINE = Path("/usr/lib/wine")
_NO_DOWNLOADS = "mscoree,mshtml,winemenubuilder.exe,winedbg.exe="
# wine has stand-ins for the C++ runtime, which a user's machine has not. Its ucrtbase lacks some
# of what numpy uses.
_OVERRIDES = (
    f"{_NO_DOWNLOADS};ucrtbase,vcruntime140,vcruntime140_1=n,b;"
    "msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait,concrt140,vcomp140=n"
)
# conda puts these beside python.exe. python.org's build does not.
_REDISTRIBUTABLE = (
    *("msvcp140*.dll", "concrt140.dll", "vcamp140.dll", "vccorlib140.dll", "vcomp140.dll"),
    "vcruntime140_threads.dll",
)


def _create_environment(name, prefix):
    scratch = prefix.with_name("mamba")
    locks.create_conda_environment(name, scratch, prefix, "--always-copy")
    # On Windows no installer writes the prefix into a binary. micromamba on Linux does, and so
    # moves the rest of _tkinter.pyd by a number of bytes that depends on the checkout's path.
    for listing in scratch.glob("pkgs/**/info/paths.json"):
        for entry in json.loads(listing.read_text())["paths"]:
            if entry.get("prefix_placeholder") and entry["_path"].endswith((".pyd", ".dll")):
                shutil.copyfile(listing.parents[1] / entry["_path"], prefix / entry["_path"])
    shutil.rmtree(scratch)
    for symbols in prefix.rglob("*.pdb"):
        symbols.unlink()
    # Copying gave each source a new date, so Python would compile it again at every start.
    for compiled in prefix.glob("Lib/**/__pycache__/*.pyc"):
        source = compiled.parents[1] / f"{compiled.name.partition('.')[0]}.py"
        _, by_hash, date = struct.unpack_from("<III", compiled.read_bytes())
        if source.exists() and not by_hash:
            os.utime(source, (date, date))


def _cached_environment(name, fill):
    return cached(f"windows/{name}-{locks.digest(locks.conda_lock(name))}", fill)


@cache
def python_home(version="3.11"):
    """It holds python/, and in redist/ the C++ runtime that was taken out of that."""
    name = f"windows-python-{version}"

    def fill(home):
        _create_environment(name, home / "python")
        # On Linux, micromamba puts pip there, and wine takes it for Lib.
        if not IS_WINDOWS:
            shutil.rmtree(home / "python/lib")
        (home / "redist").mkdir()
        for pattern in _REDISTRIBUTABLE:
            for path in (home / "python").glob(pattern):
                path.rename(home / "redist" / path.name)
                (home / "python/Library/bin" / path.name).unlink(missing_ok=True)

    return _cached_environment(name, fill)


def old_redistributable():
    """A folder with an msvcp140.dll from before std::mutex changed."""

    def fill(home):
        _create_environment("windows-old-redist", home / "all")
        (home / "all/msvcp140.dll").rename(home / "msvcp140.dll")
        shutil.rmtree(home / "all")

    return _cached_environment("windows-old-redist", fill)


def _variables(home):
    return {
        "PATH": os.defpath,
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "WINEPREFIX": str(home / "prefix"),
        "WINEDEBUG": "-all,err+module",
        "WINEDLLOVERRIDES": _OVERRIDES,
    }


def _quietly(home, program, *arguments):
    assert (_WINE / program).exists(), "wine is not installed: run scripts/test"
    nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    command = [_WINE / program, *arguments]
    return subprocess.run(command, env=_variables(home), cwd="/", timeout=120, **nowhere).returncode


@cache
def _wine_home():
    def fill(home):
        _quietly(home, "wine64", "wineboot", "-i")
        _quietly(home, "wine64", "winecfg", "-v", "win10")
        _quietly(home, "wineserver64", "-w")
        (home / "prefix/.update-timestamp").write_text("disable\n")

    return cached("windows/wine", fill)


def command_for(*command, env=None):
    """The words and the variables that run a Windows program."""
    if IS_WINDOWS:
        ctypes.windll.kernel32.SetErrorMode(0x8003)  # or a missing DLL opens a box, and waits
        bare = {"SYSTEMROOT": os.environ["SYSTEMROOT"]}
        return [*map(str, command)], bare | (env or {})
    home = _wine_home()
    # A server that lingers saves a boot on each call. It must not inherit a caller's pipes.
    if _quietly(home, "wineserver64", "-p30") == 0:
        _quietly(home, "wine64", "cmd", "/c", "exit")
    return [str(_WINE / "wine64"), *map(str, command)], _variables(home) | (env or {})


def run(*command, env=None, cwd=None):
    words, variables = command_for(*command, env=env)
    # Under wine, Python dies at its start unless all three streams are pipes.
    options = {"input": "", "capture_output": True, "text": True, "errors": "replace"}
    return subprocess.run(words, env=variables, cwd=cwd, timeout=300, **options)


def spelt(path):
    """As a Windows program names a file of this machine."""
    return str(path) if IS_WINDOWS else "Z:" + str(path).replace("/", "\\")


def interpreter(version="3.11"):
    return sys.executable if IS_WINDOWS else python_home(version) / "python/python.exe"


def python(code, *sites, version="3.11", **options):
    setup = "".join(f"site.addsitedir({spelt(site)!r}); " for site in sites)
    return run(interpreter(version), "-I", "-B", "-c", f"import site; {setup}\n{code}", **options)


def prints(code, *sites, **options):
    result = python(code, *sites, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def install(site, *wheels, version="3.11"):
    """Programs of .data/scripts go to the folder bin in it."""
    command = [tool("uv"), "pip", "install", "--no-index", "--no-deps"]
    command += with_uv_cache()
    command += ["--python", sys.executable, "--python-version", version]
    sh(*command, "--python-platform", "x86_64-pc-windows-msvc", "--target", site, *wheels)
    return site
