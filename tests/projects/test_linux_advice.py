"""What wheelfix advises about another project's library, and what comes of following the advice."""

import re

import pytest

from tests.support.cli import check, dry_run, refused, repair
from tests.support.environments import PORTABLE
from tests.support.frameworks import (
    CXX_REGISTRY,
    ENROLS,
    TENSOR,
    TORCH,
    USES_CXX,
    Framework,
    copies,
    enrolled,
    linked_to,
    requirements,
)
from tests.support.linux import library, opens, returns


@pytest.mark.parametrize("stand_in", [TENSOR, TORCH], ids=lambda each: each[0])
def test_an_owner_that_is_not_required_is_refused_and_the_advice_works(project, stand_in):
    framework = Framework(project, *stand_in)
    name, found = framework.name, ("-l", framework.installed())
    wheel = linked_to(project, framework, [f"{name}; extra == 'test'"])
    (advice,) = re.findall(r"--add-requirement \S+", repr(refused(wheel, *found)))
    result = repair(wheel, *found, *advice.split(), "--strict", again=["--strict"]).output
    assert requirements(result) == [name]
    assert enrolled(project, result, framework) == "42"


def test_a_framework_may_be_left_to_users_to_install(project):
    torch = Framework(project, *TORCH)
    wheel = linked_to(project, torch, [], init="import torch", tag=PORTABLE)
    assert check(wheel).rules("warning") == {"undeclared-dependency"}
    ignoring = ["--ignore", "undeclared-dependency"]
    assert " ".join(ignoring) in refused(wheel).says("undeclared-dependency", "error")
    result = repair(wheel, "-l", torch.installed(), *ignoring, again=ignoring).output
    assert enrolled(project, result, torch) == "42"
    assert enrolled(project, repair(wheel, "--with", torch.wheel).output, torch) == "42"


def test_an_old_list_of_exclusions_still_works_and_include_forces_a_copy(project):
    torch = Framework(project, *TORCH)
    wheel, found = linked_to(project, torch, ["torch"], init="import torch"), torch.installed()
    excluding = "--exclude", "libtorch*.so", "--exclude", "libc10.so"
    result = repair(wheel, "-l", found, *excluding).output
    assert copies(result) == []
    assert enrolled(project, result, torch, apart=True) == "42"
    outcome = repair(wheel, "-l", found, "--include", torch.file_name)
    assert copies(outcome.output) == ["libtorch_cpu"]
    assert "will have two" in outcome.says("external-library", "warning")
    accepting = "--include", torch.file_name, "--ignore", f"external-library:{torch.file_name}"
    assert copies(repair(wheel, "-l", found, *accepting, "--strict").output) == ["libtorch_cpu"]


@pytest.mark.parametrize("requires", [[], ["torch"]])
def test_a_standalone_build_that_add_rpath_names_stays_in_use(project, requires):
    torch = Framework(project, *TORCH)
    wheel = linked_to(project, torch, requires)
    result = repair(wheel, "--add-rpath", torch.library.parent).output
    assert copies(result) == []
    assert project.value(result) == "42"


def test_a_cuda_that_the_required_torch_does_not_bring(project):
    """torch has brought CUDA 13 since 2.11."""
    torch = Framework(project, *TORCH, source=CXX_REGISTRY)
    cudart = library(project.libs / "libcudart.so.12", returns("foo", 1))
    core = project.module(USES_CXX, torch.library, cudart)

    def wheel(requirement):
        return project.wheel({"demo/core.so": core}, requires=[requirement])

    said = dry_run(wheel("torch>=2.6")).says("loose-requirement", "warning")
    assert "libcudart.so.12" in said and "does not bring" in said
    said = refused(wheel("torch==2.13.*")).says("missing-library", "error")
    assert "--add-requirement nvidia-cuda-runtime-cu12" in said


def test_a_project_that_is_published_for_bundling_is_copied(project):
    path = "scipy_openblas32/lib/libscipy_openblas.so"
    openblas = Framework(project, "scipy_openblas32", path, "0.3.30")
    wheel = linked_to(project, openblas, ["scipy-openblas32; extra == 'build'"])
    result = repair(wheel, "-l", openblas.installed(), env=openblas.active).output
    assert copies(result) == ["libscipy_openblas"]
    assert project.value(result) == "42"


def test_a_runtime_is_copied_from_a_framework_that_the_wheel_does_not_link(project):
    """The release at hand has this OpenMP runtime, and older ones do not."""
    torch = Framework(project, "torch", "torch/lib/libgomp.so.1")
    wheel = linked_to(project, torch, ["torch>=2"])
    result = repair(wheel, env={"LD_LIBRARY_PATH": torch.installed()}).output
    assert copies(result) == ["libgomp"]
    assert project.value(result) == "42"


def test_a_copied_library_gets_no_second_instance_of_an_imported_framework(project):
    torch = Framework(project, *TORCH)
    middle = library(project.libs / "libmid.so", ENROLS.replace("value", "foo"), torch.library)
    files, found = {"demo/core.so": project.user_of(middle)}, ("-l", torch.library.parent)
    found += "-l", project.libs
    assert copies(repair(project.wheel(files), *found).output) == ["libmid", "libtorch_cpu"]
    wheel = project.wheel(files | {"demo/__init__.py": "import torch"})
    assert "--add-requirement torch" in refused(wheel, *found).says("external-library", "error")
    result = repair(wheel, *found, "--add-requirement", "torch").output
    assert copies(result) == ["libmid"]
    assert enrolled(project, result, torch) == "42"
    # Users of a wheel that requires it will import it, if the wheel does not.
    result = repair(project.wheel(files, requires=["torch"]), *found).output
    assert enrolled(project, result, torch) == "42"


def test_a_copy_is_not_advised_for_a_library_that_is_opened_by_name(project):
    torch = Framework(project, *TORCH)
    files = {
        "demo/core.so": project.module(opens("value", torch.file_name, "enrolled")),
        "demo/calls.py": f"import ctypes\nctypes.CDLL('{torch.file_name}').enrol(42)\n",
    }
    wheel = project.wheel(files, requires=["torch"])
    findings = dry_run(wheel, "-l", torch.installed()).found("dlopen-library")
    assert {finding["file"] for finding in findings} == set(files)
    assert {finding["remedy"] for finding in findings} == {
        "Have the package load torch's torch/lib/libtorch_cpu.so first."
    }
    result = repair(project.wheel(files | {"demo/__init__.py": "import torch"}, requires=["torch"]))
    use = "import demo.calls, demo.core; assert demo.core.value() == 42"
    assert enrolled(project, result.output, torch, use=use) == "42"


def test_a_build_for_another_version_is_optional_only_if_the_package_imports_without_it(project):
    files = {}
    for n in (6, 7):
        codec = library(project.libs / f"libcodec.so.{n}", returns("foo", n))
        files[f"demo/core{n}.so"] = project.user_of(codec, name=f"core{n}")
    picks = "try:\n    from . import core7\nexcept ImportError:\n    from . import core6\n"
    outcome = check(project.wheel(files | {"demo/__init__.py": picks}, platform=PORTABLE))
    assert len(outcome.found("missing-library", "warning")) == 2
    both = {"demo/__init__.py": "from . import core6, core7"}
    outcome = refused(project.wheel(files | both, platform=PORTABLE))
    assert len(outcome.found("missing-library", "error")) == 2
