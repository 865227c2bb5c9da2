"""What each command prints, and the Python API."""

import json
import os
import pty
import subprocess
from pathlib import Path

import jsonschema
import pytest

import wheelfix
from tests.support import conda
from tests.support.cli import COMMAND, SCHEMA, environment, report, run, unwrapped
from tests.support.linux import library, returns
from wheelfix.judging.catalogue import all_rules


def test_the_report_tells_the_change_the_tag_and_the_size_in_80_columns(project):
    result = run("repair", project.simple().relative_to(project.root), "-l", "build/lib")
    text = unwrapped(result.stdout)
    assert "copied demo.libs/libfoo-" in text
    assert "tag linux_x86_64 -> manylinux1_x86_64 manylinux_2_5_x86_64" in text
    assert "size " in text and "wrote wheelhouse/demo-1.0-" in text
    assert all(len(line) <= 80 or " " not in line.strip() for line in result.stdout.splitlines())
    assert result.stderr == "" and "\x1b" not in result.stdout


def test_a_dry_run_prints_each_edit_and_leaves_no_trace(project):
    wheel = project.simple()
    before = sorted(project.root.rglob("*"))
    result = run("repair", wheel, "-l", project.libs, "--dry-run")
    assert result.returncode == 0
    assert "search-path: (none) -> RPATH $ORIGIN/../demo.libs" in unwrapped(result.stdout)
    assert run("repair", wheel, "--dry-run").returncode == 1
    assert sorted(project.root.rglob("*")) == before


def test_mixed_inputs_each_get_a_report_and_the_worst_sets_the_status(project):
    good = project.wheel({}, name="pure", platform="any", python="py3-none")
    failing, other = project.simple(), conda.build(project.root, files={"share/x": b"x"})
    result = run("repair", "absent.whl", failing, good, other, "--json", "--report", "out/r.json")
    document = json.loads(result.stdout)
    jsonschema.validate(document, json.loads(SCHEMA.read_text()))
    assert result.returncode == 2
    assert [p["status"] for p in document["packages"]] == ["error", "failed", "ok", "ok"]
    assert [p["output"] is None for p in document["packages"]] == [True, True, False, False]
    assert json.loads(Path("out/r.json").read_text()) == document
    assert run("check", failing, good).returncode == 1


def test_quiet_prints_only_what_fails(project):
    wheel = project.simple()
    assert run("-q", "repair", wheel, "-l", project.libs).stdout == ""
    assert "missing-library" in run("repair", "-q", wheel).stdout


def test_show_describes_and_exits_0(project):
    source = "#include <sys/random.h>\n" + returns("value", "foo() + getrandom(0, 0, 0)", "foo")
    foo = library(project.libs / "libfoo.so", returns("foo", 1))
    wheel = project.wheel({"demo/core.so": project.module(source, foo, runpath="$ORIGIN/lib")})
    result = run("show", wheel, "-l", project.libs)
    text = unwrapped(result.stdout)
    assert result.returncode == 0
    assert "best tag manylinux_2_26_x86_64 set by getrandom@GLIBC_2.25 in demo/core.so" in text
    assert f"RUNPATH $ORIGIN/lib system: libc.so.6 needs libfoo.so => {foo} (only on this" in text


def test_why_tries_the_directories_in_the_real_loaders_order(project):
    bar = library(project.libs / "libbar.so", returns("bar", 42))
    foo = library(
        project.libs / "libfoo.so", returns("foo", "bar()", "bar"), bar, rpath="$ORIGIN/x:$ORIGIN/y"
    )
    core = project.module(returns("value", "foo()", "foo"), foo, rpath="$ORIGIN/lib:$ORIGIN/z")
    wheel = project.wheel(
        {"demo/core.so": core, "demo/lib/libfoo.so": foo, "demo/z/libbar.so": bar}
    )
    root = project.unpack(wheel)
    debug = {"LD_DEBUG": "libs", "LD_TRACE_LOADED_OBJECTS": "1"}
    said = subprocess.run(
        ["/lib64/ld-linux-x86-64.so.2", root / "demo/core.so"],
        env=debug,
        capture_output=True,
        text=True,
    ).stderr

    (search,) = report("why", "libbar.so", wheel, expect=0).searches

    places = [step["place"] for step in search["steps"]]
    assert places == [f"demo/{folder}/libbar.so" for folder in ("lib/x", "lib/y", "lib", "z")]
    real = [said.index(f"file={root}/{p}") for p in places if "/x/" not in p and "/y/" not in p]
    assert real == sorted(real) and f"file={root}/demo/z/libbar.so" in said
    assert search["needed_by"] == ["demo/lib/libfoo.so", "demo/core.so"]
    assert "from DT_RPATH $ORIGIN/z of demo/core.so" in unwrapped(
        run("why", "libbar", wheel).stdout
    )
    assert "Nothing in" in run("why", "libother", wheel).stdout


def test_rules_lists_and_explains():
    assert set(all_rules()) <= set(run("rules").stdout.split())
    assert "not page-aligned" in unwrapped(run("rules", "page-alignment").stdout)
    assert run("--version").stdout == f"wheelfix {wheelfix.__version__}\n"


@pytest.mark.parametrize(
    "command", [["check"], ["show"], ["why", "*"], ["repair", "-v", "--dry-run"]]
)
def test_names_from_a_package_stay_text(project, command):
    hostile = "lib\x1b[2J\n::error::x ::stop-commands::y ##[error]z\u202e.so"
    needed = library(project.libs / "libx.so", returns("x", 0), soname=hostile)
    wheel = project.wheel({"demo/\x1b[31m.so": project.module(returns("value", 1), needed)})
    result = run(*command, wheel)
    assert r"\x1b[2J\n" in result.stdout
    assert not any(bad in result.stdout + result.stderr for bad in ("\x1b", "\u202e", "##["))
    assert not any(line.lstrip().startswith("::") for line in result.stdout.splitlines())


def test_a_closed_pipe_does_not_stop_the_repair(project):
    read, write = os.pipe()
    os.close(read)
    wheels = [project.simple(), project.simple(name="second")]
    command = [*COMMAND, "repair", *wheels, "-l", project.libs]
    assert subprocess.run(command, stdout=write, env=environment()).returncode == 0
    assert len(os.listdir("wheelhouse")) == 2


def test_long_work_at_a_terminal_shows_a_progress_bar(project):
    program = (
        "import wheelfix.cli.progress, wheelfix.cli as c; c.progress._QUIET_SECONDS = 0; c.main()"
    )
    command = [COMMAND[0], "-c", program, "repair", project.simple(), "-l", project.libs]
    terminal, its_end = pty.openpty()
    subprocess.run(command, stderr=its_end, env=environment(TERM="xterm"), check=True)
    assert b"compressing" in os.read(terminal, 1 << 16)
    assert subprocess.run(command, capture_output=True, env=environment()).stderr == b""


def test_the_api_returns_reports_and_prints_nothing(project, capfd):
    wheel = project.simple()
    assert wheelfix.check(str(wheel)).exit_status == 1
    done = wheelfix.repair(
        [wheel, "absent.whl"], lib_path=[project.libs], wheel_dir=project.root / "out"
    )
    assert [package.status for package in done.packages] == ["repaired", "error"]
    assert wheelfix.check(done.packages[0].output).exit_status == 0
    with pytest.raises(wheelfix.UsageError, match="Did you mean lib-path"):
        wheelfix.check(wheel, lib_paths=[])
    assert capfd.readouterr() == ("", "")
    assert all(hasattr(wheelfix, name) for name in wheelfix.__all__)
