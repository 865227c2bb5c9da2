"""Search paths that lead into the folder of another wheel, which is not at hand."""

import pytest

from tests.support import wheels
from tests.support.cli import check, refused, repair
from tests.support.linux import executable, library, returns

CUBLAS = "$ORIGIN/../nvidia/cublas/lib"


@pytest.mark.parametrize(
    ("requirement", "status"),
    [("nvidia-cublas-cu12", 0), ("nvidia-cublas-cu12; extra == 'cuda'", 0), ("numpy", 1)],
)
def test_a_library_there_is_unverified_not_missing(project, requirement, status):
    files = {"demo/core.so": project.user_of(project.cublas()[0], rpath=CUBLAS)}
    wheel = project.wheel(files, requires=[requirement], platform="manylinux_2_36_x86_64")
    (finding,) = check(wheel, expect=status).found("missing-library")
    assert finding["unverified"] == (status == 0)


@pytest.mark.parametrize(
    ("requirement", "rpath"),
    [
        ("demo[s3]; extra == 'all'", "$ORIGIN/lib"),
        ("demo-stubs; extra == 'dev'", "$ORIGIN/lib"),
        ("demo-garden", "$ORIGIN/../demo.libs"),
        ("demo-garden", "$ORIGIN"),
    ],
)
def test_the_wheels_own_folders_are_no_other_projects(project, requirement, rpath):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    wheel = project.wheel(
        {"demo/core.so": project.user_of(foo, rpath=rpath)}, requires=[requirement]
    )
    assert refused(wheel).found("missing-library", "error")
    result = repair(wheel, env={"LD_LIBRARY_PATH": project.libs}).output
    project.delete_build()
    assert project.value(result) == "42"


def test_a_library_gets_the_way_there_that_only_a_program_had(project):
    cublas, other = project.cublas()
    middle = library(project.build / "libmid.so", returns("mid", "foo()", "foo"), cublas)
    tool = executable(project.build / "tool", returns("main", 0), middle, rpath=f"$ORIGIN:{CUBLAS}")
    wheel = project.wheel(
        {"demo/libmid.so": middle, "demo/tool": tool}, requires=["nvidia-cublas-cu12"]
    )
    use = "import ctypes, demo; print(ctypes.CDLL(demo.__path__[0] + '/libmid.so').mid())"
    assert "cannot open" in project.install(wheel, other).run(use).stderr
    assert project.install(repair(wheel).output, other).prints(use) == "42"


@pytest.mark.parametrize(
    ("member", "rpath", "requirement"),
    [
        ("demo/core.so", "$ORIGIN/Qt6/lib", "demo-Qt6"),
        ("nvidia/mine/core.so", "$ORIGIN/../cublas/lib", "nvidia-cublas-cu12; extra == 'cu12'"),
    ],
)
def test_another_project_may_share_a_folder(project, member, rpath, requirement):
    files = {member: project.user_of(project.cublas()[0], rpath=rpath)}
    wheel = project.wheel(files, requires=[requirement], platform="manylinux_2_36_x86_64")
    (finding,) = check(wheel, env={"LD_LIBRARY_PATH": project.libs}).found("missing-library")
    assert finding["unverified"]


@pytest.mark.parametrize("found_by", ["runpath", "LD_LIBRARY_PATH"])
def test_the_modules_other_libraries_are_still_copied(project, found_by):
    _, other = project.cublas()
    installed = project.install(other).site_packages / "nvidia/cublas/lib"
    (project.libs / "libcublas.so.12").unlink()
    mine = library(project.libs / "libmine.so", returns("mine", 0))
    source, places = (
        returns("value", "foo() + mine()", "foo", "mine"),
        f"{project.libs}:{installed}",
    )
    runpath, env = (
        (f"{places}:{CUBLAS}", {}) if found_by == "runpath" else (CUBLAS, {found_by: places})
    )
    core = project.module(source, installed / "libcublas.so.12", mine, "-lyaml", runpath=runpath)
    wheel = project.wheel({"demo/core.so": core}, requires=["nvidia-cublas-cu12"])
    outcome = repair(wheel, env=env)
    project.delete_build()
    assert project.value(outcome.output, other) == "42"
    copies = [name.split("-")[0] for name in wheels.names(outcome.output) if ".libs/" in name]
    assert copies == ["demo.libs/libmine", "demo.libs/libyaml"]
