"""Edits of awkward files, judged by wine and pefile, and the proof against edits that are wrong."""

import random
import struct

import pefile
import pytest

from tests.support import cli, pe, pe_fuzz
from tests.support.pe import CALLS_G, DELAY_HELPER, Build, images
from wheelfix.formats.pe.edit import Changes, edit_pe
from wheelfix.formats.pe.proof import code_difference

RENAME = Changes({"dep.dll": "dep-0123abcd.dll"})


def repaired_core(build):
    result = build.repair(build.wheel()).output
    assert build.prints(result) == "42"
    return images(result)["demo/core.pyd"]


def test_a_name_goes_in_padding_where_there_is_some(build):
    core = build.module(build.dll())
    pe.with_checksum(core)
    assert len(edited := repaired_core(build)) == core.stat().st_size
    assert pefile.PE(data=edited).OPTIONAL_HEADER.CheckSum


def test_a_new_section_goes_before_the_overlay_and_its_symbols(build):
    core = build.module(build.dll(), "/debug:symtab")
    pe.without_padding(core)
    core.write_bytes(core.read_bytes() + b"an archive that a program reads from its own end")
    symbols = cli.sh(cli.tool("llvm-nm"), core)
    assert "PyInit_core" in symbols
    overlay = pefile.PE(core).get_overlay()
    pe.with_signature(core)
    count = len(pefile.PE(core).sections)

    core.write_bytes(repaired_core(build))
    assert len(pefile.PE(core).sections) == count + 1
    assert pefile.PE(core).get_overlay().rstrip(b"\0") == overlay
    assert cli.sh(cli.tool("llvm-nm"), core) == symbols


def test_padding_that_is_in_use_is_left_alone(build):
    core = build.module(build.dll())
    data, oracle = bytearray(core.read_bytes()), pefile.PE(core)
    for section in oracle.sections:
        data[section.PointerToRawData + section.Misc_VirtualSize + 9] = 1
    core.write_bytes(data)
    assert len(pefile.PE(data=repaired_core(build)).sections) == len(oracle.sections) + 1


def test_bound_imports_are_dropped_and_make_room(build):
    core = build.module(build.dll())
    pe.without_padding(core)
    pe.without_header_room(core)

    def bind(image):
        entry = image.OPTIONAL_HEADER.DATA_DIRECTORY[11]
        entry.VirtualAddress, entry.Size = image.sections[-1].get_file_offset() + 40, 40

    pe.amend(core, bind)
    assert not pefile.PE(data=repaired_core(build)).OPTIONAL_HEADER.DATA_DIRECTORY[11].Size


@pytest.mark.parametrize("slack", [0, 32])
def test_a_full_header_grows_and_the_symbols_are_still_found(build, slack):
    def debug_data(image):
        entries = (entry.struct for entry in image.DIRECTORY_ENTRY_DEBUG)
        return [image.__data__[each.PointerToRawData :][: each.SizeOfData] for each in entries]

    core = build.module(build.dll(), "/debug:dwarf", "/lldmingw")
    pe.without_padding(core)
    pe.with_full_header(core, slack)
    pe.with_signature(core)
    old, symbols = pefile.PE(data=core.read_bytes()), cli.sh(cli.tool("llvm-nm"), core)
    assert "PyInit_core" in symbols
    assert debug_data(old)[0].startswith(b"RSDS")
    assert "DLL load failed" in build.fails(build.wheel())

    core.write_bytes(repaired_core(build))
    new = pefile.PE(data=core.read_bytes())
    assert new.OPTIONAL_HEADER.SizeOfHeaders == old.OPTIONAL_HEADER.SizeOfHeaders + 512
    assert debug_data(new) == debug_data(old)
    assert cli.sh(cli.tool("llvm-nm"), core) == symbols


def test_a_header_does_not_grow_into_the_first_section(build):
    core = build.module(build.dll(), "/filealign:4096")
    pe.without_padding(core)
    pe.with_full_header(core)
    assert "header is too full" in repr(cli.refused(build.wheel(), "-l", build.libs))


def test_with_no_room_at_all_it_is_refused_and_the_remedy_works(build):
    core = build.module(build.dll())
    pe.without_padding(core)
    pe.without_header_room(core)
    said = cli.refused(build.wheel(), "-l", build.libs).says("external-library", "error")
    assert "demo/core.pyd has no room" in said
    assert "--no-mangle-all" in said
    assert build.prints(build.repair(build.wheel(), "--no-mangle-all").output) == "42"


@pytest.mark.parametrize("arch", pe.TARGETS)
def test_any_changes_are_read_back_by_pefile(tmp_path, arch):
    build, rng = Build(tmp_path, arch), random.Random(arch)
    stubs = [build.stub(f"d{n}.dll", f"s{n}") for n in range(6)]
    flags = [*stubs, *(f"/include:{'_' * (arch == 'x86')}s{n}" for n in range(6)), build.kernel32]
    source = "int f(void) { return 0; }" + DELAY_HELPER + pe.load_config(0x800, arch=arch)
    original, edited = (
        build.module(*flags, "/delayload:d4.dll", "/delayload:d5.dll", source=source),
        tmp_path / "edited",
    )
    pe.with_checksum(original)
    before = pe.imported(original.read_bytes())
    for _ in range(40):
        renames = {
            f"d{n}.dll": f"{n}{'x' * rng.randrange(200)}.dll"
            for n in rng.sample(range(6), rng.randrange(7))
        }
        additions = {
            f"added{n}.dll": rng.randrange(1, 999) for n in range(rng.choice([0, 0, 1, 3]))
        }
        edit_pe(original, edited, Changes(renames, additions, rng.random() < 0.5), "x")
        assert code_difference(original, edited) is None
        oracle = pe.require_sound(edited.read_bytes())
        expected = [renames.get(name, name) for name in before] + list(additions)
        assert sorted(pe.imported(edited.read_bytes())) == sorted(expected)
        added = {e.dll.decode(): e.imports[0].ordinal for e in oracle.DIRECTORY_ENTRY_IMPORT}
        assert additions.items() <= added.items()


@pytest.mark.parametrize(
    ("harm", "fault"),
    [
        (lambda i: i.sections[0].PointerToRawData + 1, "its code or data has changed"),
        (lambda i: len(i.__data__) - 1, "the data that follows its sections has changed"),
        (lambda i: i.sections[0].get_file_offset() + 39, "one of its sections has moved"),
        (lambda i: i.FILE_HEADER.get_file_offset() + 8, "it has lost the way to its symbols"),
        (lambda i: i.OPTIONAL_HEADER.get_file_offset() + 64, "its checksum is wrong"),
        (
            lambda i: i.OPTIONAL_HEADER.DATA_DIRECTORY[0].get_file_offset() + 4,
            "one of its tables has moved",
        ),
    ],
)
def test_the_proof_fails_on_a_wrong_edit(build, tmp_path, harm, fault):
    original, edited = build.module(build.dll(), "/debug:symtab"), tmp_path / "edited"
    pe.without_padding(original)
    pe.with_checksum(original)
    edit_pe(original, edited, RENAME, "x")
    assert code_difference(original, edited) is None
    data = bytearray(edited.read_bytes())
    data[harm(pefile.PE(data=bytes(data)))] ^= 1
    edited.write_bytes(data)
    assert code_difference(original, edited) == fault


def test_lists_of_imports_that_overlap_are_refused(build):
    """Each descriptor points at one long list, which would take quadratic time."""
    source = """API const long long list[4000] = {[0 ... 3998] = 1ULL << 63 | 1};
    API const int table[5000] = {1};"""
    core = build.module(build.dll(), source=CALLS_G + source)
    oracle = pefile.PE(core)
    at = {symbol.name: symbol.address for symbol in oracle.DIRECTORY_ENTRY_EXPORT.symbols}
    name = oracle.DIRECTORY_ENTRY_IMPORT[0].struct.Name
    oracle.set_bytes_at_rva(
        at[b"table"], struct.pack("<5I", at[b"list"], 0, 0, name, at[b"list"]) * 999
    )
    oracle.OPTIONAL_HEADER.DATA_DIRECTORY[1].VirtualAddress = at[b"table"]
    core.write_bytes(oracle.write())
    assert "lists of imports overlap" in cli.refused(build.wheel(), expect=2).error


def test_mutants_give_a_result_or_a_typed_error(tmp_path):
    outcomes = pe_fuzz.files(tmp_path, 1500)
    assert min(outcomes[kind] for kind in ("ignored", "damaged", "edited", "refused")) > 0
    assert outcomes["edited"] > 500


def test_mutants_in_a_wheel_go_through_the_whole_pipeline(tmp_path):
    outcomes = pe_fuzz.in_wheels(tmp_path, 80)
    assert outcomes.keys() >= {"repaired", "error"}
