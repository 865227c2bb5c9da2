"""The ELF reader, against pyelftools, and on damaged input."""

import io

import pytest
from elftools.elf.elffile import ELFFile

from tests.support import fuzz, misaligned
from tests.support.cli import sh, tool
from tests.support.linux import CROSS, HOST, MUSL, PPC64LE, dynamic, library, opens, returns
from wheelfix.formats.reading import read_binary
from wheelfix.host.source import BytesSource

SOURCE = (
    opens("value", "libplugin.so.3", "run")
    + "int weak(void) __attribute__((weak)); int data = 1; int other(void) { return weak(); }"
)


def read(data, label="libx.so"):
    binary = read_binary(BytesSource(data), label)
    return binary and binary.images[0]


def symbols_by_pyelftools(data):
    elf = ELFFile(io.BytesIO(data))
    versions = {
        aux["vna_other"]: (aux.name, need.name)
        for section in elf.iter_sections("SHT_GNU_verneed")
        for need, auxiliaries in section.iter_versions()
        for aux in auxiliaries
    }
    indexes = elf.get_section_by_name(".gnu.version")
    imports, exports = set(), set()
    for number, symbol in enumerate(elf.get_section_by_name(".dynsym").iter_symbols()):
        binding = symbol["st_info"]["bind"]
        if symbol["st_shndx"] != "SHN_UNDEF" and binding != "STB_LOCAL":
            exports.add(symbol.name)
        elif binding == "STB_GLOBAL":
            index = indexes and indexes.get_symbol(number)["ndx"]
            imports.add((symbol.name, *versions.get(index, ("", ""))))
    return imports, exports


@pytest.mark.parametrize("hash_style", ["gnu", "sysv"])
@pytest.mark.parametrize("toolchain", [HOST, MUSL, *CROSS], ids=lambda t: t.compiler)
def test_it_agrees_with_pyelftools_with_and_without_sections(tmp_path, toolchain, hash_style):
    flags = [f"-Wl,--hash-style={hash_style}"]
    path = toolchain.library(
        tmp_path / "libx.so.1", SOURCE, "-lm", runpath="$ORIGIN::é", flags=flags
    )
    expected, symbols = dynamic(path), symbols_by_pyelftools(path.read_bytes())
    sh(tool("llvm-objcopy"), "--strip-sections", path, tmp_path / "bare")
    for file in (path, tmp_path / "bare"):
        image = read(file.read_bytes())
        assert (image.arch, image.linkage.name) == (toolchain.arch, "libx.so.1")
        assert list(image.linkage.needed) == expected["needed"]
        assert (image.linkage.search_kind, image.linkage.search_paths) == (
            "runpath",
            ("$ORIGIN", "", "é"),
        )
        assert (set(image.imports), set(image.exports)) == symbols
        assert "libplugin.so.3" in [dlopen_name.name for dlopen_name in image.dlopen_names]


def test_it_agrees_with_pyelftools_on_a_large_versioned_library():
    with open(sh("g++", "-print-file-name=libstdc++.so.6").strip(), "rb") as file:
        data = file.read()
    image = read(data)
    assert (set(image.imports), set(image.exports)) == symbols_by_pyelftools(data)
    assert "GLIBCXX_3.4.21" in image.versions_defined


def test_a_program_that_exports_nothing_still_has_its_imports_without_sections(tmp_path):
    program = HOST.executable(tmp_path / "tool", returns("main", "getpid()", "getpid"))
    sh(tool("llvm-objcopy"), "--strip-sections", program)
    image = read(program.read_bytes(), "tool")
    assert image.role == "executable" and "getpid" in image.import_names


def test_objects_and_debug_files_are_not_binaries(tmp_path):
    assert read(library(tmp_path / "x.o", SOURCE, soname=None, flags=["-c"]).read_bytes()) is None
    sh("objcopy", "--only-keep-debug", library(tmp_path / "libx.so", SOURCE), tmp_path / "debug")
    assert read((tmp_path / "debug").read_bytes()) is None


def test_mutants_give_a_result_or_a_typed_error(tmp_path):
    seeds = [
        t.library(tmp_path / t.compiler / "libx.so", SOURCE) for t in (HOST, CROSS[2], CROSS[3])
    ]
    seeds.append(misaligned.damaged(tmp_path / "libx.so", PPC64LE, "shared page"))
    outcomes = fuzz.elf_files([seed.read_bytes() for seed in seeds], tmp_path, count=1200)
    assert outcomes["read"] > 200 and outcomes["refused"] > 100 and outcomes["healed"] > 20


def test_mutants_go_through_a_whole_repair_without_a_crash(project, monkeypatch):
    monkeypatch.setenv("WHEELFIX_DEBUG", "1")
    outcomes = fuzz.binaries_in_wheels(project, 120)
    assert outcomes["repaired"] > 30 and outcomes["error"] > 5
