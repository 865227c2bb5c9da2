"""Files and symbols that look as if they would serve, and that a real loader does not take."""

from dataclasses import replace

import pytest

from tests.support.made_up import (
    MANYLINUX,
    MUSLLINUX,
    File,
    dll,
    elf,
    findings,
    link_to,
    macho,
    wheel,
)
from wheelfix.model.report import Route

CORE, FOO = "demo/core.so", "libfoo.so.1"


@pytest.mark.parametrize(
    ("is_oldest", "expected"), [(True, []), (False, [("undefined-symbol", "error", CORE)])]
)
def test_an_import_with_no_version_takes_a_hidden_symbol_only_of_the_oldest_version(
    machine, is_oldest, expected
):
    foo = elf(f"demo/{FOO}", exports={"foo": ("V2",)}, hidden={"foo": is_oldest})
    package = wheel(elf(CORE, [FOO], rpath=["$ORIGIN"], uses=["foo"]), foo)
    assert findings(machine.judge(package)) == expected


def test_a_program_under_a_librarys_name_does_not_meet_a_need(machine):
    package = wheel(elf(CORE, ["tool"], rpath=["$ORIGIN"]), elf("demo/tool"))
    assert findings(machine.judge(package)) == [("missing-library", "error", CORE)]


def test_a_stub_in_the_package_is_not_offered_as_the_library(machine):
    package = wheel(elf(CORE, [FOO]), elf(f"demo/lib/stubs/{FOO}"))
    assert link_to(machine.judge(package), FOO).route is Route.MISSING


def test_a_library_that_only_a_repair_would_load_is_not_taken_for_loaded(machine):
    package = wheel(
        elf(CORE, [FOO, "liba.so"], runpath=["$ORIGIN"]),
        elf("demo/liba.so", [FOO]),
        elf(f"demo/lib/{FOO}"),
    )
    assert link_to(machine.judge(package), FOO, by="liba.so").route is Route.UNREACHABLE


def test_libraries_that_need_only_each_other_are_examined(machine):
    package = wheel(
        elf("demo/liba.so", ["libb.so"], rpath=["$ORIGIN"]),
        elf("demo/libb.so", ["liba.so", "libgone.so"], rpath=["$ORIGIN"]),
    )
    assert link_to(machine.judge(package), "libgone.so").route is Route.MISSING


def test_glibcs_lib_variable_leads_to_a_library_only_by_luck(machine):
    package = wheel(elf(CORE, [FOO], rpath=["$ORIGIN/$LIB"]), elf(f"demo/lib64/{FOO}"))
    assert link_to(machine.judge(package), FOO).route.by_luck


@pytest.mark.parametrize(("tag", "is_found"), [(MANYLINUX, True), (MUSLLINUX, False)])
def test_only_glibc_expands_origin_in_a_needed_name(machine, tag, is_found):
    name = f"$ORIGIN/{FOO}"
    package = wheel(elf(CORE, [name]), elf(f"demo/{FOO}"), tag=tag)
    assert bool(link_to(machine.judge(package), name).found) == is_found


def test_dyld_does_not_search_the_rpaths_for_a_linked_name_with_no_slash(machine):
    package = wheel(macho(CORE, ["libx.dylib"], rpath=["@loader_path"]), macho("demo/libx.dylib"))
    assert link_to(machine.judge(package), "libx.dylib").found is None


def is_found_beside(machine, module):
    package = wheel(File("demo/__init__.py"), module, dll("demo/dep.dll"), tag="win_amd64")
    return bool(link_to(machine.judge(package), "dep.dll").found)


def test_a_delay_load_does_not_search_its_modules_folder(machine):
    assert is_found_beside(machine, dll("demo/core.pyd", ["dep.dll"]))
    assert not is_found_beside(machine, dll("demo/core.pyd", ["dep.dll"], deferred=["dep.dll"]))


@pytest.mark.parametrize(("flags", "is_found"), [(0x100, True), (0x800, False)])
def test_dependent_load_flags_allow_only_the_folders_that_they_name(machine, flags, is_found):
    """0x100 stands for the file's own folder, and 0x800 for System32."""
    module = dll("demo/core.pyd", ["dep.dll"])
    module = module._replace(images=(replace(module.images[0], load_flags=flags),))
    assert is_found_beside(machine, module) == is_found
