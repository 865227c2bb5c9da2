"""What a binary asks of its loader besides libraries: packed relocations and static TLS."""

import pytest

from tests.support.cli import check, refused, repair
from tests.support.linux import CROSS, HOST, MUSL, library, returns

POINTER = "static int x = 42; static int *volatile p = &x; int foo(void) { return *p; }"
USES_LIBC = POINTER + "int puts(const char *); void say(void) { puts(0); }"


def thread_local(size, model="initial-exec"):
    return f"""
        static __thread volatile char block[{size}] __attribute__((tls_model("{model}")));
        int foo(void) {{ return block[0] + 42; }}"""


@pytest.mark.parametrize(("source", "more"), [(POINTER, ["-nostdlib"]), (USES_LIBC, [])])
def test_packed_relocations_need_glibc_2_36(project, source, more):
    foo = library(project.libs / "libfoo.so", source, flags=["-Wl,-z,pack-relative-relocs", *more])
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    result = repair(wheel, "-l", project.libs).output
    assert result.name.endswith("-manylinux_2_36_x86_64.whl")
    assert project.value(result) == "42"
    outcome = refused(wheel, "-l", project.libs, "--plat", "manylinux_2_28_x86_64")
    assert "RELR" in outcome.says("symbol-version", "error")


def test_packed_relocations_that_glibc_refuses(project):
    flags = ["-fuse-ld=lld", "-Wl,--pack-dyn-relocs=relr"]
    core = project.module(USES_LIBC + returns("value", "foo()"), flags=flags)
    wheel = project.wheel({"demo/core.so": core})
    assert "DT_RELR without GLIBC_ABI_DT_RELR" in project.value(wheel)
    assert "-z,pack-relative-relocs" in refused(wheel).says("symbol-version", "error")


@pytest.mark.parametrize("toolchain", [HOST, MUSL, *CROSS], ids=lambda t: t.compiler)
def test_static_tls_is_an_error_just_where_the_loader_refuses_it(project, toolchain):
    for size, model in ((8, "initial-exec"), (9000, "initial-exec"), (9000, "global-dynamic")):
        foo = toolchain.library(project.libs / "libfoo.so", thread_local(size, model))
        core = project.user_of(foo, toolchain=toolchain, rpath="$ORIGIN")
        files = {"demo/core.so": core, "demo/libfoo.so": foo}
        wheel = project.wheel(files, platform=f"linux_{toolchain.arch}")
        result = toolchain.call(project.unpack(wheel) / "demo/libfoo.so", function="foo")
        assert result == 42 or "TLS" in result
        plat = ["--plat", "musllinux_1_2_x86_64"] * (toolchain is MUSL)
        found = check(wheel, *plat, expect=None).found("static-tls", "error")
        assert [finding["file"] for finding in found] == ["demo/libfoo.so"] * (result != 42)


def test_static_tls_is_no_fault_in_a_library_for_ld_preload(project):
    files = {
        "demo/core.so": project.module(returns("value", 42)),
        "demo/libmalloc.so": library(project.libs / "libmalloc.so", thread_local(9000)),
    }
    assert not repair(project.wheel(files)).found("static-tls")


def test_a_module_can_make_a_librarys_block_static(project):
    foo = library(project.libs / "libfoo.so", "__thread char block[9000];")
    source = 'extern __thread char block[] __attribute__((tls_model("initial-exec")));'
    core = project.module(source + returns("value", "block[0]"), foo, rpath="$ORIGIN")
    wheel = project.wheel({"demo/core.so": core, "demo/libfoo.so": foo})
    assert "static TLS block" in project.value(wheel)
    assert "demo/libfoo.so has 9,000 bytes" in refused(wheel).says("static-tls")
