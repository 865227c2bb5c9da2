"""The five kinds of page damage, judged by the value that a 64K-page loader gets."""

import pytest
from elftools.elf.elffile import ELFFile

from tests.support import misaligned
from tests.support.cli import check, refused, repair, sh, tool
from tests.support.linux import AARCH64, HOST, PPC64LE, old_patchelf, returns

LARGE_PAGES = pytest.mark.parametrize("toolchain", [PPC64LE, AARCH64], ids=lambda t: t.arch)
EDITORS = pytest.mark.parametrize("patcher", ["builtin", "patchelf"])


def wheel_of(project, library, toolchain):
    files = {"demo/libx.so": library}
    return project.wheel(files, platform=f"manylinux_2_36_{toolchain.arch}")


def loads(path):
    with open(path, "rb") as file:
        return [dict(segment.header) for segment in ELFFile(file).iter_segments("PT_LOAD")]


def old_glibc_accepts(path, page):
    """The two checks that glibc made of every segment until 2.35."""
    return all(
        load["p_align"] % page == 0 and (load["p_vaddr"] - load["p_offset"]) % load["p_align"] == 0
        for load in loads(path)
    )


@LARGE_PAGES
@pytest.mark.parametrize("version", ["0.11.0.0", "0.17.2.4"])
@pytest.mark.parametrize(
    ("kind", "described"),
    [
        ("alignment field", "alignment field"),
        ("offset", "offset and address differ"),
        ("offset and shared page", "misplaced segment"),
        ("shared page", "corrupt variables"),
    ],
)
def test_damage_by_patchelf_is_found_and_healed(project, toolchain, version, kind, described):
    library = misaligned.damaged(project.libs / "libx.so", toolchain, kind, version)
    symptom = toolchain.call(library)
    if kind == "alignment field":
        assert not old_glibc_accepts(library, toolchain.page)
    elif kind == "shared page":
        assert isinstance(symptom, int) and symptom != 42
    else:
        assert "not page-aligned" in symptom
    wheel = wheel_of(project, library, toolchain)
    assert described in check(wheel, expect=1).says("page-alignment", "error")

    healed = project.unpack(repair(wheel).output) / "demo/libx.so"

    assert toolchain.call(healed) == 42
    assert old_glibc_accepts(healed, toolchain.page)
    assert "arning" not in sh(tool("readelf"), "--all", "--wide", healed)


@LARGE_PAGES
@pytest.mark.parametrize("kind", misaligned.KINDS)
@EDITORS
def test_a_damaged_library_that_is_copied_in_is_healed_too(project, toolchain, kind, patcher):
    library = misaligned.damaged(project.libs / "libx.so", toolchain, kind)
    core = project.module(returns("outer", "value()", "value"), library, toolchain=toolchain)
    wheel = project.wheel({"demo/core.so": core}, platform=f"linux_{toolchain.arch}")
    outcome = repair(wheel, "-l", project.libs, "--patcher", patcher)
    project.delete_build()
    assert bool(outcome.patchelf) == (patcher == "patchelf")
    assert toolchain.call(project.unpack(outcome.output) / "demo/core.so", function="outer") == 42


def test_damage_done_twice_is_healed(project):
    library = misaligned.damaged(project.libs / "libx.so", PPC64LE, "offset and shared page")
    sh(old_patchelf("0.11.0.0"), "--add-needed", "libm.so.6", library)
    healed = project.unpack(repair(wheel_of(project, library, PPC64LE)).output) / "demo/libx.so"
    assert PPC64LE.call(healed) == 42


def test_damage_is_healed_without_section_headers(project):
    library = misaligned.damaged(project.libs / "libx.so", PPC64LE, "shared page")
    data = bytearray(library.read_bytes())
    data[0x28:0x30], data[0x3C:0x40] = bytes(8), bytes(4)
    library.write_bytes(data)
    assert PPC64LE.call(library) != 42
    healed = project.unpack(repair(wheel_of(project, library, PPC64LE)).output) / "demo/libx.so"
    assert PPC64LE.call(healed) == 42


def exit_status(program):
    """qemu maps a program with 4K pages whatever it is told, so glibc's loader is given the job."""
    return PPC64LE.run(f"{PPC64LE.sysroot}/lib/ld64.so.2", program).returncode


def test_a_damaged_program_is_healed(project):
    source = "char b[64000];" + returns("main", "42 + b[63999]")
    program = PPC64LE.executable(project.build / "tool", source, flags=["-fPIE", "-pie"])
    sh(old_patchelf("0.11.0.0"), "--set-rpath", "$ORIGIN/" + "long/" * 20, program)
    assert exit_status(program) == 127
    wheel = project.wheel({"demo/tool": program}, platform="manylinux_2_36_ppc64le")
    healed = project.unpack(repair(wheel).output) / "demo/tool"
    assert exit_status(healed) == PPC64LE.run(healed).returncode == 42


@pytest.mark.parametrize("toolchain", [HOST, PPC64LE], ids=lambda t: t.arch)
def test_a_program_at_a_fixed_address_survives_our_edit(project, toolchain):
    foo = toolchain.library(project.libs / "libfoo.so", returns("foo", 42))
    source = returns("main", "foo()", "foo")
    program = toolchain.executable(project.build / "tool", source, foo, flags=["-no-pie"])
    wheel = project.wheel({"demo/tool": program}, platform=f"linux_{toolchain.arch}")
    edited = project.unpack(repair(wheel, "-l", project.libs).output) / "demo/tool"
    project.delete_build()
    assert toolchain.run(edited).returncode == 42
    assert old_glibc_accepts(edited, toolchain.page)


@LARGE_PAGES
def test_a_library_linked_for_small_pages_must_be_relinked(project, toolchain):
    flags = ["-Wl,-z,max-page-size=4096,-z,common-page-size=4096"]
    library = misaligned.healthy(project.libs / "libx.so", toolchain, flags=flags)
    assert "not page-aligned" in toolchain.call(library)
    wheel = wheel_of(project, library, toolchain)
    outcome, severity = (
        (refused(wheel), "error") if toolchain is PPC64LE else (check(wheel), "warning")
    )
    assert "-Wl,-z,max-page-size=65536" in outcome.says("page-alignment", severity)


@LARGE_PAGES
@pytest.mark.parametrize("bss", [100, 5000, 64000])
@pytest.mark.parametrize("version", [None, "0.17.2.4"])
def test_no_edit_of_ours_does_the_damage(project, toolchain, bss, version):
    library = misaligned.healthy(project.libs / "libx.so", toolchain, bss)
    core = project.module(returns("outer", "value()", "value"), library, toolchain=toolchain)
    wheel = project.wheel({"demo/core.so": core}, platform=f"linux_{toolchain.arch}")
    chosen = ["--patchelf", old_patchelf(version)] if version else []
    root = project.unpack(repair(wheel, "-l", project.libs, *chosen).output)
    project.delete_build()
    assert toolchain.call(root / "demo/core.so", function="outer") == 42
    assert all(old_glibc_accepts(path, toolchain.page) for path in root.rglob("*.so"))


def test_what_patchelf_0_18_did_to_x86_64_is_healed(project):
    flags = ["-Wl,-z,max-page-size=0x200000,-z,noseparate-code"]
    library = misaligned.healthy(project.libs / "libx.so", HOST, flags=flags)
    sh(old_patchelf("0.18.0.0"), "--set-rpath", "$ORIGIN/" + "long/" * 20, library)
    assert not old_glibc_accepts(library, HOST.page)
    healed = project.unpack(repair(wheel_of(project, library, HOST)).output) / "demo/libx.so"
    assert old_glibc_accepts(healed, HOST.page)
    assert HOST.call(healed) == 42


@EDITORS
def test_a_library_linked_for_2m_pages_does_not_swell(project, patcher):
    flags = ["-Wl,-z,max-page-size=0x200000,-z,noseparate-code,-z,norelro"]
    library = misaligned.healthy(project.libs / "libx.so", HOST, flags=flags)
    core = project.module(returns("outer", "value()", "value"), library)
    wheel = project.wheel({"demo/core.so": core})
    root = project.unpack(repair(wheel, "-l", project.libs, "--patcher", patcher).output)
    (copy,) = root.glob("demo.libs/*")
    assert copy.stat().st_size < library.stat().st_size + 3 * HOST.page
    assert [load["p_align"] for load in loads(copy)[:2]] == [0x200000] * 2
    assert old_glibc_accepts(copy, HOST.page)
    assert HOST.call(copy) == 42
    assert "arning" not in sh(tool("readelf"), "--all", "--wide", copy)


@pytest.mark.parametrize("like", ["Panda3D", "CasADi"])
def test_odd_layouts_that_patchelf_gave_published_programs_are_no_damage(project, like):
    """The segment of tables runs into a read-only page, or it ends before .dynamic does."""
    program = HOST.executable(project.build / "tool", returns("main", 42), flags=["-no-pie"])
    sh(old_patchelf("0.17.2.4"), "--set-rpath", "$ORIGIN/" + "x" * 99, program)
    tables, following, *_ = loads(program)
    size = following["p_offset"] if like == "Panda3D" else 0x400
    old, new = (number.to_bytes(8, "little") * 2 for number in (tables["p_filesz"], size))
    program.write_bytes(program.read_bytes().replace(old, new, 1))
    assert loads(program)[0]["p_memsz"] == size
    assert HOST.run(program).returncode == 42

    outcome = check(program)

    assert not outcome.findings
    assert [need["name"] for need in outcome.binaries[0]["dependencies"]] == ["libc.so.6"]
