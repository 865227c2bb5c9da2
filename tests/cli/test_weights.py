"""--strict, --ignore and [rules] apply to what a repair itself raises, and to idle options."""

import zipfile

import pytest

from tests.support import macho_bytes, magma, wheels
from tests.support.cli import check, refused, repair, report
from tests.support.linux import library, returns


def signed_record(project):
    wheel = project.simple()
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("demo-1.0.dist-info/RECORD.jws", "{}")
    return wheel, "--lib-path", project.libs


def outside_directory(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    return project.wheel({"demo/core.so": project.user_of(foo)}), "--add-rpath", project.libs


def developer_id(project):
    core = magma.module(project, magma.magma(project))
    core.write_bytes(macho_bytes.with_certificate(core.read_bytes()))
    return magma.wheel_of(project, core), "--lib-path", project.libs


def policy(project, rule, level):
    path = project.root / f"{level}.toml"
    path.write_text(f'[rules]\n{rule} = "{level}"\n')
    return "--policy", path


@pytest.mark.parametrize(
    ("case", "rule", "words"),
    [
        (signed_record, "stale-metadata", "the repair invalidates"),
        (outside_directory, "external-library", "now depends on the directory"),
        (developer_id, "code-signature", "Developer ID"),
    ],
)
def test_a_warning_about_the_repair_is_weighed_like_any_other(project, case, rule, words):
    arguments = case(project)

    def repaired(*options):
        return report("repair", *arguments, *options, expect=0)

    assert words in repaired().says(rule, "warning")
    assert words in refused(*arguments, "--strict").says(rule, "error")
    assert words in refused(*arguments, *policy(project, rule, "error")).says(rule, "error")
    assert words in repaired("--strict", *policy(project, rule, "note")).says(rule, "note")
    assert words not in repaired("--strict", "--ignore", rule).says(rule)
    assert words not in repaired(*policy(project, rule, "off")).says(rule)


def test_the_way_to_accept_an_outside_directory_leaves_copying_on(project):
    foo = library(project.root / "site/libfoo.so", returns("foo", 40))
    bar = library(project.libs / "libbar.so", returns("bar", 2))
    core = project.module(returns("value", "foo() + bar()", "foo", "bar"), foo, bar)
    wheel = project.wheel({"demo/core.so": core})
    options = ("--add-rpath", foo.parent, "-l", project.libs, "--strict")

    way_on = ("--ignore", f"external-library:{foo.parent}")
    assert " ".join(way_on) in refused(wheel, *options).says("external-library", "error")
    result = repair(wheel, *options, *way_on).output
    project.delete_build()
    assert project.value(result) == "42"


def test_strict_writes_no_result_that_a_strict_check_would_fail(project):
    """A module and a data file each get their own copy of one library."""
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    data = library(project.build / "libdata.so", returns("data", "foo()", "foo"), foo)
    files = {"demo/core.so": project.user_of(foo), "demo-1.0.data/data/lib/libdata.so": data}
    wheel = project.wheel(files)

    result = repair(wheel, "-l", project.libs).output
    assert check(result, "--strict", expect=1).rules("error") == {"duplicate-library"}
    outcome = refused(wheel, "-l", project.libs, "--strict")
    assert "when the repair was verified" in outcome.says("duplicate-library", "error")
    repair(wheel, "-l", project.libs, "--strict", "--ignore", "duplicate-library")


def test_silencing_an_idle_option_leaves_copying_on(project):
    wheel, options = project.simple(), ("-l", project.libs, "--exclude", "libtypo*", "--strict")
    assert "libtypo*" in refused(wheel, *options).says("unused-option", "error")

    outcome = repair(wheel, *options, "--ignore", "unused-option")
    assert not outcome.found("unused-option")
    project.delete_build()
    assert project.value(outcome.output) == "42"


def test_an_option_that_has_done_its_work_is_not_idle_in_the_result(project):
    """The library that --add-needed names has a hashed name by then."""
    library(project.libs / "libfoo.so.1", returns("foo", 42))
    wheel = project.wheel({"demo/core.so": project.user_of()})
    outcome = repair(wheel, "-l", project.libs, "--add-needed", "libfoo.so.1", "--strict")
    assert "demo.libs/libfoo.so.1" not in wheels.names(outcome.output)
    project.delete_build()
    assert project.value(outcome.output) == "42"


def test_no_setting_lets_an_edit_that_was_not_made_pass(project):
    options = ("-l", project.libs, "--patcher", "none")
    outcome = refused(project.simple(), *options, *policy(project, "external-library", "note"))
    assert "--patcher is none" in outcome.says("external-library", "error")
