"""An edit leaves in place the notes and tables that a file's own code reads by address."""

import random
import struct

import pytest
from elftools.elf.elffile import ELFFile

from tests.support import editing, elf_bytes
from tests.support.cli import refused, report, sh, tool
from tests.support.linux import CROSS, HOST, MUSL, Toolchain, returns
from wheelfix.formats.addressing import FINDERS, Code
from wheelfix.formats.elf.self_reading import displaced_sections
from wheelfix.formats.spans import Span

CLANG = Toolchain("x86_64", "clang")
FULL = "-Wl,--spare-dynamic-tags=1"  # only the last entry, as lld leaves it
NOTE = """
__attribute__((section(".note.package"), aligned(4), used))
static const struct { int name, size, type; char owner[4], text[8]; }
    note = {4, 8, 0xcafe1a7e, "FDO", "*"};
"""
# Each defines own(), which gives 42 for as long as it finds what it reads.
READS_A_NOTE = NOTE + "int own(void) { const char *volatile at = note.text; return *at; }"
POINTS_AT_A_NOTE = (
    NOTE + "static const char *volatile at = note.text; int own(void) { return *at; }"
)
# It takes the entries to be those that the loader uses, which glibc has relocated.
READS_DYNAMIC = """
#include <dlfcn.h>
#include <link.h>
extern ElfW(Dyn) _DYNAMIC[] __attribute__((visibility("hidden")));
int own(void) {
    for (struct link_map *map = dlopen(0, RTLD_NOW); map; map = map->l_next)
        if (map->l_ld == _DYNAMIC) return 42;
    return -1;
}
"""
READS_THE_GOT = READS_DYNAMIC.replace(
    "== _DYNAMIC", "== (void *)(map->l_addr + _GLOBAL_OFFSET_TABLE_[0])"
).replace("ElfW(Dyn) _DYNAMIC", "ElfW(Addr) _GLOBAL_OFFSET_TABLE_")
READS_BY_START = r"""
__asm__(".pushsection mine,\"a\",@note; .balign 4; .long 4,4,1\n"
        ".asciz \"FDO\"; .long 42; .popsection");
extern int __start_mine[]; int own(void) { return __start_mine[4]; }
"""
READS_THE_BUILD_ID = """
extern char build_id[] __attribute__((visibility("hidden")));
int own(void) { return build_id[16]; }
"""
NAMES_THE_BUILD_ID = ["-Wl,--build-id=0x2a2a2a2a,--defsym=build_id=ADDR(.note.gnu.build-id)"]
# The note holds its own distance from a variable, and is found as tools find it.
FOLLOWS_A_NOTE = r"""
#include <link.h>
#include <string.h>
__attribute__((used)) static int target = 42;
__asm__(".pushsection .note.mine,\"a\",@note; .balign 4; .long 4,4,1\n"
        ".asciz \"ABC\"; .long target - .; .popsection");
extern ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));
int own(void) {
    char *base = (char *)&__ehdr_start;
    ElfW(Phdr) *p = (void *)(base + __ehdr_start.e_phoff);
    for (int n = 0; n < __ehdr_start.e_phnum; n++, p++) {
        char *at = base + p->p_vaddr, *end = p->p_type == PT_NOTE ? at + p->p_memsz : at;
        for (; at < end; at += 4)
            if (!memcmp(at, "ABC", 4)) return at + 4 + *(int *)(at + 4) == (char *)&target ? 42 : 0;
    }
    return -2;
}
char zeros[300000];
"""
READS_ITS_HEADER = """
extern const char __ehdr_start[] __attribute__((visibility("hidden")));
int own(void) { const char *volatile at = __ehdr_start; return at[1] == 'E' ? 42 : -1; }
"""
READS_ITS_INTERPRETER = """
const char path[] __attribute__((section(".interp"), visibility("hidden"))) = "/lib/*";
int own(void) { const char *volatile at = path; return at[5]; }
"""
READS_NOTHING = NOTE + '#include <stdlib.h>\nint own(void) { return atoi(getenv("X") ?: "42"); }'
VALUE = returns("value", "own() + bar()", "bar")
MAIN = VALUE + returns("main", "value()")


def repaired(project, files, *options, toolchain=HOST):
    platform = toolchain.tag if toolchain is MUSL else f"linux_{toolchain.arch}"
    wheel = project.wheel(files, platform=platform)
    outcome = report("repair", wheel, "-l", project.libs, *options, expect=0)
    assert not [each for each in outcome.found(severity="warning") if not each["fixed"]]
    project.delete_build()
    return project.unpack(outcome.output)


def bar_of(project, toolchain=HOST):
    return toolchain.library(project.libs / "libbar.so", returns("bar", 0))


LIBRARIES = {
    "note": (READS_A_NOTE, []),
    "note-lld": (READS_A_NOTE, ["-fuse-ld=lld", "-O2"]),
    "note-mold": (READS_A_NOTE, ["-fuse-ld=mold"]),
    "note-large": (READS_A_NOTE, ["-mcmodel=large"]),
    "pointer": (POINTS_AT_A_NOTE, []),
    "pointer-packed": (POINTS_AT_A_NOTE, ["-Wl,-z,pack-relative-relocs"]),
    "start": (READS_BY_START, []),
    "build-id": (READS_THE_BUILD_ID, NAMES_THE_BUILD_ID),
    "distance": (FOLLOWS_A_NOTE, []),
    "interpreter": (READS_ITS_INTERPRETER, []),
    "dynamic": (READS_DYNAMIC, []),
    "dynamic-lld": (READS_DYNAMIC, ["-fuse-ld=lld", "-O2", "-s"]),
    "dynamic-medium": (READS_DYNAMIC, [FULL, "-mcmodel=medium"]),
    "dynamic-got": (READS_THE_GOT, [FULL]),
}


@pytest.mark.parametrize("options", [[], ["--patcher=patchelf", "--strip"]])
def test_libraries_still_find_what_they_read(project, options):
    bar, files = bar_of(project), {}
    for name, (source, flags) in LIBRARIES.items():
        path = HOST.library(project.build / f"{name}.so", source + VALUE, bar, flags=flags)
        assert HOST.call(bar, path) == 42, name
        files[f"demo/{name}.so"] = path
    root = repaired(project, files, *options)
    assert {name: HOST.call(root / name) for name in files} == dict.fromkeys(files, 42)


@pytest.mark.parametrize("options", [[], ["--interpreter=/lib64/../lib64/ld-linux-x86-64.so.2"]])
def test_programs_do_too(project, options):
    bar, files = bar_of(project), {}
    fixed = ["-fno-pie", "-no-pie"]
    for name, (source, flags) in {
        "note": (READS_A_NOTE, []),
        "note-fixed": (READS_A_NOTE, fixed),
        "pointer-fixed": (POINTS_AT_A_NOTE, fixed),
        "header-fixed": (READS_ITS_HEADER, fixed),
        "dynamic-fixed": (READS_DYNAMIC, fixed),
        "dynamic-lld": (READS_DYNAMIC, ["-fuse-ld=lld"]),
    }.items():
        files[f"demo/{name}"] = HOST.executable(
            project.build / name, source + MAIN, bar, flags=flags
        )
    root = repaired(project, files, *options)
    assert {name: HOST.run(root / name).returncode for name in files} == dict.fromkeys(files, 42)


@pytest.mark.parametrize("toolchain", [MUSL, CLANG, *CROSS], ids=lambda t: t.compiler)
def test_each_cpu_and_its_healthy_twin(project, toolchain):
    bar, build = bar_of(project, toolchain), project.build
    sources = {"note": READS_A_NOTE, "pointer": POINTS_AT_A_NOTE, "dynamic": READS_DYNAMIC}
    files = {
        f"demo/{name}.so": toolchain.library(
            build / f"{name}.so", source + VALUE, bar, flags=[FULL, "-O2"]
        )
        for name, source in (sources | {"twin": READS_NOTHING}).items()
    }
    # patchelf aborts on a big-endian program at a fixed address.
    fixed = [] if toolchain.arch in ("s390x", "ppc64") else ["-fno-pie", "-no-pie"]
    program = toolchain.executable(build / "tool", READS_A_NOTE + MAIN, bar, flags=fixed)
    root = repaired(project, files | {"demo/tool": program}, toolchain=toolchain)
    assert {name: toolchain.call(root / name) for name in files} == dict.fromkeys(files, 42)
    assert toolchain.run(root / "demo/tool").returncode == 42
    for name in files:
        assert (
            toolchain.call(editing.after("strip", root / name, root / f"{name}.1", toolchain)) == 42
        )
    with open(root / "demo/twin.so", "rb") as file:
        header = ELFFile(file).header
        assert header.e_phoff == header.e_ehsize


@pytest.mark.parametrize("source", [READS_A_NOTE, READS_DYNAMIC], ids=["note", "dynamic"])
def test_a_plain_edit_would_break_them_and_the_proof_says_so(tmp_path, source):
    old = HOST.library(tmp_path / "libx.so", source, flags=[FULL])
    ours = editing.after("a second edit", old, tmp_path / "ours.so")
    theirs = editing.after("patchelf", old, tmp_path / "theirs.so")
    for new in (ours, theirs):
        assert HOST.call(new, function="own") != 42
        assert [*displaced_sections(old, new, "x86_64").values()] in (
            [".note.package"],
            [".dynamic"],
        )


def test_what_patchelf_has_moved_is_not_searched_for_in_the_code(tmp_path, monkeypatch):
    linked = HOST.library(tmp_path / "libx.so", READS_NOTHING, flags=["-Wl,-rpath,/x"])
    old = editing.after("patchelf", linked, tmp_path / "old.so")
    searched = []
    monkeypatch.setitem(FINDERS, "x86_64", lambda code, span: searched.append(span) or ())
    assert not displaced_sections(
        old, editing.after("a second edit", old, tmp_path / "new.so"), "x86_64"
    )
    assert not searched
    displaced_sections(linked, old, "x86_64")
    assert searched


def test_a_note_that_the_linker_put_last_is_still_searched_for(project):
    """Its segment comes after the data and before patchelf's, and holds nothing else."""
    bar, flags = bar_of(project), ["-Wl,--section-start=.note.package=0x80000"]
    linked = HOST.library(project.build / "linked.so", READS_A_NOTE + VALUE, bar, flags=flags)
    old = project.build / "libx.so"
    editing.edit(linked, old, search_paths=(editing.LONG_PATH,))
    plain = editing.after("a second edit", old, project.build / "plain.so")
    assert [*displaced_sections(old, plain, "x86_64").values()] == [".note.package"]
    assert HOST.call(repaired(project, {"demo/libx.so": old}) / "demo/libx.so") == 42


def test_an_address_is_found_from_any_distance():
    """The search changes its needle every 64 kB, and its method for short distances."""
    chance, target = random.Random(0), 0x200000
    for top in range(-12, 12):
        for low in (0, 1, 0xFFFF, chance.randrange(1 << 16)):
            distance, at = (top << 16) + low, chance.choice((3, chance.randrange(3, 1 << 17)))
            lea = b"\x48\x8d\x05" + struct.pack("<i", distance)
            data = b"\x90" * (at - 3) + lea + b"\x90" * chance.choice((0, 1 << 16))
            code = Code(data, target - distance - at - 4, "little", 0, False)
            uses = list(FINDERS["x86_64"](code, Span(target, target + 1)))
            assert uses == [(code.address + at, target)]


def test_such_a_file_can_be_repaired_again(project):
    path = HOST.library(project.build / "libx.so", READS_A_NOTE + VALUE, bar_of(project))
    first = repaired(project, {"demo/libx.so": path}) / "demo/libx.so"
    files = {"demo/a/deeper/folder/libx.so": first}
    project.libs.mkdir(parents=True)
    root = repaired(project, files, "-l", first.parents[1] / "demo.libs")
    assert HOST.call(root / "demo/a/deeper/folder/libx.so") == 42


def test_a_program_whose_headers_moved_is_not_stripped_later(project):
    program = HOST.executable(project.build / "tool", READS_A_NOTE + MAIN, bar_of(project))
    first = report("repair", project.wheel({"demo/tool": program}), "-l", project.libs, expect=0)
    assert "Strip it before its first repair" in refused(first.output, "--strip").says(None)


def test_a_dynamic_section_that_is_read_and_cannot_grow_is_refused(project):
    """The copy needs two more entries, a SONAME and a search path."""
    source, flags = READS_DYNAMIC + returns("foo", "own() + bar()", "bar"), ["-fuse-ld=lld"]
    foo = HOST.library(
        project.libs / "libfoo.so", source, bar_of(project), soname=None, flags=flags
    )
    core = project.user_of(f"-L{foo.parent}", "-lfoo")
    outcome = refused(project.wheel({"demo/core.so": core}), "-l", project.libs)
    assert "libfoo.so" in repr(outcome) and "finds its own .dynamic by address" in repr(outcome)


TABLE = 'static const char *const names[] = {"w", "x", "y", "z"};'
ENDS = {
    "pair": "struct { const char *const *first, *const *end; } all = {names, names + 4};"
    "int own(void) { return 38 + (all.end - all.first); }",
    "alone": "static const char *const *volatile end = names + 4;"
    "int own(void) { return 38 + (end - names); }",
}


def library_with_no_spare_entry(project, source, flags):
    source += returns("foo", "own() + bar()", "bar")
    flags = ["-fuse-ld=lld", "-O2", *flags]
    foo = HOST.library(
        project.libs / "libfoo.so", source, bar_of(project), soname=None, flags=flags
    )
    source = returns("value", "foo()", "foo")
    core = HOST.library(project.build / "core.so", source, f"-L{foo.parent}", "-lfoo")
    return {"demo/core.so": core}


@pytest.mark.parametrize(
    "flags", [[], ["-Wl,--pack-dyn-relocs=relr", "-nostdlib"]], ids=["rela", "relr"]
)
@pytest.mark.parametrize("source", ENDS.values(), ids=ENDS)
def test_the_end_of_the_last_table_is_not_taken_for_the_dynamic_section(project, source, flags):
    files = library_with_no_spare_entry(project, TABLE + source, flags)
    with open(project.libs / "libfoo.so", "rb") as file:
        table, dynamic = map(ELFFile(file).get_section_by_name, (".data.rel.ro", ".dynamic"))
        assert table["sh_addr"] + table["sh_size"] == dynamic["sh_addr"]
    assert HOST.call(repaired(project, files) / "demo/core.so") == 42


def test_a_pointer_to_the_dynamic_section_behind_a_table_is_still_seen(project):
    source = READS_DYNAMIC.replace("== _DYNAMIC", "== mine").replace(
        "int own", "static ElfW(Dyn) *volatile mine = _DYNAMIC; int own"
    )
    source += (
        TABLE + "struct { long before[4]; const void *first; long after[4]; } all = {{}, names};"
    )
    files = library_with_no_spare_entry(project, source, [])
    assert "finds its own .dynamic" in repr(refused(project.wheel(files), "-l", project.libs))


def test_start_up_code_is_not_taken_to_read_the_dynamic_section(project):
    """Each forms its address. The second has no entry to spare, and so would be refused."""
    counts = """
        extern void (*__init_array_start[])(void), (*__init_array_end[])(void);
        int own(void) { return __init_array_end - __init_array_start > 0 ? 42 : 0; }
    """
    flags = ["-fuse-ld=lld", "-fno-pie", "-no-pie"]
    for toolchain, source, extra in ((MUSL, returns("own", 42), []), (HOST, counts, flags)):
        bar = bar_of(project, toolchain)
        program = toolchain.executable(project.build / "tool", source + MAIN, bar, flags=extra)
        edited = editing.after("patchelf", program, project.build / "edited")
        assert (
            elf_bytes.segments(program, "PT_DYNAMIC")[0][1]
            != elf_bytes.segments(edited, "PT_DYNAMIC")[0][1]
        )
        assert displaced_sections(program, edited, "x86_64") == {}


def test_files_with_more_sections_than_the_header_can_count(project):
    parts = "".join(f'.section .part{n},""\n.byte 1\n' for n in range(66_000))
    bar, many = bar_of(project), project.build / "many.o"
    sh(tool("as"), "--noexecstack", "-o", many, input=parts)
    source, flags = returns("own", 42), ["-fuse-ld=lld", many]
    files = {
        "demo/libx.so": HOST.library(project.build / "libx.so", source + VALUE, bar, flags=flags),
        "demo/tool": HOST.executable(project.build / "tool", source + MAIN, bar, flags=flags),
    }
    root = repaired(project, files)
    assert HOST.call(root / "demo/libx.so") == HOST.run(root / "demo/tool").returncode == 42
    assert ".part65999" in sh(tool("readelf"), "-SW", root / "demo/libx.so")
