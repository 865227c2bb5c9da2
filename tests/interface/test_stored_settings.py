"""A stored policy and a stored [tool.wheelfix] open whole, and still take effect."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

import wheelfix
from tests.interface.samples import (
    STORED,
    dynamic_section,
    library,
    module,
    only,
    routes,
    severities,
    wheel_needing_foo,
)
from tests.support import wheels
from tests.support.cli import run, tool
from wheelfix.settings.policy import Settings

HOME = STORED / "policy"
POLICY = str(HOME / "site.toml")


def check(wheel, **options):
    return only(wheelfix.check(wheel, policy=POLICY, **options))


def repair(wheel, **options):
    return only(wheelfix.repair(wheel, policy=POLICY, **options))


def test_the_lists_of_libraries_add_to_those_that_they_extend(project):
    names = ["libsystem.so", "libbase.so", "libdriver.so", "libcuda.so"]
    core = module(project, *(library(project.libs / name) for name in names))
    assert routes(check(project.wheel({"demo/core.so": core}))) == {
        "libsystem.so": "system",
        "libbase.so": "system",
        "libdriver.so": "driver",
        "libcuda.so": "driver",
    }


def test_a_desktop_library_is_not_shipped_for_dlopen(project):
    desktop = library(project.libs / "libdesktop.so")
    source = (
        'void *dlopen(const char *, int); void *play(void) { return dlopen("libdesktop.so", 2); }'
    )
    player = library(
        project.libs / "libplayer.so", source=source, flags=["-Wl,--no-as-needed", "-ldl", "-lc"]
    )
    wheel = project.wheel({"demo/core.so": module(project, player, desktop)})
    usual = only(wheelfix.repair(wheel, lib_path=project.libs, wheel_dir="usual"))
    assert "demo.libs/libdesktop.so" in wheels.names(usual.output)
    stored = repair(wheel, lib_path=project.libs)
    assert "demo.libs/libdesktop.so" not in wheels.names(stored.output)


def test_the_rules_have_their_weights(project):
    missing = library(project.libs / "libmissing.so")
    inside = library(project.libs / "libinside.so", flags=["-Wl,-z,execstack"])
    core = module(project, missing, inside, rpath="relative")
    wheel = project.wheel({"demo/core.so": core, "demo/lib/libinside.so": inside})
    usual, stored = only(wheelfix.check(wheel)), check(wheel)
    for rule, weight in {
        "executable-stack": {"error"},
        "missing-library": {"warning"},
        "unreachable-library": {"note"},
        "unsafe-search-path": set(),
        "platform-tag": set(),
    }.items():
        assert severities(usual, rule) != weight, rule
        assert severities(stored, rule) == weight, rule


def test_the_page_size(project):
    files = {"demo/core.so": module(project, flags=["-Wl,-z,max-page-size=4096"])}
    assert not severities(check(project.wheel(files)), "page-alignment")
    assert severities(check(project.wheel(files, name="large_pages")), "page-alignment")


@pytest.mark.parametrize("name", ["few_members", "small_members", "small_total", "small_metadata"])
def test_the_limits(project, name):
    wheel = project.wheel({"demo/data": "x" * 2000}, name=name)
    (refused,) = wheelfix.check(wheel, policy=POLICY).packages
    assert refused.status == "error"
    assert "limit" in refused.error.removeprefix(str(wheel))


def test_a_portable_project_gets_copies(project):
    package = repair(wheel_needing_foo(project, name="portable"), lib_path=project.libs)
    assert dynamic_section(package.output)["runpath"] == "$ORIGIN/../portable.libs"
    assert package.output_tags[0].startswith("manylinux")


def test_a_site_project_reaches_libraries_where_they_are(project):
    package = repair(wheel_needing_foo(project, name="site_tool"), lib_path=project.libs)
    assert dynamic_section(package.output)["rpath"] == str(project.libs)
    assert package.output_tags == ("linux_x86_64",)


def test_a_project_that_declares_its_libraries_gets_no_copies(project):
    package = repair(wheel_needing_foo(project, name="declared"), lib_path=project.libs)
    assert routes(package) == {"libfoo.so": "unverified"}
    assert not {"copy", "tag"} & {change.kind for change in package.changes}


def test_a_policy_for_macos_tags_refuses_a_linux_wheel(project):
    files = {"demo/core.so": module(project)}
    (refused,) = wheelfix.check(project.wheel(files, name="apple"), policy=POLICY).packages
    assert "macos" in refused.error.partition(".whl")[2]


def test_every_option_of_a_policy_is_read():
    expected = {
        "lib_path": (f"{HOME}/lib",),
        "ldpaths": "/a:/b",
        "sysroot": f"{HOME}/sysroot",
        "exclude": ("libexcluded.*",),
        "include": ("libplugin.so",),
        "with_wheels": (f"{HOME}/other.whl",),
        "add_rpath": ("$ORIGIN/lib",),
        "add_needed": ("libneeded.so",),
        "prefix": f"{HOME}/prefix",
        "package": ("demo",),
        "plat": "manylinux_2_28_x86_64",
        "only_plat": True,
        "update_tags": False,
        "ignore": ("static-tls", "soname-clash:*.so"),
        "strict": True,
        "disable_isa_ext_check": True,
        "allow_pure_python_wheel": True,
        "ignore_missing_dependencies": True,
        "sanitize_rpaths": False,
        "wheel_dir": f"{HOME}/out",
        "in_place": True,
        "dry_run": True,
        "lib_sdir": ".vendored",
        "clear_execstack": True,
        "link_duplicates": True,
        "strip": True,
        "interpreter": "/site/ld.so",
        "zip_compression_level": 9,
        "patchelf": f"{HOME}/bin/patchelf",
        "patcher": "lief-patchelf",
        "require_archs": "universal2",
        "require_target_macos_version": "11.0",
        "executable_path": f"{HOME}/bin",
        "dylibs_only": True,
        "check_archs": True,
        "local_version": "site.1",
        "use_system": ("libz*",),
        "drop_requirement": ("nvidia-*",),
        "add_requirement": ("numpy>=2",),
        "python": ("3.11",),
        "find_links": (f"{HOME}/links",),
        "jobs": 3,
    }
    options = Settings({"policy": POLICY}).options("every-option")
    assert {name: getattr(options, name) for name in expected} == expected


def test_the_other_spellings_of_options_are_read():
    options = Settings({"policy": POLICY}).options("other-spellings")
    assert options.with_wheels == (f"{HOME}/other.whl",)
    assert options.wheel_dir == f"{HOME}/out"
    assert (options.update_tags, options.sanitize_rpaths) == (False, False)


@pytest.fixture
def configured_wheel(project):
    """A wheel in a project that has the stored [tool.wheelfix], and the files that it names."""
    shutil.copy(STORED / "tool-wheelfix.toml", "pyproject.toml")
    shutil.copytree(HOME, "policy")
    Path("sysroot").mkdir()
    Path("bin").mkdir()
    shutil.copy(tool("patchelf"), "bin/patchelf")
    other = library(project.build / "libother.so")
    wheels.pack("other", {"other/libother.so": other}, name="other", python="py3-none")
    library(project.libs / "libplugin.so")
    library(project.libs / "libneeded.so")
    links = [other, *(library(project.libs / name) for name in ("libfoo.so", "libexcluded.so"))]
    source = "int needed(void); int value(void) { return needed(); }"
    files = {
        "demo/core.so": module(project, *links, source=source, flags=["-Wl,-z,execstack"]),
        "demo/libcuda.so.1": library(project.build / "libcuda.so.1"),
    }
    return project.wheel(files, name="portable", requires=["other", "nvidia-cublas"])


def test_pyproject_directs_a_repair_from_a_folder_below(project, configured_wheel):
    result = run("repair", configured_wheel, cwd=project.build)

    (package,) = json.loads(result.stdout)["packages"]
    assert package["status"] == "repaired", package
    assert package["policy"] == "site"
    assert package["output_tags"] == ["manylinux_2_28_x86_64"]
    assert package["patchelf"]["path"] == str(project.root / "bin/patchelf")
    assert {"strip", "executable-stack"} <= {change["kind"] for change in package["changes"]}
    assert "driver-library" not in {finding["rule"] for finding in package["findings"]}
    assert {path.suffix for path in Path().glob("report.*")} == {".json", ".html", ".md"}
    (output,) = Path("out").glob("*.whl")
    assert "portable.vendored/libplugin.so" in wheels.names(output)
    core = dynamic_section(output)
    assert {"libexcluded.so", "libother.so"} < set(core["needed"])
    assert any(name.startswith("libneeded-") for name in core["needed"])
    assert {"$ORIGIN/../other", "$ORIGIN/added"} < set(core["runpath"].split(":"))
    with zipfile.ZipFile(output) as archive:
        entry = archive.getinfo("demo/core.so")
    assert entry.compress_size >= entry.file_size


def test_pyproject_directs_a_site_rebuild(configured_wheel):
    result = run("unmanylinuxize", configured_wheel, "--policy", "local")

    assert result.returncode == 0, result.stdout + result.stderr
    (output,) = Path("out").glob("portable-1.0+site.1-*.whl")
    metadata = wheels.read(output, "/METADATA").decode()
    assert "Requires-Dist: numpy>=2" in metadata
    assert "nvidia-cublas" not in metadata
