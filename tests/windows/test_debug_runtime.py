"""Microsoft's debug runtime is on the build machine, and may not be passed on."""

import pytest

from tests.support import cli, conda
from tests.support.pe import images, opens

DEBUG = "vcruntime140d.dll"


def needing(build, name=DEBUG, **options):
    build.module(build.dll(name))
    return build.wheel(**options)


def test_a_debug_build_is_named_as_one_and_a_release_build_cures_it(build):
    wheel = needing(build, "VCRUNTIME140D.dll")
    assert "DLL load failed" in build.fails(wheel)
    for arguments, rule in ([], "missing-library"), (["-l", build.libs], "external-library"):
        for outcome in cli.check(wheel, *arguments, expect=1), cli.refused(wheel, *arguments):
            (said,) = (f for f in outcome.found(rule) if "is a debug build" in f["message"])
            assert said["severity"] == "error"
            assert "release" in said["remedy"]
    assert build.prints(build.repair(needing(build, "dep.dll")).output) == "42"


@pytest.mark.parametrize(
    "name",
    [
        *("vcruntime140_1d", "vcruntime140_threadsd", "ucrtbased", "msvcp140d", "msvcp140_2d"),
        *("msvcp140d_atomic_wait", "concrt140d", "vcomp140d", "vccorlib140d", "msvcr120d"),
        *("msvcrtd", "mfc140d", "mfc140ud", "mfcm140ud", "libomp140d.x86_64"),
    ],
)
def test_no_part_of_it_is_copied(build, name):
    outcome = cli.refused(needing(build, f"{name}.dll"), "-l", build.libs)
    assert "is a debug build" in outcome.says("external-library")


@pytest.mark.parametrize("name", ["msvcp140_codecvt_ids", "mfc140u", "mfc140deu", "zlibd", "mfcd"])
def test_a_dll_with_a_similar_name_is_copied(build, name):
    outcome = build.repair(needing(build, f"{name}.dll"), "--strict")
    assert build.prints(outcome.output) == "42"


def test_the_dll_that_is_a_debug_build_is_the_one_named(build):
    build.module(build.dll("dep.dll", 0, "g", "h", build.dll(DEBUG, function="h")))
    found = cli.refused(build.wheel(), "-l", build.libs).found("external-library")
    (said,) = (f for f in found if "is a debug build" in f["message"])
    assert said["file"].endswith("dep.dll")


def test_it_is_not_copied_as_a_sibling_that_is_opened(build):
    build.dll("msvcp140_1d.dll")
    source = opens("msvcp140_1d.dll", "g")
    build.module(build.link(build.libs / "msvcp140_own.dll", source, build.kernel32))
    assert "debug build" in cli.refused(build.wheel(), "-l", build.libs).says("dlopen-library")


def test_no_required_project_is_taken_to_have_it(build):
    wheel = needing(build, requires=["msvc-runtime"])
    assert cli.check(wheel, expect=1).rules("error") == {"missing-library"}


def test_a_directory_has_no_python_to_bring_it(build):
    needing(build)
    assert cli.check(build.tree, expect=1).rules("error") == {"missing-library"}


def test_a_conda_package_is_warned_though_its_dependencies_are_not_at_hand(build):
    build.dll("own.dll", 0, "f", "g", build.dll(DEBUG), into=build.tree)
    files = {"Library/bin/own.dll": build.tree / "own.dll"}
    package = conda.build(build.home / "dist", "own", files, subdir="win-64", depends=["vc"])
    assert "is a debug build" in cli.check(package, expect=0).says("missing-library", "warning")


@pytest.mark.parametrize("name", [DEBUG, "msvcp140d.dll"])
def test_a_debug_python_has_it(build, name):
    build.module(build.dll(name), python="python311_d")
    wheel = build.wheel(python="cp311-cp311d")
    outcome = cli.report("repair", wheel, "-w", "out", "-l", build.libs, "--strict", expect=0)
    assert list(images(outcome.output)) == ["demo/core.pyd"]


def test_exclude_leaves_it_to_the_user(build):
    outcome = build.repair(needing(build), "--exclude", DEBUG, "--strict")
    assert list(images(outcome.output)) == ["demo/core.pyd"]


def test_include_copies_it_with_a_warning(build):
    outcome = build.repair(needing(build), "--include", DEBUG)
    assert "does not allow" in outcome.says("debug-runtime", "warning")
    assert build.prints(outcome.output) == "42"


@pytest.mark.parametrize("name", ["VCRUNTIME140D.dll", f"msvcp140d-{'0a' * 16}.dll"])
def test_a_wheel_that_ships_it_loads_and_is_warned(build, name):
    build.module(build.dll(name, into=build.tree / "demo"))
    assert build.prints(build.wheel()) == "42"
    outcome = cli.check(build.wheel(), expect=0)
    assert "release" in repr(outcome.found("debug-runtime"))
    assert outcome.rules("warning") == {"debug-runtime"}


def test_visual_studios_llvm_openmp_is_no_debug_build_and_is_copied_with_a_warning(build):
    wheel = needing(build, "libomp140.x86_64.dll")
    said = repr(cli.check(wheel, expect=1).found("missing-library"))
    assert "/openmp:llvm" in said
    assert "debug build" not in said
    outcome = build.repair(wheel)
    assert "does not allow" in outcome.says("debug-runtime", "warning")
    assert build.prints(outcome.output) == "42"
