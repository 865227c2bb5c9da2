"""patchelf is found, tested and run only for the files that need it."""

import json

import pytest

import wheelfix
from tests.support import elf_bytes
from tests.support.cli import refused, repair, run, tool
from tests.support.linux import CODE_FIRST, HOST, executable, library, old_patchelf, returns
from wheelfix.formats.elf import builtin
from wheelfix.systems.elf import doctor

SOUND = f'exec {tool("patchelf")} "$@"'
# A long note, then one that holds its own distance from a variable. foo() finds it as tools do.
FOLLOWS_A_NOTE = r"""
#define _GNU_SOURCE
#include <link.h>
#include <string.h>
__attribute__((used)) static int target;
__asm__(".pushsection .note.package,\"a\",@note; .balign 4; .long 4,200,0xcafe1a7e\n"
        ".asciz \"FDO\"; .fill 200,1,32; .popsection\n"
        ".pushsection .note.mine,\"a\",@note; .balign 4; .long 4,8,1\n"
        ".asciz \"ABC\"; .quad target - .; .popsection");
static int look(struct dl_phdr_info *in, size_t size, void *found) {
    for (const ElfW(Phdr) *p = in->dlpi_phdr; p < in->dlpi_phdr + in->dlpi_phnum; p++) {
        char *start = (char *)in->dlpi_addr + p->p_vaddr;
        char *name = p->p_type == PT_NOTE ? memmem(start, p->p_memsz, "ABC", 4) : 0;
        if (name) *(int *)found = name + 4 + *(long *)(name + 4) == (char *)&target;
    }
    return 0;
}
int foo(void) { int found = 0; dl_iterate_phdr(look, &found); return 42 * found; }
"""


def only_patchelf(project, monkeypatch, body):
    """Make it the one that is found. Gives the log of its calls."""
    path, log = project.root / "bin/patchelf", project.root / "calls"
    path.parent.mkdir()
    path.write_text(f'#!/bin/sh\necho "$*" >> {log}\n{body}\n')
    path.chmod(0o755)
    monkeypatch.setattr(doctor, "_from_distribution", lambda: str(path))
    return log


def with_a_program(project, version="1.0", foo_source=None):
    foo = library(project.libs / "libfoo.so", foo_source or returns("foo", 42))
    # The larger, so that it is edited first.
    source = returns("main", "foo()", "foo") + "const char padding[50000] = {1};"
    program = executable(project.build / "tool", source, foo)
    files = {"demo/tool": program, "demo/core.so": project.user_of(foo)}
    return project.wheel(files, version=version)


def test_libraries_are_repaired_without_a_sound_patchelf(project, monkeypatch):
    log = only_patchelf(project, monkeypatch, "exit 1")
    (package,) = wheelfix.repair(project.simple(), lib_path=project.libs).packages
    project.delete_build()
    assert package.patchelf is None and not log.exists()
    assert project.value(package.output) == "42"


def test_its_modules_are_not_even_imported(project):
    result = run("repair", project.simple(), "-l", project.libs, env={"PYTHONPROFILEIMPORTTIME": 1})
    imported = {line.rpartition(".elf.")[2] for line in result.stderr.splitlines()}
    assert "builtin" in imported
    assert not imported & {"doctor", "patchelf", "patching", "stripping"}


def test_it_is_tested_once_in_a_call_and_edits_only_the_programs(project, monkeypatch):
    log = only_patchelf(project, monkeypatch, SOUND)
    wheels = [with_a_program(project, version) for version in ("1.0", "2.0")]
    plain = project.wheel({"demo/core.so": project.build / "core.so"}, version="3.0")
    for calls in (1, 2):
        packages = wheelfix.repair([*wheels, plain], lib_path=project.libs).packages
        assert [bool(package.patchelf) for package in packages] == [True, True, False]
        assert log.read_text().count("--version") == calls
        assert log.read_text().count("/edited-") == 2 * calls
    project.delete_build()
    assert HOST.run(project.unpack(packages[1].output) / "demo/tool").returncode == 42


def test_a_bad_one_is_tested_once_too_and_each_error_names_its_file(project, monkeypatch):
    log = only_patchelf(project, monkeypatch, "exit 1")
    wheels = [with_a_program(project, version) for version in ("1.0", "2.0")]
    report = wheelfix.repair(wheels, lib_path=project.libs)
    assert report.exit_status == 2 and log.read_text().count("--version") == 1
    for package in report.packages:
        assert "demo/tool is a program, so it needs patchelf" in package.error
        assert "Install patchelf>=0.19.1" in package.error


@pytest.mark.parametrize("option", [["--patcher", "patchelf"], ["--patchelf", tool("patchelf")]])
def test_on_request_it_edits_libraries_too(project, option):
    result = run("repair", project.simple(), "-l", project.libs, *option, "--json")
    (package,) = json.loads(result.stdout)["packages"]
    project.delete_build()
    assert package["patchelf"]["path"] == tool("patchelf")
    assert project.value(package["output"]) == "42"


def test_a_library_that_is_declined_goes_to_patchelf(project):
    (script := project.root / "code-first.ld").write_text(CODE_FIRST)
    flags = ["-fuse-ld=lld", f"-Wl,-T,{script},-z,norelro,--build-id=none"]
    foo = library(project.libs / "libfoo.so", returns("foo", 42), flags=flags)
    outcome = repair(project.wheel({"demo/core.so": project.user_of(foo)}), "-l", project.libs)
    project.delete_build()
    assert outcome.patchelf and not outcome.found(severity="warning")
    assert project.value(outcome.output) == "42"


def test_a_missing_stack_header_is_added_by_patchelf(project):
    core = project.module(returns("value", 42))
    elf_bytes.set_segment(core, "PT_GNU_STACK", type=0)
    wheel = project.wheel({"demo/core.so": core})
    assert "--patcher is none" in repr(refused(wheel, "--clear-execstack", "--patcher", "none"))
    outcome = repair(wheel, "--clear-execstack")
    assert outcome.patchelf and project.value(outcome.output) == "42"


def test_an_edit_that_fails_the_proof_is_made_again_by_patchelf(project, monkeypatch):
    write = builtin._write

    def write_and_spoil(target, *rest):
        write(target, *rest)
        elf_bytes.poke(target, elf_bytes.section_offset(target, ".text"), "B", 0xCC)

    monkeypatch.setattr(builtin, "_write", write_and_spoil)
    (package,) = wheelfix.repair(project.simple(), lib_path=project.libs).packages
    project.delete_build()
    assert package.patchelf and project.value(package.output) == "42"


def test_a_note_that_may_know_its_own_place_is_left_to_patchelf(project):
    foo = library(project.libs / "libfoo.so", FOLLOWS_A_NOTE)
    outcome = repair(project.wheel({"demo/core.so": project.user_of(foo)}), "-l", project.libs)
    project.delete_build()
    assert project.value(outcome.output) == "42"


def test_one_that_hung_once_gets_another_chance(project, monkeypatch):
    once = project.root / "once"
    only_patchelf(project, monkeypatch, f"[ -e {once} ] || {{ touch {once}; sleep 99; }}\n{SOUND}")
    wheels = [with_a_program(project, version) for version in ("1.0", "2.0")]
    first, second = wheelfix.repair(wheels, lib_path=project.libs, tool_timeout=2).packages
    assert "hung" in first.error and second.status == "repaired"


def test_its_warnings_are_those_of_each_wheels_own_files(project, monkeypatch):
    only_patchelf(project, monkeypatch, f'exec {old_patchelf("0.17.2.4")} "$@"')
    with_one = with_a_program(project, foo_source=FOLLOWS_A_NOTE)
    without = project.wheel({"demo/core.so": project.build / "core.so"}, version="2.0")

    def warnings(*wheels):
        report = wheelfix.repair(wheels, lib_path=project.libs, jobs=1)
        return [package.patchelf.warnings for package in report.packages]

    alone = [*warnings(with_one), *warnings(without)]
    assert "executables" in str(alone[0]) and "executables" not in str(alone[1])
    assert warnings(with_one, without) == alone
    assert warnings(without, with_one) == alone[::-1]
