"""What a plan must do, or refuse, so that the repaired package loads what it is meant to."""

import posixpath

import pytest

from tests.support.made_up import SITE_PACKAGES, File, elf, findings, fixes, linkages, macho, wheel
from wheelfix.errors import UnfixableError
from wheelfix.model.plan import Expectation

CORE, FOO, BAR = "demo/core.so", "libfoo.so.1", "libbar.so.2"


def test_a_path_that_a_sites_library_must_inherit_is_written_as_rpath(machine):
    """The module has that path already, but as a RUNPATH, which no library inherits."""
    lib = machine.install("lib", elf(FOO, [BAR]), elf(BAR))
    plan = machine.plan(wheel(elf(CORE, [FOO], runpath=[lib])), policy="local", lib_path=lib)
    assert (linkages(plan)[CORE].search_kind, linkages(plan)[CORE].search_paths) == (
        "rpath",
        (lib,),
    )


@pytest.mark.parametrize(("name", "is_renamed"), [("libz.so.1", True), (BAR, False)])
def test_a_newly_reached_library_that_is_in_use_is_renamed_only_if_python_has_its_name(
    machine, name, is_renamed
):
    package = wheel(
        elf(CORE, [FOO]),
        elf("demo/other.so", [name], rpath=["$ORIGIN/lib"]),
        elf(f"demo/lib/{FOO}", [name], rpath=["$ORIGIN"]),
        elf(f"demo/lib/{name}"),
    )
    assert (f"demo/lib/{name}" in machine.plan(package).revision.removed) == is_renamed


def test_the_fix_for_an_error_is_not_given_up_where_it_cannot_be_made(machine):
    with pytest.raises(UnfixableError, match="no section headers"):
        machine.plan(wheel(elf(CORE, rpath=["build"], has_sections=False)))


def test_a_binary_that_gets_a_search_path_must_still_load_what_it_did(machine):
    package = wheel(elf(CORE, [FOO, BAR], rpath=["$ORIGIN"]), elf(f"demo/{BAR}"))
    plan = machine.plan(package, lib_path=machine.install("lib", elf(FOO)))
    as_before = Expectation(f"{SITE_PACKAGES}/{CORE}", "x86_64", f"{SITE_PACKAGES}/demo/{BAR}")
    assert as_before in plan.expectations


def test_two_builds_under_one_name_are_not_copied_to_one_path(machine):
    """On macOS a copy has no hash in its name, as long as that name is free."""
    modules = [
        macho(f"demo/{n}.so", [machine.install(n, macho("libx.dylib")) + "/libx.dylib"])
        for n in "ab"
    ]
    plan = machine.plan(wheel(File("demo/__init__.py"), *modules))
    sources = {posixpath.basename(name): source for name, source in plan.copies.items()}
    for n in "ab":
        (needed,) = linkages(plan)[f"demo/{n}.so"].needed
        assert sources[posixpath.basename(needed)] == machine.path(f"{n}/libx.dylib")


@pytest.mark.parametrize(
    ("others", "forwarders"), [([], []), ([File("demo/plugins.txt")], [f"demo/lib/{FOO}"])]
)
def test_a_renamed_library_leaves_a_forwarder_if_any_file_may_name_it(machine, others, forwarders):
    plan = machine.plan(wheel(elf(CORE, [FOO]), elf(f"demo/lib/{FOO}"), *others))
    assert linkages(plan)[CORE].needed != (FOO,)
    assert [file.member.name for file in plan.files] == forwarders


def test_no_search_path_is_planned_from_a_data_file_to_site_packages(machine):
    """The way between the two differs between installations."""
    tool = "demo-1.0.data/data/share/tool"
    verdict = machine.judge(wheel(elf(tool, [FOO]), elf(f"demo/{FOO}")))
    assert findings(verdict, "unreachable-library") == [("unreachable-library", "error", tool)]
    assert fixes(verdict, "unreachable-library") == []
