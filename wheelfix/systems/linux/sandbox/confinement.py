"""How a --test run is confined: by bubblewrap or, where there are no namespaces, by chroot."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelfix.errors import ToolError
from wheelfix.host.programs import run_program
from wheelfix.systems.linux.sandbox.programs import find_program

_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
# With no namespace to end, a daemon that a test starts would outlive it. So the test runs below a
# keeper, which adopts every orphan, and kills them when the test ends or the first process is
# killed. The test gives up root where it can, since root can leave a chroot.
_ENTER = """
import ctypes, os, signal, sys

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
AWAITED = {signal.SIGCHLD, signal.SIGTERM}

def exit_as(status):
    code = os.waitstatus_to_exitcode(status)
    os._exit(128 - code if code < 0 else code)

def run_test(root, count, *words):
    os.setsid()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, AWAITED)
    os.chroot(root)
    os.chdir("/tmp")
    try:
        os.setgroups([]), os.setgid(65534), os.setuid(65534)
    except OSError:
        pass
    variables, command = words[: int(count)], words[int(count) :]
    os.execve(command[0], command, dict(word.split("=", 1) for word in variables))

def status_of(test):
    while signal.sigwait(AWAITED) == signal.SIGCHLD:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == test:
                return ended[1]
    return signal.SIGTERM

def kill_children():
    killed = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ())):
        try:
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # only for a child
            os.kill(pid, signal.SIGKILL)
        except OSError:
            continue
        killed.append(os.waitpid(pid, 0))
    return killed

first = os.getpid()
if keeper := os.fork():
    exit_as(os.waitpid(keeper, 0)[1])
signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
os.setsid()
for option, value in ((PR_SET_CHILD_SUBREAPER, 1), (PR_SET_PDEATHSIG, signal.SIGTERM)):
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))
if os.getppid() != first:
    os._exit(1)
if not (test := os.fork()):
    run_test(*sys.argv[1:])
status = status_of(test)
while kill_children():
    pass
exit_as(status)
"""


class Confinement:
    """Builds the commands that sandbox --test, with bubblewrap if that works, or else chroot."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._bwrap = find_program("bwrap", environ)
        self._extras: Sequence[str] = ()
        self._admitted: list[str] = []
        complaint = self._try_bwrap() if self._bwrap else "bwrap is not installed"
        if not complaint:
            return
        self._bwrap = ""
        if _complaint([sys.executable, "-I", "-S", "-c", "import os; os.chroot('/')"]):
            raise ToolError(
                f"--test cannot make a bare root: {complaint}, and chroot is not allowed",
                "Install bubblewrap and allow user namespaces, or run as root.",
            )

    def _try_bwrap(self) -> str:
        """Try bubblewrap with /proc and then without, and remember the mounts that work.

        Return its error message if neither does, and otherwise an empty string.
        """
        # Some containers allow namespaces, but do not allow a new /proc to be mounted.
        for self._extras in (("--dev", "/dev", "--proc", "/proc"), ("--dev", "/dev")):
            words = [self._bwrap, *_ISOLATION, "--ro-bind", "/", "/", *self._extras]
            if not (complaint := _complaint([*words, "/bin/sh", "-c", ":"])):
                break
        return complaint

    @property
    def has_namespaces(self) -> bool:
        """Is a --test run confined by bubblewrap, and not merely by chroot?"""
        return bool(self._bwrap)

    @property
    def has_proc(self) -> bool:
        """Is /proc mounted in the sandbox of --test?"""
        return self.has_namespaces and "--proc" in self._extras

    def admit(self, devices: Sequence[str], files: Sequence[str]) -> None:
        """Let later commands use these devices of this machine, and read these files."""
        for option, paths in (("--dev-bind", devices), ("--ro-bind", files)):
            self._admitted += [word for path in paths for word in (option, path, path)]

    def in_root(self, root: Path, command: Sequence[str], env: Mapping[str, str]) -> list[str]:
        """Return a command line that runs `command` with the directory `root` as its root."""
        if self._bwrap:
            return self._with_mounts(["--bind", str(root), "/"], "/tmp", command, env)
        variables = [f"{name}={value}" for name, value in env.items()]
        words = [str(root), str(len(variables)), *variables, *command]
        return [sys.executable, "-I", "-S", "-c", _ENTER, *words]

    def on_this_machine(
        self,
        covers: Mapping[str, Path],
        writable: Path,
        command: Sequence[str],
        env: Mapping[str, str],
    ) -> list[str]:
        """Return a command line that runs `command` in a read-only view of this machine.

        `covers` maps paths to what the command is to see there instead. `writable` becomes
        /dev/shm.
        """
        mounts = ["--ro-bind", "/", "/"]
        for path, source in covers.items():
            mounts += ["--ro-bind", str(source), path]
        mounts += ["--bind", str(writable), "/dev/shm"]
        return self._with_mounts(mounts, "/dev/shm", command, env)

    def _with_mounts(
        self, mounts: list[str], directory: str, command: Sequence[str], env: Mapping[str, str]
    ) -> list[str]:
        variables = [word for name, value in env.items() for word in ("--setenv", name, value)]
        # Order matters: the first three words mount the root, then come /dev and /proc, and last
        # the other mounts, such as /dev/shm.
        words = [*_ISOLATION, *mounts[:3], *self._extras, *mounts[3:], *self._admitted]
        return [self._bwrap, *words, "--chdir", directory, *variables, *command]


def _complaint(command: list[str]) -> str:
    """Run a command, and return the last line of its errors if it fails; else an empty string."""
    result = run_program(command, seconds=60)
    if result.status == 0:
        return ""
    return result.error_output.strip().rpartition("\n")[2].rstrip(".") or "it failed"
