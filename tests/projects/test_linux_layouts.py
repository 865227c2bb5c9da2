"""Each kind of binary reaches a required project, in one site-packages and on a longer sys.path."""

import subprocess
import sys

import pytest

from tests.support import wheels
from tests.support.cli import repair, sh, tool
from tests.support.frameworks import (
    CUDART,
    ENROLS,
    TBB,
    TENSOR,
    TORCH,
    Framework,
    copies,
    enrolled,
    linked_to,
)
from tests.support.linux import executable, library, returns


def test_a_copied_library_reaches_it(project):
    tensor = Framework(project, *TENSOR)
    middle = library(project.libs / "libmid.so", ENROLS.replace("value", "foo"), tensor.library)
    wheel = project.wheel({"demo/core.so": project.user_of(middle)}, requires=["tensor"])
    result = repair(wheel, "-l", project.libs, "-l", tensor.installed()).output
    assert copies(result) == ["libmid"]
    project.delete_build()
    assert enrolled(project, result, tensor, apart=True) == "42"
    assert enrolled(project, result, tensor) == "42"


def test_a_providers_library_may_need_another_providers(project):
    """Neither has a search path to the other, and the one that is needed comes later by name."""
    tensor = Framework(project, *TENSOR)
    middle = library(project.libs / "libmid.so", ENROLS.replace("value", "foo"), tensor.library)
    files = {"mid/libmid.so": middle}
    provider = wheels.pack(project.root / "mid", files, name="mid", requires=["tensor"])
    tensor.installed(provider)
    wheel = project.wheel({"demo/core.so": project.user_of(middle)}, requires=["mid"])
    result = repair(wheel, env=tensor.active).output
    assert copies(result) == []
    project.delete_build()
    assert enrolled(project, result, tensor, provider, apart=True) == "42"
    assert enrolled(project, result, tensor, provider) == "42"


def test_programs_reach_it(project):
    torch = Framework(project, *TORCH)
    source = returns("main", "enrolled() + 7", "enrolled")
    program = executable(project.build / "tool", source, torch.library)
    files = {"demo/tool": program, "demo-1.0.data/scripts/tool": program}
    result = repair(project.wheel(files, requires=["torch"])).output
    assert wheels.read(result, "demo/__init__.py") == b""
    environment = project.install(result, torch.wheel)
    for path in (environment.site_packages / "demo/tool", environment.directory / "bin/tool"):
        assert subprocess.run([path], env={}).returncode == 7


@pytest.mark.parametrize(
    ("member", "source", "module"),
    [
        ("_core.so", "demo.py", "demo"),
        ("space/demo/_core.so", "space/demo/__init__.py", "space.demo"),
    ],
    ids=["top-level", "namespace"],
)
def test_the_hook_serves_a_module_outside_a_plain_package(project, member, source, module):
    cudart = Framework(project, *CUDART)
    core = project.module(ENROLS, cudart.library, name="_core")
    imports = f"from {member.removesuffix('.so').replace('/', '.')} import value"
    files = {member: core, source: imports}
    result = repair(wheels.pack(project.root / "dist", files, requires=[cudart.name])).output
    use = f"import {module} as m; m.value()"
    assert enrolled(project, result, cudart, apart=True, use=use) == "42"


def test_a_hook_that_is_there_already_keeps_its_work(project):
    torch, plug = (
        Framework(project, *TORCH),
        library(project.libs / "libplug.so", returns("plug", 1)),
    )
    init = "import ctypes\nassert ctypes.CDLL('libplug.so').plug() == 1\n"
    first = repair(project.wheel({"demo/__init__.py": init}), "--include", plug).output
    unpacked = project.unpack(first)
    files = {name: unpacked / name for name in wheels.names(first) if ".dist-info" not in name}
    result = repair(linked_to(project, torch, ["torch"], files=files)).output
    project.delete_build()
    assert wheels.read(result, "demo/__init__.py").count(b"wheelfix: begin") == 1
    assert enrolled(project, result, torch, apart=True) == "42"


def test_the_library_is_found_in_the_folder_of_either_extra(project):
    old = Framework(project, "nvidia_cufile_cu12", "nvidia/cufile/lib/libcufile.so.0", "1.14.1")
    new = Framework(project, "nvidia_cufile", "nvidia/cu13/lib/libcufile.so.0", "1.15.1")
    requires = [f"{old.name}; extra == 'cu12'", f"{new.name}; extra == 'cu13'"]
    wheel = linked_to(project, old, requires)
    for options in ([], ["-l", new.installed()]):
        result = repair(wheel, *options).output
        assert [enrolled(project, result, each) for each in (old, new)] == ["42", "42"]
    assert enrolled(project, result, old, apart=True) == "42"
    # A user with neither extra can still import the package.
    assert project.install(result).prints("import demo; print(demo.__name__)") == "demo"


@pytest.mark.parametrize("stand_in", [TORCH, TBB], ids=lambda each: each[0])
def test_both_may_be_installed_with_target(project, stand_in):
    framework, target = Framework(project, *stand_in), project.root / "target"
    result = repair(linked_to(project, framework, [framework.name])).output
    options = "--no-index", "--no-cache", "--python", sys.executable, "--target", target
    sh(tool("uv"), "pip", "install", *options, result, framework.wheel)
    asks = f"ctypes.CDLL('{target}/{framework.path}').enrolled()"
    code = f"import ctypes, demo.core; demo.core.value(); print({asks})"
    assert sh(sys.executable, "-Sc", code, env={"PYTHONPATH": str(target)}) == "42\n"


def test_a_search_path_from_the_build_gains_the_hook_and_an_extra_is_named(project):
    cudart = Framework(project, *CUDART)
    requires = ["nvidia-cuda-runtime>=13; extra == 'cuda'"]
    wheel = linked_to(project, cudart, requires, rpath="$ORIGIN/../nvidia/cu13/lib")
    assert "ImportError" in enrolled(project, wheel, cudart, apart=True)
    outcome = repair(wheel)
    assert "the extra cuda" in outcome.says("undeclared-dependency", "note")
    assert enrolled(project, outcome.output, cudart, apart=True) == "42"
