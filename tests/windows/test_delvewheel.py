"""delvewheel's flags keep their meaning, and its wheels are judged by what they do."""

import os
import sys

import pefile
import pytest

from tests.support import cli, pe, wheels, wine
from tests.support.pe import CALLS_G, DELAY_HELPER, Build, images


def delvewheel(build, wheel, *arguments):
    out = build.home / "delved"
    command = [sys.executable, "-m", "delvewheel", "repair", wheel, "-w", out]
    cli.sh(*command, "--add-path", build.libs, *arguments)
    return out / wheel.name


@pytest.fixture
def chain(build):
    build.module(build.dll("dep.dll", 0, "g", "h", build.dll("leaf.dll", function="h")))
    return build.wheel()


def copies(wheel):
    """With H for a hash."""
    names = (name for name in images(wheel) if "core" not in name)
    return [name[:-13] + "-H.dll" if name[-13] == "-" else name for name in names]


def test_cibuildwheels_command_with_one_word_changed(build, chain):
    path = os.pathsep.join([os.defpath, str(build.libs)])
    result = cli.run("repair", "-w", "out", "-v", chain, env={"PATH": path})
    assert result.returncode == 0, result.stdout
    assert build.prints(build.home / "out" / chain.name) == "42"


def test_add_path_is_a_list_that_comes_before_path(build, chain, tmp_path):
    other = Build(tmp_path / "other")
    other.dll("leaf.dll", 7, "h")
    listed = f"{tmp_path / 'nothing'};{other.libs}"
    assert (
        build.prints(cli.repair(chain, "--add-path", listed, env={"PATH": build.libs}).output)
        == "7"
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], ["demo.libs/dep-H.dll", "demo.libs/leaf-H.dll"]),
        (["--no-mangle", "x.dll; LEA*"], ["demo.libs/dep-H.dll", "demo.libs/leaf.dll"]),
        (["--no-mangle-all"], ["demo.libs/dep.dll", "demo.libs/leaf.dll"]),
        (["-L", "_dlls"], ["demo_dlls/dep-H.dll", "demo_dlls/leaf-H.dll"]),
        (
            ["--analyze-existing", "--analyze-existing-exes", "--strip", "--namespace-pkg", ""],
            ["demo.libs/dep-H.dll", "demo.libs/leaf-H.dll"],
        ),
    ],
)
def test_names_and_places(build, chain, arguments, expected):
    result = build.repair(chain, *arguments).output
    assert copies(result) == expected
    assert build.prints(result) == "42"


@pytest.mark.parametrize("flag", ["--exclude", "--no-dll"])
def test_exclude_is_a_list_in_any_case(build, chain, flag):
    outcome = build.repair(chain, flag, "other.dll;LE*.DLL")
    assert copies(outcome.output) == ["demo.libs/dep-H.dll"]
    assert [f["subject"] for f in outcome.found("unused-option")] == ["other.dll"]


def test_include_is_a_list_and_needs_nothing_to_open_it(build, chain):
    build.dll("one.dll", 1)
    build.dll("two.dll", 2)
    result = build.repair(chain, "--add-dll", "ONE.dll;two.dll").output
    code = "import ctypes, demo; print(ctypes.CDLL('one.dll').g(), ctypes.CDLL('two.dll').g())"
    assert build.prints(result, code) == "1 2"


@pytest.mark.parametrize("is_mangled", [False, True])
def test_ignore_existing_leaves_the_wheels_own_dlls_unedited(build, is_mangled):
    leaf = build.dll("leaf.dll", function="h")
    build.module(build.dll("dep.dll", 0, "g", "h", leaf, into=build.tree / "demo"))
    wheel = build.wheel()
    result = build.repair(wheel, "--ignore-existing", *["--with-mangle"] * is_mangled).output
    assert (images(result)["demo/dep.dll"] != images(wheel)["demo/dep.dll"]) == is_mangled
    assert build.prints(result) == "42"


def test_symbols_and_import_libraries_go_along(build, chain):
    for name in ("dep.pdb", "DEP.LIB", "other.pdb"):
        (build.libs / name).write_text(name)
    result = build.repair(chain, "--include-symbols", "--include-imports").output
    extra = [n for n in wheels.names(result) if n.startswith("demo.libs/") and ".dll" not in n]
    assert extra == ["demo.libs/DEP.LIB", "demo.libs/dep.pdb"]


@pytest.mark.parametrize("word", ["delvewheel", "wheelfix"])
def test_custom_patch(build, word):
    build.module(build.dll(), init=b"from . import _setup\n")
    assert "--custom-patch" in repr(cli.refused(build.wheel(), "-l", build.libs, "--custom-patch"))
    build.write("demo/_setup.py", f"first = 1\r\n# {word}: patch\r\nlast = 2\r\n")
    result = build.repair(build.wheel(), "--custom-patch", again=["--custom-patch"]).output
    assert wheels.read(result, "__init__.py") == b"from . import _setup\n"
    assert wheels.read(result, "_setup.py").startswith(b"first = 1\r\n# wheelfix: begin")
    assert build.prints(result) == "42"


def test_custom_patch_in_one_package_does_not_leave_another_out(build):
    dep = build.dll()
    build.module(dep, init=b"# wheelfix: patch\n")
    build.module(dep, path="other/core.pyd")
    result = build.repair(build.wheel(), "--custom-patch").output
    assert build.prints(result, "import other.core as m; print(m.f())") == "42"


def test_add_rpath_is_said_to_do_nothing(build, chain):
    outcome = build.repair(chain, "--add-rpath", "/opt/lib")
    assert "no search paths" in outcome.says("unused-option", "warning")
    assert len(copies(outcome.output)) == 2


@pytest.mark.parametrize("python", ["cp311-cp311", "cp37-abi3"])
@pytest.mark.parametrize("path", ["demo/core.pyd", "demo/sub/core.pyd", "core.pyd"])
def test_its_sound_wheels_pass(build, python, path):
    dep = build.dll("dep.dll", 0, "g", "h", build.dll("leaf.dll", function="h"))
    build.module(dep, path=path, python="python3", init=b"" if "/" in path else None)
    made = delvewheel(build, build.wheel(python=python))
    module = path.removesuffix(".pyd").replace("/", ".")
    assert build.prints(made, f"import {module}; print({module}.f())") == "42"
    outcome = cli.report("repair", made, "-w", "out", "-l", build.libs, "--strict", expect=0)
    assert (outcome.findings, outcome.output.read_bytes()) == ([], made.read_bytes())


def test_its_broken_delay_load_is_caught_and_cured(build):
    build.module(build.dll(), build.kernel32, "/delayload:dep.dll", source=CALLS_G + DELAY_HELPER)
    made = delvewheel(build, build.wheel())
    build.fails(made)
    assert "a delay-load searches neither" in cli.check(made, expect=1).says("unreachable-library")
    assert build.prints(cli.repair(made).output) == "42"


@pytest.mark.parametrize("arguments", [[], ["--analyze-existing-exes"]])
def test_its_broken_program_is_caught_and_cured(build, arguments):
    dep = build.dll()
    build.module(dep)
    build.program("demo/bin/tool.exe", dep)
    made = delvewheel(build, build.wheel(), *arguments)
    assert wine.run(build.install(made) / "demo/bin/tool.exe").returncode != 42
    assert cli.check(made, expect=1).rules("error") == {"unreachable-library"}
    assert wine.run(build.install(cli.repair(made).output) / "demo/bin/tool.exe").returncode == 42


def test_a_plugin_that_it_missed_gets_the_very_same_dll(build):
    dep = build.dll()
    build.module(dep)
    build.dll("plugin.dll", 0, "f", "g", dep, into=build.tree / "demo/plugins")
    made = delvewheel(build, build.wheel())
    code = "import ctypes, demo; print(ctypes.CDLL(demo.__path__[0] + '/plugins/plugin.dll').f())"
    assert "Could not find module" in build.fails(made, code)
    assert "has been renamed" in cli.check(made, expect=1).says("unreachable-library")
    result = build.repair(made).output
    assert images(result).keys() == images(made).keys()
    assert build.prints(result, code) == "42"


def test_its_patch_without_its_dlls_is_no_excuse(build, chain):
    build.reopen(delvewheel(build, chain))
    (build.tree / "demo.libs").rename(build.tree / "moved")
    assert "DLL load failed" in build.fails(build.wheel(), pe.IMPORTS)
    assert cli.check(build.wheel(), expect=1).rules("error") == {"unreachable-library"}


def test_extract_dir_is_accepted_and_said_to_do_nothing(build, chain):
    outcome = build.repair(chain, "--extract-dir", "unpacked")
    assert "--extract-dir unpacked has no effect" in outcome.says("unused-option")
    assert build.prints(outcome.output) == "42"


def test_a_date_before_any_that_a_zip_file_can_hold_is_raised(build, chain):
    results = (build.repair(chain, env={"SOURCE_DATE_EPOCH": date}) for date in (-1, 315532800))
    early, earliest_possible = (outcome.output.read_bytes() for outcome in results)
    assert early == earliest_possible


def test_include_wins_over_exclude(build, chain):
    result = build.repair(chain, "--exclude", "le*", "--include", "leaf.dll").output
    assert copies(result) == ["demo.libs/dep-H.dll", "demo.libs/leaf.dll"]
    assert build.prints(result) == "42"


def with_load_flags(build, flags, runtime, into=None):
    """A wheel whose dep.dll has DependentLoadFlags, and needs only a DLL that comes with Python."""
    needs = build.stub(runtime, "h"), "/include:h"
    build.module(build.dll("dep.dll", 42, "g", None, *needs, into=into, more=pe.load_config(flags)))
    return build.wheel()


def load_flags(wheel):
    """By pefile, since wine ignores them."""
    (data,) = (data for name, data in images(wheel).items() if "dep" in name)
    return pefile.PE(data=data).DIRECTORY_ENTRY_LOAD_CONFIG.struct.DependentLoadFlags


@pytest.mark.parametrize("is_own", [False, True])
def test_load_flags_that_hide_pythons_folder_are_cleared(build, is_own):
    into = build.tree / "demo" if is_own else None
    outcome = build.repair(with_load_flags(build, 0x800, "vcruntime140_1.dll", into))
    assert "DependentLoadFlags, 0x800" in outcome.says("unreachable-library", "warning")
    assert load_flags(outcome.output) == 0
    assert build.prints(outcome.output) == "42"


@pytest.mark.parametrize(
    ("flags", "runtime"), [(0x800, "vcruntime140.dll"), (0xA00, "vcruntime140_1.dll")]
)
def test_load_flags_that_hide_nothing_stay(build, flags, runtime):
    outcome = build.repair(with_load_flags(build, flags, runtime))
    assert not outcome.found("unreachable-library")
    assert load_flags(outcome.output) == flags


def test_load_flags_stay_in_a_dll_that_ships_with_the_runtime(build):
    build.dll("vcruntime140_1.dll", function="h", into=build.tree / "demo")
    wheel = with_load_flags(build, 0x900, "vcruntime140_1.dll", build.tree / "demo")
    assert not cli.check(wheel).found("unreachable-library")


def test_ignore_existing_keeps_the_load_flags_of_the_wheels_own_dll(build):
    wheel = with_load_flags(build, 0x800, "vcruntime140_1.dll", build.tree / "demo")
    outcome = cli.report("repair", wheel, "--ignore-existing", "-w", "out", expect=0)
    assert "/DEPENDENTLOADFLAG" in outcome.says("unreachable-library", "warning")
    assert load_flags(outcome.output) == 0x800
