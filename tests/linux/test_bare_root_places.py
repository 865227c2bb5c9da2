"""--test in other confinements, on other systems, and for other kinds of package."""

import os
import signal
import subprocess
import time

import pytest

import wheelfix
from tests.support import cli
from tests.support.cli import check, refused, repair, report, sh, tool
from tests.support.linux import AARCH64, MUSL, S390X, executable, library, returns
from tests.support.sysroots import from_conda_forge, glibc_2_17
from tests.support.trials import (
    NO_NAMESPACES,
    WHOLE_MACHINE,
    WORKS,
    constructor,
    opener_of,
    with_constructor,
    within,
)
from wheelfix.systems.detector import SystemDetector
from wheelfix.systems.linux.detector import LinuxDetector

RULE = "load-test"


@pytest.mark.parametrize(
    ("jail", "confines_less"),
    [
        (["--unshare-user", "--uid", "1234", *WHOLE_MACHINE], False),
        ([*NO_NAMESPACES, "--uid", "0", "--cap-add", "CAP_SYS_CHROOT"], True),
    ],
    ids=["no root", "no namespaces"],
)
def test_where_users_run_it(project, jail, confines_less):
    wheel = project.wheel({"demo/core.so": opener_of(project, "libyaml-0.so.2")})
    failed = within(jail, "repair", wheel, *WORKS)
    assert (failed.exit, "--include libyaml-0.so.2" in failed.says(RULE, "error")) == (1, True)
    passed = within(jail, "repair", wheel, *WORKS, "--include", "libyaml-0.so.2")
    assert passed.exit == 0, passed
    assert ("confines less" in passed.says(RULE, "note")) == confines_less


def test_root_with_no_bubblewrap_and_no_strace_gives_root_up(project):
    wheel = project.wheel({"demo/core.so": opener_of(project, "libyaml-0.so.2")})
    hidden = [w for name in ("bwrap", "strace") for w in ("--ro-bind", os.devnull, tool(name))]
    jail = [*WHOLE_MACHINE, *hidden]
    if os.geteuid():
        jail += ["--unshare-user", "--uid", "0", "--cap-add", "CAP_SYS_CHROOT"]
    assert "--include libyaml-0.so.2" in within(jail, "repair", wheel, *WORKS).says(RULE, "error")
    user = 0 if os.geteuid() else 65534
    command = f"python -c 'import os; assert os.getuid() == {user}' && echo >/dev/null >/tmp/a"
    assert within(jail, "repair", wheel, "--test-command", command).exit == 0


@pytest.mark.parametrize("origin", ["$ORIGIN", "${ORIGIN}"])
def test_a_program_finds_its_libraries_in_a_chroot(project, origin):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    source = returns("main", "foo()", "foo")
    files = {
        "demo/lib/libfoo.so.1": foo,
        "demo/bin/one": executable(project.build / "one", source, foo, rpath=f"{origin}/../lib"),
        "demo-1.0.data/scripts/two": executable(project.build / "two", source, foo),
    }
    one = "$(python -c 'import demo; print(demo.__path__[0])')/bin/one"
    command = "--test-command", f"{one}; test $? = 42 && {{ two; test $? = 42; }}"
    jail = [*NO_NAMESPACES, "--uid", "0", "--cap-add", "CAP_SYS_CHROOT"]
    outcome = within(jail, "repair", project.wheel(files), *command)
    assert outcome.exit == 0, outcome


def test_with_neither_there_is_no_test(project):
    outcome = within(
        [*NO_NAMESPACES, "--uid", "1234"], "repair", with_constructor(project, ""), "--test"
    )
    assert outcome.exit == 2
    assert "Install bubblewrap and allow user namespaces, or run as root" in outcome.error


def test_a_signal_ends_the_command_and_leaves_nothing(project):
    scratch = project.root / "scratch"
    scratch.mkdir()
    options = ["--test-command", "touch started; sleep 600"]
    command = [*cli.COMMAND, "check", with_constructor(project, ""), *options]
    with subprocess.Popen(command, env=cli.environment(TMPDIR=scratch)) as process:
        while not any(scratch.glob("*/test/root/tmp/started")):
            assert process.poll() is None
            time.sleep(0.1)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert list(scratch.iterdir()) == []


@pytest.fixture(scope="module")
def old_system():
    return glibc_2_17()


@pytest.mark.parametrize("with_python", [False, True])
def test_a_real_old_glibc(project, old_system, with_python):
    root, python = old_system
    options = ["--test", "--test-root", root, *(["--test-python", python] if with_python else [])]
    options += ["--ignore", "platform-tag"]
    new = library(
        project.libs / "libnew.so", "#include <stdlib.h>\nint f(void) { return arc4random(); }"
    )
    wheel = project.wheel({"demo/libnew.so": new}, python="py3-none")
    check(wheel, "--test", "--ignore", "platform-tag")
    assert "`GLIBC_2.36' not found" in check(wheel, *options, expect=1).says(RULE, "error")

    core = project.module(
        constructor('puts("");') + returns("value", 42), flags=["-DPy_LIMITED_API=0x030b0000"]
    )
    wheel = project.wheel({"demo/core.so": core}, python="cp311-abi3")
    outcome = check(wheel, *options, *(WORKS if with_python else []))
    assert ("was loaded with no Python" in outcome.says(RULE)) != with_python


@pytest.mark.parametrize("toolchain", [AARCH64, S390X], ids=lambda toolchain: toolchain.arch)
def test_another_cpu(project, toolchain):
    wheel = project.simple(toolchain)
    options = ["--test", "--test-root", toolchain.sysroot]
    assert "Name the root of such a system" in check(wheel, "--test", expect=2).error
    assert "libfoo.so.1 => not found" in check(wheel, *options, expect=1).says(RULE, "error")
    assert "1 of 1 entry points loaded" in repair(wheel, "-l", project.libs, *options).says(RULE)

    core = project.module(constructor("abort();"), toolchain=toolchain)
    wheel = project.wheel({"demo/core.so": core}, platform=f"manylinux_2_34_{toolchain.arch}")
    assert "crashed with SIGABRT" in check(wheel, *options, expect=1).says(RULE, "error")


def test_musl(project):
    wheel = project.simple(MUSL)
    (project.root / "alpine/lib").mkdir(parents=True)
    sh("cp", "-L", "/lib/ld-musl-x86_64.so.1", project.root / "alpine/lib")
    options = ["--test", "--test-root", project.root / "alpine"]
    assert "libfoo.so.1: No such file" in check(wheel, *options, expect=1).says(RULE, "error")
    assert "1 of 1 entry points loaded" in repair(wheel, "-l", project.libs, *options).says(RULE)


def test_a_directory_is_tested_before_it_is_changed(project):
    foo = library(project.root / "tree/lib/libfoo.so.1", returns("foo", 42))
    program = executable(project.root / "tree/bin/tool", returns("main", "foo()", "foo"), foo)
    before, tree = program.read_bytes(), project.root / "tree"
    assert "not found" in check(tree, "--test", expect=1).says(RULE, "error")
    report("repair", tree, "--in-place", "--test-command", "tool; test $? = 41", expect=1)
    report("repair", tree, "--in-place", "--test-command", f"touch {project.root}/mark", expect=1)
    assert program.read_bytes() == before
    report("repair", tree, "--in-place", "--test-command", f"{program}; test $? = 42", expect=0)
    assert sorted(path.name for path in tree.iterdir()) == ["bin", "lib"]
    assert report("repair", tree, "--in-place", "--test", expect=0).tested
    assert "1 of 1 entry points loaded" in check(program, "--test").says(RULE)


def test_a_site_wheel_uses_this_machine(project):
    bar = library(project.libs / "libfoo.so.1", returns("foo", 42))
    wheel = project.wheel({"demo/core.so": project.user_of(bar)})
    outcome = repair(wheel, "--lib-path", project.libs, *WORKS, command="unmanylinuxize")
    assert "was tested on this machine" in outcome.says(RULE)


def test_a_system_with_no_bare_root_says_so(project, monkeypatch):
    monkeypatch.setattr(LinuxDetector, "load_test_env", SystemDetector.load_test_env)
    (package,) = wheelfix.check(with_constructor(project, ""), test_command=WORKS[1]).packages
    assert package.exit_status == 0
    assert any(f.unverified and "with no bare root" in f.message for f in package.findings)
    assert wheelfix.check(with_constructor(project, "abort();"), test=True).exit_status == 1


def test_another_cpus_python(project):
    python = from_conda_forge("aarch64-python", "--no-pyc") / "bin/python"
    foo = AARCH64.library(project.libs / "libfoo.so.1", returns("foo", 42))
    core = AARCH64.library(project.build / "core.so", returns("f", "foo()", "foo"), foo)
    opens = "import ctypes\nf = ctypes.CDLL(__path__[0] + '/core.so').f"
    program = AARCH64.executable(project.build / "tool", returns("main", 42))
    files = {"demo/core.so": core, "demo/__init__.py": opens, "demo-1.0.data/scripts/tool": program}
    wheel = project.wheel(files, platform="linux_aarch64", python="py3-none")
    options = ["-l", project.libs, "--test-root", AARCH64.sysroot, "--test-python", python]
    command = """python -c 'import demo, os; assert demo.f() == os.system("tool") >> 8 == %d'"""
    assert "AssertionError" in refused(wheel, *options, "--test-command", command % 41).says(RULE)
    repair(wheel, *options, "--test-command", command % 42)


def test_with_no_path_a_program_in_the_working_directory_is_not_run(project):
    impostor = project.root / "bwrap"
    impostor.write_text(f"#!/bin/sh\n: > {project.root}/ran\nexit 1\n")
    impostor.chmod(0o755)
    check(with_constructor(project, ""), "--test", env={"PATH": ""})
    assert not (project.root / "ran").exists()
