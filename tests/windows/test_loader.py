"""What the model takes for granted of the real loader, with no repair involved."""

import shutil

import pytest

from tests.support import cli, pe, wine


@pytest.fixture
def site(build):
    """demo/core.pyd needs mid.dll, which needs dep.dll. Each build of that gives another value."""
    mid = build.dll("mid.dll", 0, "g", "h", build.stub("DEP", "h"), into=build.tree / "demo")
    build.module(mid)
    for value, folder in enumerate(("loaded", "own", "added"), 1):
        build.dll(value=value, function="h", into=build.home / folder)
    return build.tree


def test_the_order_of_the_search(build, site):
    home = wine.spelt(build.home)
    add = f"import ctypes, os; os.add_dll_directory({home!r} + '/added'); "
    assert wine.prints(add + pe.IMPORTS, site) == "3"
    shutil.copy(build.home / "own/dep.dll", site / "demo")
    assert wine.prints(add + pe.IMPORTS, site) == "2"
    load = f"ctypes.CDLL({home!r} + '/loaded/dep.dll'); "
    assert wine.prints(add + load + pe.IMPORTS, site) == "1"


@pytest.mark.skipif(wine.IS_WINDOWS, reason="it would have to write into the running Python")
def test_pythons_folder_comes_between_the_modules_and_an_added_one(build, site):
    python = build.home / "python"
    python.mkdir()
    for path in wine.interpreter().parent.iterdir():
        if path.suffix == ".exe":
            shutil.copy(path, python)
        else:
            (python / path.name).symlink_to(path)
    shutil.copy(build.home / "loaded/dep.dll", python)
    code = f"import os; os.add_dll_directory({wine.spelt(build.home / 'added')!r}); {pe.IMPORTS}"
    assert wine.run(python / "python.exe", "-B", "-c", code, cwd=site).stdout.strip() == "1"
    shutil.copy(build.home / "own/dep.dll", site / "demo")
    assert wine.run(python / "python.exe", "-B", "-c", code, cwd=site).stdout.strip() == "2"


def test_neither_path_nor_the_working_directory_is_searched(build, site):
    folder = build.home / "own"
    code = f"import os; os.environ['PATH'] = {wine.spelt(folder)!r}; {pe.IMPORTS}"
    assert "DLL load failed" in wine.python(code, site, cwd=folder).stderr


def test_the_folder_of_a_dll_on_the_way_is_not_searched(build):
    """Only that of the file which was asked for."""
    far = build.tree / "demo/far"
    mid = build.dll("mid.dll", 0, "g", "h", build.dll(function="h", into=far), into=far)
    build.module(mid, init=b"import os\n")
    (far / "mid.dll").rename(build.tree / "demo/mid.dll")
    assert "DLL load failed" in build.fails(build.wheel())
    assert "demo/mid.dll needs dep.dll" in cli.check(build.wheel(), expect=1).says(
        "unreachable-library"
    )


def test_case_is_ignored_and_a_name_without_a_suffix_gets_one(build):
    build.dll("Dep.DLL", into=build.tree / "demo")
    core = build.module(build.stub("DEP.dll", "g"))
    core.write_bytes(core.read_bytes().replace(b"DEP.dll\0", b"DEP\0\0\0\0\0"))
    assert build.prints(build.wheel()) == "42"
    assert not cli.check(build.wheel()).findings


def test_a_forward_to_a_dotted_name_needs_its_suffix(build):
    folder = build.tree / "demo"
    build.dll("real.1.dll", function="h", into=folder)
    build.module(build.link(folder / "dep.dll", "", "/export:g=real.1.h"))
    build.fails(build.wheel())
    assert "forwards to real.1." in cli.check(build.wheel(), expect=1).says("missing-library")


def test_a_file_that_is_no_dll_ends_the_search_and_one_for_another_cpu_does_not(build, tmp_path):
    result = build.repair(build.simple(), "--no-mangle-all").output
    pe.Build(tmp_path / "x86", "x86").dll()
    for content, works in (((tmp_path / "x86/libs/dep.dll").read_bytes(), True), (b"text", False)):
        site = build.install(result)
        (site / "demo/dep.dll").write_bytes(content)
        assert (wine.python(pe.IMPORTS, site).returncode == 0) == works
        build.tree = site
        shutil.rmtree(site / "demo-1.0.dist-info")
        cli.check(build.wheel(), expect=0 if works else 1)
