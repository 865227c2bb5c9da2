"""win-64 packages and environments. Nothing is copied or renamed in them."""

import os
import shutil

import pytest

from tests.support import cli, conda, wine

SITE = "Lib/site-packages"


def package(build, name, files, depends=()):
    return conda.build(build.home / "channel", name, files, subdir="win-64", depends=depends)


@pytest.fixture
def python(build):
    """A stand-in for conda's python package, with its DLL."""
    source = "API void PyLong_FromLong(void) {} API void PyModule_Create2(void) {}"
    build.link(build.work / "python311.dll", source)
    return package(build, "cpython", {"python311.dll": build.work / "python311.dll"})


def packages(build, folder, depends=("cpython", "base")):
    core = build.module(build.dll("Dep.dll"))
    base = package(build, "base", {f"{folder}/Dep.dll": build.libs / "Dep.dll"})
    return package(build, "user", {f"{SITE}/core.pyd": core}, depends), base


@pytest.mark.parametrize(
    ("folder", "is_searched"),
    [
        *((name, True) for name in ("Library/bin", "Library/mingw-w64/bin", "Library/usr/bin")),
        *((name, False) for name in ("Library/lib", "Library/ucrt64/bin")),
    ],
)
@pytest.mark.skipif(wine.IS_WINDOWS, reason="it needs conda's Python")
def test_the_model_searches_where_condas_python_does(build, python, folder, is_searched):
    user, base = packages(build, folder)
    prefix = conda.install(build.home / "env", user, base, python)
    for arguments in ([user, "--prefix", prefix], [prefix], [prefix, "--package", "user"]):
        outcome = cli.check(*arguments, expect=0 if is_searched else 1)
        assert outcome.policy == "conda"
        assert outcome.rules("error") == (set() if is_searched else {"unreachable-library"})
    if not is_searched:
        assert "Library/bin" in cli.refused(user, "--prefix", prefix).says("unreachable-library")

    real = shutil.copytree(
        wine.interpreter().parent, build.home / "real", copy_function=link_or_copy
    )
    for path in (f"{SITE}/core.pyd", f"{folder}/Dep.dll"):
        (real / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(prefix / path, real / path)
    result = wine.run(real / "python.exe", "-B", "-c", "import core; print(core.f())")
    assert (result.stdout.strip() == "42") == is_searched, result.stderr


def link_or_copy(source, target):
    (shutil.copy if source.endswith(("python.exe", "python311.dll")) else os.symlink)(
        source, target
    )


def test_alone_it_is_unverified_and_copied_byte_for_byte(build):
    user, _ = packages(build, "Library/bin")
    outcome = cli.report("repair", user, "-w", "out", expect=0)
    assert outcome.output.read_bytes() == user.read_bytes()
    assert {(f["subject"], f["unverified"]) for f in outcome.findings} == {
        ("dep.dll", True),
        ("python311.dll", True),
    }


def test_the_owner_of_a_dll_must_be_declared(build, python):
    user, base = packages(build, "Library/bin", depends=["cpython"])
    prefix = conda.install(build.home / "env", user, base, python)
    (finding,) = cli.check(user, "--prefix", prefix, expect=1).findings
    assert (finding["rule"], finding["subject"]) == ("undeclared-dependency", "base")


def test_a_broken_environment_fails(build, python):
    user, base = packages(build, "Library/bin")
    prefix = conda.install(build.home / "env", user, base, python)
    build.dll("Dep.dll", function="older", into=prefix / "Library/bin")
    assert cli.check(prefix, expect=1).rules("error") == {"undefined-symbol"}
    (prefix / "Library/bin/Dep.dll").rename(build.libs / "Dep.dll")
    assert cli.check(prefix, expect=1).rules("error") == {"missing-library"}
    said = cli.refused(user, "--prefix", prefix, "-l", build.libs).says("external-library")
    assert "in no conda package" in said


def test_a_program_has_the_path_of_the_activated_environment(build):
    build.program("tool.exe", build.dll())
    files = {
        "Scripts/tool.exe": build.tree / "tool.exe",
        "Library/bin/dep.dll": build.libs / "dep.dll",
    }
    prefix = conda.install(build.home / "env", package(build, "tool", files))
    assert not cli.check(prefix).findings
    if not wine.IS_WINDOWS:
        on_path = {"WINEPATH": wine.spelt(prefix / "Library/bin")}
        assert wine.run(prefix / "Scripts/tool.exe", env=on_path).returncode == 42
        assert wine.run(prefix / "Scripts/tool.exe").returncode != 42


def test_a_wheel_that_pip_put_there_is_not_failed_for_its_hook(build, python):
    prefix = conda.install(build.home / "env", python)
    wine.install(prefix / SITE, build.repair(build.simple()).output)
    assert [finding["unverified"] for finding in cli.check(prefix).findings] == [True]


def test_a_real_environment_has_no_error_or_warning():
    outcome = cli.check(wine.python_home() / "python")
    assert outcome.binaries_examined > 50
    assert not outcome.found(severity="warning")
    assert wine.prints("import _tkinter; print(_tkinter.TCL_VERSION)") == "8.6"


def test_a_module_that_a_longer_prefix_has_displaced_is_damaged(tmp_path):
    """micromamba on Linux writes the prefix into _tkinter.pyd, and moves what follows it."""
    sound = (wine.python_home() / "python/DLLs/_tkinter.pyd").read_bytes()
    for longer_by in range(1, 41):
        (folder := tmp_path / f"by/{longer_by}").mkdir(parents=True)
        damaged = sound.replace(b"\\Library\\lib", b"x" * longer_by + b"\\Library\\lib", 1)
        (folder / "_tkinter.pyd").write_bytes(damaged)
    found = cli.check(tmp_path / "by", expect=1).found("invalid-binary", severity="error")
    assert len({finding["file"] for finding in found}) == 40
    # The loader refuses this one. With other lengths it follows garbage, and may never return.
    first = f"import sys; sys.path.insert(0, {wine.spelt(tmp_path / 'by/3')!r})"
    assert "DLL load failed" in wine.python(f"{first}; import _tkinter").stderr


def test_a_plain_directory_gets_copies_only_on_request(build):
    build.program("bin/tool.exe", build.dll())
    outcome = cli.report("repair", build.tree, "--in-place", "-l", build.libs, expect=1)
    assert "--policy windows" in outcome.says("external-library")
    cli.report(
        "repair", build.tree, "--in-place", "-l", build.libs, "--policy", "windows", expect=0
    )
    assert wine.run(build.tree / "bin/tool.exe").returncode == 42
    assert not cli.check(build.tree).findings


def test_a_dll_in_another_projects_folder_is_no_excuse(build, python):
    user, base = packages(build, f"{SITE}/unrelated")
    prefix = conda.install(build.home / "env", user, base, python)
    assert cli.check(prefix, expect=1).rules("error") == {"unreachable-library"}
