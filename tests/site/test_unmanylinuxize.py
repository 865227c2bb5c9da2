"""Portable wheels, turned into this site's."""

import os
import shlex
import sys
from email import message_from_bytes
from pathlib import Path

import pytest

from tests.support import wheels
from tests.support.cli import COMMAND, environment, refused, repair, report, sh
from tests.support.linux import MUSL, OPENS_A_COMPUTED_NAME, dynamic, library, returns

SITE = {"command": "unmanylinuxize"}
MAPS = "import demo.core as c; print(c.value(), open('/proc/self/maps').read())"


@pytest.fixture
def portable(project):
    """A manylinux wheel that bundles libfoo, and the libbar that only libfoo needs."""
    requires = ["numpy>=1", "nvidia-cublas-cu12==12.1; sys_platform == 'linux'", "NVIDIA_cudnn"]
    wheel = project.simple(requires=requires)
    result = repair(wheel, "-l", project.libs).output
    project.delete_build()
    return result.rename(project.root / result.name)


def site_foo(project, source=returns("foo", 99)):  # noqa: B008
    real = library(project.root / "site/libfoo.so.1.7", source, soname="libfoo.so.1")
    real.with_name("libfoo.so.1").symlink_to(real.name)
    return real.parent


def test_the_name_version_tag_and_requirements_stay_consistent(project, portable):
    edits = [
        "--drop-requirement",
        "nvidia-*",
        "--add-requirement",
        "NumPy>=2",
        "--add-requirement",
        "mpi4py",
    ]
    result = repair(portable, "--local-version", "Site-1", *edits, **SITE).output

    assert result.name == f"demo-1.0+site.1-{wheels.PYTHON}-{wheels.PYTHON}-linux_x86_64.whl"
    assert "demo-1.0+site.1.dist-info/RECORD" in wheels.names(result)
    metadata = message_from_bytes(wheels.read(result, "/METADATA"))
    assert metadata.get_all("Version") == ["1.0+site.1"]
    assert metadata.get_all("Requires-Dist") == ["NumPy>=2", "mpi4py"]
    assert metadata.get_payload() == "Version: a line of the description\n"
    assert b"manylinux" not in wheels.read(result, "/WHEEL")
    assert project.value(result, installer="pip") == "42"
    again = report("unmanylinuxize", result, "--local-version", "site.1", *edits, expect=0)
    assert again.output.read_bytes() == result.read_bytes()


def test_a_local_version_is_extended_and_the_data_directory_follows(project):
    files = {
        "demo/core.so": project.module(returns("value", 42)),
        "demo-1.0+cpu.data/scripts/hi": "#!python\nprint('hi')",
    }
    result = repair(
        project.wheel(files, version="1.0+cpu", platform="manylinux_2_17_x86_64"), **SITE
    ).output
    assert "demo-1.0+cpu.local.data/scripts/hi" in wheels.names(result)
    assert sh(project.install(result, installer="pip").directory / "bin/hi") == "hi\n"


def test_pip_prefers_the_result(project, portable):
    result = repair(portable, **SITE).output
    installed = project.install()
    installed.install(
        "--find-links", portable.parent, "--find-links", result.parent, "demo", installer="pip"
    )
    assert (
        installed.prints("import importlib.metadata as m; print(m.version('demo'))") == "1.0+local"
    )


def test_a_requirement_is_fetched_with_pip(project, portable):
    options = ["--find-links", portable.parent, "--python", f"3.{sys.version_info.minor}"]
    offline = {"PIP_NO_INDEX": "1"}
    outcome = report("unmanylinuxize", "demo==1.0", *options, env=offline, expect=0)
    assert outcome.input == "demo==1.0"
    assert os.listdir("wheelhouse").count(outcome.output.name) == 1
    assert (
        "pip could not fetch"
        in report("unmanylinuxize", "demo==2", *options, env=offline, expect=2).error
    )


def test_use_system_swaps_a_library_and_drops_what_only_it_needed(project, portable):
    site = site_foo(project)
    result = repair(portable, "--use-system", "libfoo*", "-l", site, **SITE).output
    assert not any(".libs/" in name for name in wheels.names(result))
    assert "libfoo.so.1" in dynamic(project.unpack(result) / "demo/core.so")["needed"]
    value, maps = project.install(result).prints(MAPS).split(" ", 1)
    assert value == "100"
    assert f"{site}/libfoo.so.1.7" in maps


def test_an_inner_library_can_be_swapped_alone(project, portable):
    bar = library(project.root / "site/libbar.so.2", returns("bar", 0))
    result = repair(
        portable, "--use-system", "libbar.so.2", env={"LD_LIBRARY_PATH": bar.parent}, **SITE
    ).output
    assert project.value(result) == "2"


def test_a_site_library_that_lacks_a_symbol_is_refused_by_name(project, portable):
    site = site_foo(project, returns("older_foo", 1))
    outcome = refused(portable, "--use-system", "libfoo*", "-l", site, **SITE)
    assert f"demo/core.so uses foo, which {site}/libfoo.so.1" in outcome.says(
        "undefined-symbol", "error"
    )
    assert "the site has no libfoo.so.1" in repr(
        refused(portable, "--use-system", "libfoo*", **SITE)
    )


def test_a_site_library_that_lacks_a_symbol_version_is_refused(project):
    project.libs.mkdir(parents=True)
    (project.libs / "map").write_text("FOO_2 { global: foo; };")
    foo = library(
        project.libs / "libfoo.so.1",
        returns("foo", 1),
        flags=[f"-Wl,--version-script={project.libs}/map"],
    )
    wheel = project.wheel({"demo/core.so": project.module(returns("value", "foo()", "foo"), foo)})
    portable = repair(wheel, "-l", project.libs).output
    outcome = refused(portable, "--use-system", "libfoo*", "-l", site_foo(project), **SITE)
    assert "FOO_2" in outcome.says("symbol-version", "error")


def test_a_dry_run_lists_what_could_be_swapped(project, portable):
    outcome = report(
        "unmanylinuxize", portable, "--dry-run", "-l", site_foo(project), "-w", "new", expect=0
    )
    assert f"could be swapped for {project.root}/site/libfoo.so.1" in outcome.says(
        "bundled-library"
    )
    assert "the site has no libbar.so.2" in outcome.says("bundled-library")
    assert not Path("new").exists()


def test_one_policy_runs_a_wheelhouse_from_many_processes(project, portable):
    site_foo(project)
    core = project.module(returns("value", 1))
    for name in ("alpha", "beta", "gamma"):
        wheels.pack(
            project.root,
            {f"{name}/core.so": core},
            name=name,
            platform="manylinux_2_17_x86_64",
            requires=["nvidia-x"],
        )
    pure = wheels.pack(
        project.root, {"pure.py": ""}, name="pure", platform="any", python="py3-none"
    )
    Path("site.toml").write_text(
        'extends = "local"\nlocal-version = "hpc"\nlib-path = ["site"]\nwheel-dir = "out"\n'
        '[projects.Demo]\nuse-system = ["libfoo*"]\n'
        '[projects."*a"]\ndrop-requirement = ["nvidia-*"]\n'
    )
    # The line that docs/clusters.md gives.
    command = f"printf '%s\\0' *.whl | xargs -0 -P 4 -n 1 {shlex.join(COMMAND)}"
    command += " unmanylinuxize -q -j 1 --policy site.toml"
    sh("bash", "-c", command, env=environment())

    results = {path.name.partition("-")[0]: path for path in Path("out").absolute().iterdir()}
    assert sorted(results) == ["alpha", "beta", "demo", "gamma", "pure"]
    assert project.value(results["demo"]) == "100"
    assert b"nvidia" in wheels.read(results["demo"], "/METADATA")
    assert b"nvidia" not in wheels.read(results["alpha"], "/METADATA")
    assert "-1.0+hpc-" in results["beta"].name
    assert results["pure"].read_bytes() == pure.read_bytes()


def test_nothing_is_staged_in_tmpdir(project, portable):
    """Had anything been made there, even for a moment, its time of change would show it."""
    tiny = project.root / "tiny"
    tiny.mkdir()
    os.utime(tiny, (0, 0))
    repair(
        portable, "--use-system", "libfoo*", "-l", site_foo(project), env={"TMPDIR": tiny}, **SITE
    )
    assert tiny.stat().st_mtime == 0


def test_a_dropped_requirement_voids_its_record(project):
    lib, other = project.cublas()
    wheel = project.wheel({"demo/core.so": project.user_of(lib)}, requires=["nvidia-cublas-cu12"])
    portable = repair(wheel, "--with", other).output
    outcome = repair(portable, "--drop-requirement", "nvidia-*", "-l", project.libs, **SITE)
    assert project.value(outcome.output) == "42"


def test_on_site_a_recorded_exclusion_is_the_sites_to_provide(project):
    portable = repair(project.simple(), "--exclude", "libfoo*").output
    assert project.value(repair(portable, "-l", project.libs, **SITE).output) == "42"


def test_use_system_keeps_an_included_library(project):
    plug = library(project.libs / "libplug.so", returns("plug", 42))
    foo = library(project.libs / "libfoo.so.1", returns("foo", 0), plug)
    site = library(project.root / "site/libfoo.so.1", returns("foo", 0)).parent
    wheel = project.wheel({"demo/core.so": project.module(OPENS_A_COMPUTED_NAME, foo)})
    portable = repair(wheel, "-l", project.libs, "--include", "libplug.so").output
    assert project.value(portable) == "42"
    outcome = repair(portable, "--use-system", "libfoo*", "-l", site, **SITE)
    assert project.value(outcome.output) == "42"


def test_a_library_with_two_users_can_be_swapped(project):
    bar = library(project.libs / "libbar-12345678.so.2", returns("bar", 1))
    foo = library(
        project.libs / "libfoo-12345678.so.1", returns("foo", "bar()", "bar"), bar, rpath="$ORIGIN"
    )
    core = project.user_of(foo, bar, rpath="$ORIGIN/../demo.libs")
    files = {"demo/core.so": core} | {f"demo.libs/{lib.name}": lib for lib in (foo, bar)}
    site = library(project.root / "site/libbar.so.2", returns("bar", 42)).parent
    result = repair(
        project.wheel(files, platform="manylinux_2_34_x86_64"),
        "--use-system",
        "libbar*",
        "-l",
        site,
        **SITE,
    )
    assert project.value(result.output) == "42"


@pytest.mark.parametrize("variable", ["EBROOTCUDA", "LD_LIBRARY_PATH"])
def test_nvidia_requirements_are_dropped_where_cuda_is_a_module(project, variable):
    lib, _ = project.cublas()
    core = project.user_of(lib, rpath="$ORIGIN/../nvidia/cublas/lib")
    wheel = project.wheel(
        {"demo/core.so": core}, requires=["nvidia-cublas-cu12"], platform="manylinux_2_34_x86_64"
    )
    env = {variable: project.build if variable == "EBROOTCUDA" else project.libs}
    result = repair(wheel, "--drop-requirement", "nvidia-*", env=env, **SITE).output
    assert project.value(result) == "42"


def test_a_wheel_for_another_libc_is_not_passed_off_as_the_sites(project):
    core = project.module(returns("value", 1), toolchain=MUSL)
    wheel = project.wheel({"demo/core.so": core}, platform="musllinux_1_2_x86_64")
    assert "manylinux wheel" in refused(wheel, command="unmanylinuxize", expect=2).error


def test_a_directory_is_not_taken_for_a_project_to_fetch(project):
    (project.root / "ninja").mkdir()
    outcome = report("unmanylinuxize", "ninja", cwd=project.root, expect=2)
    assert "Name a folder of wheels" in outcome.error
