"""A broken input of each kind, and ways to get in the way of its repair."""

import ctypes
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

from tests.support import conda, wheels
from tests.support.cli import COMMAND, environment, tool
from tests.support.linux import library, returns

KINDS = ("wheel", ".conda", ".tar.bz2", "directory")
_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH = 24, 1, 2


def broken(project, kind, name="demo", data=b"data", needed="libfoo.so.1", user="core.so"):
    """Its library lacks a search path to the one beside it, and gives 42 once it has one."""
    foo = library(project.libs / needed, returns("foo", 42))
    core = library(project.build / "core.so", returns("value", "foo()", "foo"), foo, soname=None)
    return holding(
        project, kind, {f"lib/{user}": core, f"lib/sub/{needed}": foo, "lib/data": data}, name
    )


def holding(project, kind, files, name="demo"):
    if kind == "wheel":
        return wheels.pack(project.root / "dist", files, name=name)
    if kind != "directory":
        return conda.build(project.root / "dist", name, files, suffix=kind)
    top = project.root / "dist" / name
    for member, content in files.items():
        (top / member).parent.mkdir(parents=True, exist_ok=True)
        (top / member).write_bytes(content if isinstance(content, bytes) else content.read_bytes())
    return top


def destination(kind):
    return ["--in-place"] if kind == "directory" else ["-w", "out"]


def tree(top):
    """Every name below a folder, with the bytes of each file."""
    return {path: path.is_file() and path.read_bytes() for path in Path(top).rglob("*")}


def litter(top):
    return list(Path(top).rglob(".wheelfix-*"))


def patchelf_that(script, when="*edited-[0-9]*"):
    """Options for a patchelf that first runs a script: by default, only for the package's files."""
    path = Path("wrapped-patchelf").absolute()
    path.write_text(
        f'#!/bin/sh\ncase "$*" in {when}) {script};; esac\nexec {tool("patchelf")} "$@"\n'
    )
    path.chmod(0o755)
    return ["--patchelf", path]


def start(*arguments, env=None, **options):
    def listen():
        """A test run that was started in the background would pass on an ignored SIGINT."""
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment(**env or {}), preexec_fn=listen, **pipes | options
    )


def wait_until(condition, process=None):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        assert not process or process.poll() is None, process.communicate()
        time.sleep(0.002)


def is_running(pid):
    """A child that nobody has reaped does not count."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def limited(**limits):
    """For preexec_fn, as in limited(NOFILE=8)."""

    def apply():
        for name, value in limits.items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (value, value))

    return apply


def bound_by_permissions():
    """For preexec_fn: even root is then refused what a file's mode refuses."""
    if os.geteuid() == 0:
        for capability in (_CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH):
            assert ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0) == 0


def saved_as(path, name):
    copy = Path(name).absolute()
    shutil.copy(path, copy)
    return copy
