"""Several wheels in one call: work is shared and begun early, and no result shows it."""

import random
import shutil
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from tests.support import wheels
from tests.support.cli import COMMAND, environment, run, sh, tool
from tests.support.environments import USES_FOO, foo, project_with, reports, values
from tests.support.linux import extension, library, returns
from wheelfix import api
from wheelfix.archives import opening
from wheelfix.archives.directory import installed_project
from wheelfix.archives.zip import deflater
from wheelfix.host import dpkg
from wheelfix.pipeline import edit_cache, read_ahead, stage
from wheelfix.resolving.context import files

NAMES = ("one", "two", "three")
LARGE = "const char padding[100000] = {1};"  # tells libfoo from the other files by its size


def users_of(root, libraries, names=NAMES):
    """A wheel for each name, whose module needs libraries that it does not hold."""
    core = extension(root / "build/core.so", USES_FOO, *libraries)
    return [
        wheels.pack(root / "dist", {f"{name}/__init__.py": "", f"{name}/core.so": core}, name=name)
        for name in names
    ]


def execute(inputs, root, on_report=None, **options):
    values = {"wheel_dir": str(root / "out"), "lib_path": (str(root / "build/lib"),), "jobs": 2}
    return api.execute("repair", inputs, values | options, on_report=on_report).packages


def count_calls(monkeypatch, owner, name, describe):
    real, calls = getattr(owner, name), Counter()

    def counted(*arguments):
        calls[describe(*arguments)] += 1
        return real(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return calls


def count_edits(monkeypatch):
    return count_calls(monkeypatch, stage.Stage, "_edit", lambda *given: given[2].source.file_name)


def value_alone(root, package):
    """Each in a process of its own, where no other wheel's copy can serve it."""
    name = package.output.name.partition("-")[0]
    return values(wheels.Environment(root / f"venv-{name}", package.output), name)


@pytest.mark.parametrize(
    "section", ["", "strip = true", "zip-compression-level = 1", 'lib-sdir = ".other/deeper"']
)
def test_each_result_is_that_of_a_call_of_its_own(tmp_path, section):
    bar = library(tmp_path / "build/lib/libbar.so.1", returns("bar", 40))
    needs_bar = library(bar.with_name("libfoo.so.1"), returns("foo", "bar() + 2", "bar"), bar)
    inputs = users_of(tmp_path, [needs_bar])
    (policy := tmp_path / "policy.toml").write_text(f"[projects.two]\n{section}\n")
    arguments = ("-l", bar.parent, "--policy", policy, "-w", tmp_path / "out", "--jobs", "2")

    def result(package):
        return package, Path(package["output"]).read_bytes()

    alone = [result(*reports("repair", wheel, *arguments, expect=0).values()) for wheel in inputs]
    shutil.rmtree(tmp_path / "out")
    assert list(map(result, reports("repair", *inputs, *arguments, expect=0).values())) == alone
    assert len(list((tmp_path / "out").iterdir())) == len(inputs)
    shutil.rmtree(tmp_path / "build")
    last = wheels.Environment(tmp_path / "venv", alone[-1][0]["output"])
    assert values(last, "three") == "42"


def test_a_shared_library_is_read_edited_and_deflated_once(tmp_path, monkeypatch):
    shared = foo(tmp_path, "lib", 42, more=LARGE)
    inputs = users_of(tmp_path, [shared, "-lyaml"])
    reads = count_calls(monkeypatch, files, "read_binary_file", lambda path, _: path)
    edits = count_edits(monkeypatch)
    sizes = count_calls(monkeypatch, deflater, "_deflate", lambda piece: piece.size > 100_000)
    owners = count_calls(monkeypatch, dpkg.Dpkg, "packages_of", lambda _, paths: tuple(paths))
    packages = execute(inputs, tmp_path)
    assert reads[str(shared)] == 1 and set(reads.values()) == {1}
    assert (edits["libfoo.so.1"], edits["core.so"]) == (1, 3)
    assert sizes[True] == 2  # libfoo and libyaml
    assert set(owners.values()) == {1}
    assert all(any(c.owner for c in package.changes) for package in packages)
    shutil.rmtree(tmp_path / "build")
    assert value_alone(tmp_path, packages[-1]) == "42"


def test_a_library_that_is_rebuilt_between_two_wheels_is_copied_afresh(tmp_path):
    inputs = users_of(tmp_path, [foo(tmp_path, "lib", 42)], NAMES[:2])
    packages = execute(inputs, tmp_path, on_report=lambda _: foo(tmp_path, "lib", 43))
    assert [value_alone(tmp_path, package) for package in packages] == ["42", "43"]


def test_copies_that_are_of_no_more_use_do_not_pile_up(tmp_path, monkeypatch):
    monkeypatch.setattr(edit_cache, "_MOST_UNUSED_BYTES", 0)
    libraries = [foo(tmp_path, "lib", n, name=f"libfoo{n}.so") for n in range(4)]
    inputs = [users_of(tmp_path, [libraries[n % 4]], [f"p{n}"])[0] for n in range(5)]
    kept = []

    def look(_):
        kept.append(len(list(tmp_path.glob("out/.wheelfix-*/*.deflated-*"))))

    packages = execute(inputs, tmp_path, on_report=look)
    assert kept == [1, 2, 2, 2, 1]
    assert value_alone(tmp_path, packages[-1]) == "0"


def test_the_next_wheel_is_read_early_and_again_if_it_is_then_replaced(tmp_path, monkeypatch):
    inputs = users_of(tmp_path, [foo(tmp_path, "lib", 42)], NAMES[:2])
    (newer,) = users_of(tmp_path / "newer", [foo(tmp_path, "lib", 7, name="libnew.so")], ["two"])
    was_read = threading.Event()

    def open_wheel(path, *more):
        wheel = opening.open_wheel(path, *more)
        if path == inputs[1]:
            was_read.set()
        return wheel

    def replace_the_second(package):
        if package.input == inputs[0]:
            assert was_read.wait(60)
            newer.replace(inputs[1])

    monkeypatch.setattr(read_ahead, "open_wheel", open_wheel)
    packages = execute(inputs, tmp_path, on_report=replace_the_second)
    assert value_alone(tmp_path, packages[1]) == "7"


def test_a_call_that_is_broken_off_leaves_no_thread_descriptor_or_file(tmp_path):
    inputs = users_of(tmp_path, [foo(tmp_path, "lib", 42)])

    def held():
        return threading.active_count(), len(list(Path("/proc/self/fd").iterdir()))

    def interrupt(_):
        raise KeyboardInterrupt

    before = held()
    with pytest.raises(KeyboardInterrupt):
        execute(inputs, tmp_path, on_report=interrupt)
    assert held() == before
    assert [path.name[:4] for path in (tmp_path / "out").iterdir()] == ["one-"]


def test_a_damaged_wheel_among_them_gets_its_own_error(tmp_path):
    inputs = users_of(tmp_path, [foo(tmp_path, "lib", 42)])
    inputs[1].write_bytes(inputs[1].read_bytes()[:-100])
    packages = execute(inputs, tmp_path)
    assert [package.status for package in packages] == ["repaired", "error", "repaired"]
    assert packages[1].error.startswith(f"{inputs[1]}: it is a truncated")
    assert len(list((tmp_path / "out").iterdir())) == 2
    assert value_alone(tmp_path, packages[2]) == "42"


def test_sharing_takes_no_room_that_a_wheel_needs(tmp_path):
    (tmp_path / "noise").write_bytes(random.Random(0).randbytes(2 << 20))
    large = foo(tmp_path, "lib", 42, more='__asm__(".section .rodata; .incbin \\"noise\\"");')
    inputs = [
        *users_of(tmp_path, [large], ["one"]),
        project_with(tmp_path, "two", [foo(tmp_path, "own", 1)]),
    ]
    (disk := tmp_path / "disk").mkdir()
    # Room for the edited copy and the result, and not for the copy's deflated bytes too.
    small = [tool("bwrap"), "--dev-bind", "/", "/", "--size", 5 << 20, "--tmpfs", disk]
    said = sh(
        *small, *COMMAND, "repair", *inputs, "-l", large.parent, "-w", disk, env=environment()
    )
    assert "1 repaired" in said


def test_a_site_reads_its_next_wheel_ahead_too(tmp_path, monkeypatch):
    inputs = [project_with(tmp_path, name, [foo(tmp_path, "lib", 42)]) for name in NAMES]
    ahead = count_calls(monkeypatch, read_ahead, "open_wheel", lambda path, *_: path)
    packages = api.unmanylinuxize(inputs, jobs=2).packages
    assert ahead == dict.fromkeys(inputs, 1)
    assert value_alone(tmp_path, packages[-1]) == "42"


def test_a_dry_run_leaves_nothing_and_a_test_loads_the_shared_copy(tmp_path):
    inputs = users_of(tmp_path, [foo(tmp_path, "lib", 42)], NAMES[:2])
    before = sorted(tmp_path.rglob("*"))
    arguments = ("-l", "build/lib", "--dry-run", "--test")
    found = reports("repair", *inputs, *arguments, expect=0)
    assert [(each["status"], each["tested"]) for each in found.values()] == [("repaired", True)] * 2
    assert sorted(tmp_path.rglob("*")) == before


def test_an_environment_is_read_once_and_again_after_its_repair(tmp_path, monkeypatch):
    lender = project_with(tmp_path, "lender", [foo(tmp_path, "lent", 42)])
    (broken,) = users_of(tmp_path, [foo(tmp_path, "lib", 1, name="libother.so")], ["broken"])
    venv = wheels.Environment(tmp_path / "venv", lender, broken)
    inputs = [project_with(tmp_path, n, [foo(tmp_path, n, 1, name=f"lib{n}.so")]) for n in NAMES]
    readings = count_calls(monkeypatch, installed_project, "projects_of", lambda path, _: path)
    inputs.insert(2, venv.directory)
    packages = execute(inputs, tmp_path, with_wheels=(str(venv.directory),), in_place=True)
    assert [package.status for package in packages] == ["ok", "ok", "repaired", "ok"]
    assert readings == {venv.directory: 2}


def test_a_small_repair_starts_no_program_and_imports_nothing_heavy(tmp_path):
    (wheel,) = users_of(tmp_path, [foo(tmp_path, "lib", 42), "-lyaml"], ["one"])
    code = "import atexit, sys, wheelfix.cli as c; atexit.register(lambda: print(*sys.modules)); "
    arguments = ("repair", wheel, "-l", "build/lib", "--quiet")
    # With no variable that would make it measure its coverage.
    plain = {"PATH": environment()["PATH"]}
    imported = set(sh(sys.executable, "-c", f"{code}c.main()", *arguments, env=plain).split())
    # A .pth file of the environment may import modules before wheelfix starts.
    imported -= set(sh(sys.executable, "-c", "import sys; print(*sys.modules)", env=plain).split())
    assert "wheelfix.planning.planner" in imported
    assert not imported & {"subprocess", "tempfile", "packaging", "typer", "rich", "email", "yaml"}
    assert run("check", "wheelhouse").returncode == 0
