"""Policies, pyproject.toml and bad usage."""

from pathlib import Path

import pytest

import wheelfix
from tests.support.cli import check, repair, report, run
from tests.support.linux import dynamic, library, returns

SAVED_AS = {
    "plain": str.encode,
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "underscores": lambda text: text.replace("-", "_").encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_policy_opens_as_people_save_it(project, form):
    text = 'extends = "manylinux"\nsearch-path-kind = "runpath"\n'
    text += 'lib-path = "../build/lib"\n[rules]\nplatform-tag = "off"\n'
    Path("conf").mkdir()
    Path("conf/mine.toml").write_bytes(SAVED_AS[form](text))
    wheel = project.simple()
    outcome = report("repair", wheel, "--policy", "conf/mine.toml", expect=0)
    assert (outcome.policy, outcome.output.name) == ("mine", wheel.name)
    assert (
        dynamic(project.unpack(outcome.output) / "demo/core.so")["runpath"]
        == "$ORIGIN/../demo.libs"
    )


@pytest.mark.parametrize("form", SAVED_AS)
def test_pyproject_sets_options_and_the_command_line_wins(project, form):
    text = '[tool.wheelfix]\nlib-path = ["build/lib"]\nwheel-dir = "mine"\nno-update-tags = true\n'
    Path("pyproject.toml").write_bytes(SAVED_AS[form](text))
    wheel = project.simple()
    assert (
        report("repair", wheel, cwd=wheel.parent, expect=0).output
        == project.root / "mine" / wheel.name
    )
    outcome = report("repair", wheel, "-w", "theirs", "--update-tags", expect=0)
    assert str(outcome.output).startswith("theirs/") and "manylinux" in outcome.output.name


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('extends = "manylinux"\nexlude = []', "exlude is an unknown key. Did you mean exclude?"),
        ('extends = "manilinux"', "Did you mean manylinux?"),
        ('extends = "bad.toml"', "extends itself"),
        ('[rules]\nmissing-libary = "off"', "Did you mean missing-library?"),
        ('[rules]\nmissing-library = "loud"', "Choose from auto, error"),
        ("[rules]\nstrict = true", "Move it above the [rules] line"),
        ("[page-sizes]\nx86_64 = 5000", "power of two"),
        ('strict = "yes"', "true or false"),
        ("exclude = [1]", "in quotes"),
        ("[projects.demo]\nuse-sytem = []", "projects.demo.use-sytem is an unknown key"),
        ("strict = true\nstrict", "line 2"),
        ("only-plat = true\nonly_plat = false", "set twice"),
    ],
)
def test_a_mistake_in_a_policy_names_the_file_and_the_cure(text, said):
    Path("bad.toml").write_text(text + "\n")
    with pytest.raises(wheelfix.UsageError) as raised:
        wheelfix.check("any.whl", policy="bad.toml")
    assert "bad.toml" in str(raised.value) and said in str(raised.value)


def test_a_policy_can_weigh_rules_and_add_system_libraries(project):
    Path("base.toml").write_text('system-libraries = ["libfoo.so.*"]\n')
    Path("mine.toml").write_text('extends = "base.toml"\n[rules]\nplatform-tag = "warning"\n')
    outcome = check(project.simple(), "--policy", "mine.toml")
    assert (outcome.rules("error"), outcome.rules("warning")) == (set(), {"platform-tag"})


def test_ignore_switches_a_rule_off_for_some_files(project):
    files = {f"demo/{n}.so": project.module(returns("value", 1), name=n, rpath=".") for n in "ab"}
    wheel = project.wheel(files)
    ignore = ["--ignore", "unsafe-search-path:demo/a*"]
    root = project.unpack(repair(wheel, *ignore, again=ignore).output)
    assert [dynamic(root / f"demo/{n}.so")["rpath"] for n in "ab"] == [".", None]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["check", "x.whl", "--ignore", "missing"], "Did you mean missing-library?"),
        (["repair", "x.whl", "--plat", "manylinux"], "manylinux_2_28_x86_64"),
        (["repair", "x.whl", "-j", "0"], "from 1 to"),
        (["repair", "x.whl", "--add-rpath", "lib"], "starts with /"),
        (["repair", "x.whl", "--report", "r.txt"], ".html"),
        (["repair", "x.whl", "--policy", "absent.toml"], "absent.toml"),
        (["unmanylinuxize", "x.whl", "--local-version", "a b"], "letters and digits"),
        (["unmanylinuxize", "x.whl", "--add-requirement", "a\nb"], "numpy>=2"),
        (["rules", "page-align"], "Did you mean page-alignment?"),
        (["repair", "--in-place", ""], "empty"),
        (["repair"], "INPUT"),
    ],
)
def test_bad_usage_exits_2(arguments, said):
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert said in result.stderr


@pytest.mark.parametrize("way", ["--ignore=external-library", "--policy=lenient.toml"])
def test_an_ignored_library_keeps_its_search_path(project, way):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    wheel = project.wheel({"demo/core.so": project.user_of(foo, runpath=project.libs)})
    (project.root / "lenient.toml").write_text('[rules]\nexternal-library = "off"\n')
    assert project.value(repair(wheel, way, again=[way]).output) == "42"
