"""The reader against pefile and llvm-readobj, and on files that it must pass over or refuse."""

import re
import struct

import pefile
import pytest

from tests.support import cli, pe
from tests.support.pe import CALLS_G, DELAY_HELPER, Build
from tests.support.published import windows_wheel
from wheelfix.formats.pe.checksum import checksum_of
from wheelfix.formats.reading import read_binary
from wheelfix.host.source import BytesSource


def read(data, name="x.dll"):
    binary = read_binary(BytesSource(data), name)
    return binary and binary.images[0]


def require_agreement(data, name):
    image, oracle = read(data, name), pefile.PE(data=data, max_symbol_exports=1 << 20)
    tables = ("DIRECTORY_ENTRY_IMPORT", "DIRECTORY_ENTRY_DELAY_IMPORT")
    imports = {
        (entry.dll.decode().lower(), f"#{s.ordinal}" if s.import_by_ordinal else s.name.decode())
        for table in tables
        for entry in getattr(oracle, table, ())
        for s in entry.imports
    }
    assert {(symbol.library, symbol.name) for symbol in image.imports} == imports
    exports = oracle.DIRECTORY_ENTRY_EXPORT.symbols
    assert set(image.exports) == {symbol.name.decode() for symbol in exports if symbol.name}
    assert image.ordinals == {symbol.ordinal for symbol in exports}
    forwarded = {f"#{symbol.ordinal}" for symbol in exports if symbol.forwarder}
    assert {name for name in image.forwards if name.startswith("#")} == forwarded
    header = oracle.OPTIONAL_HEADER
    assert image.linker == (header.MajorLinkerVersion, header.MinorLinkerVersion)
    assert image.is_signed == bool(header.DATA_DIRECTORY[4].Size)
    assert checksum_of(BytesSource(data)) == oracle.generate_checksum()


@pytest.mark.parametrize("arch", pe.TARGETS)
def test_every_table(tmp_path, arch):
    build = Build(tmp_path, arch)
    stubs = [
        build.stub("Late.DLL", "g"),
        build.stub("by-number.dll", "n @5 NONAME"),
        build.kernel32,
    ]
    source = "int n(void); API int own(void) { return n(); }" + pe.load_config(0x800, arch=arch)
    exports = ["/export:on=real.h", "/export:number=real.#7", "/delayload:Late.DLL"]
    path = build.module(*stubs, *exports, source=CALLS_G + DELAY_HELPER + source)
    require_agreement(path.read_bytes(), path.name)
    image = read(path.read_bytes(), path.name)
    assert (image.arch, image.role, image.deferred) == (arch, "extension", {"late.dll"})
    assert image.linkage.needed[-2:] == ("late.dll", "real.dll")
    assert (image.forwards["on"].name, image.forwards["number"].name) == ("h", "#7")
    said = cli.sh(cli.tool("llvm-readobj"), "--coff-load-config", path)
    assert (
        int(re.search(r"(?:DependentLoadFlags|Reserved1): (\w+)", said)[1], 16)
        == image.load_flags
        == 0x800
    )
    assert not image.dlopen_names, "the names in its tables are not strings that it opens"


@pytest.mark.parametrize("platform", pe.TAGS.values())
def test_published_files(platform):
    files = pe.images(windows_wheel("numpy==2.4.6", platform))
    small = {name: data for name, data in files.items() if len(data) < 200_000 or "msvcp" in name}
    assert len(small) > 5
    for name, data in small.items():
        if platform == "win_arm64" and "msvcp" in name:
            assert (read(data).arch, read(data).is_hybrid) == ("arm64", True)
        else:
            require_agreement(data, name)


def test_a_delay_load_table_of_the_oldest_form(tmp_path):
    build = Build(tmp_path, "x86")
    path = build.module(
        build.dll(), build.kernel32, "/delayload:dep.dll", source=CALLS_G + DELAY_HELPER
    )
    oracle = pefile.PE(data=path.read_bytes())
    (entry,), base = oracle.DIRECTORY_ENTRY_DELAY_IMPORT, oracle.OPTIONAL_HEADER.ImageBase
    entry.imports[0].struct_table.AddressOfData += base
    entry.struct.grAttrs = 0
    for field in ("szName", "phmod", "pIAT", "pINT"):
        setattr(entry.struct, field, getattr(entry.struct, field) + base)
    path.write_bytes(oracle.write())
    assert ("g", "", "dep.dll") in read(path.read_bytes()).imports
    result = build.repair(build.wheel()).output
    assert any(name.startswith("dep-") for name in pe.imported(pe.images(result)["demo/core.pyd"]))


def test_what_no_process_loads_is_no_binary(build):
    build.dll()
    build.program("driver.exe", source="int f(void) { return 0; }")
    data = (build.libs / "dep.dll").read_bytes()
    start = struct.unpack_from("<I", data, 60)[0]
    itanium = data[: start + 4] + b"\0\2" + data[start + 6 :]
    pe.amend(build.tree / "driver.exe", lambda i: setattr(i.OPTIONAL_HEADER, "Subsystem", 1))

    oracle = pefile.PE(data=data)
    header = oracle.OPTIONAL_HEADER.DATA_DIRECTORY[14]
    header.VirtualAddress, header.Size = oracle.sections[0].VirtualAddress, 72
    oracle.set_dword_at_rva(header.VirtualAddress + 16, 1)
    driver = (build.tree / "driver.exe").read_bytes()
    for other in (b"MZ", b"MZ is a county code\n" * 20, itanium, driver, bytes(oracle.write())):
        assert read(other) is None


@pytest.mark.parametrize("where", ["tree/demo/core.pyd", "libs/dep.dll"])
def test_a_truncated_file_is_refused_by_name(build, where):
    build.simple()
    path = build.home / where
    path.write_bytes(path.read_bytes()[:-200])
    outcome = cli.refused(build.wheel(), "-l", build.libs, expect=2)
    assert f"{path.name} is a damaged binary: it is truncated" in outcome.error
    assert "Build it again" in outcome.error


def test_a_section_beyond_the_stated_size(build):
    core = build.module(source="int f(void) { return 42; }")

    def end_at(past_the_last_section):
        def change(image):
            last = image.sections[-1].VirtualAddress
            image.OPTIONAL_HEADER.SizeOfImage = last + past_the_last_section

        pe.amend(core, change)
        return build.wheel()

    wheel = end_at(1)
    assert build.prints(wheel) == "42"
    cli.check(wheel)
    wheel = end_at(0)
    assert "DLL load failed" in build.fails(wheel)
    assert "outside the size that its header states" in cli.refused(wheel, expect=2).error


def test_a_damaged_sample_among_the_tests_is_only_a_warning(build):
    build.module(source="int f(void) { return 42; }")
    build.write("demo/tests/cut.dll", (build.tree / "demo/core.pyd").read_bytes()[:-200])
    assert cli.check(build.wheel()).rules("warning") == {"invalid-binary"}


def test_a_module_that_is_no_pe_file(build):
    build.module(source="int f(void) { return 42; }")
    build.write("demo/other.cp311-win_amd64.pyd", "version https://git-lfs.github.com/spec/v1\n")
    assert cli.check(build.wheel(), expect=1).rules("error") == {"invalid-binary"}
