"""Programs with another dynamic loader, or near another libc."""

import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support import wheels
from tests.support.cli import check, refused, repair, report, sh, tool
from tests.support.linux import HOST, dynamic, executable, library, returns
from tests.support.sysroots import glibc_2_28

LOCAL = ("--policy", "local")
LOADER = "lib64/ld-linux-x86-64.so.2"
PRINTS_ITS_MAPS = """
    #include <stdio.h>
    int foo(void);
    int main(void) {
        FILE *maps = fopen("/proc/self/maps", "r");
        for (int c; (c = getc(maps)) > 0;) putchar(c);
        return foo();
    }
"""


@pytest.fixture(scope="module")
def old_glibc():
    """conda-forge's glibc 2.28, whose loader was built for /lib64."""
    return glibc_2_28()


@pytest.fixture
def layer():
    """A copy of this machine's glibc, with its built-in directory pointed at the copy."""
    built_in = b"/lib/x86_64-linux-gnu/"
    with tempfile.TemporaryDirectory(prefix="w", dir="/tmp") as top:  # it must be no longer
        Path(top, "lib64").mkdir()
        shutil.copy("/lib/x86_64-linux-gnu/libc.so.6", f"{top}/lib64")
        code = Path("/", LOADER).read_bytes().replace(b"/etc/ld.so.cache", b"/no/such/a/cache")
        here = f"{top}/lib64/".encode().ljust(len(built_in), b"/")
        Path(top, LOADER).write_bytes(code.replace(built_in + b"\0", here + b"\0", 1))
        Path(top, LOADER).chmod(0o755)
        yield Path(top)


def against(sysroot):
    return [f"--sysroot={sysroot}", f"-B{sysroot}/usr/lib64", f"-L{sysroot}/usr/lib64"]


def wheel_with_program(project, foo, **options):
    program = executable(project.build / "tool", PRINTS_ITS_MAPS, foo, **options)
    return project.wheel({"demo-1.0.data/scripts/tool": program})


def test_a_compatibility_layer_brings_its_own_loader_and_libraries(project, layer):
    wheel = wheel_with_program(project, library(layer / "lib64/libfoo.so", returns("foo", 0)))
    assert refused(wheel, *LOCAL).found("missing-library")

    options = ("--sysroot", layer, "--interpreter", layer / LOADER)
    result = repair(wheel, *options, command="unmanylinuxize").output

    program = project.install(result).directory / "bin/tool"
    maps = sh(program, env={})
    assert all(f"{layer}/lib64/{name}" in maps for name in ("ld-linux", "libc.so.6", "libfoo.so"))
    assert dynamic(program)["rpath"] is None
    assert str(layer).encode() in wheels.read(result, "wheelfix.json")


@pytest.mark.parametrize("linked_so", [False, True])
def test_a_loader_built_for_another_place_is_shown_its_libc(project, old_glibc, linked_so):
    flags = against(old_glibc) + [f"-Wl,--dynamic-linker={old_glibc / LOADER}"] * linked_so
    foo = library(project.libs / "libfoo.so", returns("foo", 0))
    wheel = wheel_with_program(project, foo, flags=flags)
    options = (*LOCAL, "-l", project.libs, "--interpreter", old_glibc / LOADER)
    assert "--sysroot" in refused(wheel, *options).says("soname-clash", "error")

    result = repair(wheel, *options, "--sysroot", old_glibc).output

    maps = sh(project.install(result).directory / "bin/tool", env={})
    assert f"{old_glibc}/lib64/libc" in maps and "/x86_64-linux-gnu/libc" not in maps


@pytest.mark.parametrize(
    "path",
    ["/no/ld.so", "/lib/ld-musl-x86_64.so.1", "/lib/x86_64-linux-gnu/libm.so.6", "/bin/ls"],
)
def test_an_interpreter_that_cannot_start_the_program_is_refused(project, path):
    wheel = wheel_with_program(project, library(project.libs / "libfoo.so", returns("foo", 0)))
    outcome = refused(wheel, *LOCAL, "-l", project.libs, "--interpreter", path)
    assert "Check --interpreter" in outcome.says("missing-library", "error")


def test_a_search_path_that_would_bring_another_libc_is_refused(project, old_glibc):
    foo = library(project.libs / "libfoo.so", returns("foo", 0))
    program = executable(
        project.build / "bin/tool", returns("main", "foo()", "foo"), foo, flags=against(old_glibc)
    )
    for name in ("lib64/libc.so.6", LOADER):
        shutil.copy(old_glibc / name, project.libs)
    before = program.read_bytes()
    outcome = report("repair", "--in-place", program, "-l", project.libs, expect=1)
    assert "does not belong to" in outcome.says("soname-clash", "error")
    assert program.read_bytes() == before

    sh(tool("patchelf"), "--set-rpath", project.libs, program)
    assert HOST.run(program).returncode != 0
    check(program, expect=1)


def test_a_program_with_data_appended_is_not_edited_out_of_finding_it(project):
    foo = library(project.libs / "libfoo.so", returns("foo", 0))
    source = """#include <stdio.h>
        int foo(void);
        int main(void) { FILE *me = fopen("/proc/self/exe", "r"); fseek(me, -1, SEEK_END);
                         return getc(me) + foo(); }"""
    programs = [
        executable(project.root / name, source, foo, rpath=rpath)
        for name, rpath in (("grows", None), ("shrinks", f"{project.libs}:"))
    ]
    for program in programs:
        program.write_bytes(program.read_bytes() + b"an image*")
    before = programs[0].read_bytes()
    outcome = report("repair", "--in-place", programs[0], "-l", project.libs, expect=1)
    assert "data appended" in repr(outcome) and programs[0].read_bytes() == before

    assert report("repair", "--in-place", programs[1], expect=0).status == "repaired"
    assert HOST.run(programs[1]).returncode == ord("*")
