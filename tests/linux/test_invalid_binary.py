"""Files that a loader refuses wherever they are. The real one says whether each must fail."""

import os
import subprocess

import pytest

from tests.support import elf_bytes as alter
from tests.support.cli import check, refused, repair, sh, tool
from tests.support.elf_bytes import PF_R, PF_W
from tests.support.linux import (
    AARCH64,
    CODE_FIRST,
    HOST,
    MUSL,
    executable,
    library,
    old_patchelf,
    opens,
    returns,
)
from tests.support.sysroots import call_on, glibc_2_17

RULE = "invalid-binary"
FAR = 0x7000_0000_0000
LLD = "-fuse-ld=lld"
# It has a relocation of each table, a version of libc's, and variables to lose.
LIBRARY = """
    #include <stdlib.h>
    int x = 40, *volatile p = &x; char digits[9000];
    int value(void) { digits[8000] = '2'; return *p + atoi(digits + 8000); }
"""
IFUNC = """
    static int chosen(void) { return 42; }
    static void *choose(void) { return chosen; }
    static int inner(void) __attribute__((ifunc("choose")));
    int value(void) { return inner(); }
"""
IN_TEXT = LIBRARY + '__asm__(".text; .quad x");'
MAIN = '#include <stdio.h>\nint foo(void); int main(void) { printf("%d", foo()); }\n'
PROGRAM = MAIN + returns("foo", 42)


def in_section(name, offset, layout, value):
    return lambda path: alter.poke(path, alter.section_offset(path, name) + offset, layout, value)


def without_textrel(path):
    alter.drop_tag(path, "DT_TEXTREL")
    alter.set_tag(path, "DT_FLAGS", 0)


def without_segments(path):
    for _ in alter.segments(path, "PT_LOAD"):
        alter.set_segment(path, "PT_LOAD", type=0)


def flaw(subject, damage=None, source=LIBRARY, flags=(), *, on_musl):
    """glibc fails on all but those that are for musl alone."""
    return pytest.param(subject, damage, source, flags, on_musl, id=subject)


LIBRARY_FLAWS = [
    flaw("header", lambda p: alter.poke(p, 6, "B", 2), on_musl=False),
    flaw("header", lambda p: alter.poke(p, 8, "B", 1), on_musl=False),
    flaw("header", lambda p: alter.poke(p, 12, "B", 1), on_musl=False),
    flaw("header", lambda p: alter.poke(p, 20, "<I", 2), on_musl=False),
    flaw("segment-order", lambda p: alter.swap_segments(p, "PT_LOAD", 0, -1), on_musl=False),
    flaw("relro", lambda p: alter.set_segment(p, "PT_GNU_RELRO", address=FAR, memory_size=8192),
         on_musl=True),
    flaw("no-dynamic", lambda p: alter.set_segment(p, "PT_DYNAMIC", type=0), on_musl=True),
    flaw("dynamic-not-writable", lambda p: alter.set_segment(p, "PT_DYNAMIC", flags=PF_R | PF_W),
         flags=[LLD, "-Wl,-z,rodynamic"], on_musl=False),
    flaw("no-symbols", lambda p: alter.drop_tag(p, "DT_SYMTAB"), on_musl=True),
    flaw("no-hash", lambda p: alter.drop_tag(p, "DT_GNU_HASH"), flags=["-Wl,--hash-style=gnu"],
         on_musl=True),
    flaw("bloom-filter", in_section(".gnu.hash", 8, "<I", 3), flags=["-Wl,--hash-style=gnu"],
         on_musl=True),
    flaw("table-address", lambda p: alter.set_tag(p, "DT_RELA", FAR), on_musl=True),
    flaw("table-address", lambda p: alter.set_tag(p, "DT_INIT_ARRAY", FAR), on_musl=True),
    flaw("entry-size", lambda p: alter.set_tag(p, "DT_RELAENT", 16), on_musl=False),
    flaw("initialiser", lambda p: alter.set_tag(p, "DT_INIT", 0x40), on_musl=True),
    flaw("initialiser", lambda p: alter.set_tag(p, "DT_FINI", FAR), on_musl=True),
    flaw("foreign-relocations", flags=[LLD, "-Wl,--pack-dyn-relocs=android"], on_musl=True),
    flaw("relocation-type", in_section(".rela.plt", 8, "<I", 99), on_musl=True),
    flaw("text-relocation", without_textrel, IN_TEXT, ["-Wl,-z,notext"], on_musl=True),
]  # fmt: skip
VERSION_FLAWS = [
    flaw("version-table", in_section(".gnu.version_r", 0, "<H", 2), on_musl=False),
    flaw("version-hash", in_section(".gnu.version_r", 16, "<I", 1), on_musl=False),
]
HEALED = ("header", "segment-order")


def errors(outcome):
    return {finding["subject"] for finding in outcome.found(RULE, "error")}


def wheel_with(project, path, toolchain=HOST):
    return project.wheel({f"demo/{path.name}": path}, platform=toolchain.tag)


def output_of(program):
    try:
        return subprocess.run([program], capture_output=True, text=True, env={}).stdout
    except OSError as error:
        return error.strerror


@pytest.mark.parametrize(
    ("subject", "damage", "source", "flags", "on_musl"), LIBRARY_FLAWS + VERSION_FLAWS
)
def test_a_library_that_glibc_refuses(project, subject, damage, source, flags, on_musl):
    path = library(project.libs / "libx.so", source, flags=flags)
    if damage:
        assert HOST.call(path) == 42
        check(wheel_with(project, path))
        damage(path)
    assert HOST.call(path) != 42
    wheel = wheel_with(project, path)
    assert subject in errors(check(wheel, expect=1))
    if subject in HEALED:
        assert HOST.call(project.unpack(repair(wheel).output) / "demo/libx.so") == 42
    else:
        assert subject in errors(refused(wheel))


@pytest.mark.parametrize(("subject", "damage", "source", "flags", "on_musl"), LIBRARY_FLAWS)
def test_musl_refuses_only_some_of_those(project, subject, damage, source, flags, on_musl):
    path = MUSL.library(project.libs / "libx.so", source, flags=flags)
    if damage:
        damage(path)
    assert (MUSL.call(path) != 42) == on_musl
    outcome = check(wheel_with(project, path, MUSL), expect=int(on_musl))
    assert (subject in errors(outcome)) == on_musl


def test_a_library_with_nothing_to_load(project):
    path = library(project.libs / "libx.so", LIBRARY)
    without_segments(path)
    assert "no loadable segments" in HOST.call(path)
    assert "which it does not load" in check(wheel_with(project, path), expect=2).error


def test_an_unknown_relocation_on_another_cpu(project):
    path = AARCH64.library(project.libs / "libx.so", LIBRARY)
    check(wheel_with(project, path, AARCH64))
    in_section(".rela.plt", 8, "<I", 99)(path)
    assert "unexpected" in AARCH64.call(path)
    assert errors(check(wheel_with(project, path, AARCH64), expect=1)) == {"relocation-type"}


def test_an_ifunc_is_for_glibc_alone(project):
    path = library(project.libs / "libx.so", IFUNC, flags=["-nostdlib"])
    assert HOST.call(path) == 42
    check(wheel_with(project, path))
    assert "unsupported relocation type 37" in MUSL.call(path)
    assert errors(check(wheel_with(project, path, MUSL), expect=1)) == {"glibc-relocation"}


def test_a_read_only_dynamic_section_needs_glibc_2_35(project):
    path = library(project.libs / "libx.so", LIBRARY, flags=[LLD, "-Wl,-z,rodynamic"])
    old, _ = glibc_2_17()
    assert call_on(old, library(project.libs / "libplain.so", LIBRARY, flags=[LLD])) == 42
    assert HOST.call(path) == 42 and call_on(old, path) != 42
    wheel = project.wheel({"demo/libx.so": path}, platform="manylinux_2_17_x86_64")
    assert "read-only dynamic section" in check(wheel, expect=1).says("symbol-version", "error")
    assert repair(wheel).output.name.endswith("-manylinux_2_35_x86_64.whl")


def cut_the_interpreter_short(path):
    ((_, header),) = alter.segments(path, "PT_INTERP")
    alter.set_segment(path, "PT_INTERP", file_size=header.p_filesz - 1)


@pytest.mark.parametrize("toolchain", [HOST, MUSL], ids=["glibc", "musl"])
@pytest.mark.parametrize(
    ("subject", "damage"),
    [
        ("segment-size", lambda p: alter.set_segment(p, "PT_LOAD", -1, memory_size=8)),
        ("program-headers", lambda p: alter.set_segment(p, "PT_PHDR", address=0x1040)),
        ("interpreter", cut_the_interpreter_short),
        ("entry-point", lambda p: alter.poke(p, 24, "<Q", 0x40)),
    ],
)
def test_a_program_that_cannot_start(project, toolchain, subject, damage):
    path = toolchain.executable(project.build / "tool", PROGRAM)
    assert output_of(path) == "42"
    damage(path)
    assert output_of(path) != "42"
    assert subject in errors(check(wheel_with(project, path, toolchain), expect=1))


def test_a_static_program_with_a_search_path_is_healed(project):
    path = executable(project.build / "tool", PROGRAM, flags=["-static-pie"], rpath="$ORIGIN")
    assert output_of(path) != "42"
    wheel = wheel_with(project, path)
    assert errors(check(wheel, expect=1)) == {"static-with-search-path"}
    assert output_of(project.unpack(repair(wheel).output) / "demo/tool") == "42"


def test_a_program_in_a_modules_place(project):
    source = "int main(void) {} void PyInit_core(void) {}"
    core = executable(project.build / "core.so", source, flags=["-pie", "-rdynamic"])
    wheel = wheel_with(project, core)
    assert "cannot dynamically load position-independent executable" in project.value(wheel)
    assert "-shared" in refused(wheel).says(RULE, "error")


@pytest.mark.parametrize("kind", ["object", "debug file", "pointer", "empty"])
def test_something_else_in_a_modules_place(project, kind):
    healthy, path = project.module(returns("value", 42), name="other"), project.build / "core"
    if kind == "object":
        sh(tool("gcc"), "-c", "-x", "c", "-", "-o", path, input=returns("value", 42))
    elif kind == "debug file":
        sh(tool("objcopy"), "--only-keep-debug", healthy, path)
    else:
        path.write_text("version https://git-lfs.github.com/spec/v1\n" * (kind == "pointer"))
    files = {"demo/other.so": healthy, "demo/.debug/other.abi3.so": path}
    check(project.wheel(files, platform=HOST.tag), "--strict")
    wheel = project.wheel(files | {"demo/core.abi3.so": path})
    assert "ImportError" in project.value(wheel)
    assert errors(refused(wheel)) == {"no-code"}


@pytest.mark.parametrize("toolchain", [HOST, MUSL], ids=["glibc", "musl"])
def test_nodlopen_matters_to_glibc_below_an_import(project, toolchain):
    flags = ["-Wl,-z,nodlopen"]
    foo = toolchain.library(project.libs / "libfoo.so", returns("foo", 42), flags=flags)
    core = project.user_of(foo, toolchain=toolchain, rpath="$ORIGIN")
    files = {"demo/core.so": core, "demo/libfoo.so": foo}
    wheel = project.wheel(files, platform=toolchain.tag)
    if toolchain is MUSL:
        assert MUSL.call(project.unpack(wheel) / "demo/core.so") == 42
        check(wheel)
    else:
        assert "cannot be dlopen()ed" in project.value(wheel)
        assert "demo/libfoo.so was linked with -z nodlopen" in refused(wheel).says(RULE, "error")


def test_nodlopen_matters_to_a_program_only_below_a_dlopen(project):
    foo = library(project.libs / "libfoo.so", returns("foo", 42), flags=["-Wl,-z,nodlopen"])
    linked = executable(project.libs / "linked", MAIN, foo, rpath="$ORIGIN")
    opener = executable(
        project.libs / "opener", MAIN + opens("foo", "libfoo.so", "foo"), rpath="$ORIGIN"
    )
    assert (output_of(linked), output_of(opener)) == ("42", "-1")
    for program, expect in ((linked, 0), (opener, 1)):
        files = {"demo/tool": program, "demo/libfoo.so": foo}
        check(project.wheel(files, platform=HOST.tag), expect=expect)


def test_nodefaultlib_is_cleared_where_it_hides_a_system_library(project):
    flags = ["-Wl,-z,nodefaultlib"]
    harmless = wheel_with(project, project.module(LIBRARY, flags=flags))
    assert project.value(harmless) == "42"
    check(harmless)
    wheel = wheel_with(project, project.module(LIBRARY, "-l:libstdc++.so.6", flags=flags))
    assert "libstdc++.so.6: cannot open" in project.value(wheel)
    assert errors(check(wheel, expect=1)) == {"no-default-directories"}
    assert project.value(repair(wheel).output) == "42"


def test_versions_of_a_library_that_is_no_longer_loaded(project):
    old, new = (
        library(project.libs / name, returns("foo", 42), versions="FOO_1 { global: foo; };")
        for name in ("libold.so", "libnew.so")
    )
    core = project.user_of(old, new, rpath="$ORIGIN")
    sh(tool("patchelf"), "--remove-needed", "libold.so", core)
    wheel = project.wheel({"demo/core.so": core, "demo/libnew.so": new})
    assert "Assertion" in project.value(wheel)
    assert "from libold.so, which it does not load" in refused(wheel).says(RULE, "error")


def test_versions_of_a_library_that_is_needed_by_a_path(project):
    options = {"soname": "$ORIGIN/libfoo.so", "versions": "FOO_1 { global: foo; };"}
    foo = library(project.libs / "libfoo.so", returns("foo", 42), **options)
    core = project.user_of(foo)
    sh(tool("patchelf"), "--set-soname", "libfoo.so", foo)
    wheel = project.wheel({"demo/core.so": core, "demo/libfoo.so": foo})
    assert "Assertion" in project.value(wheel)
    assert "$ORIGIN/libfoo.so" in refused(wheel).says(RULE, "error")


def test_an_initialiser_that_an_old_patchelf_has_left_behind(project):
    script = project.root / "code-first.ld"
    script.write_text(CODE_FIRST)
    flags = [LLD, f"-Wl,-T,{script},-z,norelro,--build-id=none"]
    path = library(project.libs / "libx.so", returns("value", 42), flags=flags)
    assert HOST.call(path) == 42
    sh(old_patchelf("0.17.2.4"), "--set-rpath", "$ORIGIN/../demo.libs", path)
    assert HOST.call(path) != 42
    assert errors(check(wheel_with(project, path), expect=1)) == {"initialiser"}


GO_PROGRAM = """package main
// int foo(void);
import "C"
import "os"
import "strconv"
func main() { os.Stdout.WriteString(strconv.Itoa(int(C.foo()))) }
"""


def test_a_go_program_that_an_old_patchelf_breaks_is_not_shipped(project):
    library(project.libs / "libfoo.so", returns("foo", 42))
    source, program = project.build / "main.go", project.build / "tool"
    source.write_text(GO_PROGRAM)
    variables = {"CGO_LDFLAGS": f"-L{project.libs} -lfoo", "GOCACHE": str(project.root / "go")}
    build = [tool("go"), "build", "-buildvcs=false", "-ldflags=-linkmode=internal"]
    sh(*build, "-o", program, source, env=os.environ | variables)
    wheel, old = wheel_with(project, program), old_patchelf("0.17.2.4")

    sh(old, "--force-rpath", "--set-rpath", project.libs, program)
    assert output_of(program) != "42"
    for options in (["--patchelf", old], []):
        result = repair(wheel, "-l", project.libs, *options).output
        assert output_of(project.unpack(result) / "demo/tool") == "42"
        result.unlink()


def test_a_library_that_an_old_patchelf_breaks_is_refused(project):
    (script := project.root / "code-first.ld").write_text(CODE_FIRST)
    flags = [LLD, f"-Wl,-T,{script},-z,norelro,--build-id=none"]
    foo = library(project.libs / "libfoo.so", returns("foo", 42), flags=flags)
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    said = repr(refused(wheel, "-l", project.libs, "--patchelf", old_patchelf("0.17.2.4")))
    assert "libfoo.so" in said and "after patchelf 0.17.2 had edited it" in said
    assert "Install patchelf>=0.19.1" in said and "report this as a bug" not in said


def test_a_sample_that_nothing_loads_may_be_flawed(project):
    sample = library(project.libs / "sample.bin", LIBRARY, soname=None)
    alter.set_tag(sample, "DT_INIT", 0x40)
    assert not check(wheel_with(project, sample)).found(RULE, "error")
    outcome = check(project.wheel({"demo/testdata/libx.so": sample}, platform=HOST.tag))
    assert outcome.found(RULE, "warning")
