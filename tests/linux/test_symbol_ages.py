"""A symbol that is imported without a version is as new as the release that first had it."""

import sys

import pytest

from tests.support import elf_bytes, wheels
from tests.support.cli import check, refused, repair
from tests.support.linux import AARCH64, HOST, MUSL, library, returns
from tests.support.published import fetch_wheel
from tests.support.sysroots import call_on, glibc_2_17, glibc_2_28

RULE = "symbol-version"


def user_of(project, symbol, toolchain=HOST, *links, name="libx.so", more=""):
    """As a static library from a newer system leaves it: with no version."""
    source = f"extern char {symbol}; void *volatile kept = &{symbol};" + returns("value", 42)
    return toolchain.library(project.libs / name, source + more, *links, flags=["-nostdlib"])


def wheel_with(project, path, platform, **options):
    return project.wheel({f"demo/{path.name}": path}, platform=platform, **options)


@pytest.mark.parametrize(
    ("symbol", "minor"),
    [
        ("clock_gettime", 17),
        ("getrandom", 25),
        ("statx", 28),
        ("gettid", 30),
        ("__libc_single_threaded", 32),
        ("stat64", 33),
        ("arc4random", 36),
        ("__isoc23_strtol", 38),
        ("strlcpy", 38),
    ],
)
def test_check_fails_just_where_the_tags_own_glibc_does(project, symbol, minor):
    path = user_of(project, symbol)
    results = {17: call_on(glibc_2_17()[0], path), 28: call_on(glibc_2_28(), path)}
    for release, result in results.items():
        assert (result == 42) if release >= minor else (f"undefined symbol: {symbol}" in result)
        wheel = wheel_with(project, path, f"manylinux_2_{release}_x86_64")
        outcome = check(wheel, expect=int(result != 42))
        assert (f"{symbol} (new in GLIBC_2.{minor})" in outcome.says(RULE)) == (result != 42)
    if minor > 17:
        tagged = repair(wheel_with(project, path, "linux_x86_64")).output
        defined = {25: 26, 30: 31, 32: 34, 33: 34}.get(minor, minor)
        assert tagged.name.endswith(f"-manylinux_2_{defined}_x86_64.whl")


def test_an_age_is_for_one_cpu(project):
    """Only x86 ever had this."""
    check(wheel_with(project, user_of(project, "iopl"), "manylinux_2_17_x86_64"))
    path = user_of(project, "iopl", AARCH64)
    assert "undefined symbol: iopl" in AARCH64.call(path)
    outcome = check(wheel_with(project, path, "manylinux_2_36_aarch64"), expect=1)
    assert "iopl" in outcome.says("undefined-symbol", "error")


def test_a_symbol_that_a_library_in_the_wheel_defines_has_no_age(project):
    own = library(project.libs / "libown.so", "char strlcpy;", flags=["-fno-builtin"])
    source = "extern char strlcpy; void *volatile kept = &strlcpy;" + returns("value", 42)
    path = library(project.libs / "libx.so", source, own, rpath="$ORIGIN", flags=["-fno-builtin"])
    assert call_on(glibc_2_17()[0], path) == 42
    files = {"demo/libx.so": path, "demo/libown.so": own}
    assert not check(project.wheel(files, platform="manylinux_2_17_x86_64")).found(RULE)


def test_a_weak_import_has_no_age(project):
    source = "__attribute__((weak)) int __isoc23_strtol(void);"
    path = library(project.libs / "libx.so", source + returns("value", "42 + !!__isoc23_strtol"))
    assert call_on(glibc_2_17()[0], path) == 42
    check(wheel_with(project, path, "manylinux_2_17_x86_64"))


def test_the_cxx_runtime_has_ages_too(project):
    symbol = "_ZSt28__throw_bad_array_new_lengthv"  # came with GCC 11
    older = library(project.root / "older/libstdc++.so.6", "", flags=["-nostdlib"])
    path = user_of(project, symbol, HOST, older)
    outcome = check(wheel_with(project, path, "manylinux_2_28_x86_64"), expect=1)
    assert f"{symbol} (new in GLIBCXX_3.4.29)" in outcome.says(RULE, "error")
    assert "manylinux_2_34" in repair(wheel_with(project, path, "linux_x86_64")).output.name


@pytest.mark.parametrize(
    ("source", "flags", "named"),
    [
        ("void qsort_r(void); int value(void) { qsort_r(); }", [], "qsort_r (new in musl 1.2.3)"),
        (
            "static int x; int *volatile p = &x;",
            ["-Wl,-z,pack-relative-relocs"],
            "packed relocations (new in musl 1.2.4)",
        ),
    ],
)
def test_musl_has_ages_without_versions(project, source, flags, named):
    path = MUSL.library(project.libs / "libx.so", source, flags=flags)
    wheel = wheel_with(project, path, "musllinux_1_1_x86_64")
    assert named in refused(wheel, "--plat", "musllinux_1_1_x86_64").says(RULE, "error")
    assert named in check(wheel_with(project, path, "musllinux_1_2_x86_64")).says(RULE, "note")


def versioned(project, source, script):
    return library(project.libs / "libfoo.so.1", source, versions=script)


@pytest.mark.parametrize(("version", "binds"), [("V1", True), ("V2", False)])
def test_an_import_with_no_version_binds_to_a_hidden_one_only_if_that_is_the_first(
    project, version, binds
):
    core = project.user_of(
        library(project.libs / "libfoo.so.1", returns("foo", 0)), rpath="$ORIGIN"
    )
    source = returns("old", 42) + f'__asm__(".symver old, foo@{version}");'
    foo = versioned(project, source, "V1 {}; V2 {} V1;")
    files = {"demo/core.so": core, "demo/libfoo.so.1": foo}
    wheel = project.wheel(files, platform="manylinux_2_28_x86_64")
    assert (project.value(wheel) == "42") == binds
    assert bool(check(wheel, expect=int(not binds)).found("undefined-symbol")) != binds


@pytest.mark.parametrize("is_weak", [True, False])
def test_a_missing_version_is_no_fault_if_it_is_marked_weak(project, is_weak):
    newer = versioned(project, returns("foo", 0) + returns("bar", 0), "V1 {foo;}; V2 {bar;} V1;")
    source = "__attribute__((weak)) int bar(void);" + returns("value", "bar ? bar() : foo()", "foo")
    core = project.module(source, newer, rpath="$ORIGIN")
    if is_weak:
        elf_bytes.make_version_weak(core, "V2")
    foo = versioned(project, returns("foo", 42), "V1 {foo;};")
    files = {"demo/core.so": core, "demo/libfoo.so.1": foo}
    wheel = project.wheel(files, platform="manylinux_2_28_x86_64")
    assert (project.value(wheel) == "42") == is_weak
    assert bool(check(wheel, expect=int(not is_weak)).found(RULE, "error")) != is_weak


def test_published_headroom_ai_is_newer_than_its_tag(project):
    wheel = fetch_wheel("headroom-ai==0.20.26")
    assert "manylinux_2_28" in wheel.name
    (module,) = project.unpack(wheel).rglob("*.so")
    opening = f"import ctypes; ctypes.CDLL({str(module)!r})"
    assert (
        "undefined symbol: __isoc23_" in wheels.Environment(project.root / "v").run(opening).stderr
    )
    assert "(new in GLIBC_2.38)" in check(wheel, expect=1).says(RULE, "error")


def module_using(project, symbol, name="core.so"):
    source = f"extern char {symbol}; void *volatile kept = &{symbol}; void PyInit_core(void) {{}}"
    return library(project.build / name, source, soname=None)


@pytest.mark.parametrize(
    ("symbol", "python", "severity"),
    [
        ("PyLong_AsInt", "cp312-cp312", "error"),
        ("PyLong_AsInt", "cp313-cp313", None),
        ("PyLong_AsInt", "cp312-abi3", "error"),
        ("PyLong_AsInt", "cp313-abi3", None),
        ("PyUnicode_AsUnicode", "cp311-cp311", None),
        ("PyUnicode_AsUnicode", "cp312-cp312", "error"),
        ("PyUnicode_AsUnicode", "cp38-abi3", "error"),
        ("PyBuffer_Release", "cp38-abi3", "warning"),
        ("PyBuffer_Release", "cp311-abi3", None),
        ("PyRun_SimpleStringFlags", "cp311-abi3", "warning"),
        ("PyRun_SimpleStringFlags", "cp311-cp311", None),
        ("PyNever_Existed", "cp311-abi3", "error"),
    ],
)
def test_pythons_symbols_are_judged_by_the_tag(project, symbol, python, severity):
    wheel = wheel_with(project, module_using(project, symbol), "manylinux1_x86_64", python=python)
    outcome = check(wheel, expect=int(severity == "error"))
    found = [(finding["severity"], finding["subject"]) for finding in outcome.found("python-abi")]
    assert found == [(severity, symbol)] * bool(severity)
    assert outcome.rules("error") <= {"python-abi"}


@pytest.mark.parametrize(
    "symbol", ["PyLong_AsInt", "PyUnicode_AsUnicode", "PyType_GetDict", "PyFPE_jbuf", "Py_Version"]
)
def test_this_python_agrees(project, symbol):
    source = f'extern char used __asm__("{symbol}"); void *volatile kept = &used;'
    wheel = wheel_with(project, project.module(source + returns("value", 42)), "manylinux1_x86_64")
    imported = project.value(wheel)
    assert imported == "42" or f"undefined symbol: {symbol}" in imported, sys.version
    check(wheel, expect=int(imported != "42"))


def test_a_modules_own_suffix_names_its_python(project):
    files = {
        f"demo/{name}": module_using(project, "PyLong_AsInt", name)
        for name in (f"core.cpython-{n}-x86_64-linux-gnu.so" for n in (312, 313))
    }
    outcome = check(project.wheel(files, python="py3-none", platform="manylinux1_x86_64"), expect=1)
    assert [finding["file"] for finding in outcome.found("python-abi")] == [next(iter(files))]


def test_a_library_that_is_missing_is_no_excuse_for_a_new_symbol(project):
    absent = library(project.root / "absent/libabsent.so", "", flags=["-nostdlib"])
    wheel = wheel_with(project, user_of(project, "strlcpy", HOST, absent), "manylinux_2_28_x86_64")
    assert "strlcpy (new in GLIBC_2.38)" in check(wheel, expect=1).says(RULE, "warning")
    assert "another library may" in check(wheel, "--exclude", absent.name).says(RULE, "note")
