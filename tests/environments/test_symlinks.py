"""Binaries behind symlinks are judged as the loader meets them, or are said to be unread."""

import shutil
from pathlib import Path

import pytest

from tests.support import conda, wheels
from tests.support.cli import check, repair, report, sh, tool
from tests.support.environments import (
    foo,
    in_place,
    project_with,
    reports,
    untrue_records,
    user_of,
    values,
)
from tests.support.faults import bound_by_permissions, tree
from tests.support.linux import HOST, dynamic, executable, library, returns

VALUE = returns("value", "foo()", "foo")


def linked_venv(root, *projects):
    """Whose files are symlinks into uv's cache."""
    venv = wheels.Environment(root / "venv")
    install = [tool("uv"), "pip", "install", "--no-index", "--no-deps", "--no-config"]
    linking = ["--link-mode", "symlink", "--cache-dir", root / "cache"]
    sh(*install, *linking, "--python", venv.python, *projects)
    return venv


def test_a_linked_venv_is_judged_and_repaired_without_its_cache(tmp_path):
    shared = foo(tmp_path, "tensor", 42)
    tensor, user = (
        project_with(tmp_path, "tensor", [shared]),
        user_of(tmp_path, [shared], ["tensor"]),
    )
    venv = linked_venv(tmp_path, tensor, user)
    core, before = venv.site_packages / "user/core.so", tree(tmp_path / "cache")
    assert core.is_symlink() and "cannot open" in values(venv, "user")
    assert check(venv.directory, expect=1).rules("error") == {"unreachable-library"}
    assert check(venv.directory, "--package", "tensor").findings == []

    in_place(venv.directory, "--package", "user", "--test")

    assert values(venv, "user") == "42" and tree(tmp_path / "cache") == before
    assert dynamic(core)["rpath"] == "$ORIGIN/../tensor"
    assert not untrue_records(venv.site_packages)
    outcome = check(venv.directory)
    assert (outcome.findings, outcome.binaries_examined) == ([], 3)
    lent = repair(user, "--with", venv.directory)
    assert not any("libfoo" in name for name in wheels.names(lent.output))

    shutil.rmtree(tmp_path / "cache")
    assert "does not exist" in check(venv.directory, expect=1).says("missing-library", "error")


def test_the_python_files_of_a_linked_venv_are_read(tmp_path):
    shared = foo(tmp_path, "tensor", 42)
    user = user_of(tmp_path, [shared], ["tensor"], {"user/__init__.py": "import tensor.core\n"})
    venv = linked_venv(tmp_path, project_with(tmp_path, "tensor", [shared]), user)
    assert values(venv, "user") == "42"
    assert check(venv.directory).rules("warning") == {"unreachable-library"}


def test_a_linked_program_starts_in_the_cache_and_a_linked_library_does_not(tmp_path):
    """So each finds its own package's libraries, and only a library finds another's."""
    shared, main = foo(tmp_path, "foo", 42), returns("main", "foo()", "foo")
    program = executable(tmp_path / "tool", main, shared, rpath="$ORIGIN/../lib")
    front = library(tmp_path / "libfront.so.1", VALUE, shared, rpath="$ORIGIN")
    glibc = "__glibc >=2.36"
    own = {"bin/own": program, "lib/libfoo.so.1": shared}
    other = {"bin/other": program, "lib/libfront.so.1": front}
    packages = [
        conda.build(tmp_path, "own", own, depends=[glibc]),
        conda.build(tmp_path, "other", other, depends=[glibc, "own"]),
    ]
    prefix = conda.install(tmp_path / "env", *packages, specs=["--always-softlink", "own", "other"])
    (cache,) = tmp_path.glob("mamba-*/pkgs")
    before = tree(cache)
    assert HOST.call(prefix / "lib/libfront.so.1") == HOST.run(prefix / "bin/own").returncode == 42
    assert "cannot open" in HOST.run(prefix / "bin/other").stderr
    assert [f["file"] for f in check(prefix, expect=1).findings] == ["bin/other"]

    in_place(prefix)

    assert HOST.run(prefix / "bin/other").returncode == 42 and tree(cache) == before
    assert dynamic(prefix / "bin/other")["rpath"] == "$ORIGIN/../lib"
    assert not check(prefix, "--package", "other", "--strict", "--test").found(severity="error")


@pytest.mark.parametrize("beside", ["disk", "tool"])
def test_a_path_out_of_a_linked_folder_starts_where_that_really_is(tmp_path, beside):
    shared = library(tmp_path / beside / "private/libfoo.so.1", returns("foo", 42))
    library(tmp_path / "disk/lib/libfront.so.1", VALUE, shared, rpath="$ORIGIN/../private")
    (top := tmp_path / "tool").mkdir(exist_ok=True)
    for name in ("lib", "lib64"):
        (top / name).symlink_to("../disk/lib")
    (tmp_path / "disk/lib/again").symlink_to(".")
    works = HOST.call(top / "lib/libfront.so.1") == 42
    assert works == (beside == "disk")
    outcome = check(top, expect=0 if works else 1)
    assert [b["file"] for b in outcome.binaries if "front" in b["file"]] == ["lib/libfront.so.1"]


def test_a_project_in_a_linked_folder_keeps_its_files(tmp_path):
    venv = wheels.Environment(tmp_path / "venv", user_of(tmp_path, [foo(tmp_path, "gone", 1)]))
    (folder := venv.site_packages / "user").rename(tmp_path / "moved")
    folder.symlink_to(tmp_path / "moved")
    assert [f["package"] for f in check(venv.directory, expect=1).findings] == ["user"]
    said = in_place(venv.directory, "--package", "user").says("platform-tag", "note")
    assert "user/core.so is in a linked folder" in said
    # Under its real path, the folder would be repaired without its RECORD.
    assert "leads to" not in repr(in_place(venv.directory).findings)


@pytest.mark.parametrize("name", ["user", "user/lib"])
def test_the_active_environment_leads_from_a_moved_folder_to_its_record(tmp_path, name):
    shared = foo(tmp_path, "foo", 42)
    front = library(tmp_path / "libfront.so.1", VALUE, shared)
    files = {"user/lib/libfront.so.1": front, "user/lib/private/libfoo.so.1": shared}
    venv = wheels.Environment(tmp_path / "venv", wheels.pack(tmp_path, files, name="user"))
    (folder := venv.site_packages / name).rename(tmp_path / "moved")
    folder.symlink_to(tmp_path / "moved")
    report("repair", "--in-place", "moved", env={"VIRTUAL_ENV": venv.directory}, expect=0)
    assert HOST.call(venv.site_packages / "user/lib/libfront.so.1") == 42
    assert not untrue_records(venv.site_packages)


def test_each_link_that_is_not_followed_is_named(tmp_path):
    top = foo(tmp_path, "tool", 42).parent
    barred = foo(tmp_path, "barred", 42).parent
    (data := tmp_path / "data").mkdir()
    (data / "table.csv").write_text("1,2")
    targets = {"system": "/usr/lib", "sh": "/bin/sh", "up": "..", "barred": barred}
    targets |= {"libgone.so": tmp_path / "gone"}
    harmless = {"data": data, "null": "/dev/null", "proc": "/proc", "loop": "loop", "here": "."}
    for name, target in (targets | harmless).items():
        Path(top, name).symlink_to(target)
    barred.chmod(0)
    outcome = check(top, "--strict", preexec_fn=bound_by_permissions)
    assert {f["file"]: f["unverified"] for f in outcome.findings} == dict.fromkeys(targets, True)


def test_a_linked_program_leaves_the_cache_with_the_library_that_is_repaired(tmp_path):
    front = library(tmp_path / "libfront.so.1", VALUE, shared := foo(tmp_path, "foo", 42))
    main, linking = returns("main", "value()", "value"), ["-Wl,--allow-shlib-undefined"]
    program = executable(tmp_path / "tool", main, front, runpath="$ORIGIN/../lib", flags=linking)
    files = {"bin/tool": program, "lib/libfront.so.1": front, "lib/private/libfoo.so.1": shared}
    package = conda.build(tmp_path, files=files)
    prefix = conda.install(tmp_path / "env", package, specs=["--always-softlink", "demo"])
    assert "libfoo.so.1: cannot open" in HOST.run(prefix / "bin/tool").stderr
    changes = in_place(prefix).changes
    assert HOST.run(prefix / "bin/tool").returncode == 42
    assert {c["file"] for c in changes if c["kind"] == "copy"} == {"bin/tool", "lib/libfront.so.1"}


def test_packages_in_a_linked_folder_are_checked_and_are_not_changed(tmp_path):
    broken = user_of(tmp_path, [foo(tmp_path, "gone", 1)])
    wheels.pack(tmp_path / "house", {}, name="pure", platform="any", python="py3-none")
    for name, target in {"more": broken.parent, "same": broken.parent, "up": ".."}.items():
        (tmp_path / "house" / name).symlink_to(target)
    assert reports("check", "house", expect=1).keys() >= {"pure", "user"}
    outcomes = reports("repair", "--in-place", "house", "--allow-pure-python-wheel", expect=0)
    assert outcomes.keys() == {"pure", "house"}
    assert "more" in {f["file"] for f in outcomes["house"]["findings"] if f["unverified"]}


def test_a_binary_in_a_linked_folder_is_checked_beside_the_packages(tmp_path):
    wheels.pack(tmp_path / "house", {}, name="pure", platform="any", python="py3-none")
    (tmp_path / "disk").mkdir()
    (tmp_path / "house/lib64").symlink_to("../disk")
    assert reports("check", "house", expect=0).keys() == {"pure"}
    library(tmp_path / "disk/libfront.so.1", VALUE, foo(tmp_path, "gone", 1))
    outcomes = reports("check", "house", expect=1)
    assert (outcomes["pure"]["status"], outcomes["house"]["status"]) == ("ok", "failed")
    assert [f["file"] for f in outcomes["house"]["findings"]] == ["lib64/libfront.so.1"]


@pytest.mark.parametrize(("name", "target"), [("libfront.so.1", "libfront.so.1"), ("lib", ".")])
def test_a_link_into_a_cache_is_read_when_a_linked_folder_holds_the_cache(tmp_path, name, target):
    cached = tmp_path / "disk/cache/archive-v0/front"
    library(cached / "libfront.so.1", VALUE, foo(tmp_path, "gone", 1))
    (tmp_path / "disk/cache/CACHEDIR.TAG").touch()
    (top := tmp_path / "tool").mkdir()
    (top / "data").symlink_to("../disk")
    (top / name).symlink_to(cached / target)
    assert "libfront.so.1 needs libfoo.so.1" in check(top, expect=1).says("missing-library")
