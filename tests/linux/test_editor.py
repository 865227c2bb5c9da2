"""The built-in editor: what it leaves in a file, what it declines, and what its proof sees."""

import random
import tracemalloc
import zlib

import pytest
from elftools.elf.elffile import ELFFile

from tests.support import editing, elf_bytes, fuzz
from tests.support.cli import report, sh, tool
from tests.support.editing import LONG_PATH, edit
from tests.support.linux import ARMV7L, HOST, S390X, dynamic, library, returns
from wheelfix.formats.elf import builtin, patchelf
from wheelfix.formats.elf.image import ElfLinkage, SearchKind
from wheelfix.formats.elf.section_map import DeclinedError

VALUE = returns("value", 42)
PRINTS = (
    '#include <stdio.h>\nint value(void) { char b[9]; return sprintf(b, "%p", (void *)1) + 39; }'
)
PROPERTIES = ["-fcf-protection", "-Wl,-z,ibt"]


def segments(path, kind="PT_LOAD"):
    return [header for _, header in elf_bytes.segments(path, kind)]


def section(path, name):
    with open(path, "rb") as file:
        return ELFFile(file).get_section_by_name(name).header


def test_what_fits_is_changed_in_place_and_no_build_path_is_left(tmp_path):
    old = library(tmp_path / "libx.so", VALUE, runpath="/home/builder/secret/lib")
    new = edit(old, tmp_path / "new.so", search_paths=("$ORIGIN",))
    assert new.stat().st_size == old.stat().st_size and segments(new) == segments(old)
    assert dynamic(new)["runpath"] == "$ORIGIN"
    assert b"secret" not in new.read_bytes()
    assert HOST.call(new) == 42


@pytest.mark.parametrize("paths", [(), (LONG_PATH,)])
def test_a_symbol_that_shares_the_tail_of_a_search_path_keeps_its_name(tmp_path, paths):
    """The reader takes no notice of a weak import, so only the editor's own proof guards it."""
    bar = library(tmp_path / "libbar.so", returns("bar", 42), soname=None)
    source = "__attribute__((weak)) int bar(void);" + returns("value", "bar ? bar() : 0")
    old = library(tmp_path / "libx.so", source, bar, rpath="/secret/bar")
    strings = section(old, ".dynstr")
    assert old.read_bytes()[strings.sh_offset :][: strings.sh_size].count(b"bar\0") == 1
    new = edit(old, tmp_path / "new.so", search_paths=paths)
    assert b"/secret" not in new.read_bytes()
    assert HOST.call(new) == 42


def test_a_soname_that_is_also_a_version_stays_as_that(tmp_path):
    versions = "libx.so { global: value; };"
    old = library(tmp_path / "libx.so", VALUE, versions=versions)
    user = library(tmp_path / "user.so", returns("outer", "value()", "value"), old, rpath="$ORIGIN")
    edit(old, tmp_path / "new.so", name="libx-01234567.so").replace(old)
    assert dynamic(old)["soname"] == "libx-01234567.so"
    assert HOST.call(user, function="outer") == 42


@pytest.mark.parametrize("first", ["ours", "patchelf"])
def test_edits_do_not_pile_up(tmp_path, first):
    path = library(tmp_path / "libx.so", PRINTS, flags=PROPERTIES)
    count = len(segments(path))
    step = "patchelf" if first == "patchelf" else "a second edit"
    path = editing.after(step, path, tmp_path / "first.so")
    size = path.stat().st_size
    for number in range(1, 11):
        path = edit(path, tmp_path / f"{number}.so", search_paths=(LONG_PATH + "x" * 20 * number,))
    assert len(segments(path)) == count + 1
    assert path.stat().st_size < size + 500
    assert HOST.call(path) == 42


def test_notes_and_symbols_follow_their_sections(tmp_path):
    flags = [*PROPERTIES, "-Wl,--spare-dynamic-tags=1"]
    old = library(tmp_path / "libx.so", PRINTS, flags=flags)
    new = edit(old, tmp_path / "new.so", search_paths=(LONG_PATH,))
    for kind in ("PT_NOTE", "PT_GNU_PROPERTY"):
        assert segments(old, kind)
        for before, after in zip(segments(old, kind), segments(new, kind), strict=True):
            assert before.p_vaddr != after.p_vaddr
            note = old.read_bytes()[before.p_offset :][: before.p_filesz]
            assert new.read_bytes()[after.p_offset :][: after.p_filesz] == note
    address = section(new, ".dynamic").sh_addr
    assert address != section(old, ".dynamic").sh_addr
    assert f"{address:016x} d _DYNAMIC" in sh(tool("nm"), new)


def test_large_tables_are_streamed_and_leave_no_second_copy(tmp_path):
    rng = random.Random(0)
    names = [f"s{rng.randbytes(2000).hex()}" for _ in range(3000)]
    source = "".join(f"char {name};" for name in names) + "char data[30 << 20] = {1};" + VALUE
    old = library(tmp_path / "libx.so", source, flags=["-s", "-fuse-ld=lld"])
    assert section(old, ".dynstr").sh_size > 12e6
    before = editing.image_of(old).linkage
    wanted = ElfLinkage("libx-01234567.so", before.needed, (LONG_PATH,))
    tracemalloc.start()
    try:
        builtin.relink_library(old, tmp_path / "new.so", before, wanted, {}, 4096)
        assert tracemalloc.get_traced_memory()[1] < 6e6
    finally:
        tracemalloc.stop()
    assert HOST.call(tmp_path / "new.so") == 42
    sizes = [len(zlib.compress(path.read_bytes(), 1)) for path in (old, tmp_path / "new.so")]
    assert sizes[1] < 1.02 * sizes[0]


def test_the_same_edit_gives_the_same_bytes(project):
    wheel = project.simple()
    results = [
        report("repair", wheel, "-l", project.libs, "-w", seed, env={"PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert results[0].output.read_bytes() == results[1].output.read_bytes()


def an_unknown_tag_points_at_the_hash_table(path):
    elf_bytes.set_tag(path, "DT_FINI", section(path, ".gnu.hash").sh_addr)
    elf_bytes.drop_tag(path, "DT_FINI")


def an_unknown_segment_covers_a_note(path):
    elf_bytes.set_segment(path, "PT_NOTE", type=0x60000001)


def set_section(path, name, field, layout, value):
    with open(path, "rb") as file:
        elf = ELFFile(file)
        offset = elf["e_shoff"] + elf.get_section_index(name) * elf["e_shentsize"]
    elf_bytes.poke(path, offset + field, layout, value)


def the_hash_table_is_understated(path):
    set_section(path, ".gnu.hash", 32, "<Q", 16)


def an_unknown_section_uses_the_strings(path):
    set_section(path, ".comment", 40, "<I", section(path, ".dynsym").sh_link)


def a_weak_import_is_named_beyond_the_strings(path):
    with open(path, "rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym")
        index = [symbol.name for symbol in symbols.iter_symbols()].index("__gmon_start__")
    offset = symbols["sh_offset"] + index * symbols["sh_entsize"]
    elf_bytes.poke(path, offset, "<I", section(path, ".dynstr").sh_size + 4)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (an_unknown_tag_points_at_the_hash_table, "unknown dynamic entry"),
        (an_unknown_segment_covers_a_note, "cannot follow"),
        (the_hash_table_is_understated, "belongs to no section"),
        (an_unknown_section_uses_the_strings, "unknown section"),
        (a_weak_import_is_named_beyond_the_strings, "outside its string table"),
    ],
)
def test_what_is_not_certain_is_declined(tmp_path, spoil, reason):
    spoil(path := library(tmp_path / "libx.so", PRINTS))
    assert HOST.call(path) == 42
    with pytest.raises(DeclinedError, match=reason):
        edit(path, tmp_path / "new.so", search_paths=(LONG_PATH,))
    assert not (tmp_path / "new.so").exists()


def test_the_proof_sees_a_slip_in_any_table_or_header(tmp_path, monkeypatch):
    flags = [*PROPERTIES, "-Wl,--hash-style=both,--spare-dynamic-tags=1"]
    old = library(tmp_path / "libx.so", PRINTS, flags=flags, versions="V1 { global: value; };")
    good = edit(old, tmp_path / "good.so", search_paths=(LONG_PATH,))
    places = {"a weak import": good.read_bytes().rindex(b"__gmon_start__")}
    for name in (".hash", ".gnu.hash", ".dynsym", ".gnu.version", ".gnu.version_d"):
        places[name] = section(good, name).sh_offset + section(good, name).sh_size - 1
    for name in (".gnu.version_r", ".note.gnu.property", ".note.gnu.build-id"):
        places[name] = section(good, name).sh_offset + 22
    places["DT_INIT_ARRAY"] = elf_bytes.entry_offset(good, "DT_INIT_ARRAY") + 8
    for kind in ("PT_LOAD", "PT_NOTE", "PT_GNU_PROPERTY", "PT_GNU_RELRO", "PT_GNU_EH_FRAME"):
        places[kind] = elf_bytes.segments(good, kind)[-1][0] + 16

    def is_declined(offset):
        data = bytearray(good.read_bytes())
        data[offset] ^= 8
        monkeypatch.setattr(builtin, "_write", lambda target, *_: target.write_bytes(data))
        linkages = (editing.image_of(path).linkage for path in (old, good))
        try:
            builtin.relink_library(old, tmp_path / "bad.so", *linkages, {}, 4096)
        except DeclinedError:
            return True
        return False

    assert not is_declined(section(good, ".comment").sh_offset)
    assert [name for name, offset in places.items() if not is_declined(offset)] == []


def version_files(path):
    with open(path, "rb") as file:
        needs = ELFFile(file).get_section_by_name(".gnu.version_r")
        return [(need.name, [v.name for v in each]) for need, each in needs.iter_versions()]


def random_edit(rng, old, aliases):
    """Every name for libbar leads to it, and so does the one search path that always stays."""
    (bar,) = (name for name in old.needed if "bar" in name)
    renames = {bar: rng.choice([name for name in aliases if name != bar])}
    renames = renames if rng.random() < 0.6 else {}
    needed = [renames.get(name, name) for name in old.needed]
    if rng.random() < 0.4:
        needed = needed[1:] if needed[0] == "libm.so.6" else ["libm.so.6", *needed]
    name = rng.choice([old.name, f"lib{'n' * rng.randrange(1, 60)}.so"])
    paths = [f"/{'p' * rng.randrange(1, 200)}" for _ in range(rng.randrange(3))]
    paths.insert(rng.randint(0, len(paths)), "$ORIGIN/bars")
    return ElfLinkage(
        name, tuple(needed), tuple(paths), search_kind=rng.choice([*SearchKind])
    ), renames


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_random_edits_agree_with_patchelf(tmp_path, linker):
    rng = random.Random(linker)
    bar = library(tmp_path / "bars/libbar.so", returns("bar", 40), versions="B { global: bar; };")
    aliases = [f"lib{'x' * length}bar.so" for length in (1, 7, 90)]
    for alias in aliases:
        bar.with_name(alias).symlink_to(bar)
    ours, theirs = tmp_path / "ours.so", tmp_path / "theirs.so"
    for number in range(4):
        flags = [f"-fuse-ld={linker}", f"-Wl,--hash-style={rng.choice(['gnu', 'sysv', 'both'])}"]
        flags += rng.sample(["-s", "-Wl,-z,now", "-Wl,-z,norelro", "-Wl,--build-id=none"], 2)
        source = "".join(returns(f"f{n}", n) for n in range(rng.randrange(60)))
        source += returns("value", f"bar() + {number}", "bar")
        search = {rng.choice(["rpath", "runpath"]): rng.choice([None, "/build/value"])}
        path = library(tmp_path / "libx.so", source, bar, flags=flags, **search)
        for _ in range(6):
            old = editing.image_of(path).linkage
            new, renames = random_edit(rng, old, aliases)
            edit(path, ours, renames, **vars(new))
            words = patchelf.arguments(old, new, renames)
            sh(tool("patchelf"), *words, "--output", theirs, path)
            assert dynamic(ours) == dynamic(theirs)
            assert version_files(ours) == version_files(theirs)
            assert HOST.call(ours) == HOST.call(theirs) == 40 + number
            rng.choice([ours, theirs]).replace(path)


def test_damaged_files_are_declined_or_still_load(tmp_path):
    seeds = [library(tmp_path / f"{n}.so", PRINTS, flags=[f"-fuse-ld={n}"]) for n in ("bfd", "lld")]
    seeds += [each.library(tmp_path / f"{each.arch}.so", PRINTS) for each in (ARMV7L, S390X)]
    steps = ("patchelf", "a second edit")
    seeds += [editing.after(step, seeds[0], tmp_path / f"{step}.so") for step in steps]
    outcomes = fuzz.elf_edits([path.read_bytes() for path in seeds], tmp_path, 900)
    assert outcomes["declined"] > 40 and outcomes["still loads"] > 100, outcomes
    assert not outcomes["loaded by luck"]
