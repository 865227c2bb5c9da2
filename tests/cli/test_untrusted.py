"""A package has no say in what is taken from the machine, or in what a shell or a runner does."""

import ast
import json
import re
import shlex
from itertools import pairwise
from pathlib import Path

import pytest

import wheelfix
from tests.support import conda, magma, wheels
from tests.support.cli import check, refused, repair, report, run, sh
from tests.support.faults import KINDS, broken, holding
from tests.support.linux import HOST, executable, library, opens, returns
from wheelfix.names import matches_any
from wheelfix.rules.shared.advice import glob_option, option

HOSTILE = "lib$(touch ran) `touch ran` 'x' ; touch ran.so"


@pytest.mark.parametrize("flag", ["--auxiliary", "--filter"])
@pytest.mark.parametrize("form", [["-pie"], ["-no-pie"], ["-static-pie"]])
def test_a_header_cannot_have_a_program_copied(project, flag, form):
    program = executable(project.root / "private/tool", "int main() {}", flags=form)
    core = project.module(returns("value", 42), flags=[f"-Wl,{flag}={program}"])
    result = repair(project.wheel({"demo/core.so": core})).output
    assert not any("tool" in name for name in wheels.names(result))


def test_nor_can_a_string(project):
    executable(project.libs / "libfoo_tool.so", "int main() {}")
    foo = library(project.libs / "libfoo.so", opens("foo", "libfoo_tool.so", "main"))
    result = repair(
        project.wheel({"demo/core.so": project.user_of(foo)}), "-l", project.libs
    ).output
    assert not any("tool" in name for name in wheels.names(result))


@pytest.mark.parametrize("entry", [".", "lib", "", "/proc/self/cwd"])
def test_a_package_cannot_allow_itself_the_working_directory(project, entry):
    core = project.module(returns("value", 42), rpath=f"{entry}:$ORIGIN")
    record = json.dumps({"schema": 1, "search_paths": [entry]})
    files = {"demo/core.so": core, "demo-1.0.dist-info/wheelfix.json": record}
    wheel = project.wheel(files, platform=HOST.tag)
    recipe = conda.build("dist", files={"lib/core.so": core}, allowed_search_paths=["*"])
    for package in (wheel, recipe):
        assert check(package, "--strict", expect=1).found("unsafe-search-path")
        changes = repair(package).changes
        assert [c["new"] for c in changes if c["kind"] == "search-path"] == ["RPATH $ORIGIN"]


def test_nor_a_loader_that_is_found_from_there(project):
    program = executable(project.build / "tool", "int main() {}", flags=["-Wl,-I,./ld.so"])
    record = json.dumps({"schema": 1, "interpreter": "./ld.so"})
    files = {"demo/tool": program, "demo-1.0.dist-info/wheelfix.json": record}
    assert "./ld.so" in check(project.wheel(files, platform=HOST.tag), expect=1).says(None, "error")


@pytest.fixture
def reaching(project):
    """A wheel whose own search path leads to a folder that it has no business with."""
    foo = library(project.root / "private/libfoo.so", returns("foo", 42))
    project.libs.mkdir(parents=True)
    return project.wheel({"demo/core.so": project.user_of(foo, rpath=foo.parent)})


def test_only_from_confines_copies(project, reaching):
    said = refused(reaching, "--only-from", "build", "--only-from", "priv").says(None, "error")
    assert f"libfoo.so would be copied from {project.root}/private, which is outside" in said
    assert "that repair would fail" in check(reaching, "--only-from", "build", expect=1).says(None)
    assert project.value(repair(reaching, "--only-from", "private").output) == "42"


def test_only_from_goes_by_the_real_path(project, reaching):
    (project.libs / "libfoo.so").symlink_to(project.root / "private/libfoo.so")
    refused(reaching, "-l", project.libs, "--only-from", project.libs)
    Path("alias").symlink_to("private")
    repair(reaching, "--only-from", "alias")


def test_only_from_is_not_undone_by_ignoring_the_finding(project, reaching):
    outcome = refused(reaching, "--only-from", "build", "--ignore", "external-library:libfoo.so")
    assert "outside --only-from" in outcome.says(None, "error")


def test_only_from_covers_data_and_macos(project):
    (project.root / "data").mkdir()
    (project.root / "secret").write_text("x")
    (project.root / "data/file").symlink_to("../secret")
    options = ["-l", project.libs, "--only-from", "build", "--only-from", "data"]
    assert "secret" in refused(project.simple(), *options, "--ship", "A=data").says(None, "error")
    dylib = magma.magma(project, install_name=project.libs / "libmagma.so")
    wheel = magma.wheel_of(project, magma.module(project, dylib))
    assert "outside --only-from" in refused(wheel, "--only-from", "data").says(None, "error")
    repair(wheel, "--only-from", "build")


def test_only_from_is_a_policy_key_and_a_keyword(project, reaching):
    Path("p.toml").write_text('only-from = ["build"]')
    refused(reaching, "--policy", "p.toml")
    assert wheelfix.repair(reaching, only_from=["build"]).exit_status == 1


def pasted(text, flag):
    """The value that a real shell gives to a suggested option."""
    (suggestion,) = re.findall(rf"{flag}[ =].*?(?=\.?$)", text, re.MULTILINE)
    words = sh("sh", "-c", f"printf '%s\\n' {suggestion}").splitlines()
    assert not Path("ran").exists() and not Path("ran.so").exists()
    return words


@pytest.mark.parametrize("kind", KINDS)
def test_a_suggested_option_is_one_word_and_cures_the_fault(project, kind):
    foo = library(project.libs / HOSTILE, returns("foo", 42))
    core = project.module(returns("value", "foo()", "foo"))
    package = holding(project, kind, {"lib/core.so": core, f"lib/{HOSTILE}": foo})
    for text in (report("check", package).says("undefined-symbol"), run("check", package).stdout):
        assert pasted(text, "--add-needed") == ["--add-needed", HOSTILE]
    cure = ["--add-needed", HOSTILE, "--in-place"]
    assert report("repair", package, *cure, expect=0).status == "repaired"


def test_no_remedy_puts_a_value_after_a_flag_by_itself():
    """They all go through rules/shared/advice.py."""
    safe = {"tags.fit.best.name", "RULE.name", "left.variables[0]", "tags.plat"}  # our own words
    top = Path(wheelfix.__file__).parent
    for path in (*top.glob("judging/*.py"), *top.glob("**/rules/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            parts = node.values if isinstance(node, ast.JoinedStr) else []
            for text, value in pairwise(parts):
                if isinstance(text, ast.Constant) and re.search(r"--[a-z-]+[ =]\S*$", text.value):
                    assert ast.unparse(value.value) in safe, f"{path}:{node.lineno}"


def test_a_value_that_starts_with_a_dash_or_is_a_glob_is_suggested_as_meant():
    assert shlex.split(option("--include", "-x y.so")) == ["--include=-x y.so"]
    assert option("--include", "'$(x)" * 300) == "--include NAME"
    _, pattern = shlex.split(glob_option("--exclude", "lib[a]*.so"))
    assert matches_any("lib[a]*.so", [pattern]) and not matches_any("liba1.so", [pattern])


def test_a_name_cannot_pose_as_a_command_to_run(project):
    name = "libx run: touch ran.so"
    foo = library(project.libs / name, returns("foo", 42))
    core = project.module(returns("value", "foo()", "foo"))
    lines = run(
        "check", holding(project, "wheel", {"core.so": core, name: foo})
    ).stdout.splitlines()
    assert any(f"--add-needed '{name}'" in line for line in lines)


@pytest.mark.parametrize(
    "name", ["##[error]x", "###[group]x", "##vso[task.complete]", "##teamcity[x]"]
)
@pytest.mark.parametrize("kind", KINDS)
def test_json_carries_no_command_to_a_runner(project, kind, name):
    package = broken(project, kind, user=f"{name}.so")
    done = run("check", package, "--json", "--report", "r.json", env={"GITHUB_ACTIONS": "true"})
    assert json.loads(done.stdout)["packages"][0]["findings"][0]["file"] == f"lib/{name}.so"
    assert not re.search(r"##\w*\[", done.stdout + done.stderr + Path("r.json").read_text())


def test_nor_does_a_complaint_about_usage():
    done = run("check", "x", "--##[error]\x1b[2J\n::error::x")
    assert done.returncode == 2 and not re.search(r"##\[|\x1b|\n::", done.stderr)
