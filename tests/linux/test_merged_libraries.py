"""Before glibc 2.34, a binary must link librt, libdl or libpthread to use their symbols."""

import subprocess

from tests.support import sysroots
from tests.support.cli import check, repair
from tests.support.linux import dynamic, executable, library

RULE, OLD = "undefined-symbol", "manylinux_2_28_x86_64"
USES_LIBRT = 'int shm_unlink(const char *); int value(void) { return shm_unlink("/none") + 43; }'
USES_LIBDL = "char *dlerror(void); int value(void) { return dlerror() ? 0 : 42; }"


def on_old_glibc():
    root, _ = sysroots.glibc_2_17()
    return [f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64"]


def test_repair_links_librt(project):
    plain = library(project.build / "libuser.so", USES_LIBRT, flags=on_old_glibc())
    assert "undefined symbol: shm_unlink" in sysroots.call_on(sysroots.glibc_2_28(), plain)
    wheel = project.wheel({"demo/libuser.so": plain}, platform=OLD)
    assert "does not link librt.so.1" in check(wheel, expect=1).says(RULE, "error")

    repaired = repair(wheel).output
    assert repaired.name == wheel.name
    linked = project.unpack(repaired) / "demo/libuser.so"
    assert dynamic(linked)["needed"][-1] == "librt.so.1"
    assert sysroots.call_on(sysroots.glibc_2_28(), linked) == 42


def test_a_newer_tag_or_a_library_that_links_it_is_enough(project):
    plain = library(project.build / "libuser.so", USES_LIBRT, flags=on_old_glibc())
    newer = project.wheel({"demo/libuser.so": plain}, platform="manylinux_2_34_x86_64")
    assert check(newer).found(RULE) == []

    top = library(
        project.build / "libtop.so", "", plain, "-lrt", flags=on_old_glibc(), runpath="$ORIGIN"
    )
    assert sysroots.call_on(sysroots.glibc_2_28(), top) == 42
    both = project.wheel({"demo/libuser.so": plain, "demo/libtop.so": top}, platform=OLD)
    assert check(both).found(RULE) == []


def test_python_has_libdl_and_a_program_does_not(project):
    user = library(project.build / "libuser.so", USES_LIBDL, flags=on_old_glibc())
    root, python = sysroots.glibc_2_17()
    assert "libdl.so.2" in dynamic(python.resolve())["needed"]
    assert check(project.wheel({"demo/libuser.so": user}, platform=OLD)).found(RULE) == []

    main = "int value(void); int main(void) { return value(); }"
    tool = executable(project.build / "tool", main, user, flags=on_old_glibc(), runpath="$ORIGIN")
    wheel = project.wheel({"demo/libuser.so": user, "demo/tool": tool}, platform=OLD)
    loader = [root / "lib64/ld-linux-x86-64.so.2", "--library-path", root / "lib64"]
    assert (
        "undefined symbol: dlerror"
        in subprocess.run([*loader, tool], capture_output=True, text=True).stderr
    )
    assert "does not link libdl.so.2" in check(wheel, expect=1).says(RULE, "error")
    assert subprocess.call([*loader, project.unpack(repair(wheel).output) / "demo/tool"]) == 42
