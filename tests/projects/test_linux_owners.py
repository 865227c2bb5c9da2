"""A required project's library is reached where that project installs it, however it was found."""

import shutil

import pytest

from tests.support.cli import check, dry_run, refused, repair, report, run, sh, tool, unwrapped
from tests.support.faults import bound_by_permissions
from tests.support.frameworks import (
    CUDART,
    CXX_REGISTRY,
    TBB,
    TENSOR,
    TORCH,
    USES_CXX,
    Framework,
    copies,
    enrolled,
    linked_to,
    pure,
)
from tests.support.linux import library, returns

STRICTLY = {"again": ["--strict"]}


def test_a_copy_would_be_a_second_instance(project):
    """Nothing shows whose library this is, so it is copied. The other tests must avoid this."""
    tensor = Framework(project, *TENSOR)
    wheel = linked_to(project, tensor, ["tensor"])
    result = repair(wheel, "-l", tensor.library.parent).output
    assert copies(result) == ["libtensor"]
    assert enrolled(project, result, tensor) == "0"


def test_the_owner_is_known_by_its_record_however_the_library_was_found(project):
    tensor = Framework(project, *TENSOR)
    folder, top = tensor.installed(), tensor.environment.directory
    wheel = linked_to(project, tensor, ["tensor"])
    assert "libtensor.so: cannot open" in enrolled(project, wheel, tensor)
    result = repair(wheel, "--lib-path", folder, "--strict", **STRICTLY).output
    assert enrolled(project, result, tensor) == "42"
    assert enrolled(project, result, tensor, apart=True) == "42"

    expected, linking = result.read_bytes(), project.root / "linking"
    target = project.unpack(tensor.wheel)  # as `pip install --target` leaves it
    uv = [tool("uv"), "pip", "install", "--no-index", "--cache-dir", project.root / "cache"]
    sh(
        *uv,
        "--link-mode=symlink",
        "--python",
        tensor.environment.python,
        "--target",
        linking,
        tensor.wheel,
    )
    for options, env in [
        ([], {"LD_LIBRARY_PATH": folder}),
        ([], tensor.active),
        ([], {"PATH": top / "bin"}),
        ([], {"PYTHONPATH": target}),
        (["--lib-path", tensor.library.parent], tensor.active),
        (["--lib-path", target / "tensor/lib"], {}),
        (["--lib-path", linking / "tensor/lib"], {}),
    ]:
        result.unlink()
        run("repair", wheel, "-w", result.parent, *options, env=env)
        assert result.read_bytes() == expected, (options, env)


@pytest.mark.parametrize("kind", ["rpath", "runpath"])
def test_the_builds_own_search_path_leads_to_the_owner(project, kind):
    tensor = Framework(project, *TENSOR)
    result = repair(linked_to(project, tensor, ["tensor"], **{kind: tensor.installed()})).output
    shutil.rmtree(tensor.environment.directory)
    assert enrolled(project, result, tensor) == "42"


@pytest.mark.parametrize("stand_in", [TORCH, CUDART, TBB], ids=lambda each: each[0])
def test_the_table_gives_the_same_wheel_as_the_project_itself(project, stand_in):
    framework = Framework(project, *stand_in)
    wheel = linked_to(project, framework, [framework.name])
    # The first folder stands for a toolkit's.
    outcome = repair(wheel, "-l", framework.library.parent, "--strict", **STRICTLY)
    assert "symbols are unverified" in outcome.says("missing-library", "note")
    assert enrolled(project, outcome.output, framework) == "42"
    assert enrolled(project, outcome.output, framework, apart=True) == "42"
    expected = outcome.output.read_bytes()
    outcome = repair(wheel, "-l", framework.installed())
    assert not outcome.found("missing-library")
    assert outcome.output.read_bytes() == expected


def test_a_library_in_the_environments_lib_is_copied_only_if_its_owner_is_not_required(project):
    kernels = Framework(project, "kernels", "/lib/libkernels.so")
    folder = kernels.installed()
    result = repair(linked_to(project, kernels, ["kernels"]), "-l", folder).output
    assert enrolled(project, result, kernels) == "42"
    assert copies(repair(linked_to(project, kernels, []), "-l", folder).output) == ["libkernels"]


@pytest.mark.parametrize(("stand_in", "flag"), [(TENSOR, "-l"), (TORCH, "-l"), (TENSOR, "--with")])
def test_an_indirect_requirement_is_remembered_once_the_environment_is_gone(
    project, stand_in, flag
):
    framework = Framework(project, *stand_in)
    folder = framework.installed(pure(project, "middle", f"{framework.name}; extra == 'native'"))
    place = folder if flag == "-l" else framework.environment.directory
    wheel = linked_to(project, framework, ["middle[native]"])
    result = repair(wheel, flag, place, "--strict", **STRICTLY).output
    assert enrolled(project, result, framework) == "42"
    dropped = report("unmanylinuxize", result, "--dry-run", "--drop-requirement", "middle")
    assert framework.name in dropped.says("undeclared-dependency", "warning")


def test_a_symbol_that_the_project_at_hand_lacks_is_an_error(project):
    torch = Framework(
        project, *TORCH, source="int _ZN2at5otherEv(void) { return 0; } void enrol(int v) {}"
    )
    torch.installed()
    wheel = linked_to(project, torch, ["torch==2.13.*"], source=USES_CXX)
    assert "_ZN2at6answerEi" in refused(wheel, env=torch.active).says("undefined-symbol", "error")


def test_the_other_commands_know_the_owner_too(project):
    tensor = Framework(project, *TENSOR)
    wheel, found = linked_to(project, tensor, ["tensor"]), ("-l", tensor.installed())
    assert "tensor/lib/libtensor.so" in check(wheel, *found, expect=1).says("unreachable-library")
    assert "tensor/lib/libtensor.so" in unwrapped(run("why", "libtensor", wheel, *found).stdout)
    command = "python -c 'import demo.core, sys; sys.exit(demo.core.value() != 42)'"
    outcome = dry_run(wheel, *found, "--test-command", command, env={"PIP_NO_INDEX": "1"})
    assert not outcome.found("external-library") and not outcome.found("load-test", "error")
    assert run("repair", "--together", wheel, tensor.wheel, "-w", "both", *found).returncode == 0
    (result,) = project.root.glob("both/demo-*")
    assert enrolled(project, result, tensor, apart=True) == "42"


def test_a_policy_adds_to_the_table(project):
    tensor, policy = Framework(project, *TENSOR), project.root / "policy.toml"
    policy.write_text(
        '[libraries.tensor]\nmatch = ["libtensor.*"]\nprojects = ["Tensor"]\nfolder = "tensor/lib/"'
    )
    wheel = linked_to(project, tensor, ["tensor"])
    result = repair(wheel, "--policy", policy, "-l", tensor.library.parent).output
    assert enrolled(project, result, tensor) == "42"
    assert enrolled(project, result, tensor, apart=True) == "42"


def test_a_damaged_installation_gives_no_copy_and_no_false_release(project):
    tensor = Framework(project, *TENSOR, source=CXX_REGISTRY)
    found = "-l", tensor.installed()
    wheel = linked_to(project, tensor, ["tensor>=2", "invalid >>> 1"], source=USES_CXX)
    (info,) = tensor.environment.site_packages.glob("tensor-*")
    (info.parent / "tensor-9.0.dist-info").mkdir()  # as an interrupted upgrade leaves it
    assert "tensor==2.13.*" in dry_run(wheel, *found).says("loose-requirement")
    for metadata in (
        b"Name: tensor\nVersion: x\nRequires-Dist: a[;\n",
        b"\xff\0",
    ):
        (info / "METADATA").write_bytes(metadata)
        assert "that it was built against" in dry_run(wheel, *found).says("loose-requirement")
    (info / "METADATA").unlink()
    assert "needs the tensor that" in refused(wheel, *found, "--pin-linked").says(None, "error")
    (info / "RECORD").write_bytes((info / "RECORD").read_bytes() + b'\xff\0,,,\n"')
    assert "Install tensor again" in refused(wheel, *found).says("external-library")
    (info / "RECORD").unlink()
    assert "Install tensor again" in refused(wheel, *found).says("external-library")
    info.chmod(0)
    outcome = refused(wheel, *found, env=tensor.active, preexec_fn=bound_by_permissions)
    assert "Install tensor again" in outcome.says("external-library")


def test_the_owner_of_a_deeply_nested_library_is_known(project):
    tensor = Framework(project, "tensor", "tensor/a/b/c/d/e/f/libtensor.so")
    result = repair(linked_to(project, tensor, ["tensor"]), "-l", tensor.installed()).output
    assert enrolled(project, result, tensor) == "42"


def test_a_namesake_in_the_active_environment_does_not_replace_the_builds_library(project):
    tensor = Framework(project, *TENSOR)
    tensor.installed()
    # The first is unrelated. The second is another build, and most users will not have the extra.
    for requirement, more in ("tensor", ""), ("tensor; extra == 'plot'", "void enrol(int v) {}"):
        own = library(project.libs / tensor.file_name, returns("foo", 42) + more)
        wheel = project.wheel({"demo/core.so": project.user_of(own)}, requires=[requirement])
        result = repair(wheel, "-l", project.libs, env=tensor.active).output
        assert project.value(result) == "42"
