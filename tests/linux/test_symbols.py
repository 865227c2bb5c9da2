"""Undefined symbols, namesakes, stand-ins for the driver, and executable stacks."""

import pytest
from elftools.elf.elffile import ELFFile

from tests.support.cli import check, refused, repair
from tests.support.linux import MUSL, dynamic, executable, library, returns

TAG = {"platform": "manylinux_2_36_x86_64"}
USES_FOO = returns("value", "foo()", "foo")


def test_an_undefined_symbol_is_named_with_a_library_that_defines_it(project):
    library(project.libs / "libblas.so.3", returns("gemm", 42))
    tensor = library(project.libs / "libtensor.so.1", returns("foo", "gemm()", "gemm"))
    wheel = project.wheel({"demo/core.so": project.module(USES_FOO, tensor, rpath=project.libs)})
    assert "undefined symbol: gemm" in project.value(wheel)
    message = refused(wheel).says("undefined-symbol")
    assert "libtensor.so.1 uses gemm" in message
    assert "--add-needed libblas.so.3" in message

    result = repair(wheel, "-l", project.libs, "--add-needed", "libblas.so.3").output
    project.delete_build()
    assert project.value(result) == "42"
    assert "blas" not in str(dynamic(project.unpack(result) / "demo/core.so"))


def test_cpp_linked_without_its_runtime(project):
    source = 'extern "C" int value(void) { try { throw 42; } catch (int n) { return n; } }'
    foo = library(project.libs / "libfoo.so", source.replace("value", "foo"), language="c++")
    wheel = project.wheel({"demo/core.so": project.module(USES_FOO, foo, rpath=project.libs)})
    assert "undefined symbol" in project.value(wheel)
    assert "--add-needed libstdc++.so.6" in refused(wheel).says("undefined-symbol")
    result = repair(wheel, "--add-needed", "libstdc++.so.6").output
    project.delete_build()
    assert project.value(result) == "42"


@pytest.mark.parametrize("symbol", ["_ZN3foo3barEv", "PyArray_API", "PyNo_SuchFunction"])
def test_system_libraries_do_not_excuse_a_symbol_that_they_lack(project, symbol):
    core = project.module(returns("value", f"{symbol}()", symbol), "-lstdc++")
    wheel = project.wheel({"demo/core.so": core}, **TAG)
    assert f"undefined symbol: {symbol}" in project.value(wheel)
    assert symbol in check(wheel, expect=1).says("undefined-symbol")


def test_what_is_always_there_or_weak_or_called_back_is_no_fault(project):
    source = """
        double cos(double); int callback(void); int optional(void) __attribute__((weak));
        volatile double zero;
        int foo(void) { return optional ? 0 : callback() + cos(zero); }
    """
    foo = library(project.libs / "libfoo.so", source, flags=["-nostdlib"])
    core = project.module(USES_FOO + returns("callback", 41), foo, rpath="$ORIGIN")
    wheel = project.wheel({"demo/core.so": core, "demo/libfoo.so": foo}, **TAG)
    assert project.value(wheel) == "42"
    assert not check(wheel).findings


def test_a_symbol_that_another_binary_defines_is_a_warning(project):
    files = {
        "demo/core.so": project.module(USES_FOO),
        "demo/libfoo.so": library(project.libs / "libfoo.so", returns("foo", 42)),
    }
    wheel = project.wheel(files, **TAG)
    assert check(wheel).rules("warning") == {"undefined-symbol"}
    assert project.value(repair(wheel, "--add-needed", "libfoo.so").output) == "42"


def test_a_symbol_is_unverified_where_a_library_cannot_be_read(project):
    foo = library(project.libs / "libfoo.so", returns("foo", 42))
    wheel = project.wheel({"demo/core.so": project.module(USES_FOO, foo)}, **TAG)
    (finding,) = check(wheel, "--exclude", "libfoo.so").found("undefined-symbol")
    assert (finding["severity"], finding["unverified"]) == ("note", True)


def test_a_program_does_not_get_pythons_symbols(project):
    foo = library(
        project.libs / "libfoo.so", returns("foo", "Py_IsInitialized()", "Py_IsInitialized")
    )
    program = executable(
        project.build / "tool", returns("main", "foo()", "foo"), foo, rpath="$ORIGIN"
    )
    wheel = project.wheel({"demo/tool": program, "demo/libfoo.so": foo}, **TAG)
    assert "Py_IsInitialized" in check(wheel, expect=1).says("undefined-symbol")


def test_musl_lacks_what_only_glibc_has(project):
    source = returns("value", "gnu_get_libc_version()", "gnu_get_libc_version")
    core = project.module(source, toolchain=MUSL)
    assert "symbol not found" in MUSL.call(core)
    assert refused(project.wheel({"demo/core.so": core})).found("undefined-symbol", "error")


def versioned(path, version):
    return library(path, returns("foo", 42), versions=f"{version} {{ global: foo; }};")


def test_a_library_too_old_for_a_symbol_version_is_not_copied(project):
    core = project.module(USES_FOO, versioned(project.libs / "libfoo.so.1", "FOO_2"))
    old = versioned(project.build / "old/libfoo.so.1", "FOO_1")
    wheel = project.wheel({"demo/core.so": core})
    assert "foo@FOO_2" in refused(wheel, "-l", old.parent).says("symbol-version")
    assert project.value(repair(wheel, "-l", project.libs).output) == "42"


def test_namesakes_in_one_wheel_are_renamed(project):
    files = {}
    for name, number in (("a", 1), ("b", 2)):
        foo = library(project.build / name / "libfoo.so.1", returns("foo", number))
        files[f"demo/{name}_lib/libfoo.so.1"] = foo
        files[f"demo/{name}.so"] = project.module(
            USES_FOO, foo, name=name, rpath=f"$ORIGIN/{name}_lib"
        )
    wheel = project.wheel(files, **TAG)
    assert project.value(wheel, modules="a, b") == "1 1"
    assert check(wheel, expect=1).rules("error") == {"soname-clash"}
    assert project.value(repair(wheel).output, modules="a, b") == "1 2"


def test_identical_copies_are_a_warning_and_stay_in_a_wheel(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    core = project.module(USES_FOO, foo, rpath="$ORIGIN")
    wheel = project.wheel({"demo/core.so": core, "demo/libfoo.so.1": foo, "demo/libfoo.so": foo})
    outcome = repair(wheel, "--link-duplicates")
    (finding,) = outcome.found("duplicate-library")
    assert (finding["severity"], finding["fixed"]) == ("warning", False)


def test_a_driver_library_in_the_wheel_is_refused(project):
    stub = library(project.libs / "libcuda.so.1", returns("foo", 34))
    core = project.module(USES_FOO, stub, rpath="$ORIGIN")
    outcome = refused(project.wheel({"demo/core.so": core, "demo/libcuda.so.1": stub}))
    assert outcome.found("driver-library", "error")[0]["file"] == "demo/libcuda.so.1"


def test_a_stub_directory_leaves_the_search_path(project):
    stub = library(project.libs / "stubs/libcuda.so.1", returns("foo", 34))
    wheel = project.wheel(
        {"demo/core.so": project.module(USES_FOO, stub, rpath=stub.parent)}, **TAG
    )
    assert project.value(wheel) == "34"
    assert check(wheel, expect=1).rules("error") == {"driver-library"}
    assert dynamic(project.unpack(repair(wheel).output) / "demo/core.so")["rpath"] is None


def stack_flags(path):
    with open(path, "rb") as file:
        return [segment["p_flags"] for segment in ELFFile(file).iter_segments("PT_GNU_STACK")]


@pytest.mark.parametrize("has_header", [True, False])
def test_an_executable_stack_is_cleared_only_on_request(project, has_header):
    if has_header:
        foo = library(project.libs / "libfoo.so", returns("foo", 42), flags=["-Wl,-z,execstack"])
    else:
        source = ".globl foo\nfoo: mov $42, %eax\nret\n"
        foo = library(project.libs / "libfoo.so", source, language="assembler", flags=["-nostdlib"])
    assert stack_flags(foo) == [7] * has_header
    wheel = project.wheel({"demo/core.so": project.module(USES_FOO, foo, rpath=project.libs)})
    (finding,) = repair(wheel).found("executable-stack")
    assert (finding["severity"], finding["fixed"]) == ("warning", False)

    result = repair(wheel, "--clear-execstack").output
    (copy,) = project.unpack(result).glob("demo.libs/*")
    assert stack_flags(copy) == [6]
    assert project.value(result) == "42"


@pytest.mark.parametrize(
    ("name", "more"), [("libcuda.so.1", []), ("libv.so.1", ["--exclude=libv*"])]
)
def test_add_needed_links_a_library_that_stays_outside(project, name, more):
    library(project.libs / name, returns("foo", 42))
    wheel = project.wheel({"demo/core.so": project.user_of()})
    result = repair(wheel, "-l", project.libs, "--add-needed", name, *more).output
    assert name in dynamic(project.unpack(result) / "demo/core.so")["needed"]
