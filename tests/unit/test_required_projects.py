"""What the table of providers makes of a wheel's requirements, and when a copy is still made."""

import pytest

from tests.support.made_up import SITE_PACKAGES, elf, findings, link_to, wheel
from wheelfix.archives.wheel.hook import split_hook, with_hook
from wheelfix.errors import UsageError
from wheelfix.model.graph import Location
from wheelfix.model.package import PREFIX
from wheelfix.model.sources import Hook
from wheelfix.settings import providers

TORCH, GOMP, TBB = "libtorch_cpu.so", "libgomp.so.1", "libtbb.so.12"
CUDA_12, CUDA_13, ARROW = "libcudart.so.12", "libcudart.so.13", "libarrow.so.2100"
CXX, STABLE = "_ZN2at6answerEi", "aoti_torch_get_dim"


def user_of(needs, *requirements, uses=(), **fields):
    return wheel(elf("demo/core.so", needs, uses=uses), requirements=requirements, **fields)


def source_of(machine, needs, *requirements, **options):
    """Whose the first library is, though the machine has them all: a project's, or "a copy"."""
    folder = machine.install("toolkit", *map(elf, needs))
    verdict = machine.judge(user_of(needs, *requirements), lib_path=[folder], **options)
    library = link_to(verdict, needs[0]).library
    return "a copy" if library.location is Location.COPY else library.owner


@pytest.mark.parametrize(
    ("needs", "requirement", "project"),
    [
        ([TORCH], "Torch >= 2", "torch"),
        ([TORCH], "torchvision", "torch"),
        ([TORCH], "torch>=99", "torch"),
        (["libtorch_hip.so"], "torch", "torch"),
        ([GOMP, TORCH], "torch>=2.7", "torch"),
        ([CUDA_13, TORCH], "torch", "nvidia-cuda-runtime"),
        ([CUDA_12], "torch==2.8.*", "nvidia-cuda-runtime-cu12"),
        ([CUDA_13], "cuda-toolkit[cudart]==13.*", "nvidia-cuda-runtime"),
        ([CUDA_13], "nvidia-cuda-runtime; extra == 'cu13'", "nvidia-cuda-runtime"),
        ([CUDA_13], "nvidia-cuda-runtime; platform_machine == 'x86_64'", "nvidia-cuda-runtime"),
        ([TBB], "mkl", "tbb"),
        ([ARROW], "pyarrow==22.*", "pyarrow"),
        (["libarrow_python.so.9900"], "pyarrow", "pyarrow"),
        (["libshm.so", TORCH], "torch", "torch"),
    ],
)
def test_a_required_projects_library_is_not_copied(machine, needs, requirement, project):
    assert source_of(machine, needs, requirement) == project


@pytest.mark.parametrize(
    ("needs", "requirement"),
    [
        ([GOMP], "torch>=2.7"),
        ([GOMP, TORCH], "torch>=2"),
        ([GOMP, TORCH], "torch==2.5.*"),
        (["libshm.so"], "torch"),
        (["libshm.so"], "numpy"),
        (["libarrow_glib.so.2100"], "pyarrow"),
        (["libarrow_flight_sql.so.9900"], "pyarrow"),
        ([TBB], "numpy"),
        ([TBB], "torch"),
        ([CUDA_12], "torch"),
        ([CUDA_13], "torch"),
        ([CUDA_13], "torch>=2.11; extra == 'torch'"),
        ([CUDA_13], "cuda-toolkit[cublas]==12.*"),
        ([CUDA_13], "nvidia-cuda-runtime-cu12"),
        ([CUDA_13], "nvidia-cuda-runtime; extra == 'dev'"),
        ([CUDA_13], "nvidia-cuda-runtime; sys_platform == 'win32'"),
        ([CUDA_13], "nvidia-cuda-runtime; python_version < '3.11'"),
        ([CUDA_13], "nvidia-cuda-runtime >>> 13"),
    ],
)
def test_a_library_that_no_requirement_surely_brings_is_copied(machine, needs, requirement):
    assert source_of(machine, needs, requirement) == "a copy"


def test_a_library_is_copied_once_the_requirement_is_dropped(machine):
    found = source_of(machine, [CUDA_13], "nvidia-cuda-runtime", drop_requirement=["nvidia-*"])
    assert found == "a copy"


def test_the_advice_on_a_missing_library_names_a_project_that_has_it(machine):
    (finding,) = (each.finding for each in machine.judge(user_of([CUDA_13])).proposals)
    assert "--add-requirement nvidia-cuda-runtime." in finding.remedy


@pytest.mark.parametrize(
    ("need", "symbol", "requirement", "severity"),
    [
        (TORCH, CXX, "torch>=2", "warning"),
        (TORCH, CXX, "torchvision", "warning"),
        (TORCH, CXX, "torch; extra == 'gpu'", "warning"),
        (TORCH, CXX, "torch~=2.13.0", None),
        (TORCH, CXX, "torchvision==0.29.1", None),
        (TORCH, CXX, "torch @ https://example.org/torch.whl", None),
        (TORCH, STABLE, "torch>=2", None),
        (TORCH, "_ZNSt6vectorIiSaIiEE5clearEv", "torch>=2", None),
        (TBB, "_ZN3tbb6detail2r17executeEv", "tbb", None),
        (ARROW, CXX, "pyarrow>=21,<22", None),
        (ARROW, CXX, "pyarrow>=20,<22", "warning"),
        (ARROW, CXX, "pyarrow>=21", "warning"),
        (ARROW, CXX, "pyarrow==22.*", "error"),
        (ARROW, CXX, "pyarrow @ https://example.org/pyarrow.whl", None),
    ],
)
def test_a_requirement_is_loose_if_a_release_may_not_fit(
    machine, need, symbol, requirement, severity
):
    verdict = machine.judge(user_of([need], requirement, uses=[symbol]))
    assert [each[1] for each in findings(verdict, "loose-requirement")] == [severity] * bool(
        severity
    )


def test_a_user_of_the_stable_interface_is_not_pinned(machine):
    plan = machine.plan(user_of([TORCH], "torch>=2", uses=[STABLE]), pin_linked=True)
    assert plan.revision.requirements is None


def missing(machine, *files, requirements=()):
    verdict = machine.judge(wheel(*files, requirements=requirements))
    return {file: severity for _, severity, file in findings(verdict, "missing-library") if file}


BACK_ENDS = [elf(f"demo/libcore{n}.so", [f"libavcodec.so.{n + 54}"]) for n in (6, 7)]


def test_builds_for_several_versions_of_a_library_are_optional(machine):
    assert set(missing(machine, *BACK_ENDS).values()) == {"warning"}


def test_a_module_beside_such_builds_must_have_its_libraries(machine):
    found = missing(machine, *BACK_ENDS, elf("demo/_core.so", ["libfoo.so.1"]))
    assert found["demo/_core.so"] == "error"


@pytest.mark.parametrize(
    "needs",
    [
        ("libfoo.so.1", "libfoo.so.1"),
        ("libfoo.so.1", "libbar.so.2"),
        ("libmesh2d.so.1", "libmesh3d.so.1"),
        ("libQt63DQuickScene2D.so.6", "libQt63DQuickScene3D.so.6"),
        ("libfoo-1a2b3c4d.so.1", "libfoo-1a2b3c4d.so.2"),
    ],
)
def test_files_are_no_alternatives_only_because_they_are_numbered(machine, needs):
    files = [elf(f"demo/_part{n}.so", [name]) for n, name in enumerate(needs)]
    assert set(missing(machine, *files).values()) == {"error"}


def test_a_library_that_every_alternative_lacks_is_an_error(machine):
    files = [elf(f"demo/libcore{n}.so", [f"libavcodec.so.{n}", "libown.so"]) for n in (6, 7)]
    found = (each.finding for each in machine.judge(wheel(*files)).proposals)
    assert {each.subject for each in found if each.severity == "error"} == {"libown.so"}


@pytest.mark.parametrize(
    "entry",
    [
        'folder = "tensor/lib"',
        'folder = "tensor/lib"\nprojects = ["tensor*"]',
        'folder = "../tensor"\nprojects = ["tensor"]',
        'folder = "$ORIGIN/lib"\nprojects = ["tensor"]',
        'folder = "tensor\\\\lib"\nprojects = ["tensor"]',
        'folder = "/env/lib/python3.11/site-packages/tensor"\nprojects = ["tensor"]',
        'folder = "tensor/*"\nprojects = ["tensor"]',
        'folder = "tensor/lib "\nprojects = ["tensor"]',
        'folder = "tensor/lib/libtensor.so"\nprojects = ["tensor"]',
        'folder = ["tensor/lib"]\nprojects = ["tensor"]',
    ],
)
def test_a_policy_with_a_bad_folder_is_refused(machine, entry):
    policy = machine.policy(f'[libraries.tensor]\nmatch = ["libtensor.so"]\n{entry}\n')
    with pytest.raises(UsageError, match=r"policy.toml.*folder"):
        machine.judge(user_of(["libtensor.so"], "tensor"), policy=policy)


def test_the_table_is_not_parsed_for_a_library_that_it_lacks(machine, monkeypatch):
    providers.provider_table.cache_clear()
    monkeypatch.setattr(providers, "json", None)
    assert source_of(machine, ["libfoo.so.1"], "torch") == "a copy"


def test_the_hook_is_read_back_with_the_libraries_that_it_looks_for():
    path, source = f"{SITE_PACKAGES}/space/demo/__init__.py", b'"""Docs."""\nx = 1\n'
    hook = Hook(provided=(f"{PREFIX}/lib/{TBB}", f"{SITE_PACKAGES}/it's é/lib/{TORCH}"))
    written = with_hook(source, path, hook)
    compile(written, path, "exec")
    assert split_hook(written, path) == (hook, source)
    assert with_hook(written, path, hook) == written
