"""Signals, full disks, rival runs and limits: no partial package ever gets a final name."""

import os
import random
import resource
import signal
import struct
import time
import zipfile
from pathlib import Path

import pytest

from tests.support import wheels
from tests.support.cli import report, run
from tests.support.faults import start
from tests.support.linux import HOST, library, returns


@pytest.fixture
def bulky(project):
    """A wheel whose library takes a while to edit and to compress."""
    (project.root / "noise").write_bytes(random.Random(0).randbytes(1 << 20) * 20)
    source = (
        returns("foo", 42)
        + f'__asm__(".section .rodata\\n.incbin \\"{project.root}/noise\\"\\n.text");'
    )
    foo = library(project.libs / "libfoo.so", source)
    return project.wheel(
        {"demo/core.so": project.module(returns("value", "foo()", "foo"), foo, rpath=project.libs)}
    )


def signal_at(process, pattern, number):
    """Send a signal once a staging file appears."""
    while not any(Path("wheelhouse").glob(pattern)):
        assert process.poll() is None, "it ended before it could be stopped"
        time.sleep(0.001)
    process.send_signal(number)
    return process.communicate()[1]


@pytest.mark.parametrize("moment", [".wheelfix-*", ".wheelfix-*/*/edited-0", ".wheelfix-*/partial"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_keeps_the_earlier_result_whole(bulky, number, moment):
    earlier = Path("wheelhouse", bulky.name.replace("linux", "manylinux1_x86_64.manylinux_2_5"))
    earlier.parent.mkdir()
    earlier.write_bytes(b"an earlier result")
    process = start("repair", bulky, "-j", "1", "-z", "9")

    said = signal_at(process, moment, number)

    assert earlier.read_bytes() == b"an earlier result"
    assert list(earlier.parent.rglob("*.whl")) == [earlier]
    if number != signal.SIGKILL:
        assert (process.returncode, os.listdir("wheelhouse")) == (128 + number, [earlier.name])
        assert "Traceback" not in said and number.name in said


@pytest.mark.parametrize("room", [0, 3000, 1 << 20, 21 << 20])
def test_a_full_disk_is_named_and_leaves_nothing(project, bulky, room):
    """A limit on file size makes the same writes fail, and needs no root."""
    with zipfile.ZipFile(bulky, "a") as archive:
        archive.writestr("demo/data", bytes(4 << 20))
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))  # noqa: E731
    # coverage could not write its own data either, and Python would leave truncated .pyc files.
    env = {"COVERAGE_PROCESS_CONFIG": "", "PYTHONDONTWRITEBYTECODE": 1}
    outcome = report("repair", bulky, preexec_fn=limit, env=env, expect=2)
    assert "the disk is full" in outcome.error
    assert os.listdir("wheelhouse") == []


def test_four_runs_writing_one_output_all_succeed(project, bulky):
    runs = [start("repair", bulky) for _ in range(4)]
    assert [(process.communicate()[1], process.returncode) for process in runs] == [("", 0)] * 4
    (result,) = Path("wheelhouse").absolute().iterdir()
    assert project.value(result) == "42"


@pytest.mark.parametrize("renames", range(4))
def test_an_in_place_run_cut_short_leaves_whole_files_and_the_next_finishes(project, renames):
    bar = library(project.libs / "libbar.so", returns("bar", 42))
    users = [
        library(project.libs / f"lib{n}.so", returns("value", "bar()", "bar"), bar)
        for n in range(4)
    ]
    originals = [path.read_bytes() for path in users]
    killer = f"""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <signal.h>
        #include <string.h>
        int rename(const char *from, const char *to) {{
            static int done;
            if (strstr(to, ".so") && done++ == {renames}) raise(SIGKILL);
            return ((int (*)(const char *, const char *))dlsym(RTLD_NEXT, "rename"))(from, to);
        }}
    """
    preload = {"LD_PRELOAD": library(project.root / "killer.so", killer)}
    assert run("repair", "--in-place", project.libs, env=preload).returncode == -signal.SIGKILL
    swapped = [p for p, old in zip(users, originals, strict=True) if p.read_bytes() != old]
    assert [HOST.call(path) for path in swapped] == [42] * renames

    report("repair", "--in-place", project.libs, expect=0)
    assert [HOST.call(path) for path in users] == [42] * 4
    assert not list(project.libs.glob(".*"))


def test_the_input_is_never_replaced_unasked(project):
    wheel = project.simple(platform="manylinux_2_17_x86_64")
    before = wheel.read_bytes()
    outcome = report("repair", wheel, "-l", project.libs, "-w", wheel.parent, expect=2)
    assert "which is an input" in outcome.error
    assert wheel.read_bytes() == before


def test_in_place_replaces_a_wheel_under_its_new_name(project):
    wheel = project.simple()
    outcome = report("repair", wheel, "-l", project.libs, "--in-place", expect=0)
    assert list(wheel.parent.iterdir()) == [outcome.output] != [wheel]


def test_two_inputs_cannot_share_one_result(project):
    first = project.simple()
    second = wheels.pack(
        project.root / "other", {"demo/core.so": project.module(returns("value", 1))}
    )
    result = run("repair", first, second, "-l", project.libs)
    assert result.returncode == 2 and f"the result for {first}" in result.stderr


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def declaring(wheel, sizes):
    """Rewrite the zip's directory so that members claim other sizes."""
    with zipfile.ZipFile(wheel, "a") as archive:
        for name, size in sizes.items():
            archive.getinfo(name).file_size = size
        archive.comment = b"makes zipfile write the directory again"
    return wheel


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"demo/0": (16 << 30) + 1}, "over the limit of 17,179,869,184 for a member"),
        ({f"demo/{n}": 15 << 30 for n in range(9)}, "more than the limit of 137,438,953,472"),
        ({"demo-1.0.dist-info/METADATA": (256 << 20) + 1}, "for a metadata file"),
        ({"demo/bomb": 10}, "inflates past its declared size"),
        ({"demo/bomb": 0}, "inflates past its declared size"),
        ({"demo/0": 15 << 30}, "shorter than its declared size"),
    ],
)
def test_limits_hold_under_a_cap_on_memory_and_time(project, sizes, cause):
    wheel = project.wheel({f"demo/{n}": "x" for n in range(9)} | {"demo/bomb": bytes(30 << 20)})
    assert (
        cause
        in report("repair", declaring(wheel, sizes), "-j", "2", preexec_fn=capped, expect=2).error
    )


def test_too_many_members_are_refused_before_they_are_listed(project):
    wheel = project.wheel({})
    count = 1_000_001
    end64 = struct.pack("<4sQ2H2I4Q", b"PK\6\6", 44, 45, 45, 0, 0, count, count, 0, 0)
    locator = struct.pack("<4sIQI", b"PK\6\7", 0, 0, 1)
    wheel.write_bytes(end64 + locator + b"PK\5\6" + bytes(18))
    assert "limit of 1,000,000" in report("check", wheel, preexec_fn=capped, expect=2).error


def test_a_policy_can_move_a_limit(project):
    Path("small.toml").write_text("[limits]\nmembers = 3\n")
    assert (
        "limit of 3" in report("check", project.simple(), "--policy", "small.toml", expect=2).error
    )


def test_a_member_larger_than_the_memory_cap_is_streamed(project):
    wheel = project.simple()
    with (
        zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("demo/big", "w") as member,
    ):
        for _ in range(500):
            member.write(bytes(1 << 20))
    outcome = report("repair", wheel, "-l", project.libs, "-j", "2", preexec_fn=capped, expect=0)
    with zipfile.ZipFile(outcome.output) as archive:
        assert archive.getinfo("demo/big").file_size == 500 << 20


def test_a_dry_run_refuses_only_different_results_of_one_name(tmp_path):
    first, twin, other = (
        wheels.pack(tmp_path / folder, {"demo.py": text}, platform="any", python="py3-none")
        for folder, text in (("first", "1"), ("twin", "1"), ("other", "2"))
    )
    assert run("repair", first, twin, "--dry-run").returncode == 0
    dry, real = run("repair", first, other, "--dry-run"), run("repair", first, other)
    assert (dry.returncode, dry.stderr) == (2, real.stderr)
