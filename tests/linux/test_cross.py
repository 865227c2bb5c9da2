"""Other CPUs and musl, repaired on this host and loaded by their own loaders."""

import shutil

import pytest

from tests.support import wheels
from tests.support.cli import check, refused, repair
from tests.support.linux import (
    AARCH64,
    CROSS,
    MUSL,
    PPC64,
    RISCV64,
    dynamic,
    library,
    opens,
    returns,
)


@pytest.mark.parametrize("toolchain", [*CROSS, MUSL], ids=lambda t: t.compiler)
def test_a_wheel_for_another_machine_loads_after_repair(project, toolchain):
    wheel = project.simple(toolchain)
    assert "libfoo.so.1" in toolchain.call(project.unpack(wheel) / "demo/core.so")

    # An absolute symlink in a sysroot leads to the sysroot's file, not the host's.
    sysroot = project.build / "sysroot"
    shutil.copytree(project.libs, sysroot / "opt/real")
    (sysroot / "usr/lib").mkdir(parents=True)
    for name in ("libfoo.so.1", "libbar.so.2"):
        (sysroot / "usr/lib" / name).symlink_to(f"/opt/real/{name}")
    assert refused(wheel).found("missing-library")
    plat = ["--plat", "musllinux_1_2_x86_64"] * (toolchain is MUSL)
    result = repair(wheel, "--sysroot", sysroot, *plat).output
    project.delete_build()

    assert result.name.endswith(f"_{toolchain.arch}.whl") and "-linux_" not in result.name
    assert toolchain.call(project.unpack(result) / "demo/core.so") == 42


@pytest.mark.parametrize("toolchain", CROSS, ids=lambda t: t.compiler)
def test_a_forwarder_loads_on_each_cpu(project, toolchain):
    sibling = toolchain.library(project.libs / "libfront_adv.so.9", returns("adv", 42))
    sibling.with_name("libfront_adv.so").symlink_to(sibling.name)
    front = toolchain.library(
        project.libs / "libfront.so.9", opens("front", "libfront_adv.so", "adv")
    )
    core = project.module(returns("value", "front()", "front"), front, toolchain=toolchain)
    wheel = project.wheel({"demo/core.so": core}, platform=f"linux_{toolchain.arch}")
    # ppc64 has no tag newer than manylinux_2_17, and this dlopen is from glibc 2.34.
    plat = ["--plat", "linux_ppc64"] * (toolchain is PPC64)
    result = repair(wheel, "-l", project.libs, *plat, again=plat).output
    project.delete_build()
    assert toolchain.call(project.unpack(result) / "demo/core.so") == 42


def test_loongarch_is_repaired_and_read_back(project):
    """Debian 12 has no linker for it, so these are RISC-V files with their machine changed."""
    flags = ["-nostdlib", "-Wl,-z,max-page-size=16384"]
    foo = RISCV64.library(project.libs / "libfoo.so", returns("foo", 42), flags=flags)
    core = project.user_of(foo, toolchain=RISCV64, flags=flags)
    for path in (foo, core):
        data = path.read_bytes()
        path.write_bytes(data[:18] + (258).to_bytes(2, "little") + data[20:])
    wheel = project.wheel({"demo/core.so": core}, platform="linux_loongarch64")

    result = repair(wheel, "-l", project.libs).output

    assert "manylinux_2_36_loongarch64" in result.name
    after = dynamic(project.unpack(result) / "demo/core.so")
    assert f"demo.libs/{after['needed'][0]}" in wheels.names(result)
    assert after["rpath"] == "$ORIGIN/../demo.libs"


def test_musl_inherits_runpath(project):
    bar = MUSL.library(project.libs / "libbar.so", returns("bar", 42))
    foo = MUSL.library(project.libs / "libfoo.so", returns("foo", "bar()", "bar"), bar)
    core = project.module(
        returns("value", "foo()", "foo"), foo, toolchain=MUSL, runpath="$ORIGIN/lib"
    )
    files = {"demo/core.so": core, "demo/lib/libfoo.so": foo, "demo/lib/libbar.so": bar}
    wheel = project.wheel(files, platform="musllinux_1_2_x86_64")
    assert MUSL.call(project.unpack(wheel) / "demo/core.so") == 42
    outcome = repair(wheel)
    assert (outcome.rules("error"), outcome.rules("warning")) == (set(), {"unreachable-library"})


def test_a_library_for_another_cpu_is_a_fault_where_python_opens_it(project):
    foreign = AARCH64.library(project.build / "arm/libsort.so.3", returns("value", 42))
    files = {"demo/core.so": project.module(returns("value", 1)), "demo/libsort.so.3": foreign}

    def checked(source, more=None):
        more = {"demo/__init__.py": source} | (more or {})
        wheel = project.wheel(files | more, platform="manylinux_2_34_x86_64")
        (finding,) = check(wheel, expect=None).found("wrong-architecture")
        return finding["severity"], project.install(wheel).run("import demo").returncode

    opening = "import ctypes, pathlib; ctypes.CDLL(next(pathlib.Path(*__path__).glob('libsort.*')))"
    assert checked(opening) == ("error", 1)
    assert checked(f"def sort(): {opening}") == ("warning", 0)
    assert checked("") == ("note", 0)
    assert checked(f"import platform\nif platform.machine() == 'aarch64': {opening}") == ("note", 0)
    assert checked("PAYLOAD = 'libsort.so.3'") == ("note", 0)
    native = library(project.build / "libsort.so.3", returns("value", 42))
    choosing = "import ctypes; ctypes.CDLL(__path__[0] + '/x86/' + 'libsort.so.3')"
    assert checked(choosing, {"demo/x86/libsort.so.3": native}) == ("note", 0)
