"""A wheel that was built against projects in a virtual environment."""

import shutil
import sys

import pytest

from tests.support import wheels
from tests.support.cli import check, refused, repair, report, sh
from tests.support.environments import foo, project_with, reports, user_of, values


@pytest.fixture
def build(tmp_path):
    """The environment, the wheel that is installed in it, and that one's library there."""
    tensor = project_with(tmp_path, "tensor", [foo(tmp_path, "tensor", 42)])
    venv = wheels.Environment(tmp_path / "build/venv", tensor)
    return venv, tensor, venv.site_packages / "tensor/libfoo.so.1"


def value_without_the_build(root, *packages):
    shutil.rmtree(root / "build")
    return values(wheels.Environment(root / "users", *packages), "user")


@pytest.mark.parametrize("way", ["venv", "site-packages", "local", "local, by --lib-path"])
def test_a_required_projects_library_is_reached_from_the_wheel(tmp_path, build, way):
    venv, tensor, shared = build
    linking = {} if "--lib-path" in way else {"rpath": shared.parent}
    wheel = user_of(tmp_path, [shared], ["tensor"], **linking)
    options = {
        "venv": ["--with", venv.directory, "--test"],
        "site-packages": ["--with", venv.site_packages],
        "local": ["--policy", "local"],
        "local, by --lib-path": ["--policy", "local", "-l", shared.parent],
    }
    result = repair(wheel, *options[way]).output
    assert not any("libfoo" in name for name in wheels.names(result))
    for member in ("core.so", "wheelfix.json"):
        assert str(venv.directory).encode() not in wheels.read(result, member)
    assert value_without_the_build(tmp_path, tensor, result) == "42"


def test_a_wheels_result_does_not_depend_on_the_inputs_before_it(tmp_path, build):
    venv, _, shared = build
    # As an installer that keeps links leaves it. The first input has no use for the project.
    shared.rename(shared.with_suffix(".1.0"))
    shared.symlink_to("libfoo.so.1.0")
    with open(next(venv.site_packages.glob("tensor-*.dist-info/RECORD")), "a") as record:
        record.write("tensor/libfoo.so.1.0,,\n")
    first = project_with(tmp_path, "first", [foo(tmp_path, "first", 1, name="libfirst.so.1")])
    wheel = user_of(tmp_path, [shared], ["tensor"], rpath=shared.parent)

    options = ["--with", venv.directory, "-w", tmp_path / "out"]
    result = reports("repair", first, wheel, *options, expect=0)["user"]["output"]

    alone = repair(wheel, "--with", venv.directory).output
    assert wheels.read(result, "core.so") == wheels.read(alone, "core.so")
    sh(sys.executable, "-m", "pip", "--python", venv.python, "install", "--no-index", result)
    assert values(venv, "user") == "42"


def test_what_only_the_build_requires_is_copied_and_never_written_in(tmp_path, build):
    venv, _, shared = build
    wheel = user_of(tmp_path, [shared], rpath=shared.parent)
    said = refused(wheel, "--policy", "local").says("external-library", "error")
    assert f"the build's environment, {venv.directory}" in said and "--add-rpath" in said
    report(
        "repair", wheel, "--policy", "local", "--add-rpath", shared.parent, "--dry-run", expect=0
    )

    result = repair(wheel, "--with", venv.directory).output
    assert value_without_the_build(tmp_path, result) == "42"


def test_a_site_packages_that_may_be_there_to_stay_draws_a_warning(tmp_path, build):
    venv, _, shared = build
    (venv.directory / "pyvenv.cfg").unlink()
    options = user_of(tmp_path, [shared]), "--policy", "local", "-l", shared.parent
    assert "--add-requirement tensor" in repair(*options).says("external-library", "warning")
    followed = repair(*options, "--add-requirement", "tensor")
    assert not followed.rules("warning")
    assert str(venv.directory).encode() not in wheels.read(followed.output, "core.so")


def test_a_directory_that_is_no_environment_is_refused(tmp_path, build):
    error = check(build[1], "--with", tmp_path / "dist", expect=2).error
    assert f"--with {tmp_path}/dist: no project is installed in it" in error
