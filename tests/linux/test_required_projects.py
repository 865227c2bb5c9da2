"""Search paths that lead into the folder of another wheel, which is not at hand."""

import pytest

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


@pytest.mark.parametrize("rpath", ["$ORIGIN/../demo.libs", "$ORIGIN/lib"])
@pytest.mark.parametrize("requirement", ["demo[s3]; extra == 'all'", "demo-garden"])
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
