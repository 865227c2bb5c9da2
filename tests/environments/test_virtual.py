"""Virtual environments and site-packages: each project is judged and repaired as its own."""

import pytest

from tests.support import wheels
from tests.support.cli import check, repair, run
from tests.support.environments import (
    USES_FOO,
    foo,
    in_place,
    project_with,
    uninstall,
    untrue_records,
    user_of,
    values,
)
from tests.support.linux import HOST, dynamic, executable, extension, library, returns


@pytest.fixture
def tensor(tmp_path):
    """A project that holds libfoo, and that library."""
    shared = foo(tmp_path, "tensor", 42)
    return project_with(tmp_path, "tensor", [shared]), shared


def owners(outcome, severity):
    return {finding["package"] for finding in outcome.found(severity=severity)}


def test_a_required_projects_library_is_reached_and_record_stays_true(tmp_path, tensor):
    wheel, shared = tensor
    user = user_of(tmp_path, [shared], requires=["Tensor>=1"])
    venv = wheels.Environment(tmp_path / "venv", wheel, user)
    assert "libfoo.so.1: cannot open" in values(venv, "user")
    assert owners(check(venv.directory, expect=1), "error") == {"user"}

    assert in_place(venv.directory, "--test").tested

    assert values(venv, "user") == "42"
    assert dynamic(venv.site_packages / "user/core.so")["rpath"] == "$ORIGIN/../tensor"
    assert not untrue_records(venv.site_packages)
    assert in_place(venv.site_packages).status == "ok"


def test_no_search_path_is_made_to_a_project_that_is_not_required(tmp_path, tensor):
    wheel, shared = tensor
    venv = wheels.Environment(tmp_path / "venv", wheel, user_of(tmp_path, [shared]))
    outcome = in_place(venv.directory, expect=1)
    assert outcome.rules("error") == {"missing-library"}
    assert "user does not require tensor" in outcome.says("undeclared-dependency")
    in_place(venv.directory, "--add-rpath", "$ORIGIN/../tensor")
    assert values(venv, "user") == "42"


def test_a_library_that_comes_with_an_import_is_no_error(tmp_path, tensor):
    wheel, shared = tensor
    user = user_of(tmp_path, [shared], ["tensor"], {"user/__init__.py": "import os, tensor.core\n"})
    venv = wheels.Environment(tmp_path / "venv", wheel, user)
    assert values(venv, "user") == "42"
    assert check(venv.directory, "--test").rules("warning") == {"unreachable-library"}


@pytest.mark.parametrize("part", ["venv", "venv/lib"])
def test_links_stay_within_a_project_and_go_with_it(tmp_path, part):
    shared = foo(tmp_path, "both", 42, "libfoo-0123abcd.so.1")
    twice = {"one/libfoo.so": shared}
    projects = (
        project_with(tmp_path, "one", [shared], files=twice),
        project_with(tmp_path, "two", [shared]),
    )
    # pip writes a copy for each name. uv would make hard links, which are no duplicates.
    venv = wheels.Environment(tmp_path / "top/venv", *projects, installer="pip")

    outcome = in_place(tmp_path / "top" / part, "--link-duplicates")

    assert [change["file"].partition("site-packages/")[2] for change in outcome.changes] == [
        "one/libfoo.so"
    ]
    assert not untrue_records(venv.site_packages)
    uninstall(venv, "one")
    assert not (venv.site_packages / "one").exists()
    assert values(venv, "two") == "42"


def test_files_that_uv_hard_linked_are_no_duplicates_and_part_when_one_is_edited(tmp_path):
    shared = foo(tmp_path, "both", 42)
    core = extension(tmp_path / "core.so", USES_FOO, shared, rpath="$ORIGIN:build")
    one = {"one/core.so": core, "one/libfoo.so.1": shared, "one/libfoo.so": shared}
    two = {"two/core.so": core, "two/libfoo.so.1": shared}
    projects = wheels.pack(tmp_path, one, name="one"), wheels.pack(tmp_path, two, name="two")
    venv = wheels.Environment(tmp_path / "venv")
    venv.install("--link-mode=hardlink", *projects)
    site = venv.site_packages
    assert (site / "one/libfoo.so").samefile(site / "one/libfoo.so.1")
    assert (site / "one/core.so").samefile(site / "two/core.so")

    assert not check(venv.directory, expect=None).found("duplicate-library")

    in_place(venv.directory, "--package", "two")
    assert dynamic(site / "two/core.so")["rpath"] == "$ORIGIN"
    assert (site / "one/core.so").read_bytes() == core.read_bytes()
    assert not untrue_records(site)
    assert values(venv, "one") == values(venv, "two") == "42"


@pytest.mark.parametrize("part", ["", "demo"])
def test_a_new_link_is_listed_in_record_whichever_part_is_repaired(tmp_path, part):
    real = library(tmp_path / "libfoo.so.1.2", returns("foo", 42), soname="libfoo.so.1")
    venv = wheels.Environment(tmp_path / "venv", project_with(tmp_path, "demo", [real]))
    assert "cannot open" in values(venv, "demo")
    in_place(venv.site_packages / part)
    assert values(venv, "demo") == "42"
    assert not untrue_records(venv.site_packages)


def test_one_blocked_project_stops_all_and_package_narrows_the_run(tmp_path, tensor):
    wheel, shared = tensor
    gone = extension(tmp_path / "core.so", USES_FOO, foo(tmp_path, "gone", 1, "libgone.so"))
    broken = wheels.pack(tmp_path / "dist", {"broken/core.so": gone}, name="Broken_One")
    user = user_of(tmp_path, [shared], ["tensor"])
    venv = wheels.Environment(tmp_path / "venv", wheel, user, broken)
    top = venv.directory

    assert owners(in_place(top, expect=1), "error") == {"user", "Broken_One"}
    assert "cannot open" in values(venv, "user")
    assert in_place(top, "--package", "user").status == "repaired"
    assert values(venv, "user") == "42"
    both = check(top, "--package", "broken-one", "--package", "user", expect=1)
    assert owners(both, "error") == {"Broken_One"} and both.binaries_examined == 2
    assert "Did you mean user?" in check(top, "--package", "usr", expect=2).error

    (policy := tmp_path / "waiver.toml").write_text('[projects.broken-one]\nexclude = "libgone*"')
    check(top, "--policy", policy)
    policy.write_text('[projects.user]\nexclude = "libgone*"')
    check(top, "--policy", policy, expect=1)
    # Only one project needs it, and that is use enough.
    assert not check(top, "--exclude", "libgone*").found("unused-option")
    assert len(check(top, "--exclude", "libnone*", expect=1).found("unused-option")) == 1

    pages = [tmp_path / "report.md", tmp_path / "report.html"]
    text = run("check", top, *(f"--report={page}" for page in pages)).stdout
    assert "\n Broken_One\n  error [missing-library]\n" in text
    assert "#### `Broken_One`" in pages[0].read_text()
    assert "<h3><code>Broken_One</code></h3>" in pages[1].read_text()


def test_each_projects_record_is_honoured_for_that_project_alone(tmp_path):
    gone = foo(tmp_path, "gone", 1)
    excused = repair(user_of(tmp_path, [gone]), "--exclude", gone.name).output
    venv = wheels.Environment(tmp_path / "venv", excused)
    check(venv.directory, "--strict", env={"LD_LIBRARY_PATH": gone.parent})
    other = {"other/core.so": tmp_path / "build/user/core.so"}
    venv.install(wheels.pack(tmp_path / "dist", other, name="other"))
    assert owners(check(venv.directory, expect=1), "error") == {"other"}


def test_a_project_that_a_repair_counted_on_must_be_installed(tmp_path, tensor):
    wheel, shared = tensor
    result = repair(user_of(tmp_path, [shared], ["tensor"]), "--with", wheel).output
    venv = wheels.Environment(tmp_path / "venv", result)
    assert "cannot open" in values(venv, "user")
    assert check(venv.directory, expect=1).rules("error") == {"missing-library"}
    venv.install(wheel)
    check(venv.directory, "--strict")


@pytest.mark.parametrize("linking", ["by its search path", "already", "as its own symbol"])
def test_the_environments_python_is_the_host(tmp_path, linking):
    """The program stands in for a Python that was built with libraries of its own."""
    shared, venv = foo(tmp_path, "base/lib", 42), tmp_path / "venv"
    source = "#include <dlfcn.h>\nint main(int n, char **v) { return !dlopen(v[1], RTLD_NOW); }\n"
    python = tmp_path / "build/base/bin/python"
    if linking == "by its search path":
        executable(python, source, rpath="$ORIGIN/../lib")
    elif linking == "already":
        executable(python, source, shared, runpath="$ORIGIN/../lib")
    else:
        executable(python, source + returns("foo", 42), flags=["-rdynamic"])
    needs = [] if linking == "as its own symbol" else [shared]
    core = library(
        tmp_path / "core.so", USES_FOO + "void PyInit_core(void) {}", *needs, soname=None
    )
    site = wheels.unpack(
        wheels.pack(tmp_path, {"demo/core.so": core}), venv / "lib/python3.11/site-packages"
    )
    check(venv, expect=1)

    (venv / "bin").mkdir()
    (venv / "bin/python").symlink_to(python)
    assert HOST.run(venv / "bin/python", site / "demo/core.so").returncode == 0
    check(venv, "--strict")


def test_a_damaged_record_is_named(tmp_path, tensor):
    site = wheels.unpack(tensor[0], tmp_path / "site")
    (record := site / "tensor-1.0.dist-info/RECORD").write_bytes(b"\xff,,\n")
    error = check(site, expect=2).error
    assert str(record.parent) in error and "Install that project again" in error


def test_a_record_with_other_line_ends_and_outside_files_keeps_them(tmp_path):
    real = library(tmp_path / "libfoo.so.1.2", returns("foo", 42), soname="libfoo.so.1")
    site = wheels.unpack(project_with(tmp_path, "demo", [real]), tmp_path / "site")
    record = site / "demo-1.0.dist-info/RECORD"
    record.write_bytes(old := (record.read_bytes() + b"../../bin/demo,,\n").replace(b"\n", b"\r\n"))
    in_place(site)
    assert record.read_bytes().startswith(old + b"demo/libfoo.so.1,sha256=")


def test_an_import_that_comes_too_late_is_no_excuse(tmp_path, tensor):
    wheel, shared = tensor
    late = {"user/__init__.py": "from . import core\nimport tensor.core\n"}
    venv = wheels.Environment(
        tmp_path / "venv", wheel, user_of(tmp_path, [shared], ["tensor"], late)
    )
    assert "cannot open" in values(venv, "user")
    check(venv.directory, expect=1)
    check(venv.directory, "--ignore", "unreachable-library:user/core.so")


def test_a_requirement_for_another_system_does_not_count(tmp_path, tensor):
    wheel, shared = tensor
    user = user_of(tmp_path, [shared], ['tensor; sys_platform == "win32"'])
    in_place(wheels.Environment(tmp_path / "venv", wheel, user).directory, expect=1)


@pytest.mark.parametrize("has_records", [True, False])
def test_no_link_joins_two_projects_of_a_namespace_or_with_no_record(tmp_path, has_records):
    shared, site = foo(tmp_path, "both", 42), tmp_path / "lib/site-packages"
    for name in ("one", "two"):
        member = f"space/{name}/libfoo.so.1" if has_records else f"{name}/libfoo.so.1"
        wheels.unpack(wheels.pack(tmp_path, {member: shared}, name=name), site)
        if not has_records:
            (site / f"{name}-1.0.dist-info/RECORD").unlink()
    assert in_place(site / "space" if has_records else site, "--link-duplicates").status == "ok"


@pytest.mark.parametrize(
    ("lacking", "requires", "expect"),
    [("libgone.so.1", [], 0), ("libgone-0123abcd.so.1", [], 1), ("libgone.so.1", ["absent"], 1)],
)
def test_only_what_its_publisher_left_out_makes_a_part_optional(
    tmp_path, lacking, requires, expect
):
    plugin = library(
        tmp_path / "plugin.so", USES_FOO, foo(tmp_path, "gone", 1, lacking), soname=None
    )
    files = {"demo/plugins/plugin.so": plugin}
    wheel = project_with(
        tmp_path, "demo", [foo(tmp_path, "demo", 42)], requires=requires, files=files
    )
    outcome = check(wheels.unpack(wheel, tmp_path / "site"), expect=expect)
    assert lacking in outcome.says("missing-library", "error" if expect else "warning")
