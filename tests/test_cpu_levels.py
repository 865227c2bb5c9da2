"""instruction-set in Mach-O and PE files, and in published wheels that crashed or that work."""

import random

import pytest

from tests.support import macho, wheels
from tests.support.cli import report, sh, tool
from tests.support.cpus import AVX2, AVX512, LOOPS, SVE, VALUE
from tests.support.published import fetch_wheel
from wheelfix.formats.cpu_needs import with_cpu_need
from wheelfix.formats.decoding import decode
from wheelfix.formats.machine_code import largest_code
from wheelfix.host.source import BytesSource
from wheelfix.model.binary import Image

# On Apple's CPUs and under Windows 11, LSE atomics are no newer than the oldest level.
ATOMIC = "API int count; API int add(void) { return __atomic_add_fetch(&count, 1, 5); }"


def levels_of(wheel):
    outcome = report("check", wheel)
    return outcome.cpu_levels, {found["severity"] for found in outcome.found("instruction-set")}


def compiled(path, target, flags, api=""):
    command = [
        tool("clang"),
        "-target",
        target,
        "-O3",
        *flags,
        f"-DAPI={api}",
        "-c",
        "-x",
        "c",
        "-",
    ]
    sh(*command, "-fno-stack-protector", "-o", path, input=LOOPS + VALUE + ATOMIC)
    return path


@pytest.mark.parametrize(
    ("flags", "level", "severities"),
    [([], "x86-64", set()), (AVX2, "x86-64-v3", {"warning"}), (AVX512, "x86-64-v4", {"error"})],
)
def test_each_slice_of_a_universal_binary(tmp_path, flags, level, severities):
    slices = []
    for arch, of_arch in (("x86_64", flags), ("arm64", [])):
        code = compiled(tmp_path / f"{arch}.o", f"{arch}-apple-macos11", of_arch)
        slices.append(macho.bundle(tmp_path / arch / "core.so", arch=arch, links=[code]))
    files = {"demo/core.so": macho.fat(tmp_path / "core.so", *slices)}
    wheel = wheels.pack(tmp_path, files, platform="macosx_11_0_universal2")
    assert levels_of(wheel) == ([level, "armv8-a"], severities)


def test_a_universal_wheel_records_a_level_for_each_family(tmp_path):
    halves = []
    for arch, flags in (("x86_64", AVX2), ("arm64", [])):
        code = compiled(tmp_path / f"{arch}.o", f"{arch}-apple-macos11", flags)
        files = {"demo/core.so": macho.bundle(tmp_path / arch / "core.so", arch=arch, links=[code])}
        halves.append(wheels.pack(tmp_path / arch, files, platform=f"macosx_11_0_{arch}"))
    merged = report("merge", *halves, "-w", tmp_path / "1", "--cpu-baseline", "x86-64-v3").output
    again = report("repair", merged, "-w", tmp_path / "2", "--cpu-baseline", "armv8-a").output
    assert levels_of(halves[0]) == (["x86-64-v3"], {"warning"})
    assert levels_of(again) == (["x86-64-v3", "armv8-a"], set())


@pytest.mark.parametrize(
    ("target", "flags", "level", "severities"),
    [
        ("x86_64", [], "x86-64", set()),
        ("x86_64", AVX512, "x86-64-v4", {"error"}),
        ("aarch64", ["-march=armv8.1-a"], "armv8-a", set()),
        ("aarch64", SVE, "armv8-a+sve", {"error"}),
    ],
)
def test_a_windows_dll(tmp_path, target, flags, level, severities):
    code = compiled(tmp_path / "a.obj", f"{target}-w64-mingw32", flags, "__declspec(dllexport)")
    dll = tmp_path / "kernels.dll"
    sh(tool("lld-link"), "/dll", "/noentry", "/nodefaultlib", f"/out:{dll}", code)
    platform = "win_amd64" if target == "x86_64" else "win_arm64"
    wheel = wheels.pack(tmp_path, {"demo/kernels.dll": dll}, platform=platform)
    assert levels_of(wheel) == ([level], severities)


@pytest.mark.parametrize(
    ("requirement", "platform", "python", "level"),
    [
        ("pynauty==1.0.2", "manylinux_2_31_x86_64", "3.9", "x86-64-v4"),
        # Its module for x86-64-v3 has AVX-512 all over, behind tests that MSVC put in.
        ("rapidfuzz==4.0.1", "win_amd64", "3.11", "x86-64"),
        # Its modules export the kernels that they choose between, and have more than fallbacks.
        ("blis==1.3.4", "manylinux2014_x86_64", "3.11", "x86-64"),
        ("blosc2==4.18.0", "win_amd64", "3.11", "x86-64"),
        # Its kernels for newer CPUs have LSE atomics, and the rest call GCC's helpers for them.
        ("ncnn==1.0.20261020", "manylinux_2_28_aarch64", "3.11", "armv8-a"),
        # Highway puts kernels for SVE in each of its source files.
        ("pillow-jxl-plugin==1.3.8", "manylinux2014_aarch64", "3.11", "armv8-a"),
        ("zttp==0.0.15", "win_amd64", "3.12", "x86-64-v4"),  # from Zig
        ("zttp==0.0.16", "win_amd64", "3.12", "x86-64"),
        ("zuvloop==0.0.1", "manylinux_2_28_aarch64", "3.14", "armv8-a+sve"),  # from Zig
        ("zuvloop==0.0.2", "manylinux_2_28_aarch64", "3.14", "armv8-a"),
    ],
)
def test_a_published_wheel(requirement, platform, python, level):
    assert levels_of(fetch_wheel(requirement, platform, python=python))[0] == [level]


@pytest.mark.parametrize("family", ["x86_64", "aarch64"])
def test_data_is_not_taken_for_code(family):
    """Hand-written assembly keeps its tables among its code."""
    generator = random.Random(28)
    for size in (0, 1, 3, 17, 4097, *[60_000] * 20, 700_001):
        data = generator.randbytes(size)
        exports = [generator.randrange(size + 9) for _ in range(3)]
        code = largest_code(family, BytesSource(data), [(size, 0, 0)], exports.copy, exports)
        need = with_cpu_need(Image(arch=family), code).cpu_need
        assert need is None, (size, next(decode(family, need.example, 0)))
