"""check --deps, against a folder of stand-in releases.

Each run of pip is slow, so one run of wheelfix checks many wheels, and fetches a release once.
"""

import json
import os
import socket
from pathlib import Path

import pytest

import wheelfix
from tests.support import conda, macho, pe, wheels
from tests.support.cli import Outcome, check, run
from tests.support.linux import library, returns

LINUX, NOTE = "manylinux_2_17_x86_64", "loose-requirement"
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}
CALLS_SOLVE = "int solve(void); int f(void) { return solve(); }"
LOADS_ITS_LIBRARY = "import ctypes; ctypes.CDLL(__path__[0] + '/lib/libmagma.so')"


class Stack:
    """Releases of magma in the folder `index`, and wheels that call its function `solve`."""

    def __init__(self, home):
        self.home, self.index = home, home / "index"
        both = returns("solve", 42) + returns("older", 1)
        self.whole = library(home / "whole/libmagma.so", both)
        self.partial = library(home / "partial/libmagma.so", returns("older", 1))
        self.core = self.user("solve")
        self.index.mkdir()

    def user(self, function):
        source = returns("value", f"{function}()", function)
        return library(self.home / function / "libcore.so", source, self.whole)

    def release(self, version, file, name="magma", **options):
        files = {f"{name}/__init__.py": LOADS_ITS_LIBRARY}
        files |= {f"{name}/lib/{file.name}": file} if file else {}
        options = {"platform": LINUX, "python": "py3-none"} | options
        return wheels.pack(self.index, files, name=name, version=version, **options)

    def wheel(self, name, *requires, files=None, **options):
        files = {"demo/__init__.py": "import magma"} | (files or {"demo/libcore.so": self.core})
        options = {"platform": LINUX, "python": "py3-none"} | options
        return wheels.pack(self.home / "dist", files, name=name, requires=requires, **options)

    def check(self, *arguments, **variables):
        """The outcomes by project name."""
        scratch = self.home / "scratch"
        scratch.mkdir(exist_ok=True)
        words = ["check", "--deps", "--json", "--find-links", self.index, *arguments]
        result = run(*words, env=OFFLINE | {"TMPDIR": scratch} | variables)
        assert not list(scratch.iterdir())
        packages = json.loads(result.stdout)["packages"]
        return {
            Path(each["input"]).name.partition("-")[0]: Outcome(result.returncode, each)
            for each in packages
        }


@pytest.fixture
def stack(tmp_path):
    return Stack(tmp_path)


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """The outcomes for several requirements on one line of releases, and pip's log of that run."""
    stack = Stack(tmp_path_factory.mktemp("stack"))
    stack.release("0.5", stack.partial, python="cp38-cp38")
    stack.release("1.0", stack.partial)
    stack.release("2.0rc1", None)
    stack.release("2.0", stack.whole)
    stack.release("3.0", stack.whole)
    stack.release("4.0", None)
    stack.release("5.0", stack.whole, platform="win_amd64")
    stack.release("1.0", None, name="front", requires=["magma<4; python_version >= '3'"])
    builds = {"demo/libcore1.so": stack.user("older"), "demo/libcore2.so": stack.core}
    inputs = [
        stack.wheel("symbol", "magma<4", python="cp38-abi3"),
        stack.wheel("newest", "magma>=2"),
        stack.wheel("candidate", "magma>=2.0rc1,<4"),
        stack.wheel("fits", "magma!=1.0,<4; os_name == 'posix'", "magma<2; os_name == 'nt'"),
        stack.wheel("neither", "magma==1.0"),
        stack.wheel("indirect", "front"),
        stack.wheel("extra", "magma<4; extra == 'gpu'"),
        stack.wheel("builds", "magma<4", files=builds),
    ]
    log = stack.home / "pip.log"
    return stack.check(*inputs, PIP_QUIET="1", PIP_LOG=log), log.read_text()


@pytest.mark.parametrize(
    "name, lacks, release, remedy",
    [
        ("symbol", "uses solve", "magma 1.0, the oldest that magma<4", "Narrow magma<4"),
        ("extra", "uses solve", "magma 1.0, the oldest that magma<4", "Narrow magma<4"),
        ("newest", "needs libmagma.so", "magma 4.0, the newest that magma>=2", "Narrow magma>=2"),
        ("candidate", "needs libmagma.so", "magma 2.0rc1, the oldest", "Narrow magma"),
        ("neither", "uses solve", "magma 1.0", "rebuild the wheel"),
        ("indirect", "uses solve", "magma 1.0, the oldest", "Add a requirement on magma"),
    ],
)
def test_the_error_names_what_is_lacking_and_the_release(checked, name, lacks, release, remedy):
    (error,) = checked[0][name].found(severity="error")
    assert all(words in error["message"] for words in (lacks, release, remedy)), error


def test_a_wheel_that_imports_a_fitting_provider_first_passes(checked):
    outcome = checked[0]["fits"]
    assert outcome.status == "ok" and "checked with magma 2.0 and 3.0" in outcome.says(NOTE)


def test_one_build_for_each_release_passes_and_the_report_says_why(checked):
    outcome = checked[0]["builds"]
    assert outcome.status == "ok" and "demo/libcore2.so would not load" in outcome.says(NOTE)


def test_a_run_fetches_a_release_once_for_all_its_wheels(checked):
    saved = [line for line in checked[1].splitlines() if " Saved " in line]
    assert len([line for line in saved if "magma-1.0-" in line]) == 1


def test_wheels_for_macos_and_windows_are_checked_from_here(stack):
    build = pe.Build(stack.home / "windows")
    module = build.module(build.dll("magma.dll", function="solve"), source=CALLS_SOLVE)
    build.dll("magma.dll", function="older")
    stack.release("1.0", build.libs / "magma.dll", platform="win_amd64")
    files, tags = {"demo/core.pyd": module}, {"platform": "win_amd64", "python": "cp311-cp311"}
    windows = stack.wheel("windows", "magma", files=files, **tags)

    dylib = macho.dylib(stack.home / "libmagma.dylib", returns("solve", 42))
    files = {"demo/libcore.dylib": macho.dylib("libcore.dylib", CALLS_SOLVE, links=[dylib])}
    stack.release("2.0", macho.dylib(dylib, returns("older", 1)), platform="macosx_14_0_arm64")
    macos = stack.wheel("macos", "magma", files=files, platform="macosx_11_0_arm64")

    outcomes = stack.check(windows, macos)
    for name, release in ("windows", "magma 1.0"), ("macos", "magma 2.0"):
        said = outcomes[name].says("undefined-symbol", "error")
        assert "solve" in said and release in said, outcomes[name]


def test_a_release_that_a_constraint_rules_out_is_unverified(stack, monkeypatch):
    stack.release("1.0", stack.partial)
    stack.release("2.0", stack.whole)
    Path("pins.txt").write_text("magma==2.0")
    for name, value in (OFFLINE | {"PIP_CONSTRAINT": "pins.txt"}).items():
        monkeypatch.setenv(name, value)
    report = wheelfix.check(stack.wheel("demo", "magma"), deps=True, find_links=[stack.index])
    (note,) = (each for each in report.packages[0].findings if each.rule == NOTE)
    assert report.packages[0].status == "ok"
    assert note.unverified and "but not with magma 1.0" in note.message


def test_what_cannot_be_fetched_gives_status_2_and_a_remedy(stack):
    (stack.index / "magma-1.0.tar.gz").write_bytes(b"")
    link = stack.wheel("link", f"magma @ {(stack.home / 'magma.whl').as_uri()}")
    outcomes = stack.check(stack.wheel("source", "magma"), link)
    for name, cause in ("source", "pip found no wheel"), ("link", "is a URL"):
        assert outcomes[name].exit == 2
        assert all(w in outcomes[name].error for w in ("libmagma.so", cause, "--with")), name


def test_an_index_that_cannot_be_reached_is_named_as_the_cause(stack):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        index = f"http://127.0.0.1:{closed.getsockname()[1]}"
        variables = {"PIP_NO_INDEX": "0", "PIP_INDEX_URL": index, "PIP_RETRIES": "1"}
        (outcome,) = stack.check(stack.wheel("demo", "magma"), **variables).values()
    assert outcome.exit == 2 and "could not reach its index" in outcome.error


def test_pip_is_not_run_where_there_is_nothing_to_fetch(stack):
    """The index is empty, so any run of pip would end in status 2."""
    magma = stack.release("2.0", stack.whole).rename(f"magma-2.0-py3-none-{LINUX}.whl")
    pure = stack.wheel("pure", "magma", files={"demo/a.py": ""}, platform="any")
    whole = stack.wheel("whole", "magma", files={"demo/libmagma.so": stack.whole})
    assert {each.exit for each in stack.check(pure, whole).values()} == {0}
    assert stack.check(stack.wheel("demo", "magma"), "--with", magma)["demo"].exit == 0
    for other in stack.whole.parent, conda.build(stack.home, files={"lib/libm.so": stack.whole}):
        assert "--deps has no effect" in check(other, "--deps").says("unused-option")


def test_what_every_build_lacks_does_not_bring_back_the_errors_of_the_other_builds(stack):
    build = pe.Build(stack.home / "windows")
    base = build.dll("base.dll", function="base")
    files = {}
    for number, function in enumerate(("older", "solve")):
        source = (
            f"int base(void), {function}(void); int f(void) {{ return base() + {function}(); }}"
        )
        magma, path = build.dll("magma.dll", function=function), f"demo/v{number}/core.pyd"
        files[path] = build.module(magma, base, source=source, path=path)
    stack.release("1.0", build.libs / "magma.dll", platform="win_amd64")
    build.dll("base.dll", function="other")
    stack.release("1.0", build.libs / "base.dll", name="base", platform="win_amd64")
    tags = {"platform": "win_amd64", "python": "cp311-cp311"}
    outcome = stack.check(stack.wheel("builds", "magma", "base", files=files, **tags))["builds"]
    assert [error["subject"] for error in outcome.found("undefined-symbol")] == ["base", "base"]
