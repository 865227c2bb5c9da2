"""Strong imports that libSystem or libc++ gained after the macOS that a package promises."""

import pytest

from tests.support import macho
from tests.support.cli import check, refused, repair
from tests.support.linux import returns
from tests.support.magma import magma, module, wheel_of
from wheelfix.settings.symbol_lists import symbol_list

RULE = "deployment-target"
LIBCXX = "/usr/lib/libc++.1.dylib"
PMR = "_ZNSt3__13pmr20get_default_resourceEv"


def importing(project, symbol, install_name=macho.LIBSYSTEM, **options):
    """A module that takes the symbol by name from a library with this install name."""
    library = macho.dylib(
        project.libs / "stub.dylib", returns(symbol, 0), install_name=install_name, **options
    )
    return module(project, library, uses=symbol, **options)


@pytest.mark.parametrize(
    ("symbol", "library", "macos"), [("mkfifoat", macho.LIBSYSTEM, 13), (PMR, LIBCXX, 14)]
)
def test_repair_raises_the_tag_to_the_newest_symbol(project, symbol, library, macos):
    wheel = wheel_of(project, importing(project, symbol, library))
    said = check(wheel, expect=1).says(RULE, "error")
    assert f"needs macOS {macos}.0 on arm64 for _{symbol}" in said
    assert repair(wheel).output.name.endswith(f"macosx_{macos}_0_arm64.whl")
    assert symbol in refused(wheel, "--require-target-macos-version", "12").says(RULE, "error")


def test_a_flat_lookup_is_as_new_unless_the_package_defines_the_symbol(project):
    wheel = wheel_of(project, module(project, uses="mkfifoat"))
    assert "_mkfifoat" in check(wheel, expect=1).says(RULE, "error")
    shim = macho.dylib(project.libs / "libshim.dylib", returns("mkfifoat", 0))
    outer = macho.dylib(project.libs / "libouter.dylib", links=[shim])
    wheel = wheel_of(project, module(project, outer, uses="mkfifoat"))
    assert repair(wheel, "-l", project.libs).output.name.endswith("macosx_11_0_arm64.whl")


def test_a_weak_import_is_fine(project):
    source = "__attribute__((weak_import)) int mkfifoat(); void *PyInit_core() { return mkfifoat; }"
    core = macho.bundle(project.build / "core.so", source)
    assert not check(wheel_of(project, core)).findings


def test_a_libcxx_of_the_wheels_own_has_no_age(project):
    core = importing(project, PMR, "@loader_path/libc++.1.dylib")
    wheel = wheel_of(project, core, **{"libc++.1.dylib": project.libs / "stub.dylib"})
    assert not check(wheel).found(RULE)


def test_a_copied_library_raises_the_tag_too(project):
    source = returns("magma", "mkfifoat()", "mkfifoat")
    flags = ["-dylib", "-install_name", "@rpath/libmagma.so", "-undefined", "dynamic_lookup"]
    wheel = wheel_of(project, module(project, magma(project)))
    macho.link(project.libs / "libmagma.so", source, flags)
    assert repair(wheel, "-l", project.libs).output.name.endswith("macosx_13_0_arm64.whl")


@pytest.mark.parametrize(("arch", "status"), [("x86_64", 1), ("arm64", 0)])
def test_every_arm64_mac_has_what_macos_11_has(project, arch, status):
    slices = [
        module(
            project,
            uses="preadv" if each == arch else "getpid",
            name=each,
            arch=each,
            minos="10.15",
        )
        for each in macho.UNIVERSAL
    ]
    core = macho.fat(project.build / "core.so", *slices)
    outcome = check(wheel_of(project, core, "macosx_10_15_universal2"), expect=status)
    assert len(outcome.found(RULE)) == status


def test_a_symbol_of_a_minor_version_is_a_warning(project):
    core = module(project, uses="strchrnul", minos="15.0")
    outcome = check(wheel_of(project, core, "macosx_15_0_arm64"))
    assert "needs macOS 15.4 for _strchrnul" in outcome.says(RULE, "warning")


@pytest.mark.parametrize(
    ("library", "symbol", "age"),
    [
        ("libSystem.B.dylib", "_clock_gettime", "10.12"),
        ("libSystem.B.dylib", "_fdopendir$INODE64", "10.10"),
        ("libSystem.B.dylib", "__tlv_atexit", ""),
        ("libSystem.B.dylib", "_os_sync_wait_on_address", "14.1"),  # really 14.4, and never 15
        ("libc++.1.dylib", "__ZTVNSt3__117bad_function_callE", "13.3"),
        ("libc++.1.dylib", "___gxx_personality_v0", ""),
    ],
)
def test_the_lists_give_no_symbol_a_later_age_than_it_has(library, symbol, age):
    assert symbol_list(library)[symbol] == age
