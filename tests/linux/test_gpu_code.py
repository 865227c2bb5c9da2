"""The GPUs of real CUDA and HIP code, in ELF and PE files."""

import random
import struct
import time
import tracemalloc
from pathlib import Path

import pytest

import wheelfix
from tests.support import conda, wheels
from tests.support.cli import check, refused, repair, run, sh, tool, unwrapped
from tests.support.gpus import (
    NO_KERNEL,
    cuda_library,
    cuda_object,
    hip_library,
    hip_object,
    listed_by_cuobjdump,
    windows_library,
)
from wheelfix.archives.conda.sources import SecondStream
from wheelfix.archives.zip import reader
from wheelfix.formats.gpu import compression, cuda, hip
from wheelfix.formats.gpu.sections import read_gpu_code
from wheelfix.formats.spans import Span
from wheelfix.host.source import BytesSource

CORE = "demo/libcore.so"
WIDE = ("sm_80", "sm_90", "compute_90")
COMPRESSED = ("--offload-compress", "-mcode-object-version=6")


def wheel_of(library):
    return wheels.pack(Path.cwd(), {CORE: library}, platform="manylinux_2_36_x86_64")


def section(library, name):
    sh(tool("objcopy"), "-O", "binary", f"--only-section={name}", library, "section")
    return Path("section").read_bytes()


def code_in(data):
    return read_gpu_code(BytesSource(data), [Span(0, len(data))])


def test_every_report_lists_the_gpus():
    wheel = wheel_of(cuda_library(cuda_object(*WIDE)))
    outcome = check(wheel, "--strict", "--gpu-archs", "sm_86,sm_120", "--report", "report.html")
    assert outcome.gpus == outcome.binaries[0]["gpus"] == list(WIDE)
    assert outcome.partial_gpus == []
    assert Path("report.html").read_text().count("sm_80, sm_90, PTX compute_90") == 2
    assert "gpus sm_80, sm_90, PTX compute_90" in unwrapped(run("show", wheel).stdout)
    (package,) = wheelfix.check(wheel, gpu_archs=["sm_75", "sm_80"]).packages
    assert package.gpus == WIDE
    assert [f.subject for f in package.findings if f.severity == "error"] == ["sm_75"]


def test_suffixes_are_read_as_cuobjdump_reads_them():
    targets = ["sm_90a", "sm_100f", "compute_90a", "compute_100f"]
    library = cuda_library(cuda_object(*targets), flags=["--no-device-link"])
    assert check(wheel_of(library)).gpus == targets
    assert listed_by_cuobjdump(library) == {*targets, "sm_100"} - {"sm_100f"}


@pytest.mark.parametrize("mode", ["none", "speed", "size"], ids=["plain", "lz4", "zstd"])
def test_code_without_kernels_neither_serves_a_gpu_nor_lacks_one(mode):
    packing = ("-Xfatbin=-compress-all", f"--compress-mode={mode}")
    empty = cuda_object("compute_100", flags=("-c", *packing), source=NO_KERNEL)
    library = cuda_library(cuda_object("sm_80", flags=("-c", *packing)), empty, flags=packing)
    assert listed_by_cuobjdump(library) == {"sm_75", "sm_80", "compute_100"}
    outcome = check(wheel_of(library))
    assert outcome.gpus == ["sm_80"]
    assert "only for sm_80, and no PTX" in outcome.says("gpu-code", "warning")
    assert not check(wheel_of(library), "--gpu-archs", "sm_86").found("gpu-code")


def test_lz4_gives_the_bytes_that_nvcc_compressed():
    def body(mode):
        flags = ("-c", "-Xfatbin=-compress-all", f"--compress-mode={mode}")
        source = "__global__ void same(int *x) { *x = 42; }"
        data = section(cuda_object("sm_80", flags=flags, source=source), ".nv_fatbin")
        header_size, size, compressed_size = struct.unpack_from("<IQI", data, 20)
        return data[16 + header_size :][: compressed_size or size]

    assert compression.lz4_start(body("speed"), 1 << 20) == body("none")


def test_one_object_that_lacks_a_gpu():
    wheel = wheel_of(cuda_library(cuda_object(*WIDE), cuda_object("sm_80")))
    assert "only some kernels: sm_90, PTX compute_90" in unwrapped(run("show", wheel).stdout)
    message = check(wheel, "--gpu-archs", "sm_80,sm_90", expect=1).says("gpu-code", "error")
    assert "no code for sm_90 in 1 of its 2 object files" in message
    Path("policy.toml").write_text('[libraries.mine]\nmatch = ["libcore.so"]\nrole = "tuned"\n')
    outcome = check(wheel, "--gpu-archs", "sm_80,sm_90", "--policy", "policy.toml")
    assert "taken to choose other kernels" in outcome.says("gpu-code", "note")


def test_the_ptx_of_relocatable_code_serves_later_gpus():
    relocatable = cuda_object("sm_80", "compute_80", "lto_80", flags=["-dc"])
    library = cuda_library(relocatable, flags=["-arch=sm_80"])
    assert listed_by_cuobjdump(library) == {"sm_80"}
    assert check(wheel_of(library), "--gpu-archs", "sm_120").gpus == ["sm_80", "compute_80"]


@pytest.mark.parametrize(
    ("relocatable", "plain", "linked", "unserved"),
    [
        (["sm_80 compute_80", "sm_80"], [], "sm_80", "sm_90,sm_120"),
        (["sm_80 sm_90", "sm_80"], [], "sm_80 sm_90", "sm_90,sm_120"),
        (["sm_80 compute_80"], ["sm_80 sm_90"], "sm_80", "sm_120"),
        (["sm_80 compute_80"], ["sm_80 sm_90"], "sm_75", "sm_120"),
        (["sm_90 compute_90"], [], "sm_75", "sm_80"),
    ],
)
def test_each_relocatable_object_needs_its_own_code(relocatable, plain, linked, unserved):
    objects = [cuda_object(*targets.split(), flags=["-dc"]) for targets in relocatable]
    objects += [cuda_object(*targets.split()) for targets in plain]
    flags = [f"-gencode=arch=compute_{target[3:]},code={target}" for target in linked.split()]
    wheel = wheel_of(cuda_library(*objects, flags=flags))
    errors = check(wheel, "--gpu-archs", "sm_80,sm_90,sm_120", expect=1).found("gpu-code")
    assert ",".join(error["subject"] for error in errors) == unserved


def test_a_copy_counts_as_the_wheels_own_code(project):
    library = cuda_library(cuda_object("sm_80"), flags=["-Xlinker=-soname=libk.so"])
    project.libs.mkdir(parents=True, exist_ok=True)
    (copy := project.libs / "libk.so").write_bytes(library.read_bytes())
    module = project.module("int value(void) { return 1; }", copy, flags=["-Wl,--no-as-needed"])
    wheel = project.wheel({"demo/core.so": module})
    (error,) = refused(wheel, "-l", project.libs, "--gpu-archs", "sm_90").found("gpu-code")
    assert error["file"].endswith("libk.so")
    assert check(repair(wheel, "-l", project.libs, "--gpu-archs", "sm_86").output).gpus == ["sm_80"]


def test_hip_bundles_plain_and_compressed():
    plain = hip_object("gfx90a:xnack-", "gfx1100")
    packed = hip_object("gfx90a:xnack-", "gfx11-generic", flags=COMPRESSED)
    library = hip_library(plain, packed, hip_object("gfx90a", "gfx1100", "gfx942"))
    assert hip.COMPRESSED_MAGIC in section(library, ".hip_fatbin")
    outcome = check(wheel_of(library), "--gpu-archs", "gfx90a,gfx1100")
    assert set(outcome.gpus) == {"gfx90a", "gfx90a:xnack-", "gfx942", "gfx1100", "gfx11-generic"}
    outcome = check(wheel_of(library), "--gpu-archs", "gfx942", expect=1)
    assert "gfx942 in 2 of its 3 object files" in outcome.says("gpu-code", "error")


def test_windows_libraries():
    files = {
        "demo/hip.dll": windows_library(
            hip_object("gfx1100", "gfx1201", flags=["--target=x86_64-pc-windows-msvc"])
        ),
        "demo/cuda.dll": windows_library(fat_binary=cuda_object(*WIDE, flags=["-fatbin"])),
    }
    wheel = wheels.pack(Path.cwd(), files, platform="win_amd64")
    assert check(wheel).gpus == [*WIDE, "gfx1100", "gfx1201"]
    errors = check(wheel, "--gpu-archs", "sm_75,gfx942", expect=1).found("gpu-code", "error")
    assert {each["file"] for each in errors} == set(files)


@pytest.mark.parametrize("change", ["damaged", "blank", "lto", "sectionless"])
def test_what_cannot_be_read_is_unverified(change):
    library = cuda_library(cuda_object(*WIDE), flags=["--no-device-link", "-cudart=none"])
    data, code = library.read_bytes(), section(library, ".nv_fatbin")
    if change == "sectionless":
        data = data[:40] + bytes(8) + data[48:60] + bytes(4) + data[64:]
    elif change == "lto":
        only_ir = cuda_object("lto_80", flags=["-fatbin", "-rdc=true"]).read_bytes()
        data = data.replace(code, only_ir.ljust(len(code), b"\0"))
    else:
        data = data.replace(code, bytes(len(code)) if change == "blank" else code[::-1])
    outcome = check(wheel_of(data), "--gpu-archs", "sm_80", "--ignore", "undefined-symbol")
    assert [each["unverified"] for each in outcome.found("gpu-code")] == [True]
    assert not outcome.gpus


def test_the_option_is_checked_and_is_never_idle_in_silence(project):
    wheel = project.simple()
    for value in ("80", "sm_80;sm_90", "sm_80,", "compute_80", "gfx11-generic"):
        done = run("check", wheel, "--gpu-archs", value)
        assert done.returncode == 2 and "such as sm_80,sm_90" in unwrapped(done.stderr)
    outcome = repair(wheel, "-l", project.libs, "--gpu-archs", "sm_80")
    assert "--gpu-archs has no effect" in outcome.says("unused-option", "warning")


def test_damaged_sections_raise_nothing():
    packed = ("-c", "-Xfatbin=-compress-all")
    objects = [
        cuda_object("sm_80", flags=(*packed, f"--compress-mode={m}")) for m in ("speed", "size")
    ]
    samples = [section(each, ".nv_fatbin") for each in objects]
    samples.append(section(hip_library(hip_object("gfx90a:xnack-", "gfx1100")), ".hip_fatbin"))
    packed = hip_object("gfx90a:xnack-", "gfx11-generic", flags=COMPRESSED)
    samples.append(section(hip_library(packed), ".hip_fatbin"))
    chance, reasons = random.Random(0), set()
    tracemalloc.start()
    for _ in range(2000):
        data = bytearray(chance.choice(samples) + chance.choice(samples))
        for _ in range(chance.randint(1, 4)):
            at, width = chance.randrange(chance.choice([100, 300, len(data)])), chance.randint(1, 8)
            data[at : at + width] = chance.choice([bytes(8), b"\xff" * 8, chance.randbytes(8)])[
                :width
            ]
        code = code_in(data[: chance.choice([None, chance.randrange(1, len(data))])])
        reasons.add(code.unread[:20] if code else "")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20
    assert len(reasons) > 8


def test_endless_headers_are_given_up_on():
    start = time.process_time()
    assert "too many" in code_in((cuda.MAGIC + bytes(9)) * 5_000_000).unread
    assert time.process_time() - start < 10


@pytest.mark.parametrize("kind", ["wheel", "conda"])
def test_a_large_library_is_decompressed_once(kind, tmp_path, monkeypatch):
    """Its sections have a header in every megabyte."""
    fat_binary = cuda_object(*WIDE, flags=["-fatbin"]).read_bytes()
    bundle = section(hip_library(hip_object("gfx90a:xnack-", "gfx1100")), ".hip_fatbin")
    # The last entry is padded, so that the container fills most of a megabyte.
    at = 16
    while (end := at + sum(struct.unpack_from("<IQ", fat_binary, at + 4))) < len(fat_binary):
        at = end
    large = bytearray(fat_binary.ljust(1_000_000, b"\0"))
    for field in (8, at + 8):
        size = struct.unpack_from("<Q", large, field)[0] + len(large) - len(fat_binary)
        struct.pack_into("<Q", large, field, size)
    Path("cuda").write_bytes(large * 45)
    large = bytearray(bundle.ljust(1 << 20, b"\0"))
    struct.pack_into("<2Q", large, 32, 0, len(large))  # the host's entry
    Path("hip").write_bytes(large * 45)
    source = '.section .nv_fatbin,"a"\n.balign 8\n.incbin "cuda"\n'
    source += '.section .hip_fatbin,"a"\n.balign 4096\n.incbin "hip"\n'
    sh(
        tool("gcc"),
        "-shared",
        "-Wl,-z,noexecstack",
        "-x",
        "assembler",
        "-",
        "-o",
        "k.so",
        input=source,
    )
    if kind == "wheel":
        package, slow = wheel_of(Path("k.so")), (reader._InflatingSource, "_block")
    else:
        package = conda.build(tmp_path, files={"lib/libk.so": Path("k.so").read_bytes()})
        slow = SecondStream, "block"
    fetched, fetch = set(), getattr(*slow)
    monkeypatch.setattr(*slow, lambda *args: (fetched.add(args[-1]), fetch(*args))[1])
    (report,) = wheelfix.check(package).packages
    assert report.gpus == (*WIDE, "gfx90a:xnack-", "gfx1100")
    assert fetched.isdisjoint(range(5, 80))
