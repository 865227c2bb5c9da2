"""--test and --test-command on wheels: what the root holds, and what the report says."""

import socket
import sys

import pytest

from tests.support import wheels
from tests.support.cli import check, refused, repair, report, run
from tests.support.linux import OPENS_A_COMPUTED_NAME, executable, library, opens, returns
from tests.support.resources import data_folder, reader, wheel_using
from tests.support.trials import BACKWARDS, PORTABLE, WORKS, opener_of, with_constructor

RULE = "load-test"


def python(code):
    return "--test-command", f"python -c '{code}'"


def test_a_repair_is_tested_as_it_will_be_written(project):
    wheel = project.simple()
    before = check(wheel, "--test", "--lib-path", project.libs, expect=1)
    assert "libfoo.so.1: cannot open shared object file" in before.says(RULE, "error")
    outcome = repair(wheel, "--lib-path", project.libs, *WORKS, "--strict")
    assert outcome.tested
    assert "1 of 1 entry points loaded, and the command passed" in outcome.says(RULE, "note")
    assert not check(outcome.output).tested
    assert "ok and tested" in run("check", outcome.output, "--test").stdout


def test_a_computed_library_is_named_with_its_option(project):
    library(project.libs / "libplug.so", returns("plug", 42))
    wheel = project.wheel({"demo/core.so": project.module(OPENS_A_COMPUTED_NAME)})
    options = ["--lib-path", project.libs, *WORKS]
    outcome = refused(wheel, *options)
    assert outcome.tested
    assert "AssertionError" in outcome.says(RULE, "error")
    assert "Pass --include libplug.so to repair" in outcome.says(RULE, "error")
    repair(wheel, *options, "--include", "libplug.so")
    report("repair", wheel, *options, "--dry-run", expect=1)


def test_missed_data_is_named_with_its_option(project):
    folder = data_folder(project.build / "share")
    wheel = wheel_using(project, reader(project, folder))
    assert f"Pass --ship VARIABLE={folder} to repair" in refused(wheel, *WORKS).says(RULE, "error")
    repair(wheel, *WORKS, "--ship", f"FOO_DATA={folder}")


def test_a_file_that_no_string_names(project):
    file = data_folder(project.build / "share") / "number"
    source = (
        BACKWARDS % str(file)[::-1] + 'int value(void) { return fopen(name(), "r") ? 42 : -1; }'
    )
    message = refused(project.wheel({"demo/core.so": project.module(source)}), *WORKS).says(RULE)
    assert f"looked in vain for {file}, which this machine has" in message
    assert f"--ship VARIABLE={file.parent} " in message


@pytest.mark.parametrize("name", ["libssl.so.3", "libsqlite3.so.0", "libffi.so.8"])
def test_pythons_libraries_do_not_stand_in(project, name):
    wheel = project.wheel({"demo/core.so": opener_of(project, name)})
    assert project.value(wheel) == "42"
    code = "import ssl, sqlite3, ctypes; from demo import core; assert core.value() == 42"
    assert f"Pass --include {name} to" in refused(wheel, *python(code)).says(RULE, "error")
    repair(wheel, *python(code), "--include", name)


@pytest.mark.parametrize("interpreter", [sys.executable, "/usr/bin/python3"])
def test_pythons_own_packages_are_not_there(project, interpreter):
    wheel = project.wheel({}, platform="any", python="py3-none")
    options = ["--test-python", interpreter]
    check(wheel, *options, *python("import demo, json, ssl, subprocess"))
    outcome = check(wheel, *options, *python("import pip"), expect=1)
    assert "No module named 'pip'" in outcome.says(RULE, "error")


@pytest.mark.parametrize(
    ("body", "words"), [("abort();", "crashed with SIGABRT"), ("exit(0);", "ended with status 0")]
)
def test_a_constructor_runs_only_when_asked_and_only_inside(project, body, words):
    mark = project.root / "ran"
    wheel = with_constructor(project, f'fopen("{mark}", "w"); {body}')
    check(wheel)
    (project.root / "policy.toml").write_text("test = true")
    assert (
        run("show", wheel, "--policy", project.root / "policy.toml", "--json").stdout.count(RULE)
        == 0
    )
    assert words in check(wheel, "--policy", project.root / "policy.toml", expect=1).says(
        RULE, "error"
    )
    assert not mark.exists()


def test_a_hang_is_a_finding(project, monkeypatch):
    import wheelfix

    monkeypatch.setattr("wheelfix.loadtest.loading.TIME_LIMIT", 1)
    (package,) = wheelfix.check(with_constructor(project, "for (;;) pause();"), test=True).packages
    assert "was still running after 1 seconds" in package.findings[0].message


def test_there_is_no_network(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f'import socket; socket.create_connection(("127.0.0.1", {server.getsockname()[1]}))'
        outcome = check(project.wheel({}, platform="any"), *python(code), expect=1)
    assert "Connection refused" in outcome.says(RULE, "error")


def test_a_module_whose_package_prepares_the_way(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    prepare = "import ctypes, os; ctypes.CDLL(os.path.dirname(__file__) + '/libfoo.so.1', 256)"
    files = {"demo/core.so": project.user_of(), "demo/libfoo.so.1": foo}
    check(project.wheel(files, platform=PORTABLE), "--test", expect=1)
    check(project.wheel(files | {"demo/__init__.py": prepare}, platform=PORTABLE), "--test")


def test_a_program_is_loaded_and_not_run(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    tool = executable(project.build / "tool", returns("main", "foo()", "foo"), foo)
    wheel = project.wheel({"demo-1.0.data/scripts/tool": tool})
    assert "libfoo.so.1 => not found" in check(wheel, "--test", expect=1).says(RULE, "error")
    repair(wheel, "--lib-path", project.libs, "--test-command", "tool; test $? = 42")


def test_what_is_left_to_the_user_is_supplied_or_unverified(project):
    wheel = project.simple()
    repair(wheel, "--exclude", "libfoo*", "--lib-path", project.libs, *WORKS)
    repair(wheel, "--add-rpath", project.libs, *WORKS)
    assert (
        "for lack of libfoo.so.1"
        in refused(wheel, "--exclude", "libfoo*", "--test", expect=2).error
    )

    files = {"demo/core.so": project.build / "core.so"}
    files["demo/more.so"] = project.module(returns("value", 1), name="more")
    outcome = repair(project.wheel(files), "--exclude", "libfoo*", "--test")
    (unverified,) = (found for found in outcome.found(RULE) if found["unverified"])
    assert "without demo/core.so, for lack of libfoo.so.1" in unverified["message"]


def test_requirements_and_commands_are_installed(project):
    def pure(name, text, **options):
        script = {
            f"{name}-1.0.dist-info/entry_points.txt": f"[console_scripts]\n{name} = {name}:main"
        }
        return wheels.pack(project.root / "index", {f"{name}.py": text, **script}, name=name,
                           platform="any", python="py3-none", **options)  # fmt: skip

    pure("needed", "N = 40")
    pure("checker", "import app\ndef main(): assert app.N == 42", requires=["app"])
    pure("app", "N = 'the published release'")
    text = "import needed\nN = needed.N + 2\ndef main(): return N"
    requires = ["needed", "absent; extra == 'more'", "absent; python_version < '3'"]
    files = {
        "app/__init__.py": text,
        "app-1.0.dist-info/entry_points.txt": "[console_scripts]\napp = app:main",
    }
    wheel = wheels.pack(project.root / "dist", files, name="app", platform="any", requires=requires)
    env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": project.root / "index"}
    command = ["--test-command", "checker && { app; test $? = 42; }"]
    assert "checker: not found" in check(wheel, *command, env=env, expect=1).says(RULE)
    check(wheel, *command, "--test-requires", "checker", env=env)
    assert (
        "pip could not install" in check(wheel, "--test", env={"PIP_NO_INDEX": "1"}, expect=2).error
    )


def test_a_wheel_of_with_is_installed_too(project):
    cublas, other = project.cublas()
    wheel = project.wheel(
        {"demo/core.so": project.user_of(cublas)}, requires=["nvidia-cublas-cu12"]
    )
    repair(wheel, "--with", other, *WORKS, env={"PIP_NO_INDEX": "1"})


@pytest.mark.parametrize(
    ("tags", "options", "words"),
    [
        ({"python": "cp399-cp399"}, [], "found no Python for cp399-cp399 on x86_64"),
        ({}, ["--test-python", "/bin/sh"], "/bin/sh is no Python"),
        ({}, ["--test-python", "/nowhere"], "/nowhere is no program"),
        ({}, ["--test-root", "/nowhere"], "/nowhere is not a directory"),
        ({}, ["--test-root", "."], "needs glibc for x86_64"),
        ({"platform": "win_amd64"}, [], "cannot load a package for win_amd64"),
        ({"platform": "macosx_11_0_arm64"}, [], "cannot load a package for macOS"),
        ({"requires": ["x @ https://example.invalid/x.tar.gz"]}, [], "would have to be built"),
    ],
)
def test_a_test_that_cannot_be_run_is_no_pass(project, tags, options, words):
    files = {"demo/core.so": project.module(returns("value", 42))}
    wheel = project.wheel(files, **{"platform": PORTABLE} | tags)
    assert words in check(wheel, "--test", *options, expect=2).error


def test_an_opened_library_is_loaded_too(project):
    gone = library(project.libs / "libgone.so.1", returns("gone", 42))
    plugin = library(project.libs / "libplug.so", returns("plug", "gone()", "gone"), gone)
    core = project.module(opens("value", plugin.name, "plug"), rpath="$ORIGIN")
    wheel = project.wheel({"demo/core.so": core, "demo/libplug.so": plugin}, platform=PORTABLE)
    assert "libplug.so was tried" in check(wheel, "--test", "--strict", expect=1).says(
        RULE, "error"
    )
    accepted = check(wheel, "--test", "--ignore", "missing-library")
    assert "demo/libplug.so is opened only on demand" in accepted.says(RULE, "note")


def test_a_known_librarys_data_is_named_and_its_program_is_not(project):
    source = """void *proj_create_crs_to_crs(void *, char *, char *, void *);
    int value(void) { return proj_create_crs_to_crs(0, "EPSG:4326", "EPSG:3857", 0) ? 42 : -1; }"""
    core = project.module(source, "/usr/lib/x86_64-linux-gnu/libproj.so.25")
    program = project.root / "bin/proj"
    program.parent.mkdir()
    program.touch()
    command = "--test-command", f"{program}; {WORKS[1]}"
    outcome = refused(project.wheel({"demo/core.so": core}), *command, "-e", "/usr/share/proj")
    assert "Pass --ship PROJ_DATA=/usr/share/proj to repair" in outcome.says(RULE, "error")


def test_what_is_never_the_first_to_be_loaded_shows_nothing_alone(project):
    jvm = library(project.libs / "libjvm.so", returns("foo", 42))
    allocator = """
        static __thread char heap[9000] __attribute__((tls_model("initial-exec")));
        void *malloc(unsigned long size) { return heap; }"""
    files = {
        "demo/server/libjvm.so": jvm,
        "demo/libjava.so": library(project.libs / "libjava.so", returns("j", "foo()", "foo"), jvm),
        "demo/libheap.so": library(project.libs / "libheap.so", allocator),
    }
    outcome = check(project.wheel(files, platform="manylinux_2_28_x86_64"), "--test")
    untold = {f["file"] for f in outcome.found("load-test") if "shows nothing" in f["message"]}
    assert untold == {"demo/libjava.so", "demo/libheap.so"}


def test_a_script_from_the_environment_of_with_runs_on_the_tests_python(project):
    files = {"other-1.0.data/scripts/hello": "#!python\nimport demo"}
    other = wheels.pack(project.root, files, name="other", platform="any", python="py3-none")
    venv = wheels.Environment(project.root / "venv", other)
    wheel = project.wheel({"demo/core.so": project.module(returns("value", 1))}, requires=["other"])
    options = "--with", venv.directory, "--test-command", "hello"
    report("repair", wheel, *options, env={"PIP_NO_INDEX": "1"}, expect=0)
