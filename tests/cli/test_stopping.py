"""A signal ends a run at once and leaves nothing. A program that hangs or dies is named."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.cli import environment, report
from tests.support.faults import (
    KINDS,
    broken,
    destination,
    is_running,
    litter,
    patchelf_that,
    start,
    tree,
    wait_until,
)
from tests.support.linux import HOST, library, returns

ENDING = [
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGABRT, signal.SIGUSR1, signal.SIGUSR2),
    *(signal.SIGALRM, signal.SIGTERM, signal.SIGXCPU, signal.SIGVTALRM, signal.SIGPROF),
    *(signal.SIGIO, signal.SIGPWR, signal.SIGRTMIN + 3),
]
# The shell stays, so the program that hangs is a grandchild.
HANGS = "sleep 600 & echo $$ $! > next; mv next pids; wait"


def stopped_in_a_hang(process, number):
    wait_until(Path("pids").exists, process)
    process.send_signal(number)
    said = process.communicate(timeout=60)[1]
    wait_until(lambda: not any(map(is_running, Path("pids").read_text().split())))
    return said


@pytest.mark.parametrize(
    ("kind", "number"),
    [("wheel", number) for number in ENDING] + [(kind, signal.SIGUSR1) for kind in KINDS[1:]],
)
def test_a_signal_while_patchelf_hangs(project, kind, number):
    package = broken(project, kind)
    before = tree(project.root / "dist")
    process = start("repair", package, *destination(kind), *patchelf_that(HANGS))

    said = stopped_in_a_hang(process, number)

    assert process.returncode == 128 + number
    assert said.startswith("error: stopped by ") and said.count("\n") == 1
    assert tree(project.root / "dist") == before and not tree("out")


@pytest.mark.parametrize("when", ["--version", "*probe*"])
def test_a_signal_while_doctor_waits_for_patchelf(project, when):
    process = start("doctor", *patchelf_that(HANGS, when), env={"TMPDIR": project.root})
    assert "SIGXCPU" in stopped_in_a_hang(process, signal.SIGXCPU)
    assert not litter(project.root)


def test_a_signal_while_a_test_command_hangs(project):
    command = f"sleep 600.{os.getpid()}"
    process = start(
        "repair",
        project.simple(),
        "-l",
        project.libs,
        "-w",
        "out",
        "--test-command",
        f"{command}; true",
    )

    def is_sleeping():
        return subprocess.run(["pgrep", "-fx", command], capture_output=True).returncode == 0

    wait_until(is_sleeping, process)
    process.send_signal(signal.SIGUSR1)
    assert "SIGUSR1" in process.communicate(timeout=60)[1] and not tree("out")
    wait_until(lambda: not is_sleeping())


def test_an_ignored_signal_stays_ignored(project):
    package = broken(project, "wheel")
    command = ["nohup", sys.executable, "-m", "wheelfix", "repair", package]
    done = subprocess.run([*command, *patchelf_that("kill -HUP $PPID")], env=environment())
    assert done.returncode == 0


def hooked(code):
    """An environment in which Python runs this first."""
    Path("hook").mkdir(exist_ok=True)
    Path("hook/sitecustomize.py").write_text(f"import os, signal, sys\n{code}")
    return {"PYTHONPATH": Path("hook").absolute(), "PYTHONDONTWRITEBYTECODE": 1}


def at_the_event(name, text, count, number):
    """Sends a signal at the count-th audit event of a name whose first argument holds a text."""
    return hooked(
        "seen = []\n"
        "def hook(event, arguments):\n"
        f"    if event == {name!r} and {text!r} in str(arguments[0]):\n"
        "        seen.append(event)\n"
        f"        if len(seen) == {count}: os.kill(os.getpid(), {int(number)})\n"
        "sys.addaudithook(hook)\n"
    )


@pytest.mark.parametrize("count", [2, 3, 4, 5, 8, 20, 60, 120])
def test_ctrl_c_during_any_import(project, count):
    env = at_the_event("import", "wheelfix.", count, signal.SIGINT)
    process = start("repair", broken(project, "wheel"), "-w", "out", env=env)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130 and not tree("out")


def test_a_signal_in_a_finaliser_is_not_lost(project):
    env = hooked(
        "class Doomed:\n"
        "    def __del__(self): signal.raise_signal(signal.SIGTERM)\n"
        "sys.addaudithook(lambda event, _: event == 'os.mkdir' and Doomed())\n"
    )
    process = start("repair", broken(project, "wheel"), "-w", "out", env=env)
    assert "SIGTERM" in process.communicate()[1]
    assert process.returncode == 143 and not tree("out")


@pytest.mark.parametrize("event", ["os.mkdir", "os.rename", "os.remove", "tempfile.mkstemp"])
def test_a_directory_is_repaired_wholly_or_not_at_all(project, event):
    bar = library(project.libs / "libbar.so", returns("bar", 42))
    source = returns("value", "bar()", "bar")
    users = [library(project.libs / f"{n}/lib{n}.so", source, bar) for n in range(2)]
    for count in range(1, 30):
        env = at_the_event(event, ".wheelfix-", count, signal.SIGTERM)
        process = start("repair", "--in-place", project.libs, env=env)
        process.communicate()
        assert not litter(project.root)
        works = [HOST.call(user) == 42 for user in users]
        assert works[0] == works[1]
        if works[0] or process.returncode == 0:
            break
    assert all(works) and (count > 1 or process.returncode == 143)


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_stripped_in_place_is_not_lost_to_a_signal(project, kind):
    package = broken(project, kind)
    before = tree(project.root / "dist")
    env = hooked(
        "def hook(event, paths):\n"
        "    if event == 'os.rename' and '.wheelfix-' not in str(paths[1]):\n"
        "        os.kill(os.getpid(), signal.SIGTERM)\n"
        "sys.addaudithook(hook)\n"
    )
    process = start("repair", package, "--in-place", "--debug-dir", "debug", env=env)
    assert "SIGTERM" in process.communicate()[1]
    assert tree(project.root / "dist") != before
    assert len(list(Path("debug").rglob("*.debug"))) == 2 and not litter(project.root)


@pytest.mark.parametrize("kind", KINDS)
def test_signals_at_random_moments(project, kind):
    rng = random.Random(kind)
    for turn in range(5):
        package = broken(project, kind, f"demo{turn}", data=rng.randbytes(1 << 20))
        process = start("repair", package, *destination(kind))
        wait_until(lambda: litter(project.root) or process.poll() is not None)  # noqa: B023
        time.sleep(rng.random() / 20)
        while process.poll() is None:  # a scheduler, or an impatient user, sends more than one
            process.send_signal(rng.choice([signal.SIGTERM, signal.SIGUSR1]))
            time.sleep(0.001)
        assert "Traceback" not in process.communicate()[1]
        assert not litter(project.root)
    for result in tree("out"):
        assert report("check", result, expect=0).status == "ok"


def test_keyboard_interrupt_in_a_program_that_imports_wheelfix(project):
    code = (
        "import signal, sys, wheelfix; signal.signal(2, signal.default_int_handler)\n"
        "wheelfix.repair(sys.argv[1], wheel_dir='out', patchelf=sys.argv[3])"
    )
    command = [sys.executable, "-c", code, broken(project, "wheel"), *patchelf_that(HANGS)]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    assert "KeyboardInterrupt" in stopped_in_a_hang(process, signal.SIGINT)
    assert not tree("out")


@pytest.mark.parametrize("when", ["--version", "*probe*", "*edited-[0-9]*"])
@pytest.mark.parametrize(
    ("script", "cause"),
    [(HANGS, "hung: it had not finished after 1 s"), ("kill -KILL $$", "was killed by SIGKILL")],
)
def test_a_patchelf_that_hangs_or_is_killed(project, when, script, cause):
    options = [*patchelf_that(script, when), "--tool-timeout", 1, "-w", "out"]
    outcome = report("repair", broken(project, "wheel"), *options, expect=2)
    assert f"wrapped-patchelf {cause}" in outcome.error
    assert not tree("out")
    pids = Path("pids").read_text().split() if os.path.exists("pids") else []
    wait_until(lambda: not any(map(is_running, pids)))


def test_a_patchelf_that_crashes_on_one_file_fails_that_package(project):
    crasher = patchelf_that("ulimit -c 0; kill -SEGV $$")
    outcome = report("repair", broken(project, "wheel"), *crasher, expect=1)
    assert "lib/core.so cannot be edited by patchelf: it crashed with SIGSEGV" in repr(outcome)


def test_a_patchelf_that_runs_out_of_memory(project):
    starved = patchelf_that("echo patchelf: std::bad_alloc >&2; exit 1")
    assert (
        "not enough memory" in report("repair", broken(project, "wheel"), *starved, expect=2).error
    )
