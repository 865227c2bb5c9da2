import struct
import tracemalloc
from dataclasses import replace

import pytest

from tests.support import macho, macho_bytes, macho_fuzz, macho_verify
from tests.support.macho_bytes import command_offsets, patched
from wheelfix.errors import DamagedBinaryError, UnfixableError
from wheelfix.formats.macho.edit import edit_macho
from wheelfix.formats.macho.linkage import missing_bytes
from wheelfix.formats.macho.proof import code_difference
from wheelfix.formats.reading import read_binary_file
from wheelfix.model.binary import Linkage


def images(path):
    return {image.arch: image for image in read_binary_file(path, path.name).images}


def edit(path, archs=None, **changes):
    target = path.with_name(f"edited-{path.name}")
    wanted = {
        arch: replace(images(path)[arch].linkage, **changes) for arch in archs or images(path)
    }
    edit_macho(path, target, wanted, "pkg/libx.dylib")
    assert code_difference(path, target) is None
    return target


def append_command(path, command):
    path.write_bytes(macho_bytes.rehashed(macho_bytes.with_command(path.read_bytes(), command)))


@pytest.mark.parametrize("arch", macho.UNIVERSAL)
def test_renames_by_position_and_moves_no_section(tmp_path, arch):
    a, b, c, d = (
        macho.dylib(tmp_path / f"lib{name}.dylib", f"int {name};", arch=arch) for name in "abcd"
    )
    path = macho.dylib(
        tmp_path / "libx.dylib",
        "extern int a; int get(void) { return a; }",
        arch=arch,
        links=[a],
        weak=[b],
        reexports=[c],
        upward=[d],
        rpaths=["/one", "/two"],
    )
    before = macho.describe(path)
    needed = tuple(f"@loader_path/{'x' * 7 * n}{n}" for n in range(len(before.needed)))
    rpaths = ("/two", "@loader_path/é", "/three")
    after = macho.describe(edit(path, name="/new/id", needed=needed, search_paths=rpaths))

    def all_but_names(found):
        commands = [command for command in found.commands if command["cmd"] != "LC_RPATH"]
        return [command | {"name": "", "cmdsize": ""} for command in commands]

    assert (after.install_name, after.needed, after.rpaths) == ("/new/id", needed, rpaths)
    assert all_but_names(after) == all_but_names(before)
    assert after.sections == before.sections
    assert after.commands[-1]["cmd"] == "LC_CODE_SIGNATURE" or arch == "x86_64"


@pytest.mark.parametrize("build", [macho.dylib, macho.bundle, macho.executable])
@pytest.mark.parametrize("arch", ["arm64", "x86_64", macho.UNIVERSAL])
def test_adding_and_removing_a_search_path_gives_back_the_same_bytes(tmp_path, build, arch):
    path = build(tmp_path / "x", arch=arch, rpaths=["/kept"])
    added = edit(path, search_paths=("/kept", "/added"))
    for each in macho.archs(path):
        assert macho.describe(added, each).rpaths == ("/kept", "/added")
    assert edit(added, search_paths=("/kept",)).read_bytes() == path.read_bytes()


def test_unknown_commands_and_macos_15_flags_pass_through(tmp_path):
    path = macho.dylib(tmp_path / "libx.dylib")
    unknown = struct.pack("<2I8s", 0x7777, 16, b"whatever")
    append_command(path, unknown)
    append_command(path, macho_bytes.use_command("/old", 9))
    edited = edit(path, needed=(macho.LIBSYSTEM, "/a/longer/name"))
    *_, (_, kept), (_, renamed) = macho_verify.commands(edited.read_bytes())
    assert (kept, renamed) == (unknown, macho_bytes.use_command("/a/longer/name", 9))
    assert macho.describe(edited).needed[-1] == "/a/longer/name"


@pytest.mark.parametrize(("cpu", "order"), [(7, "<"), (18, ">")])
def test_edits_32_bit_files_of_both_byte_orders(tmp_path, cpu, order):
    (path := tmp_path / "old").write_bytes(macho_bytes.old_dylib(cpu, order, "/old/libc.dylib"))
    after = macho.describe(edit(path, needed=("@rpath/c",), search_paths=("/lib",)))
    assert (after.needed, after.rpaths) == (("@rpath/c",), ("/lib",))
    assert after.all("LC_RPATH")[0]["cmdsize"] == "20"


@pytest.mark.parametrize(
    ("options", "command"),
    [
        ({}, None),
        ({"signed": False}, None),
        ({"arch": "x86_64"}, None),
        ({}, macho_bytes.naming_command(macho_bytes.LC_RPATH, (), "/padded", slack=24)),
        ({}, macho_bytes.use_command("/flags", 1)),
    ],
    ids=["signed", "to be signed", "unsigned", "padded command", "macOS 15 command"],
)
def test_missing_bytes_agrees_with_the_editor_to_the_byte(tmp_path, options, command):
    path = macho.dylib(tmp_path / "libx.dylib", headerpad=0x60, **options)
    if command:
        append_command(path, command)
    (image,) = images(path).values()
    *others, last = image.linkage.needed
    refused = 0
    for extra in range(image.spare_bytes - 10, image.spare_bytes + 18):
        needed = (*others, last + "x" * extra)
        if missing := missing_bytes(image, replace(image.linkage, needed=needed)):
            refused += 1
            with pytest.raises(UnfixableError, match=f": {missing} more bytes"):
                edit(path, needed=needed)
        else:
            fullest, longest = edit(path, needed=needed), needed
    assert 0 < refused < 28
    assert macho.describe(fullest).needed == longest
    assert 0 <= macho.describe(fullest).padding <= 8


def test_refuses_a_file_with_no_padding_and_writes_nothing(tmp_path):
    path = macho.dylib(tmp_path / "libx.dylib", headerpad=0)
    padding = macho.describe(path).padding
    with pytest.raises(UnfixableError) as raised:
        edit(path, search_paths=("x" * (padding + 51),))
    assert raised.value.problem == "has no room in its header: 64 more bytes are needed"
    assert "-Wl,-headerpad_max_install_names" in raised.value.remedy
    assert raised.value.file == "pkg/libx.dylib"
    assert list(tmp_path.iterdir()) == [path]


def test_dropping_a_search_path_makes_room(tmp_path):
    path = macho.dylib(tmp_path / "libx.dylib", headerpad=0, rpaths=["/dead" * 20])
    name = "x" * (macho.describe(path).padding + 80)
    with pytest.raises(UnfixableError, match="no room"):
        edit(path, name=name)
    after = macho.describe(edited := edit(path, name=name, search_paths=()))
    assert (after.install_name, after.rpaths) == (name, ())
    assert b"/dead" not in edited.read_bytes()


@pytest.mark.parametrize("convert", [bytes, macho_bytes.as_fat64])
def test_copies_slices_that_are_not_named(tmp_path, convert):
    path = macho.dylib(tmp_path / "libx.dylib", arch=macho.UNIVERSAL)
    arm64 = macho.slice_bytes(path, "arm64")
    path.write_bytes(convert(path.read_bytes()))
    edited = edit(path, ["x86_64"], search_paths=("/new",))
    assert edited.read_bytes()[:4] == path.read_bytes()[:4]
    assert macho.describe(edited, "x86_64").rpaths == ("/new",)
    assert macho.slice_bytes(edited, "arm64") == arm64


def test_slices_stay_aligned_when_one_before_them_changes_size(tmp_path):
    first = macho.dylib(tmp_path / "first", arch="x86_64", signed=True)
    first.write_bytes(macho_bytes.with_certificate(first.read_bytes()))
    path = macho.fat(tmp_path / "fat", first, macho.dylib(tmp_path / "second"))
    edited = edit(path, search_paths=("/new",))
    before, after = macho.slice_places(path), macho.slice_places(edited)
    assert after[1][0] != before[1][0]
    assert [align for _, align in after] == [align for _, align in before] == [4096, 16384]
    assert [offset % align for offset, align in after] == [0, 0]
    assert macho.verdicts(edited) == {"x86_64": "valid", "arm64": "valid"}


@pytest.mark.parametrize(
    "options", [{}, {"signed": False}, {"arch": macho.UNIVERSAL}], ids=["signed", "unsigned", "fat"]
)
def test_refuses_to_lose_appended_data(tmp_path, options):
    path = macho.executable(tmp_path / "tool", **options)
    path.write_bytes(path.read_bytes() + b"payload")
    with pytest.raises(UnfixableError, match="data appended"):
        edit(path, search_paths=("/new",))


def test_keeps_appended_data_where_nothing_is_signed(tmp_path):
    path = macho.executable(tmp_path / "tool", arch="x86_64")
    path.write_bytes(path.read_bytes() + b"payload")
    assert edit(path, search_paths=("/new",)).read_bytes().endswith(b"payload")


@pytest.mark.parametrize(
    "changes", [{"needed": ()}, {"needed": ("a", "b")}, {"name": None}, {"name": "a\0b"}]
)
def test_never_adds_or_deletes_a_dylib_command(tmp_path, changes):
    with pytest.raises(ValueError, match=r"not added or removed|NUL"):
        edit(macho.dylib(tmp_path / "libx.dylib"), **changes)


def test_rejects_a_wrong_request_and_names_a_damaged_file(tmp_path):
    path = macho.dylib(tmp_path / "libx.dylib")
    wanted = {"arm64": images(path)["arm64"].linkage}
    with pytest.raises(ValueError, match="x86_64"):
        edit_macho(path, tmp_path / "out", {"x86_64": Linkage()}, "x")
    with pytest.raises(ValueError, match="while it is being read"):
        edit_macho(path, path, wanted, "x")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(DamagedBinaryError, match="pkg/x is a damaged binary: it is truncated"):
        edit_macho(path, tmp_path / "out", wanted, "pkg/x")


def test_streams_a_large_file(tmp_path):
    path = macho.dylib(tmp_path / "libx.dylib", "char big[32 << 20] = {1};")
    tracemalloc.start()
    edited = edit(path, search_paths=("/new",))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4
    assert macho.verdicts(edited) == {"arm64": "valid"}


def test_code_difference_finds_any_changed_byte(tmp_path):
    path = macho.dylib(tmp_path / "libx.dylib", "int data = 1; int get(void) { return data; }")
    edited = edit(path, search_paths=("/new",))
    good = edited.read_bytes()
    sections = [int(section["offset"]) for section in macho.describe(path).sections]
    for offset in (*sections, macho_bytes.signature_start(good) - 1):
        edited.write_bytes(patched(good, offset, "B", good[offset] ^ 1))
        expected = f"in the arm64 slice, the byte at {offset:#x} differs"
        assert code_difference(path, edited) == expected


def test_code_difference_finds_changes_of_structure(tmp_path):
    path = macho.dylib(tmp_path / "libx.dylib")
    good = path.read_bytes()
    (dependency,) = command_offsets(good, macho_bytes.LC_LOAD_DYLIB)
    (signature,) = command_offsets(good, macho_bytes.LC_CODE_SIGNATURE)
    first_section = command_offsets(good, macho_bytes.LC_SEGMENT_64)[0] + 72
    overrun = macho_bytes.naming_command(macho_bytes.LC_RPATH, (), "x" * 0x1000)
    count, size = struct.unpack_from("<2I", good, 16)
    overrun_file = patched(good, 32 + size, f"{len(overrun)}s", overrun)
    for data, expected in (
        (patched(good, first_section + 32, "<Q", 0x9999), "header differs"),
        (patched(good, dependency, "<I", macho_bytes.LC_LOAD_UPWARD_DYLIB), "header differs"),
        (patched(good, 24, "<I", 0), "header differs"),
        (patched(good, signature + 8, "<2I", len(good) - 16, 16), "code and data end"),
        (patched(overrun_file, 16, "<2I", count + 1, size + len(overrun)), "overlap its code"),
        (good[:-1], "truncated"),
        (good + b"more", "after the signature"),
        (b"text", "architectures differ"),
    ):
        (tmp_path / "bad").write_bytes(data)
        assert expected in code_difference(path, tmp_path / "bad")
    assert "not a Mach-O file" in code_difference(tmp_path / "bad", tmp_path / "bad")


def test_code_difference_looks_at_every_slice(tmp_path):
    path = macho.dylib(tmp_path / "libx.dylib", arch=macho.UNIVERSAL)
    for arch, (offset, _) in zip(macho.archs(path), macho.slice_places(path), strict=True):
        (tmp_path / "bad").write_bytes(patched(path.read_bytes(), offset + 4095, "B", 0xAB))
        assert f"in the {arch} slice" in code_difference(path, tmp_path / "bad")


def test_mutated_files_give_a_sound_result_or_a_wheelfix_error(tmp_path):
    paths = [
        macho.bundle(tmp_path / "mutant.so", rpaths=["/build"], headerpad=0x40),
        macho.dylib(tmp_path / "unsigned", signed=False),
        macho.executable(tmp_path / "fat", arch=macho.UNIVERSAL),
        macho.static_archive(tmp_path / "x.a", macho.object_file(tmp_path / "x.o")),
    ]
    samples = [path.read_bytes() for path in paths]
    samples.append(macho_bytes.with_certificate(samples[0], hash_types=(1, 2)))
    samples.append(macho_bytes.old_dylib(18, ">", "/old"))
    outcomes = macho_fuzz.fuzz(samples, tmp_path, seed=1, rounds=1500)
    assert outcomes.keys() == {"damaged", "not loadable", "refused", "edited"}
