"""wheelfix itself, installed by pip into a Windows Python."""

import hashlib
import json
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

from tests.support import cli, conda, locks, pe, wheels, wine
from tests.support.cache import cached
from tests.support.published import windows_wheel
from tests.support.unrepair_windows import unrepair

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(wine.IS_WINDOWS, reason="all the other tests show this there")


def requirements():
    """Wheels of what pyproject.toml asks for on Windows, in the versions that are in use here."""
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]

    def fill(home):
        command = [cli.tool("uv"), "pip", "compile", "-q", "-", "--python-version", "3.11"]
        command += ["--python", sys.executable, "--python-platform", "x86_64-pc-windows-msvc"]
        command += ["--constraint", locks.PYTHON_LOCK]
        (home / "pins.txt").write_text(cli.sh(*command, input="\n".join([*needs, "pip"])))
        download = [sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "-d", home]
        download += ["--only-binary=:all:", "--platform=win_amd64", "--python-version=3.11"]
        cli.sh(*download, "-r", home / "pins.txt")

    return cached(f"windows/needs-{locks.digest(locks.PYTHON_LOCK)}", fill)


@pytest.fixture(scope="module")
def wheelfix(tmp_path_factory):
    """Runs the command. The pip that installs it runs on Windows too, and so reads the markers."""
    home, house = tmp_path_factory.mktemp("host"), requirements()
    for name in ("wheelfix", "policies"):
        shutil.copytree(ROOT / name, home / "source" / name, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, home / "source")
    cli.sh(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", home, home / "source")
    (pip,), (wheel,) = house.glob("pip-*.whl"), home.glob("*.whl")
    words = ["install", "--no-index", "--no-compile", "--find-links", wine.spelt(house)]
    words += ["--target", wine.spelt(home / "site"), wine.spelt(wheel)]
    installed = wine.run(wine.interpreter(), "-B", wine.spelt(pip / "pip"), *words)
    assert installed.returncode == 0, installed.stderr
    assert not list(home.glob("site/patchelf*"))

    class Command:
        words = (wine.interpreter(), "-m", "wheelfix")
        variables = {"PYTHONPATH": wine.spelt(home / "site"), "WHEELFIX_DEBUG": "1"}  # noqa: RUF012

        def __call__(self, *arguments, expect=0, env=None):
            result = wine.run(
                *self.words, *arguments, env=self.variables | (env or {}), cwd=Path.cwd()
            )
            assert result.returncode == expect, result.stdout + result.stderr
            assert "Traceback" not in result.stderr
            return result

    return Command()


def test_it_writes_the_same_bytes_as_on_linux(wheelfix, build, tmp_path):
    libs = tmp_path / "Mijn café's DLLs"
    dep = build.dll(
        "Dep.DLL", 0, "g", "h", build.dll("LEAF.dll", function="h", into=libs), into=libs
    )
    build.dll("Plugin.dll", into=libs, more='API char *name(void) { return "DEMO_DATA"; }')
    (libs / "data/sub").mkdir(parents=True)
    (libs / "data/sub/table.txt").write_text("1\n")
    build.module(dep)
    build.program("demo-1.0.data/scripts/tool.exe", dep)
    small = build.wheel()
    real = unrepair(windows_wheel("psycopg2-binary==2.9.13"), tmp_path / "real")
    shutil.copy(real, small.parent)

    common = ["repair", "--include", "plugin.dll", "--ship", f"DEMO_DATA={libs.name}/data"]
    here = cli.run(
        *common, *small.parent.glob("*.whl"), "-l", libs, "-l", "real/libs", "-w", "linux"
    )
    assert here.returncode == 0, here.stdout
    # As cmd passes it on, unexpanded.
    path = {"WINEPATH": f"{wine.spelt(libs)};{wine.spelt(tmp_path / 'real/libs')}"}
    wheelfix(*common, r"dist\*.whl", "-w", r"windows\out", "--report", "report.html", env=path)
    for name in (small.name, real.name):
        assert Path("windows/out", name).read_bytes() == Path("linux", name).read_bytes()
    assert sorted(p.name for p in Path("windows/out").iterdir()) == sorted([small.name, real.name])
    assert build.prints(tmp_path / "windows/out" / small.name) == "42"
    assert b"DEMO_DATA" not in wheels.read(tmp_path / "windows/out" / small.name, "plugin.dll")
    assert "demo.libs" in Path("report.html").read_text()


def test_in_place_with_lists_of_paths_and_a_refusal(wheelfix, build):
    wheel = build.simple()
    before = wheel.read_bytes()
    assert "needs dep.dll" in wheelfix("repair", wheel.relative_to(build.home), expect=1).stdout
    arguments = ["--in-place", "--add-path", rf"C:\nothing;{wine.spelt(build.libs)}"]
    assert (
        "outside --only-from"
        in wheelfix("repair", "dist", *arguments, "--only-from", "work", expect=1).stdout
    )
    assert wheel.read_bytes() == before
    wheelfix("repair", "dist", *arguments, "--only-from", "libs")
    assert list(wheel.parent.iterdir()) == [wheel]
    assert build.prints(wheel) == "42"


def test_conda_packages_directories_and_other_systems(wheelfix, build, project):
    build.module(build.dll(), init=None)
    files = {"Lib/site-packages/core.pyd": build.tree / "demo/core.pyd"}
    user = conda.build(build.home, "user", files, subdir="win-64")
    base = conda.build(
        build.home, "base", {"Library/bin/dep.dll": build.libs / "dep.dll"}, subdir="win-64"
    )
    conda.install(build.home / "env", user, base)
    linux = project.simple().relative_to(build.home)
    for arguments in ([user.name, "--prefix", "env"], ["env"], ["tree"], [linux, "--ldpaths", ""]):
        (here,) = json.loads(cli.run("check", *arguments, "--json").stdout)["packages"]
        (there,) = json.loads(wheelfix("check", *arguments, "--json", expect=1).stdout)["packages"]
        assert here["findings"]
        for finding, other in zip(here["findings"], there["findings"], strict=True):
            assert finding | {"remedy": "", "message": ""} == other | {"remedy": "", "message": ""}
    wheelfix("repair", "tree", "--in-place", "--policy", "windows", "-l", "libs")
    assert wine.prints(pe.IMPORTS, build.tree) == "42"


def test_elf_libraries_are_edited_without_patchelf(wheelfix, build, project):
    wheel, libs = (path.relative_to(build.home) for path in (project.simple(), project.libs))
    wheelfix("repair", wheel, "-l", libs, "--ldpaths", "", "-w", "out")
    project.delete_build()
    assert project.value(*Path("out").glob("*.whl")) == "42"


def test_advice_is_quoted_for_cmd(wheelfix, build):
    names = ["two words.dll", "a&%PATH%.dll"]
    build.write("demo/__init__.py", "")
    for name in names:
        build.dll(name, into=build.tree / "demo")
    wheel = build.wheel().relative_to(build.home)
    result = wheelfix("check", wheel, "--json", *(f"--exclude={name}" for name in names))
    said = " ".join(f["message"] for f in json.loads(result.stdout)["packages"][0]["findings"])
    assert '--exclude "two words.dll"' in said
    assert "--exclude NAME" in said


def test_ctrl_c_leaves_nothing(wheelfix, build):
    noise = hashlib.shake_128().digest(1 << 20).hex().encode() * 60
    build.module(build.dll())
    with open(build.libs / "dep.dll", "ab") as file:
        file.write(noise)
    wheel = build.wheel().relative_to(build.home)
    words, variables = wine.command_for(
        *wheelfix.words, "repair", wheel, "-l", "libs", env=wheelfix.variables
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(words, env=variables, **pipes) as process:
        while process.poll() is None and not list(Path().glob("wheelhouse/.*/*/edited-*")):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        _, complaint = process.communicate(timeout=60)
    assert (process.returncode, b"Traceback" in complaint) == (130, False)
    assert not list(Path("wheelhouse").iterdir())
