"""Plugins and data in the wheel, and the hook that leads a library to them."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import wheels
from tests.support.cli import check, dry_run, refused, repair, report
from tests.support.linux import dynamic, library, returns
from tests.support.resources import data_folder, plugin_host, reader, reading, wheel_using

RULE = "outside-resource"
LIBDIR = Path("/usr/lib/x86_64-linux-gnu")
KNOWN = """
[libraries.foo]
match = "libfoo.so*"
places = ["*/share/foo"]
variables = ["FOO_DATA", "FOO_OLD"]
needed = true
files = ["number", "*.txt"]
"""


@pytest.fixture
def known(project):
    (project.root / "policy.toml").write_text(KNOWN)
    return "--policy", project.root / "policy.toml"


def shipped(wheel, folder):
    return [name.partition(f".libs/{folder}/")[2] for name in wheels.names(wheel) if folder in name]


def value_without(project, wheel, hidden):
    """On this machine, with an empty folder in place of each that is hidden."""
    environment = project.install(wheel)
    covers = [word for path in hidden for word in ("--tmpfs", path)]
    code = "from demo import core; print(core.value())"
    command = ["bwrap", "--dev-bind", "/", "/", *covers, environment.python, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, env={"PATH": "/usr/bin"}).stdout


MAGIC = r"""
void *magic_open(int); int magic_load(void *, char *); char *magic_buffer(void *, char *, long);
int value(void) {
    void *m = magic_open(0);
    return !magic_load(m, 0) && *magic_buffer(m, "%PDF-1.4\n", 9) == 'P' ? 42 : -1;
}
"""
PROJ = """
void *proj_create_crs_to_crs(void *, char *, char *, void *);
int value(void) { return proj_create_crs_to_crs(0, "EPSG:4326", "EPSG:3857", 0) ? 42 : -1; }
"""
SASL = """
#include <string.h>
int sasl_client_init(void *); char **sasl_global_listmech(void);
int value(void) {
    sasl_client_init(0);
    for (char **m = sasl_global_listmech(); m && *m; m++) if (!strcmp(*m, "CRAM-MD5")) return 42;
    return -1;
}
"""


@pytest.mark.parametrize(
    ("source", "name", "hidden"),
    [(MAGIC, "libmagic.so.1", "/usr/lib/file"), (PROJ, "libproj.so.25", "/usr/share/proj")],
    ids=["magic", "proj"],
)
def test_real_data_goes_in_with_no_option(project, source, name, hidden):
    wheel = project.wheel({"demo/core.so": project.module(source, f"-l:{name}")})
    assert value_without(project, wheel, []) == "42\n"
    assert value_without(project, wheel, [hidden]) == "-1\n"
    assert "is useless without" in dry_run(wheel).says(RULE, "error")
    assert value_without(project, repair(wheel).output, [hidden]) == "42\n"


@pytest.mark.parametrize("part", ["", "libcrammd5.so"])
def test_real_plugins_are_named_and_then_shipped(project, part):
    plugins = LIBDIR / "sasl2"
    wheel = project.wheel({"demo/core.so": project.module(SASL, "-l:libsasl2.so.2")})
    first = repair(wheel)
    assert f"--ship {plugins} " in first.says(RULE, "warning")
    assert value_without(project, first.output, [plugins]) == "-1\n"

    result = repair(wheel, "--ship", plugins / part, again=["--ship", plugins / part]).output
    assert value_without(project, result, [plugins]) == "42\n"
    assert ("libplain.so" in shipped(result, "sasl_path")) == (not part)


def with_plugin(project, name="auth.so"):
    """The plugin links back to its host, and needs a library of its own."""
    plugins = project.build / "plugins"
    foo = plugin_host(project, plugins, name)
    two = library(project.root / "other/libtwo.so.2", returns("two", 2))
    source = "extern int state;" + returns("plug", "state + two()", "two")
    library(plugins / "auth.so.1.0", source, foo, two, soname=None, runpath=two.parent)
    (plugins / "auth.so").symlink_to("auth.so.1.0")
    return wheel_using(project, foo), ("--ship", f"FOO_PLUGINS={plugins}")


@pytest.mark.parametrize("name", ["auth.so", "auth.so.1.0"])
def test_a_plugin_gets_the_copy_of_its_host_and_its_own_needs(project, name):
    wheel, options = with_plugin(project, name)
    assert project.value(wheel) == "42"
    assert project.value(repair(wheel).output) == "-1"

    result = repair(wheel, *options, "--strict", again=options).output
    project.delete_build()
    (project.root / "other/libtwo.so.2").unlink()
    assert project.value(result) == "42"
    needed = dynamic(project.unpack(result) / "demo.libs/foo_plugins/auth.so")["needed"]
    assert [name[:7] for name in needed[:2]] == ["libfoo-", "libtwo-"]


def test_plugins_can_be_added_to_a_repaired_wheel(project):
    wheel, options = with_plugin(project)
    result = repair(repair(wheel).output, *options).output
    project.delete_build()
    assert project.value(result) == "42"
    assert sum("libfoo" in name for name in wheels.names(result)) == 1


def test_a_rebuilt_plugin_replaces_the_old_one(project):
    wheel, options = with_plugin(project)
    first = repair(wheel, *options, again=options).output
    library(project.build / "plugins/auth.so.1.0", returns("plug", 43), soname=None)
    assert project.value(first) == "42"
    assert project.value(repair(first, *options, again=options).output) == "43"


def test_a_plugin_counts_for_the_tag(project):
    plugins = project.build / "plugins"
    wheel = wheel_using(project, plugin_host(project, plugins, "auth.so"))
    source = "unsigned arc4random(void); int plug(void) { return arc4random(); }"
    library(plugins / "auth.so", source)
    outcome = refused(wheel, "--ship", f"FOO_PLUGINS={plugins}", "--plat", "manylinux_2_34_x86_64")
    assert "GLIBC_2.36" in outcome.says("symbol-version")


def test_a_policy_makes_a_library_known(project, folder, known):
    (folder / "notes.txt").write_text("kept")
    (folder / "grid.bin").write_text("more than is needed")
    result = repair(wheel_using(project, reader(project, folder)), *known, "--strict").output
    project.delete_build()
    assert shipped(result, "foo_data") == ["notes.txt", "number"]
    assert project.value(result) == "42"


def test_the_data_that_the_build_used_is_the_one_to_ship(project, folder, known):
    newer = data_folder(project.root / "newer/share/foo", 43)
    wheel = wheel_using(project, reader(project, folder))
    assert project.value(repair(wheel, *known, env={"FOO_DATA": newer}).output) == "43"


def test_a_wheel_with_its_own_data_gets_no_hook(project, folder, known):
    wheel = wheel_using(project, reader(project, folder), {"demo/data/number": "7"})
    outcome = repair(wheel, *known, "--strict")
    assert "has its own: demo/data/number" in outcome.says(RULE, "note")
    assert wheels.read(outcome.output, "demo/__init__.py") == b""


def test_needed_data_that_is_not_here(project, known):
    outcome = repair(wheel_using(project, reader(project, "/nowhere/share/foo")), *known)
    assert "--ship FOO_DATA=PATH" in outcome.says(RULE, "warning")


def test_exclude_keeps_out_a_folder_or_a_file(project, folder, known):
    (folder / "notes.txt").write_text("private")
    wheel = wheel_using(project, reader(project, folder))
    result = repair(wheel, *known, "--strict", "--exclude", "*/notes.txt").output
    assert shipped(result, "foo_data") == ["number"]
    result = repair(wheel, *known, "--strict", "--exclude", folder).output
    assert shipped(result, "foo_data") == []
    assert wheels.read(result, "demo/__init__.py") == b""


@pytest.mark.parametrize("variable", ["FOO_DATA", "FOO_OLD"])
def test_the_users_own_setting_wins(project, folder, known, variable):
    source = reading(folder, '(getenv("FOO_OLD") ? "FOO_OLD" : "FOO_DATA")')
    wheel = wheel_using(project, library(project.libs / "libfoo.so.1", source))
    environment = project.install(repair(wheel, *known).output)
    mine = data_folder(project.root / "mine", 7)
    code = f"import os; os.environ[{variable!r}] = {str(mine)!r}; from demo import core; "
    assert environment.prints(code + "print(core.value())") == "7"


def test_check_reads_the_hook_back(project, folder, ship):
    result = repair(wheel_using(project, reader(project, folder)), *ship).output
    assert not check(result).found(RULE)
    kept = [name for name in wheels.names(result) if "number" not in name and "-info/" not in name]
    files = {name: wheels.read(result, name) for name in kept}
    broken = project.wheel(files, platform=result.stem.rpartition("-")[2])
    assert "foo_data, which is not there" in check(broken, expect=1).says(RULE, "error")


def test_changed_data_replaces_the_old_under_the_same_hook(project, folder, ship):
    first = repair(wheel_using(project, reader(project, folder)), *ship).output
    (folder / "number").write_text("43")
    second = repair(first, *ship).output
    assert project.value(second) == "43"
    assert wheels.read(second, "__init__.py") == wheels.read(first, "__init__.py")


def test_the_hook_is_in_the_outermost_package_and_no_namespace_is_touched(project, folder, ship):
    core = project.user_of(reader(project, folder), rpath=project.libs)
    shared = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"
    files = {"space/old/__init__.py": shared, "space/old/a/b/core.so": core}
    files |= {
        "space/old/a/__init__.py": "",
        "space/old/a/b/__init__.py": "",
        "more/__init__.py": "",
    }
    files["space/old/a/__pycache__/__init__.cpython-311.pyc"] = "outdated"
    outcome = repair(wheels.pack(project.root / "dist", files), *ship, "--strict")
    project.delete_build()
    assert [c["file"] for c in outcome.changes if c["kind"] == "hook"] == [
        "space/old/a/__init__.py"
    ]
    assert not any(name.endswith(".pyc") for name in wheels.names(outcome.output))
    code = "from space.old.a.b import core; print(core.value())"
    assert project.install(outcome.output).prints(code) == "42"


def test_a_private_module_at_the_top_is_served_by_its_package(project, folder, ship):
    core = project.user_of(reader(project, folder), rpath=project.libs, name="_demo")
    files = {"_demo.so": core, "demo/__init__.py": "from _demo import value", "extra.py": ""}
    result = repair(project.wheel(files), *ship, "--strict").output
    project.delete_build()
    assert project.install(result).prints("import demo; print(demo.value())") == "42"
    assert wheels.read(result, "extra.py") == b""


def test_a_public_module_at_the_top_is_served_at_start_up(project, folder, ship):
    core = project.user_of(reader(project, folder), rpath=project.libs)
    outcome = repair(wheels.pack(project.root / "dist", {"core.so": core}), *ship, again=ship)
    project.delete_build()
    assert "a .pth file sets FOO_DATA" in outcome.says(RULE, "warning")
    assert project.install(outcome.output).prints("import core; print(core.value())") == "42"


def test_an_init_that_is_not_python(project, folder, ship):
    wheel = wheel_using(project, reader(project, folder), {"demo/__init__.py": '"""never closed'})
    assert "demo/__init__.py needs an import hook" in repr(refused(wheel, *ship))


def test_a_folder_that_holds_a_link_to_itself(project, folder, ship):
    (folder / "again").symlink_to(".")
    (folder / "dangling").symlink_to("nowhere")
    result = repair(wheel_using(project, reader(project, folder)), *ship).output
    assert shipped(result, "foo_data") == ["number"]


def test_a_path_in_pyproject_starts_there(project, folder):
    wheel = wheel_using(project, reader(project, folder))
    (project.root / "pyproject.toml").write_text(
        '[tool.wheelfix]\nship = "FOO_DATA=build/share/foo"'
    )
    outcome = report("repair", wheel, cwd=project.libs, expect=0)
    assert shipped(project.libs / outcome.output, "foo_data") == ["number"]


def test_bad_paths(project, folder):
    wheel = wheel_using(project, reader(project, folder))
    assert "nowhere does not exist" in refused(wheel, "--ship", "A=nowhere", expect=2).error
    assert f"--ship {folder}" in refused(wheel, "--include", folder).says("missing-library")
    unused = repair(wheel, "--ship", LIBDIR / "sasl2").says("unused-option")
    assert "has no library that reads" in unused


def test_a_moved_installation_and_a_child_process(project, folder, ship):
    result = repair(wheel_using(project, reader(project, folder)), *ship).output
    project.delete_build()
    site = project.unpack(result).rename(project.root / "moved")
    stale = {"FOO_DATA": "/a/parent's", "WHEELFIX_FOO_DATA": "/a/parent's", "PYTHONPATH": str(site)}
    command = [sys.executable, "-c", "from demo import core; print(core.value())"]
    assert subprocess.run(command, env=stale, capture_output=True).stdout == b"42\n"
