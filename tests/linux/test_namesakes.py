"""A repair must leave each binary with the library that it was built for, in any process."""

import pytest

from tests.support import wheels
from tests.support.cli import check, refused, repair, report
from tests.support.linux import HOST, MUSL, extension, library, opens, returns

MANY = "manylinux_2_28_x86_64"


def as_cmake_leaves_it(project, name, soname, number, more=None):
    """The library is in the wheel, and the module still looks for it in the build tree."""
    built = library(project.build / name / soname, returns("foo", number))
    source = returns("value", "foo()", "foo")
    core = extension(project.build / name / "core.so", source, built, rpath=built.parent)
    files = {f"{name}/core.so": core, f"{name}/lib/{soname}": built} | (more or {})
    return wheels.pack(project.root / "dist", files, name=name)


@pytest.mark.parametrize(("soname", "module"), [("libcrypto.so.3", "ssl"), ("libz.so.1", "zlib")])
def test_pythons_own_library_cannot_stand_in(project, soname, module):
    result = repair(as_cmake_leaves_it(project, "demo", soname, 42)).output
    project.delete_build()
    assert sum(soname.partition(".")[0] in name for name in wheels.names(result)) == 1
    code = (
        f"import ctypes, {module}; ctypes.CDLL({soname!r}); import demo.core as c; print(c.value())"
    )
    assert project.install(result).prints(code) == "42"


@pytest.mark.parametrize("order", ["one, two", "two, one"])
def test_another_wheels_namesake_cannot_stand_in(project, order):
    results = [
        repair(as_cmake_leaves_it(project, name, "libfoo.so.1", number)).output
        for name, number in (("one", 1), ("two", 2))
    ]
    project.delete_build()
    code = f"import {order.replace(',', '.core,')}.core; print(one.core.value(), two.core.value())"
    assert project.install(*results).prints(code) == "1 2"


OPENS_BY_PATH = """
import ctypes, os
library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), %r, %r))
"""


def test_a_reached_library_that_python_opens_by_path_is_still_there_and_loaded_once(project):
    foo = library(project.libs / "libfoo.so.1", "static int n; int foo(void) { return ++n; }")
    files = {
        "demo/__init__.py": OPENS_BY_PATH % ("lib", "libfoo.so.1"),
        "demo/core.so": project.user_of(foo, rpath=project.libs),
        "demo/lib/libfoo.so.1": foo,
    }
    result = repair(project.wheel(files)).output
    project.delete_build()
    code = "import demo.core; print(demo.library.foo(), demo.core.value(), demo.library.foo())"
    assert project.install(result).prints(code) == "1 2 3"


def test_curing_a_clash_keeps_the_paths_that_python_opens(project):
    files = {"demo/__init__.py": OPENS_BY_PATH % ("cpu", "libfoo.so")}
    for kind, number in (("cpu", 1), ("gpu", 2)):
        foo = library(project.build / kind / "libfoo.so", returns("foo", number))
        core = project.user_of(foo, rpath="$ORIGIN").read_bytes()
        files |= {f"demo/{kind}/core.so": core, f"demo/{kind}/libfoo.so": foo}
    wheel = project.wheel(files)
    code = """import demo.cpu.core, demo.gpu.core
print(demo.library.foo(), demo.cpu.core.value(), demo.gpu.core.value())"""
    assert project.install(wheel).prints(code) == "1 1 1"
    assert project.install(repair(wheel).output).prints(code) == "1 1 2"


def test_a_reached_library_that_a_binary_opens_by_name_is_still_found(project):
    foo = library(project.libs / "libfoo.so.1", "static int n; int foo(void) { return ++n; }")
    source = opens("again", "libfoo.so.1", "foo") + "int foo(void);"
    source += "int value(void) { int first = foo(); return first * 10 + again(); }"
    files = {"demo/core.so": project.module(source, foo), "demo/lib/libfoo.so.1": foo}
    result = repair(project.wheel(files)).output
    project.delete_build()
    assert project.value(result) == "12"


def test_a_library_that_others_link_to_stays_as_it_is_and_is_needed_by_its_path(project):
    results = []
    for name, number in (("one", 1), ("two", 2)):
        wheel = as_cmake_leaves_it(project, name, "libfoo.so", number, {f"{name}/foo.h": ""})
        results.append(repair(wheel, "--strict").output)
        assert wheels.read(results[-1], "/libfoo.so") == wheels.read(wheel, "/libfoo.so")
    project.delete_build()
    code = "import one.core, two.core; print(one.core.value(), two.core.value())"
    assert project.install(*results).prints(code) == "1 2"


@pytest.mark.parametrize("toolchain", [HOST, MUSL], ids=["with versions", "on musl"])
def test_where_no_path_can_name_it_it_keeps_its_name_with_a_warning(project, toolchain):
    versions = "FOO_1 { global: foo; };" * (toolchain is HOST)
    foo = toolchain.library(project.libs / "libfoo.so", returns("foo", 42), versions=versions)
    user = toolchain.library(project.build / "libx.so", returns("value", "foo()", "foo"), foo)
    files = {"demo/libx.so": user, "demo/lib/libfoo.so": foo, "demo/foo.h": ""}
    outcome = repair(project.wheel(files))
    assert "demo/lib/libfoo.so keeps its plain name" in outcome.says("soname-clash", "warning")
    assert toolchain.call(project.unpack(outcome.output) / "demo/libx.so") == 42


def two_builds(project, other_symbol="foo"):
    generic = library(project.build / "generic/libfoo.so", returns("foo", 2))
    avx2 = library(project.build / "avx2/libfoo.so", returns(other_symbol, 1))
    files = {"demo/generic/libfoo.so": generic, "demo/avx2/libfoo.so": avx2}
    return project.wheel(files | {"demo/core.so": project.user_of(generic)})


def test_of_two_builds_with_a_path_to_neither_the_user_chooses(project):
    wheel = two_builds(project)
    said = refused(wheel).says("soname-clash", "error")
    assert "demo/avx2/libfoo.so" in said and "demo/generic/libfoo.so" in said
    for folder, value in (("avx2", "1"), ("generic", "2")):
        assert project.value(repair(wheel, "--add-rpath", f"$ORIGIN/{folder}").output) == value


def test_of_two_builds_the_one_that_was_linked_is_taken(project):
    result = repair(two_builds(project), "-l", project.build / "generic").output
    assert project.value(result) == "2"


def test_of_two_builds_the_one_with_the_symbols_is_taken(project):
    assert project.value(repair(two_builds(project, "bar")).output) == "2"


def with_a_variant(project, variant_source, *links):
    plain = library(project.libs / "libfoo.so.1", returns("foo", 1))
    variant = library(
        project.build / "v2/libfoo.so.1", variant_source, *links, flags=["-Wl,-z,x86-64-v2"]
    )
    files = {"demo/lib/libfoo.so.1": plain, "demo/lib/glibc-hwcaps/x86-64-v2/libfoo.so.1": variant}
    return project.wheel(files | {"demo/core.so": project.user_of(plain, rpath="$ORIGIN/lib")})


def test_a_build_for_newer_cpus_is_no_fault(project):
    result = repair(with_a_variant(project, returns("foo", 2))).output
    assert project.value(result) == "2"
    old_cpu = ["qemu-x86_64", "-cpu", "qemu64", HOST.loader(), "foo"]
    assert HOST.run(*old_cpu, project.unpack(result) / "demo/lib/libfoo.so.1").stdout == "1\n"


def test_a_build_for_newer_cpus_is_judged_as_what_those_load(project):
    wheel = with_a_variant(project, returns("another", 2))
    assert "undefined symbol: foo" in project.value(wheel)
    assert "foo" in refused(wheel).says("undefined-symbol", "error")


def test_a_build_for_newer_cpus_gets_its_own_libraries(project):
    bar = library(project.libs / "libbar.so.1", returns("bar", 42))
    wheel = with_a_variant(project, returns("foo", "bar()", "bar"), bar)
    result = repair(wheel, "-l", project.libs).output
    project.delete_build()
    assert project.value(result) == "42"


@pytest.mark.parametrize("soname", ["libexpat.so.1", "libstdc++.so.6"])
def test_an_included_system_library_is_really_used_and_the_tag_follows(project, soname):
    versions = "GLIBCXX_3.4.33 { global: foo; };" * ("++" in soname)
    newer = library(project.libs / soname, returns("foo", 42), versions=versions)
    wheel = project.wheel({"demo/core.so": project.user_of(newer)})
    result = repair(wheel, "-l", project.libs, "--include", soname).output
    project.delete_build()
    assert "manylinux_2_5_x86_64" in result.name
    code = f"import ctypes; ctypes.CDLL({soname!r}); import demo.core as c; print(c.value())"
    assert project.install(result).prints(code) == "42"
    assert report("repair", result, "--include", soname, expect=0).status == "ok"


def test_a_module_cannot_count_on_a_loaded_java(project):
    jvm = library(project.libs / "libjvm.so", returns("foo", 42))
    java = library(project.libs / "libjava.so", returns("java", "foo()", "foo"), jvm)
    files = {"demo/jre/server/libjvm.so": jvm, "demo/jre/libjava.so": java}
    check(project.wheel(files, platform=MANY))
    wheel = project.wheel(files | {"demo/core.so": project.user_of(jvm)}, platform=MANY)
    assert "libjvm.so: cannot open" in project.value(wheel)
    assert "demo/core.so" in check(wheel, expect=1).says("unreachable-library", "error")
    result = repair(wheel).output
    assert project.value(result) == "42"
    assert "demo/jre/server/libjvm.so" in wheels.names(result)


def test_a_module_for_musls_python_that_names_no_libc(project):
    name = "core.cpython-311-x86_64-linux-musl.so"
    core = MUSL.extension(project.build / name, returns("value", 42), flags=["-nostdlib"])
    assert "-musllinux_1_2_x86_64" in repair(project.wheel({f"demo/{name}": core})).output.name
