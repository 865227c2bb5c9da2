"""Two repaired Windows wheels never install one file, which either's removal would take."""

import pytest

from tests.support import wheels


@pytest.mark.parametrize("path", ["{0}.pyd", "space/{0}.pyd", "{0}-1.0.data/scripts/{0}.exe"])
def test_a_copy_in_a_folder_that_projects_share_has_a_name_for_each(build, path):
    dep, copies = build.dll(), []
    for name in ("one", "two"):
        if path.endswith(".exe"):
            build.program(path.format(name), dep)
        else:
            build.module(dep, path=path.format(name), init=None)
        result = build.repair(build.wheel(name=name)).output
        copies += [n.rpartition("/")[2] for n in wheels.names(result) if n.endswith(".dll")]
        build.start_again()
    assert len(set(copies)) == len(copies) == 2


def test_a_copy_in_the_projects_own_folder_is_one_instance_for_both(build):
    dep, copies = build.dll(), set()
    for name in ("one", "two"):
        build.module(dep, path=f"{name}/core.pyd")
        build.program(f"{name}/tool.exe", dep)
        result = build.repair(build.wheel(name=name)).output
        copies |= {n.rpartition("/")[2] for n in wheels.names(result) if n.endswith(".dll")}
        build.start_again()
    assert len(copies) == 1
