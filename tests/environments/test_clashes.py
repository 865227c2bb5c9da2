"""Faults that no package has alone."""

import pytest

from tests.support import wheels
from tests.support.cli import check, repair, run
from tests.support.environments import foo, project_with, reports, user_of, values
from tests.support.linux import library, returns


def namesakes(root, more=""):
    """Two projects with different libraries of one name."""
    source = (
        returns("value", "foo() * extra()", "foo", "extra")
        if more
        else returns("value", "foo()", "foo")
    )
    one = project_with(root, "one", [foo(root, "one", 1)])
    return one, project_with(root, "two", [foo(root, "two", 2, more=more)], source)


def test_the_first_import_wins_and_a_repair_together_cures_it(tmp_path):
    one, two = namesakes(tmp_path)
    venv = wheels.Environment(tmp_path / "venv", one, two)
    assert values(venv, "one", "two") == "1 1"
    check(two, "--strict")

    for way in ((two, "--with", one), (venv.directory, "--package", "two")):
        said = check(*way).says("soname-clash", "warning")
        assert "two's" in said and "importing one first loads one's different" in said, said
    assert {f["package"] for f in check(venv.directory).found("soname-clash")} == {"one", "two"}

    repaired = reports("repair", one, two, "--together", "-w", tmp_path / "out", expect=0)
    results = [package["output"] for package in repaired.values()]
    cured = wheels.Environment(tmp_path / "cured", *results)
    assert values(cured, "one", "two") == "1 2"
    assert values(cured, "two", "one") == "2 1"
    check(cured.directory, "--strict")


def test_it_is_an_error_where_one_order_fails(tmp_path):
    venv = wheels.Environment(tmp_path / "venv", *namesakes(tmp_path, returns("extra", 21)))
    assert "undefined symbol: extra" in values(venv, "one", "two")
    assert values(venv, "two") == "42"
    (error,) = check(venv.directory, expect=1).found(severity="error")
    assert error["package"] == "two" and "that lacks extra" in error["message"]


def test_the_same_library_twice_or_wheels_for_two_pythons_are_no_clash(tmp_path):
    shared = foo(tmp_path, "both", 42)
    same = [project_with(tmp_path, name, [shared]) for name in ("one", "two")]
    reports("check", *same, "--together", "--strict", expect=0)

    one, two = namesakes(tmp_path)
    reports("check", one, two, "--together", "--strict", expect=1)
    other = two.rename(two.with_name(two.name.replace(wheels.PYTHON, "cp399")))
    reports("check", one, other, "--together", "--strict", expect=0)


def test_a_library_that_another_wheel_needs_keeps_its_name(tmp_path):
    one, two = namesakes(tmp_path)
    user = user_of(tmp_path, [tmp_path / "build/one/libfoo.so.1"], ["one"])
    repaired = reports("repair", user, one, two, "--together", "-w", tmp_path / "out", expect=0)
    assert list(repaired) == ["user", "one", "two"]
    venv = wheels.Environment(tmp_path / "venv", *(each["output"] for each in repaired.values()))
    assert values(venv, "two", "user", "one") == "2 1 1"


def test_together_a_wheel_meets_the_result_of_what_it_requires(tmp_path):
    bar = library(tmp_path / "system/libbar.so.2", returns("bar", 42))
    shared = library(tmp_path / "libfoo.so.1", returns("foo", "bar()", "bar"), bar)
    tensor, user = (
        project_with(tmp_path, "tensor", [shared]),
        user_of(tmp_path, [shared], ["tensor"]),
    )
    arguments = user, tensor, "--together", "-l", bar.parent, "-w", tmp_path / "out"
    results = [each["output"] for each in reports("repair", *arguments, expect=0).values()]
    bar.unlink()
    assert not any("libfoo" in name for name in wheels.names(results[0]))
    assert values(wheels.Environment(tmp_path / "venv", *results), "user") == "42"


def test_together_a_wheel_that_is_not_required_lends_nothing(tmp_path):
    shared = foo(tmp_path, "tensor", 42)
    tensor, user = project_with(tmp_path, "tensor", [shared]), user_of(tmp_path, [shared])
    arguments = user, tensor, "--together", "-l", shared.parent, "-w", tmp_path / "out"
    result = reports("repair", *arguments, expect=0)["user"]["output"]
    assert values(wheels.Environment(tmp_path / "venv", result), "user") == "42"


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("libgomp-0123abcd.so.1.0.0", "libiomp5-89abcdef.so", "OpenMP"),
        ("libgomp-0123abcd.so.1.0.0", "libgomp.so.1", "OpenMP"),
        ("libmpi-0123abcd.so.12", "libmpi-89abcdef.so.40", "MPI"),
        ("libgomp-0123abcd.so.1.0.0", "libgomp-0123abcd.so.1.0.0", None),
        ("libgomp-0123abcd.so.1.0.0", "libmpi-89abcdef.so.40", None),
    ],
)
def test_two_runtimes_in_one_process(tmp_path, first, second, kind):
    one = project_with(tmp_path, "one", [foo(tmp_path, "one", 1, first)])
    two = project_with(tmp_path, "two", [foo(tmp_path, "two", 1, second)])
    venv = wheels.Environment(tmp_path / "venv", one, two)
    maps = venv.prints("import one.core, two.core; print(open('/proc/self/maps').read())")
    assert (f"two/{second}" in maps) == (first != second)

    together = reports("check", one, two, "--together", "--strict", expect=int(bool(kind)))
    said = check(venv.directory).says("runtime-clash")
    if kind:
        assert f"one/{first} as one's {kind} runtime, and two brings" in said
        assert f"one brings one/{first}" in together["two"]["findings"][0]["message"]
    else:
        assert not said


def test_a_wheel_and_an_environment_are_judged_beside_each_other(tmp_path):
    one, two = namesakes(tmp_path, returns("extra", 21))
    venv = wheels.Environment(tmp_path / "venv", one)
    assert check(venv.directory, "--with", two).found("soname-clash")
    reports("check", "--together", venv.directory, two, expect=1)

    venv.install(repair(two, "--with", venv.directory).output)
    assert values(venv, "one", "two") == "1 42"


def test_an_unreadable_wheel_beside_an_environment_is_named_by_its_own_option(tmp_path):
    wheels.unpack(project_with(tmp_path, "one", [foo(tmp_path, "one", 1)]), tmp_path / "site")
    (bad := tmp_path / "bad-1.0-py3-none-any.whl").write_text("not a zip")
    assert f"--together with {bad}: " in run("check", "site", bad, "--together").stderr
    assert f"--with {bad}: " in run("check", "site", "--with", bad).stderr


def test_inputs_together_are_reported_in_their_order_even_if_a_name_is_masked(tmp_path):
    wheel = project_with(tmp_path, "one", [foo(tmp_path, "one", 1)])
    found = reports("repair", "--together", "ab:/user@host/absent-1.whl", wheel, expect=2)
    assert list(found) == ["absent", "one"] and found["one"]["output"]


def test_a_projects_limits_apply_when_its_wheel_is_beside_another(tmp_path):
    one, big = (project_with(tmp_path, name, [foo(tmp_path, "one", 1)]) for name in ("one", "big"))
    (policy := tmp_path / "policy.toml").write_text("projects.big.limits.members = 2")
    assert "limit" in check(one, "--with", big, "--policy", policy, expect=2).error
    policy.write_text(
        "limits.members = 2\nprojects = {one.limits.members = 9, big.limits.members = 9}"
    )
    check(one, "--with", big, "--policy", policy)
    reports("repair", one, big, "--together", "--policy", policy, expect=0)
