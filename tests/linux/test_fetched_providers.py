"""--test and --deps get a required project with pip, where it is not on this machine."""

import os

from tests.support import wheels
from tests.support.cli import check, report
from tests.support.linux import library, returns

PORTABLE = "manylinux_2_36_x86_64"
CUDART = "nvidia/cu13/lib/libcudart.so.13"


def offline(index):
    return {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": index}


def publish(project, name, version, path, source, *links):
    """Put a wheel with one library in the index, and return the library."""
    built = library(project.build / version / os.path.basename(path), source, *links)
    tags = {"platform": PORTABLE, "python": "py3-none"}
    wheels.pack(project.root / "index", {path: built}, name=name, version=version, **tags)
    return built


def repaired_and_tested(project, source, *links, expect):
    cudart = library(project.libs / "libcudart.so.13", returns("foo", 42))
    core = project.user_of(cudart)
    wheel = project.wheel({"demo/core.so": core}, requires=["nvidia-cuda-runtime"])
    publish(project, "nvidia_cuda_runtime", "13.0.96", CUDART, source, *links)
    arguments = ["repair", wheel, "--test-command", "true"]
    return report(*arguments, env=offline(project.root / "index"), expect=expect)


def test_a_module_is_loaded_with_the_library_that_pip_installs(project):
    assert "1 of 1 entry points loaded" in repaired_and_tested(
        project, returns("foo", 42), expect=0
    ).says("load-test", "note")


def test_a_symbol_that_the_installed_library_lacks_fails_the_test(project):
    outcome = repaired_and_tested(project, returns("other", 42), expect=1)
    assert "undefined symbol: foo" in outcome.says("load-test", "error")


def test_a_driver_that_the_installed_library_needs_does_not(project):
    driver = library(project.libs / "libcuda.so.1", returns("drive", 42))
    outcome = repaired_and_tested(project, returns("foo", "drive()", "drive"), driver, expect=0)
    assert any("lack of libcuda.so.1" in f["message"] for f in outcome.found("load-test"))


def test_an_oldest_release_with_none_of_the_interface_fails(project):
    path = "torch/lib/libtorch_cpu.so"
    # A library that is not fetched might define any symbol.
    blas = library(project.libs / "libblas_of_old.so", returns("blas", 1))
    publish(project, "torch", "1.13.0", path, returns("old", "blas()", "blas"), blas)
    newest = publish(project, "torch", "2.13.0", path, returns("aoti_answer", 42))
    core = project.module(returns("value", "aoti_answer()", "aoti_answer"), newest)
    files = {"demo/__init__.py": "import torch", "demo/core.so": core}
    env = offline(project.root / "index")
    loose = project.wheel(files, requires=["torch"], platform=PORTABLE)
    said = check(loose, "--deps", env=env, expect=1).says("undefined-symbol", "error")
    assert "aoti_answer" in said and "torch 1.13.0, the oldest that the requirement on" in said
    check(project.wheel(files, requires=["torch>=2"], platform=PORTABLE), "--deps", env=env)
