"""Wheels built on a site, which must load there with an empty environment."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import COMMAND, check, refused, repair, report, run
from tests.support.linux import dynamic, library, opens, returns

LOCAL = ("--policy", "local")
USES_FOO = returns("value", "foo()", "foo")


@pytest.fixture
def module(project):
    """libfoo in a module whose directory, as sites like it, is a symlink."""
    library(project.root / "store/foo-1.2/lib/libfoo.so.1", returns("foo", 42))
    (project.root / "modules").mkdir()
    (project.root / "modules/foo").symlink_to("../store/foo-1.2")
    return project.root / "modules/foo"


def built_against(project, *libraries, source=USES_FOO, **options):
    return project.wheel({"demo/core.so": project.module(source, *libraries, **options)})


def rpath(project, wheel, name="demo/core.so"):
    return dynamic(project.unpack(wheel) / name)["rpath"]


@pytest.mark.parametrize("variable", ["LD_LIBRARY_PATH", "EBROOTFOO", "CONDA_PREFIX"])
def test_directories_that_provide_something_are_written_as_the_site_spells_them(
    project, module, variable
):
    idle = library(project.root / "idle/lib/libidle.so", returns("idle", 0)).parent
    wheel = built_against(project, module / "lib/libfoo.so.1")
    env = {
        "EBROOTIDLE": idle.parent,
        variable: f"{idle}:{module}/lib" if "LD" in variable else module,
    }
    assert "cannot open" in project.value(wheel)

    result = repair(wheel, *LOCAL, env=env).output

    assert result.name == wheel.name
    assert rpath(project, result) == f"{module}/lib"
    assert project.value(result) == "42"
    assert check(result).policy == "local"


def test_a_wheel_built_with_a_real_lmod_module_works_after_module_purge(project, module):
    (project.root / "modulefiles/foo").mkdir(parents=True)
    (project.root / "modulefiles/foo/1.2.lua").write_text(
        f'prepend_path("LIBRARY_PATH", "{module}/lib")\n'
        f'prepend_path("LD_LIBRARY_PATH", "{module}/lib")\nsetenv("EBROOTFOO", "{module}")\n'
    )

    def shell(script):
        start = f"source /usr/share/lmod/lmod/init/bash; module use {project.root}/modulefiles"
        env = {"PATH": os.defpath, "HOME": str(project.root)}
        return subprocess.run(
            ["bash", "-c", f"{start}; module load foo; {script}"],
            capture_output=True,
            text=True,
            env=env,
        )

    wheel = built_against(project, module / "lib/libfoo.so.1")
    use = "{} -c 'import demo.core as c; print(c.value())'"
    before = use.format(project.install(wheel).python)
    assert shell(before).stdout == "42\n"
    assert "cannot open shared object file" in shell(f"module purge; {before}").stderr

    assert shell(shlex.join([*COMMAND, "repair", *LOCAL, str(wheel)])).returncode == 0
    after = use.format(project.install(Path("wheelhouse", wheel.name).absolute()).python)
    assert shell(f"module purge; {after}").stdout == "42\n"


def libstdcxx(directory, version):
    versions = f"GLIBCXX_3.4 {{ }}; {version} {{ global: foo; }};"
    return library(directory / "libstdc++.so.6", returns("foo", 42), versions=versions)


def test_the_modules_libstdcxx_wins_for_every_binary_where_the_systems_is_too_old(project):
    newer = libstdcxx(project.root / "gcc-99/lib64", "GLIBCXX_3.4.99")
    files = {
        "demo/a.so": project.module(returns("value", 1), "-lstdc++", name="a"),
        "demo/b.so": project.module(USES_FOO, newer, name="b"),
    }
    wheel = project.wheel(files)
    assert "GLIBCXX_3.4.99" in project.value(wheel, modules="a, b")
    assert "GLIBCXX_3.4.99" in refused(wheel, *LOCAL).says("symbol-version")
    result = repair(wheel, *LOCAL, env={"EBROOTGCCCORE": newer.parents[1]}).output
    assert project.value(result, modules="a, b") == "1 42"


def test_the_systems_libstdcxx_stays_where_it_will_do(project, module):
    other = libstdcxx(project.root / "conda/lib", "GLIBCXX_3.4.99")
    wheel = built_against(project, module / "lib/libfoo.so.1", "-lstdc++")
    result = repair(wheel, *LOCAL, env={"CONDA_PREFIX": other.parents[1], "EBROOTFOO": module})
    assert rpath(project, result.output) == f"{module}/lib"


def test_a_modules_library_wins_over_the_systems_of_the_same_name(project):
    mine = library(project.root / "yaml/lib/libyaml-0.so.2", returns("yaml_get_version_string", 42))
    source = returns("value", "yaml_get_version_string()", "yaml_get_version_string")
    wheel = built_against(project, mine, source=source)
    assert project.value(wheel) != "42"
    assert project.value(repair(wheel, *LOCAL, env={"LD_LIBRARY_PATH": mine.parent}).output) == "42"


def test_driver_stubs_are_never_written(project, module):
    stub = library(module / "lib/stubs/libcuda.so.1", returns("cuInit", 34))
    wheel = built_against(project, module / "lib/libfoo.so.1", stub, rpath=stub.parent)
    result = repair(wheel, *LOCAL, env={"LD_LIBRARY_PATH": f"{stub.parent}:{module}/lib"}).output
    assert rpath(project, result) == f"{module}/lib"

    stub.rename(module / "lib/libcuda.so.1")
    assert "link-time stub" in refused(wheel, *LOCAL, env={"EBROOTFOO": module}).says(
        "driver-library"
    )


def cure_in(outcome):
    (remedy,) = {f["remedy"] for f in outcome.findings if "--in-place" in f["remedy"]}
    return shlex.split(remedy.partition("run: wheelfix ")[2])


@pytest.mark.parametrize("inherits", [True, False])
def test_a_site_library_that_cannot_find_its_own_is_named_with_the_cure(project, inherits):
    bar = library(project.root / "bar lib/libbar.so", returns("bar", 42))
    paths = {} if inherits else {"runpath": "$ORIGIN"}
    foo = library(project.root / "foo/libfoo.so", returns("foo", "bar()", "bar"), bar, **paths)
    wheel, places = built_against(project, foo), [*LOCAL, "-l", foo.parent, "-l", bar.parent]

    outcome = (repair if inherits else refused)(wheel, *places)
    assert f"{foo} needs libbar.so" in outcome.says("unreachable-library")
    if inherits:
        assert project.value(outcome.output) == "42"

    assert run(*cure_in(outcome)).returncode == 0
    result = repair(wheel, *places)
    assert not result.found("unreachable-library")
    assert project.value(result.output) == "42"


def test_the_cudnn_trap_in_a_module_is_named_with_the_cure(project):
    lib = project.root / "cudnn/lib"
    ops = library(lib / "libfront_ops.so.9", returns("ops", 42))
    library(lib / "libfront_adv.so.9", returns("adv", "ops()", "ops"), ops)
    wheel = built_against(
        project, library(lib / "libfront.so.9", opens("foo", "libfront_adv.so.9", "adv"))
    )
    assert run(*cure_in(refused(wheel, *LOCAL, "-l", lib))).returncode == 0
    assert project.value(repair(wheel, *LOCAL, "-l", lib).output) == "42"


def test_a_portable_tag_is_untrue_once_the_wheel_uses_the_site(project, module):
    core = project.module(USES_FOO, module / "lib/libfoo.so.1")
    wheel = project.wheel({"demo/core.so": core}, platform="manylinux_2_17_x86_64")
    assert repair(wheel, *LOCAL, "-l", module / "lib").output.name.endswith("-linux_x86_64.whl")


def test_a_site_directory_may_hold_a_library_that_the_system_has_too(project):
    """As a conda prefix does."""
    libz = library(project.libs / "libz.so.1", returns("z", 0))
    inner = library(project.build / "libinner.so", returns("inner", 1), libz)
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    core = project.user_of(foo, inner, rpath="$ORIGIN")
    wheel = project.wheel({"demo/core.so": core, "demo/libinner.so": inner})
    result = repair(wheel, "--policy", "local", env={"CONDA_PREFIX": project.build}).output
    assert project.value(result) == "42"


@pytest.mark.parametrize("spelling", ["stubs/lib64", "lib64/stubs/.", "link"])
def test_a_stub_directory_is_known_however_it_is_spelled(project, module, spelling):
    home = project.root / "cuda"
    library(home / spelling.replace("link", "stubs") / "libfoo.so.1", returns("foo", -1))
    (home / "link").symlink_to("stubs")
    wheel = built_against(project, module / "lib/libfoo.so.1")
    result = repair(wheel, *LOCAL, env={"LD_LIBRARY_PATH": f"{home}/{spelling}:{module}/lib"})
    assert project.value(result.output) == "42"


@pytest.mark.parametrize(
    ("kind", "variable", "value"),
    [
        ("rpath", None, "42"),
        ("runpath", "LD_LIBRARY_PATH", "42"),
        ("rpath", "LD_LIBRARY_PATH", "1"),
        ("runpath", "CONDA_PREFIX", "1"),
    ],
)
def test_the_builds_own_directory_gives_way_as_it_does_at_run_time_or_to_lib_path(
    project, module, kind, variable, value
):
    built = library(project.libs / "libfoo.so.1", returns("foo", 1))
    wheel = built_against(project, built, **{kind: project.libs})
    env = {variable: module / "lib" if "LD" in variable else module} if variable else {}
    outcome = report("repair", wheel, *LOCAL, *["-l", module / "lib"] * (not env), env=env)
    assert project.value(outcome.output) == value


def test_a_modules_library_wins_for_the_sites_libraries_too(project):
    name = "yaml_get_version_string"
    yaml = library(project.root / "yaml/lib/libyaml-0.so.2", returns(name, 42))
    foo = library(project.root / "foo/lib/libfoo.so", returns("foo", f"{name}()", name), yaml)
    env = {"LD_LIBRARY_PATH": f"{foo.parent}:{yaml.parent}"}
    assert project.value(repair(built_against(project, foo), *LOCAL, env=env).output) == "42"


def test_a_library_of_which_python_may_load_an_older_one_is_a_warning(project):
    versions = "ZLIB_9.9 { global: foo; };"
    newer = library(project.libs / "libz.so.1", returns("foo", 42), versions=versions)
    outcome = repair(built_against(project, newer), *LOCAL, "-l", project.libs)
    installed = project.install(outcome.output)
    assert "ZLIB_9.9" in installed.run("import zlib, demo.core").stderr
    assert "fails if Python has loaded" in outcome.says("soname-clash", "warning")


def test_an_overriding_directory_never_displaces_the_packages_own_library(project, module):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 1))
    own = library(project.build / "libown.so", returns("own", 0))
    library(module / "lib/libown.so", returns("own", 900))
    core = project.user_of(foo, own, rpath=f"{project.libs}:$ORIGIN")
    wheel = project.wheel({"demo/core.so": core, "demo/libown.so": own})
    outcome = refused(wheel, *LOCAL, "-l", module / "lib")
    assert "instead of demo/libown.so" in outcome.says("soname-clash")


def test_overriding_directories_keep_their_order(project):
    built = [library(project.libs / f"lib{name}.so", returns(name, 0)) for name in "ba"]
    for place, name, value in (("A", "a", 40), ("B", "a", 900), ("B", "b", 2)):
        library(project.root / place / f"lib{name}.so", returns(name, value))
    source = returns("value", "a() + b()", "a", "b")
    wheel = built_against(project, *built, source=source, runpath=project.libs)
    env = {"LD_LIBRARY_PATH": f"{project.root}/A:{project.root}/B"}
    assert project.value(repair(wheel, *LOCAL, env=env).output) == "42"


def test_an_unfit_library_overrides_nothing_and_nor_does_the_environment_in_a_directory(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    unfit = library(project.root / "old/libfoo.so.1", returns("older", 0)).parent
    wheel = built_against(project, foo, runpath=project.libs)
    assert project.value(repair(wheel, *LOCAL, "-l", unfit).output) == "42"
    other = library(project.root / "other/libfoo.so.1", returns("foo", 0)).parent
    check(project.build / "core.so", "--strict", env={"LD_LIBRARY_PATH": other})


@pytest.mark.parametrize("detour", ["gone", "symlink"])
def test_a_search_path_that_only_looks_like_the_added_one_does_not_count(project, detour):
    """The system has a libbz2 too, and the loader does not read detour/../lib as lib."""
    bz2 = library(project.libs / "libbz2.so.1.0", returns("foo", 42))
    (project.root / "elsewhere/deeper").mkdir(parents=True)
    (project.build / "symlink").symlink_to(project.root / "elsewhere/deeper")
    core = project.user_of(bz2, rpath=f"{project.build}/{detour}/../lib")
    wheel = project.wheel({"demo/core.so": core})
    assert "undefined symbol: foo" in project.value(wheel)

    keep = "--no-sanitize-rpaths"
    outcome = repair(wheel, "--policy", "local", "--add-rpath", project.libs, keep, again=[keep])
    assert project.value(outcome.output) == "42"


@pytest.mark.parametrize("way", ["--lib-path", "--add-rpath", "the library's own search path"])
def test_a_symbol_that_leaves_with_a_bundled_library_comes_from_the_sites_runtime(project, way):
    """A newer compiler's static part of libstdc++ was in it, so the import has no version."""
    source = returns("bar", 2) + returns("foo", 0)
    bundled = library(project.libs / "libbar-12345678.so.1", source)
    uses_both = returns("value", "foo() + bar()", "foo", "bar")
    core = project.module(uses_both, bundled, "-lstdc++", rpath="$ORIGIN/../demo.libs")
    files = {"demo/core.so": core, f"demo.libs/{bundled.name}": bundled}
    wheel = project.wheel(files, platform="manylinux_2_34_x86_64")
    stack = project.root / "stack"
    runtime = libstdcxx(stack if way.startswith("--") else project.root / "gcc", "GLIBCXX_3.4.99")
    library(stack / "libbar.so.1", returns("bar", 1), runtime, rpath=runtime.parent)

    place = [way if way.startswith("--") else "--lib-path", stack]
    result = repair(wheel, "--use-system", "libbar.*", *place, command="unmanylinuxize").output

    assert project.value(result) == "43"
