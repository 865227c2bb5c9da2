"""Directories and single binaries, repaired where they are."""

import os
import shutil
import stat
import subprocess

import pytest

from tests.support import conda
from tests.support.cli import check, report, run
from tests.support.linux import HOST, dynamic, executable, library, opens, returns

USES_FOO = returns("value", "foo()", "foo")


def in_place(path, *arguments, expect=0, **options):
    outcome = report("repair", "--in-place", path, *arguments, expect=expect, **options)
    assert not list(path.parent.rglob(".wheelfix*"))
    return outcome


def snapshot(root):
    return {p: (p.lstat().st_ino, p.is_file() and p.read_bytes()) for p in root.rglob("*")}


@pytest.fixture
def cudnn(project):
    lib = project.root / "cudnn/lib"
    ops = library(lib / "libfront_ops.so.9.1", returns("ops", 42), soname="libfront_ops.so.9")
    library(lib / "libfront_adv.so.9", returns("adv", "ops()", "ops"), ops)
    library(lib / "libfront.so.9", opens("value", "libfront_adv.so.9", "adv"))
    (lib / "libfront.so").symlink_to("libfront.so.9")
    return lib.parent


def test_an_unpacked_vendor_tree_finds_its_siblings(cudnn):
    front = cudnn / "lib/libfront.so.9"
    front.chmod(0o555)
    os.link(front, elsewhere := cudnn.parent / "other-name")
    original = front.read_bytes()
    assert HOST.call(front) == -1
    assert check(cudnn, expect=1).policy == "local"

    assert in_place(cudnn).status == "repaired"

    assert HOST.call(cudnn / "lib/libfront.so") == 42
    assert os.readlink(cudnn / "lib/libfront_ops.so.9") == "libfront_ops.so.9.1"
    assert stat.S_IMODE(front.stat().st_mode) == 0o555
    assert elsewhere.read_bytes() == original
    before = snapshot(cudnn)
    assert in_place(cudnn).status == "ok"
    assert snapshot(cudnn) == before


def test_a_directory_needs_in_place_and_a_dry_run_changes_nothing(cudnn):
    before = snapshot(cudnn)
    assert "--in-place" in report("repair", cudnn, expect=2).error
    outcome = in_place(cudnn, "--dry-run")
    assert outcome.changes and outcome.output is None
    assert snapshot(cudnn) == before


def test_one_fault_that_cannot_be_fixed_stops_every_edit(cudnn):
    library(cudnn / "lib/libbad.so", returns("bad", "nowhere()", "nowhere"))
    before = snapshot(cudnn)
    in_place(cudnn, expect=1)
    assert snapshot(cudnn) == before


def test_a_running_program_is_undisturbed(project):
    foo = library(project.libs / "libfoo.so", returns("foo", 42))
    source = "#include <stdio.h>\n" + returns(
        "main", '(puts("up"), fflush(0), getchar(), foo())', "foo"
    )
    program = executable(project.build / "bin/tool", source, foo)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([program], env={"LD_LIBRARY_PATH": str(project.libs)}, **pipes) as job:
        assert job.stdout.readline() == b"up\n"
        in_place(project.build)
    assert job.returncode == 42
    assert subprocess.run([program], input=b"", env={}, capture_output=True).returncode == 42


def test_identical_copies_become_symlinks_on_request(project):
    bar = library(project.build / "other/libbar.so", returns("bar", 42))
    foo = library(
        project.libs / "libfoo.so.1.2", returns("value", "bar()", "bar"), bar, soname="libfoo.so.1"
    )
    for name in ("libfoo.so", "libfoo.so.1"):
        foo.with_name(name).write_bytes(foo.read_bytes())
    assert check(project.build, expect=1).found("duplicate-library", "warning")

    in_place(project.build, "--link-duplicates")

    assert [os.readlink(foo.with_name(n)) for n in ("libfoo.so", "libfoo.so.1")] == [foo.name] * 2
    assert HOST.call(foo.with_name("libfoo.so")) == 42


def test_origin_is_the_directory_of_the_symlink(project):
    real = project.build / "targets/lib"
    bar = library(real / "libbar.so", returns("bar", 42))
    foo = library(real / "libfoo.so", returns("foo", "bar()", "bar"), bar, runpath="$ORIGIN")
    user = library(project.libs / "libuser.so", USES_FOO, foo, runpath="$ORIGIN")
    (project.libs / "libfoo.so").symlink_to("../targets/lib/libfoo.so")
    assert "libbar.so: cannot open" in HOST.call(user)
    in_place(project.build)
    assert HOST.call(user) == HOST.call(foo, function="foo") == 42


def test_one_binary_reaches_the_site_and_keeps_paths_that_exist(project):
    foo = library(project.root / "site/libfoo.so", returns("foo", 42))
    user = library(project.libs / "libuser.so", USES_FOO, foo, runpath=f"{project.root}:/gone")
    assert check(user, expect=1).rules("error") == {"missing-library"}
    in_place(user, "-l", foo.parent)
    assert dynamic(user)["rpath"] == f"{project.root}:{foo.parent}"
    assert HOST.call(user) == 42


@pytest.fixture
def host_prefix(project):
    """An environment whose one package has a fault of its own."""
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42), rpath="/their/build")
    archive = conda.build(project.root / "built", "foo", {"lib/libfoo.so.1": foo})
    return conda.install(project.root / "prefix", archive)


def test_during_a_build_only_the_new_files_are_repaired(project, host_prefix):
    theirs = host_prefix / "lib/libfoo.so.1"
    new = library(host_prefix / "lib/mine/libuser.so", USES_FOO, theirs, rpath=project.libs)
    before = theirs.read_bytes()
    env = {"CONDA_BUILD": 1, "PREFIX": host_prefix, "SRC_DIR": project.build, "PKG_NAME": "demo"}

    outcome = in_place(host_prefix, env=env | {"target_platform": "linux-64"})
    project.delete_build()

    assert outcome.policy == "conda"
    assert dynamic(new)["rpath"] == "$ORIGIN/.."
    assert HOST.call(new) == 42
    assert theirs.read_bytes() == before


def test_package_narrows_a_check_to_one_installed_package(project, host_prefix):
    library(host_prefix / "lib/libstray.so", returns("x", "nowhere()", "nowhere"))
    assert check(host_prefix, expect=1).found("undefined-symbol")
    assert [f["file"] for f in check(host_prefix, "--package", "foo").findings] == [
        "lib/libfoo.so.1"
    ]
    result = run("check", host_prefix, "--package", "fooo")
    assert result.returncode == 2 and "foo" in result.stderr.replace("fooo", "")


def test_a_duplicate_that_becomes_a_symlink_still_gets_its_fix(project):
    root = project.root / "vendor"
    foo = library(root / "b/libfoo.so.1", returns("foo", 42))
    user = library(root / "b/libv.so.1", USES_FOO, foo, runpath="$ORIGIN")
    (root / "a").mkdir()
    shutil.copy(user, root / "a/libv.so")
    # Another copy, which becomes a symlink too
    shutil.copy(user, root / "b/libv.so")
    report("repair", root, "--in-place", "--link-duplicates", expect=0)
    assert HOST.call(root / "a/libv.so") == 42


def test_during_a_build_a_part_of_the_prefix_is_judged_as_the_build(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    dep = conda.build(project.root / "dist", "dep", {"lib/libfoo.so.1": foo})
    prefix, tools = conda.install(project.root / "env", dep), project.root / "build_env"
    bar = library(tools / "lib/libbar.so", returns("foo", 1))
    library(prefix / "lib/libv.so", USES_FOO, bar, rpath=f"{tools}/lib")
    env = {"CONDA_BUILD": 1, "PREFIX": prefix, "BUILD_PREFIX": tools, "target_platform": "linux-64"}
    check(prefix, env=env, expect=1)
    check(prefix / "lib", env=env, expect=1)
