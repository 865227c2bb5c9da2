"""Windows' binaries in packages for other systems, as pip's launchers are, change no verdict."""

from pathlib import Path

import pytest

from tests.support import cli, pe, wheels, wine

pytestmark = pytest.mark.skipif(wine.IS_WINDOWS, reason="they need gcc")


@pytest.fixture
def launchers(tmp_path):
    """Each lacks a DLL, and one is cut short."""
    files = {}
    for arch in pe.TARGETS:
        build = pe.Build(tmp_path / arch, arch)
        build.program("t.exe", build.dll())
        files[f"demo/{arch}.exe"] = (build.tree / "t.exe").read_bytes()
    return files | {"demo/cut.exe": files["demo/x86.exe"][:-200]}


def test_in_a_linux_wheel_and_directory(project, launchers, tmp_path):
    plain = project.simple()
    expected = cli.check(plain, expect=1).findings
    wheel = project.wheel({"demo/core.so": wheels.read(plain, "core.so")} | launchers)
    assert cli.check(wheel, expect=1).findings == expected
    unpacked = wheels.unpack(wheel, tmp_path / "unpacked")
    assert [f["file"] for f in cli.check(unpacked, expect=1).findings] == ["demo/core.so"]
    assert cli.repair(wheel, "-l", project.libs).binaries_examined == 1


@pytest.mark.parametrize("name", ["demo/amd64.exe", "demo-1.0.data/scripts/amd64.exe"])
def test_a_pure_wheel_stays_pure_unless_asked(tmp_path, launchers, name):
    wheel = wheels.pack(
        tmp_path, {name: launchers["demo/amd64.exe"]}, platform="any", python="py3-none"
    )
    outcome = cli.report("repair", wheel, "-w", "out", expect=0)
    assert (outcome.findings, outcome.output.read_bytes()) == ([], wheel.read_bytes())
    assert "missing-library" in cli.check(wheel, "--plat", "win_amd64", expect=1).rules("error")


def test_a_folder_of_wheels_with_an_installer_still_stands_for_the_wheels(project, launchers):
    wheel = project.simple()
    wheel.with_name("setup.exe").write_bytes(launchers["demo/amd64.exe"])
    assert cli.check(wheel.parent, expect=1).input == str(wheel)


def test_a_dll_among_linux_binaries_is_said_to_be_unexamined(project, build):
    build.dll()
    core = wheels.read(project.simple(), "core.so")
    wheel = project.wheel({"demo/core.so": core, "demo/dep.dll": build.libs / "dep.dll"})
    (finding,) = cli.check(wheel, expect=1).found("wrong-architecture")
    assert (finding["file"], finding["unverified"]) == ("demo/dep.dll", True)


def test_a_windows_wheel_with_no_binary_passes_with_a_note(tmp_path):
    wheel = wheels.pack(tmp_path, {"demo.py": ""}, platform="win_amd64", python="py3-none")
    assert cli.check(wheel, "--strict").rules("note") == {"platform-tag"}


def test_a_stray_module_does_not_make_a_directory_a_windows_one(project, build):
    build.module(source="int f(void) { return 0; }")
    build.write(
        "libuser.so", wheels.read(project.simple(), "core.so").replace(b"PyInit", b"NoInit")
    )
    assert "libuser.so needs" in cli.check(build.tree, expect=1).says("missing-library")


def test_a_pe_file_is_no_linux_module(project, launchers):
    wheel = project.wheel({"demo/x.cpython-311-x86_64-linux-gnu.so": launchers["demo/amd64.exe"]})
    assert "invalid-binary" in cli.check(wheel, expect=1).rules("error")


def test_a_launcher_does_not_hide_a_linux_script_in_a_pure_wheel(tmp_path, launchers):
    files = {"demo-1.0.data/scripts/tool": Path("/bin/true")} | launchers
    wheel = wheels.pack(tmp_path, files, platform="any", python="py3-none")
    assert "platform-tag" in cli.check(wheel, expect=1).rules("error")
