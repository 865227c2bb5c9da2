"""Libraries that a Mach-O file opens by name."""

import os
from pathlib import Path

import pytest

from tests.support import macho, wheels
from tests.support.cli import check, refused, repair
from tests.support.dyld import loaded_by, require_loads
from tests.support.linux import returns
from tests.support.magma import installed, module, wheel_of

RULE = "dlopen-library"
OPS = "libfront_ops.1.dylib"
SPELLINGS = [OPS, f"@rpath/{OPS}", f"@loader_path/{OPS}"]


def opens(function, name):
    return f"""void *dlopen(const char *, int), *dlsym(void *, const char *);
    int {function}(void) {{
        void *library = dlopen("{name}", 2);
        return library ? ((int (*)(void)) dlsym(library, "ops"))() : -1;
    }}"""


def ops(project, name=OPS, **options):
    return macho.dylib(project.libs / name, returns("ops", 41), **options)


def front(project, name, **options):
    return macho.dylib(project.libs / "libfront.1.dylib", opens("front", name), **options)


def packed(project, library, others, **options):
    core = module(project, library, uses="front", **{"rpaths": ["@loader_path"]} | options)
    return wheel_of(project, core, **{library.name: library}, **others)


def opened_from(caller, name, arch="arm64"):
    """The file that dlopen finds, going by the search paths that otool prints."""
    rpaths = macho.describe(caller, arch).rpaths
    is_searched = not name.startswith("@loader_path")
    tries = [f"{r}/{name.removeprefix('@rpath/')}" for r in rpaths] if is_searched else [name]
    paths = (each.replace("@loader_path", str(Path(caller).parent)) for each in tries)
    return next((Path(path).resolve() for path in paths if os.path.isfile(path)), None)


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_sibling_of_a_copy_is_copied_with_what_it_needs(project, name):
    deep = macho.dylib(project.libs / "libdeep.dylib")
    ops(project, "libfront_ops.1.2.dylib", links=[deep])
    (project.libs / OPS).symlink_to("libfront_ops.1.2.dylib")
    wheel = wheel_of(project, module(project, front(project, name), uses="front"))
    core = installed(project, repair(wheel, "-l", project.libs).output)
    project.delete_build()
    found = opened_from(core.parent / ".dylibs/libfront.1.dylib", name)
    assert found == core.parent / ".dylibs" / OPS
    assert core.parent / ".dylibs/libdeep.dylib" in loaded_by(found)
    require_loads(core, 42)


def test_a_copy_that_is_linked_and_opened_keeps_the_opened_name(project):
    real = ops(project, "libhelp.1.2.dylib", install_name="@rpath/libhelp.1.dylib")
    (project.libs / "libhelp.1.dylib").symlink_to(real.name)
    source = opens("value", "libhelp.1.dylib") + returns("PyInit_core", 0)
    core = macho.bundle(project.build / "core.so", source, links=[real])
    core = installed(project, repair(wheel_of(project, core), "-l", project.libs).output)
    assert opened_from(core, "libhelp.1.dylib") in loaded_by(core)
    require_loads(core, 41)


def test_each_slice_is_led_to_the_sibling(project):
    both = {"arch": macho.UNIVERSAL}
    ops(project, **both)
    core = module(project, front(project, OPS, **both), uses="front", **both)
    wheel = wheel_of(project, core, "macosx_11_0_universal2")
    copies = installed(project, repair(wheel, "-l", project.libs).output).parent / ".dylibs"
    for arch in macho.UNIVERSAL:
        assert opened_from(copies / "libfront.1.dylib", OPS, arch) == copies / OPS


@pytest.mark.parametrize("name", SPELLINGS[:2])
def test_dlopen_ignores_the_search_paths_of_what_loaded_its_caller(project, name):
    wheel = packed(project, front(project, name), {OPS: ops(project)})
    assert f"opens {OPS} at run time" in check(wheel, expect=1).says(RULE, "error")
    core = installed(project, repair(wheel).output)
    assert opened_from(core.with_name("libfront.1.dylib"), name) == core.with_name(OPS)
    require_loads(core, 42)


@pytest.mark.parametrize("name", SPELLINGS[:2])
def test_a_loaded_library_is_found_by_its_install_name(project, name):
    library, opened = front(project, name), ops(project)
    core = module(project, library, opened, uses="front", rpaths=["@loader_path"])
    assert not check(wheel_of(project, core, **{library.name: library, OPS: opened})).findings


def test_an_opened_library_inherits_its_callers_search_paths(project):
    deep = macho.dylib(project.libs / "libdeep.dylib")
    others = {f"lib__{OPS}": ops(project, links=[deep]), "lib__libdeep.dylib": deep}
    outcome = check(packed(project, front(project, OPS, rpaths=["@loader_path/lib"]), others))
    assert not outcome.found(severity="error")
    assert "through the search path of demo/libfront" in outcome.says("unreachable-library")


def test_what_an_opened_library_lacks_is_reported(project):
    others = {OPS: ops(project, links=[macho.dylib(project.build / "libdeep.dylib")])}
    wheel = packed(project, front(project, f"@loader_path/{OPS}"), others)
    assert "libdeep.dylib" in refused(wheel).says("missing-library", "error")


@pytest.mark.parametrize("start", ["@loader_path", "@rpath"])
@pytest.mark.parametrize("folder", ["plugins", "elsewhere"])
def test_a_path_with_a_folder_must_lead_to_the_library(project, start, folder):
    library = front(project, f"{start}/plugins/{OPS}", rpaths=["@loader_path"])
    outcome = check(packed(project, library, {f"{folder}__{OPS}": ops(project)}))
    assert ("by that very path" in outcome.says(RULE, "warning")) == (folder == "elsewhere")


def test_a_sibling_that_is_nowhere_is_a_warning(project):
    assert OPS in check(packed(project, front(project, OPS), {})).says(RULE, "warning")


@pytest.mark.parametrize(
    "name", ["libobjc.dylib", "/usr/lib/libhelp.dylib", "libfront_ops.so", "libfront.dylib"]
)
def test_the_names_of_macos_of_linux_and_of_the_caller_say_nothing(project, name):
    others = {"libhelp.dylib": ops(project, "libhelp.dylib")}
    assert not check(packed(project, front(project, name), others)).findings


def test_an_excluded_sibling_is_not_copied(project):
    ops(project)
    wheel = wheel_of(project, module(project, front(project, OPS), uses="front"))
    result = repair(wheel, "-l", project.libs, "--exclude", OPS).output
    assert [name for name in wheels.names(result) if "libfront" in name] == [
        "demo/.dylibs/libfront.1.dylib"
    ]
