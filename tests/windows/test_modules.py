"""Each Python that a Windows wheel's tags admit finds each module, and has its DLL."""

import pytest

from tests.support import pe
from tests.support.cli import check

VALUE = "int f(void) { return 42; }"


@pytest.mark.parametrize("name", ["core.cp39-win_amd64.pyd", "core.abi3.pyd", "core.dll"])
def test_a_suffix_that_python_does_not_look_for(tmp_path, name):
    build = pe.Build(tmp_path)
    build.module(source=VALUE, path=f"demo/{name}")
    assert "No module named 'demo.core'" in build.fails(build.wheel())
    assert name in check(build.wheel(), expect=1).says("python-module", "error")

    build.module(source=VALUE, path="demo/core.cp311-win_amd64.PYD")
    assert build.prints(build.wheel()) == "42"
    assert check(build.wheel(), expect=None).found("python-module") == []


def test_an_init_function_of_another_name(tmp_path):
    build = pe.Build(tmp_path)
    build.module(source=VALUE, path="demo/other.pyd").rename(build.tree / "demo/core.pyd")
    assert "(PyInit_core)" in build.fails(build.wheel())
    assert "PyInit_other" in check(build.wheel(), expect=1).says("python-module", "error")


@pytest.mark.parametrize("tag", ["cp39-abi3", "py3-none"])
def test_a_wheel_for_many_pythons_may_not_link_the_dll_of_one(tmp_path, tag):
    build = pe.Build(tmp_path)
    build.module(source=VALUE, python="python39")
    assert "DLL load failed" in build.fails(build.wheel(python=tag))
    assert "python39.dll" in check(build.wheel(python=tag), expect=1).says("python-abi", "error")
    assert "-cp39-cp39-" in build.repair(build.wheel(python=tag)).output.name

    build.module(source=VALUE, python="python3")
    assert build.prints(build.wheel(python=tag)) == "42"
    assert check(build.wheel(python=tag)).found("python-abi") == []


def test_only_newer_pythons_have_the_stable_dll_for_free_threading(tmp_path):
    build = pe.Build(tmp_path)
    build.module(source=VALUE, python="python3t")
    assert "DLL load failed" in build.fails(build.wheel(python="cp311-abi3"))
    (error,) = check(build.wheel(python="cp311-abi3"), expect=1).found("python-abi")
    assert (error["subject"], error["fixable"]) == ("python3t.dll", False)
    assert check(build.wheel(python="cp315-abi3.abi3t")).found("python-abi") == []
