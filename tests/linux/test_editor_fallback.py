"""patchelf is found, tested and run only for the files that need it."""

import json

import pytest

import wheelfix
from tests.support import elf_bytes
from tests.support.cli import refused, repair, run, tool
from tests.support.linux import CODE_FIRST, HOST, executable, library, returns
from wheelfix.systems.linux.elf import builtin, doctor

SOUND = f'exec {tool("patchelf")} "$@"'


def only_patchelf(project, monkeypatch, body):
    """Make it the one that is found. Gives the log of its calls."""
    path, log = project.root / "bin/patchelf", project.root / "calls"
    path.parent.mkdir()
    path.write_text(f'#!/bin/sh\necho "$*" >> {log}\n{body}\n')
    path.chmod(0o755)
    monkeypatch.setattr(doctor, "_from_distribution", lambda: str(path))
    return log


def with_a_program(project, version="1.0"):
    foo = library(project.libs / "libfoo.so", returns("foo", 42))
    program = executable(project.build / "tool", returns("main", "foo()", "foo"), foo)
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
