"""Install names that are awkward to follow or to rewrite."""

import pytest

from tests.support import macho, wheels
from tests.support.cli import check, refused, repair, report
from tests.support.dyld import loaded_by, require_loads
from tests.support.linux import returns
from tests.support.magma import installed, magma, module, wheel_of


@pytest.mark.parametrize("exists_here", [True, False])
@pytest.mark.parametrize("below", ["Magma.framework/Versions/A/Magma", "sub/libmagma.dylib"])
def test_add_rpath_keeps_the_whole_name_below_rpath(project, below, exists_here):
    name, place = f"@rpath/{below}", project.root / "target"
    library = macho.dylib(project.libs / below, returns("magma", 41), install_name=name)
    wheel = wheel_of(project, module(project, library))
    if exists_here:
        project.libs.rename(place)
    core = installed(project, repair(wheel, "--add-rpath", place).output)
    if not exists_here:
        project.libs.rename(place)
    assert macho.describe(core).needed[0] == name
    require_loads(core, 42)


def test_include_gives_what_calls_dlopen_a_way_to_the_library(project):
    magma(project)
    source = """void *dlopen(const char *, int), *dlsym(void *, const char *);
        int value(void) { return ((int (*)(void))dlsym(dlopen("libmagma.so", 2), "magma"))(); }"""
    core = macho.bundle(project.build / "core.so", source, rpaths=[project.libs])
    result = repair(wheel_of(project, core), "--include", "libmagma.so").output
    project.delete_build()
    core = installed(project, result)
    assert macho.describe(core).rpaths == ("@loader_path/.dylibs",)
    assert (core.parent / ".dylibs/libmagma.so").exists()
    require_loads(core, 41)


def test_two_names_for_one_library_stay_two_names(project):
    by_rpath = macho.dylib(project.root / "other/libmagma.so", returns("magma", 41))
    by_path = magma(project, install_name=project.libs / "libmagma.so")
    core = module(project, by_rpath, by_path, rpaths=[project.libs])
    core = installed(project, repair(wheel_of(project, core)).output)
    needed = macho.describe(core).needed
    assert len(set(needed)) == len(needed) == 3
    assert len(loaded_by(core)) == 2
    require_loads(core, 42)


def test_a_library_that_is_linked_twice_is_a_warning(project):
    names = ("/usr/lib/libx.dylib", "/usr/lib/liby.dylib")
    links = [macho.dylib(project.libs / name[9:], install_name=name) for name in names]
    core = macho.bundle(project.build / "core.so", links=links, arch="x86_64")
    wheel = wheel_of(project, core.read_bytes().replace(b"liby", b"libx"), "macosx_11_0_x86_64")
    assert "libx.dylib twice" in check(wheel).says("duplicate-rpath", "warning")


def test_another_build_in_the_wheel_does_not_replace_the_one_that_was_linked(project):
    linked = magma(project, install_name=project.libs / "libmagma.so")
    sample = macho.dylib(project.root / "own/libmagma.so", returns("magma", 7))
    outcome = repair(wheel_of(project, module(project, linked), **{"data__libmagma.so": sample}))
    core = installed(project, outcome.output)
    assert loaded_by(core)[1].parent.name == ".dylibs"
    assert "demo/data/libmagma.so is a different build" in outcome.says("soname-clash", "warning")


@pytest.mark.parametrize("directory", ["/usr/lib", "/usr/lib/swift"])
def test_a_search_path_into_the_system_hides_no_missing_library(project, directory):
    wheel = wheel_of(project, module(project, magma(project), rpaths=[directory]))
    assert refused(wheel).found("missing-library", "error")


def test_the_swift_runtime_is_the_systems_for_a_copy_too(project):
    swift = macho.dylib(project.root / "toolchain/libswiftCore.dylib")
    library = magma(project, links=[swift], rpaths=["/usr/lib/swift"])
    outcome = repair(wheel_of(project, module(project, library)), "-l", project.libs)
    copy = macho.describe(installed(project, outcome.output).parent / ".dylibs/libmagma.so")
    assert (copy.needed[0], copy.rpaths) == ("@rpath/libswiftCore.dylib", ("/usr/lib/swift",))


def test_a_path_that_climbs_out_of_the_system_is_not_the_systems(project):
    library = magma(project, install_name="/usr/lib/../local/lib/libmagma.so")
    assert refused(wheel_of(project, module(project, library))).found("missing-library")


def test_exclude_matches_where_a_library_is_found(project):
    wheel = wheel_of(project, module(project, magma(project), rpaths=[project.libs]))
    outcome = repair(wheel, "-e", "build/lib")
    assert not any(".dylibs" in name for name in wheels.names(outcome.output))
    warnings = outcome.says("external-library", "warning")
    assert f"--add-rpath {project.libs}" in warnings and "spelling" not in warnings


def test_files_that_are_named_for_one_cpu_fit_a_universal_wheel(project):
    core = macho.bundle(project.build / "core.so", arch=macho.UNIVERSAL)
    files = {
        f"lib__{arch}__libx.dylib": macho.dylib(project.build / arch / "libx.dylib", arch=arch)
        for arch in macho.UNIVERSAL
    }
    wheel = wheel_of(project, core, "macosx_11_0_universal2", **files)
    assert not report("check", wheel, "--require-archs", "universal2").findings
