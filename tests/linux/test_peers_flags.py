"""Flags and inputs that must mean what they do to auditwheel."""

import sys

import pytest

from tests.support import wheels
from tests.support.cli import check, refused, repair, report, run, sh
from tests.support.linux import executable, library, returns

MAIN = '#include <stdio.h>\nint foo(void); int main(void) { printf("%d", foo()); }'


def copies(wheel):
    return sorted(name for name in wheels.names(wheel) if "/lib" in name and ".so" in name)


def by_auditwheel(wheel, *arguments, env):
    out = wheel.parent / "by-auditwheel"
    path = f"{sys.prefix}/bin:/usr/bin:/bin"
    sh(sys.executable, "-m", "auditwheel", "repair", wheel, "-w", out, *arguments,
       env={"PATH": path, **env})  # fmt: skip
    return next(out.iterdir())


@pytest.mark.parametrize("folder", ["farm", "current", "release-1"])
def test_exclude_matches_each_path_that_leads_to_a_library(project, folder):
    foo = library(project.root / "release-1/libfoo.so.1", returns("foo", 40))
    bar = library(project.libs / "libbar.so.1", returns("bar", 2))
    (project.root / "current").symlink_to("release-1")
    (project.root / "farm").mkdir()
    (project.root / "farm/libfoo.so.1").symlink_to("../current/libfoo.so.1")
    core = project.module(returns("value", "foo() + bar()", "foo", "bar"), foo, bar)
    wheel = project.wheel({"demo/core.so": core})
    env = {"LD_LIBRARY_PATH": f"{project.root / 'farm'}:{project.libs}"}
    option = ["--exclude", f"{project.root / folder}/*"]
    (ours,) = copies(repair(wheel, *option, env=env).output)
    assert "libbar" in ours
    assert len(copies(by_auditwheel(wheel, *option, env=env))) == (1 if folder == "current" else 2)


def test_an_empty_lib_sdir_is_the_projects_own_folder(project):
    wheel, env = project.simple(), {"LD_LIBRARY_PATH": str(project.libs)}
    ours, theirs = repair(wheel, "-L", "", env=env).output, by_auditwheel(wheel, "-L", "", env=env)
    project.delete_build()
    assert {name.rpartition("/")[0] for name in (*copies(ours), *copies(theirs))} == {"demo"}
    assert project.value(ours) == "42"


def test_a_program_in_a_wheel_for_any_platform(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    files = {"demo/tool": executable(project.build / "tool", MAIN, foo)}
    wheel = project.wheel(files, platform="any", python="py3-none")
    assert "libfoo.so.1" in refused(wheel).says("missing-library", "error")
    result = repair(wheel, "-l", project.libs).output
    project.delete_build()
    assert "manylinux" in result.name
    assert sh(project.unpack(result) / "demo/tool", env={}) == "42"


def test_a_quoted_pattern_is_expanded(project):
    wheel = project.simple()
    outcome = report("repair", "dist/*.whl", "-l", project.libs, expect=0)
    assert outcome.input.endswith(wheel.name) and outcome.status == "repaired"


def test_a_folder_stands_for_the_wheels_in_it(project):
    wheel = project.simple()
    assert check(wheel.parent, expect=1).input.endswith(wheel.name)
    for _ in range(2):
        assert run("repair", ".", "-l", project.libs, cwd=wheel.parent).returncode == 0
    (result,) = (wheel.parent / "wheelhouse").iterdir()
    assert project.value(result) == "42"


def test_a_folder_with_binaries_says_that_its_wheels_were_not_opened(project):
    wheel = project.simple(platform="manylinux_2_28_x86_64")
    library(wheel.parent / "libx.so", returns("x", 1))
    assert wheel.name in check(wheel.parent).says("platform-tag")


def test_an_exclude_that_matches_nothing_can_be_silenced(project):
    options = ["-l", project.libs, "--exclude", "libunused.so*", "--strict"]
    result = repair(project.simple(), *options, "--ignore", "unused-option").output
    project.delete_build()
    assert project.value(result) == "42"
