"""Options that meet each other, a stored setting or a variable."""

import json
from pathlib import Path

import pytest

import wheelfix
from tests.support import wheels
from tests.support.cli import check, refused, repair, report, run, unwrapped
from tests.support.linux import OPENS_A_COMPUTED_NAME, dynamic, library, opens, returns


def test_an_edit_that_is_asked_for_is_made_although_its_rule_is_off(project):
    library(project.libs / "libfoo.so.1", returns("foo", 42))
    library(project.libs / "libplug.so", returns("plug", 42))
    files = {
        "demo/core.so": project.user_of(flags=["-Wl,-z,execstack"]),
        "demo/opener.so": project.module(OPENS_A_COMPUTED_NAME, name="opener"),
    }
    asked = ["--add-needed=libfoo.so.1", "--clear-execstack", "--include=libplug.so"]
    rules = ("undefined-symbol", "executable-stack", "dlopen-library", "platform-tag")
    asked += ["--plat=manylinux_2_36_x86_64", *(f"--ignore={rule}" for rule in rules)]
    result = repair(project.wheel(files), "-l", project.libs, *asked).output
    project.delete_build()
    assert project.value(result, modules="core, opener") == "42 42"
    assert "manylinux_2_36" in result.name and not check(result).found("executable-stack")


def test_ignoring_one_file_exempts_it_from_an_edit(project):
    files = {
        f"demo/{name}.so": project.module(
            returns("value", 1), name=name, flags=["-Wl,-z,execstack"]
        )
        for name in "ab"
    }
    result = repair(project.wheel(files), "--clear-execstack", "--ignore=executable-stack:a.so")
    assert [f["file"] for f in check(result.output).found("executable-stack")] == ["demo/a.so"]


def test_the_only_way_to_an_excluded_library_is_not_removed_in_silence(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    wheel = project.wheel({"demo/core.so": project.user_of(foo, runpath=project.libs)})
    outcome = repair(wheel, "--exclude", foo.name)
    assert f"--add-rpath {project.libs}" in outcome.says("external-library", "warning")
    outcome = repair(wheel, "--exclude", foo.name, "--add-rpath", project.libs)
    assert "now depends on the directory" in outcome.says("external-library", "warning")
    assert project.value(outcome.output) == "42"


def test_an_excluded_driver_can_be_given_a_directory(project):
    driver = library(project.libs / "libcuda.so.1", returns("foo", 42))
    wheel = project.wheel({"demo/core.so": project.user_of(driver)})
    result = repair(wheel, "--exclude", driver.name, "--add-rpath", "/run/driver/lib").output
    assert dynamic(project.unpack(result) / "demo/core.so")["rpath"] == "/run/driver/lib"


def test_exclude_may_match_what_a_library_in_an_added_path_opens(project):
    foo = library(project.libs / "libfoo.so.1", opens("foo", "libfoo_adv.so", "adv"))
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    outcome = repair(wheel, "--add-rpath", project.libs, "--exclude", "libfoo_adv*")
    assert "spelling" not in repr(outcome)


def test_the_variable_of_the_manylinux_images_fails_no_healthy_wheel(project):
    env = {"AUDITWHEEL_PLAT": "manylinux_2_28_x86_64"}
    wheel = project.simple()
    local = repair(wheel, "--policy", "local", "-l", project.libs, env=env).output
    assert local.name.endswith("-linux_x86_64.whl")
    older = repair(wheel, "-l", project.libs).output
    check(older, env=env)
    assert "manylinux_2_28" in repair(older, env=env).output.name
    newer = project.wheel(
        {"demo/core.so": project.module(returns("value", 1))}, platform="manylinux_2_34_x86_64"
    )
    check(newer, env=env, expect=1)


def test_a_stored_option_is_for_the_commands_that_have_it_and_can_be_negated(project):
    Path("pyproject.toml").write_text(
        '[tool.wheelfix]\nuse-system = ["libpq*"]\nlocal-version = "hpc"\nstrict = true\n'
    )
    wheel = project.wheel({"demo/core.so": project.module(returns("value", 1), rpath="/build")})
    assert "+" not in report("repair", wheel, expect=0).output.name
    assert report("check", wheel).found("unsafe-search-path", "error")
    assert report("check", wheel, "--no-strict").found("unsafe-search-path", "warning")


def test_the_api_writes_reports(project):
    wheelfix.repair(project.simple(), lib_path=project.libs, report="report.json")
    assert json.loads(Path("report.json").read_text())["packages"][0]["status"] == "repaired"


def test_what_stops_a_repair_is_listed_first(project):
    links = [library(project.libs / f"lib{name}.so", returns(name, 1)) for name in "ab"]
    wheel = project.wheel({"demo/core.so": project.user_of(*links)})
    first, *rest = refused(wheel, "-l", project.libs).found(severity="error")
    assert (first["rule"], first["fixable"]) == ("undefined-symbol", False)
    assert [finding["fixable"] for finding in rest] == [True] * 3
    text = unwrapped(run("check", wheel, "-l", project.libs).stdout)
    assert "4 errors (1 not fixable, listed first)" in text
    assert text.index("[undefined-symbol]") < text.index("[external-library]")


@pytest.mark.parametrize("linked", [True, False])
def test_a_different_build_in_the_wheel_is_never_chosen_in_silence(project, linked):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    sample = library(project.root / "sample/libfoo.so.1", returns("foo", 7))
    core = project.user_of(foo, runpath=project.libs if linked else None)
    wheel = project.wheel({"demo/core.so": core, "demo/data/libfoo.so.1": sample})
    outcome = repair(wheel, "-l", project.libs)
    project.delete_build()
    assert project.value(outcome.output) == ("42" if linked else "7")
    assert "is a different build" in outcome.says("soname-clash", "warning")
    assert any(".libs" in name for name in wheels.names(outcome.output)) == linked


@pytest.mark.parametrize("why", ["stale", "shared", "named"])
def test_the_wheels_own_library_stays_where_the_other_build_would_not_do(project, why):
    own = library(project.root / "own/libfoo.so.1", returns("foo", 42))
    library(project.libs / "libfoo.so.1", returns("older" if why == "stale" else "foo", 7))
    files = {"demo/core.so": project.user_of(own, runpath=project.libs), "demo/libfoo.so.1": own}
    if why == "shared":
        files["demo/other.so"] = project.user_of(own, name="other", runpath="$ORIGIN")
        files["demo/__init__.py"] = "from . import other"
    result = repair(project.wheel(files), *["-l", own.parent] * (why == "named")).output
    assert project.value(result) == "42"
    assert not any(".libs" in name for name in wheels.names(result))


def test_a_search_path_stays_only_in_the_binary_whose_library_is_ignored(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    files = {f"demo/{n}.so": project.user_of(foo, name=n, rpath=project.libs) for n in "ab"}
    ignore = ["--ignore=external-library:a.so"]
    root = project.unpack(repair(project.wheel(files), *ignore, again=ignore).output)
    paths = [dynamic(root / name)["rpath"] for name in files]
    assert paths == [str(project.libs), "$ORIGIN/../demo.libs"]
