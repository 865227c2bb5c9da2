"""loose-requirement and --pin-linked, with the project at hand and without."""

import os
from pathlib import Path

import pytest

from tests.support.cli import check, dry_run, refused, repair, run
from tests.support.environments import PORTABLE
from tests.support.frameworks import (
    CUDART,
    CXX_REGISTRY,
    ENROLS,
    TENSOR,
    TORCH,
    USES_CXX,
    Framework,
    copies,
    enrolled,
    linked_to,
    pure,
    requirements,
)

PINNING = "--pin-linked", "--strict"


@pytest.fixture
def torch(project):
    return Framework(project, *TORCH, "2.13.0+cpu", CXX_REGISTRY)


def test_a_user_of_the_cxx_interface_is_pinned_to_the_release_that_it_linked(project, torch):
    others = ["torch; os_name == 'nt'", "torch; extra == 'docs'", "numpy"]
    loose = "torch[opt]>=2,!=2.13.1; sys_platform == 'linux'"
    wheel = linked_to(project, torch, [loose, *others], source=USES_CXX)
    torch.installed()
    assert "_ZN2at6answerEi" in dry_run(wheel, env=torch.active).says(
        "loose-requirement", "warning"
    )
    assert "--with" in refused(wheel, *PINNING).says("loose-requirement", "error")
    result = repair(wheel, *PINNING, env=torch.active, again=PINNING).output
    assert requirements(result) == ['torch[opt]!=2.13.1,==2.13.*; sys_platform == "linux"', *others]
    assert enrolled(project, result, torch) == "42"


@pytest.mark.parametrize(
    ("requires", "options", "expected"),
    [
        (["middle"], [], ["middle", "tensor==2.13.*"]),
        ([], ["--add-requirement", "tensor"], ["tensor==2.13.*"]),
        (["tensor @ file:///tensor.whl"], [], ["tensor @ file:///tensor.whl"]),
    ],
    ids=["indirect", "added", "url"],
)
def test_a_project_that_no_table_has_is_pinned_too(project, requires, options, expected):
    tensor = Framework(project, *TENSOR, source=CXX_REGISTRY)
    folder = tensor.installed(pure(project, "middle", "tensor"))
    wheel = linked_to(project, tensor, requires, source=USES_CXX)
    result = repair(wheel, "-l", folder, *PINNING, *options, again=["--strict"]).output
    assert requirements(result) == expected


def test_a_numbered_soname_tells_the_release(project):
    pyarrow = Framework(project, "pyarrow", "pyarrow/libarrow.so.2100", "21.0.0", CXX_REGISTRY)
    wheel = linked_to(project, pyarrow, ["pyarrow>=14"], "import pyarrow", USES_CXX)
    assert "--pin-linked" in dry_run(wheel).says("loose-requirement", "warning")
    result = repair(wheel, *PINNING).output
    assert requirements(result) == ["pyarrow==21.*"]
    check(result, "--strict")
    assert enrolled(project, result, pyarrow, apart=True) == "42"


def test_a_site_pins_to_the_release_that_it_converts(project, torch):
    cudart = Framework(project, *CUDART)
    requires = ["torch>=2", "nvidia-cuda-runtime"]
    second = project.module(
        "int enrolled(void); int value(void) { return enrolled(); }", cudart.library, name="gpu"
    )
    files = {"demo/gpu.so": second}
    wheel = linked_to(project, torch, requires, "import torch", USES_CXX, files, PORTABLE)
    site = "--drop-requirement", "nvidia-*", "-l", cudart.library.parent, "--pin-linked"
    offline = {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}
    for way in (["--with", torch.wheel], ["--deps", "--find-links", torch.wheel.parent]):
        out = project.root / way[0].strip("-")
        done = run("unmanylinuxize", wheel, "-w", out, *site, *way, env=offline)
        assert done.returncode == 0, done.stdout + done.stderr
        (result,) = out.glob("demo-*")
        assert requirements(result) == ["torch==2.13.*"]
        assert copies(result) == []
    use = "import demo.core, demo.gpu; assert demo.gpu.value() == 0; demo.core.value()"
    assert enrolled(project, result, torch, use=use) == "42"


def test_a_second_conversion_changes_nothing_though_the_builds_search_path_is_gone(project, torch):
    wheel = linked_to(
        project, torch, ["torch>=2"], "import torch", USES_CXX, rpath=torch.installed()
    )
    for folder in ("first", "second"):
        done = run("unmanylinuxize", wheel, "--pin-linked", "-w", folder, env=torch.active)
        assert done.returncode == 0, done.stdout + done.stderr
        before, (wheel,) = wheel, Path(folder).iterdir()
    assert wheel.read_bytes() == before.read_bytes()


@pytest.mark.parametrize(("required", "copied"), [("torch>=2.6", ["libgomp"]), ("torch>=2.7", [])])
def test_a_second_openmp_that_a_loose_requirement_causes_is_told(project, torch, required, copied):
    source = f"{ENROLS} int omp_get_max_threads(void); int n(void) {{ omp_get_max_threads(); }}"
    core = project.module(source, torch.library, "-lgomp")
    wheel = project.wheel({"demo/core.so": core}, requires=[required])
    outcome = repair(wheel)
    assert copies(outcome.output) == copied
    warnings = [finding["message"] for finding in outcome.found("runtime-clash", "warning")]
    assert ["torch>=2.6 admits 2.6" in text for text in warnings] == [True] * len(copied)
