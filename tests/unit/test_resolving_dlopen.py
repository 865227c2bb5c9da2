"""Which libraries a binary is taken to open, by the names among its strings."""

from pathlib import Path

import pytest

from tests.support.made_up import elf, findings, link_to, symlink, wheel
from wheelfix.model.dlopen_names import DlopenName, Form
from wheelfix.model.report import Route

CORE, FOO, EXTRA = "demo/core.so", "libfoo.so.1", "libfoo_extra.so.1"


def opened(verdict):
    return {link.name: link.route for link in verdict.graph.links if link.opened}


def with_copied_caller(machine, caller, *neighbours, **options):
    lib = machine.install("lib", caller, *neighbours)
    return machine.judge(wheel(elf(CORE, [FOO], rpath=[lib])), sanitize_rpaths=False, **options)


@pytest.mark.parametrize("text", [EXTRA, "libfoo_extra.so", "libfoo_%s.so.1", "libfoo_extra.so.%d"])
def test_a_sibling_beside_the_caller_is_shipped(machine, text):
    verdict = with_copied_caller(machine, elf(FOO, opens=[text]), elf(EXTRA), elf("libother.so.1"))
    assert opened(verdict) == {EXTRA: Route.EXTERNAL}


def test_what_a_sibling_needs_and_opens_is_followed(machine):
    extra = elf(EXTRA, ["libbar.so.2"], opens=["libfoo_more.so.1"])
    neighbours = extra, elf("libbar.so.2"), elf("libfoo_more.so.1")
    verdict = with_copied_caller(machine, elf(FOO, opens=[EXTRA]), *neighbours)
    shipped = {binary.file_name for binary in verdict.graph.shipped}
    assert shipped == {"core.so", FOO, EXTRA, "libbar.so.2", "libfoo_more.so.1"}


def test_of_two_major_versions_the_callers_is_opened(machine):
    caller = elf(FOO, opens=["libfoo_extra.so.%d"])
    verdict = with_copied_caller(machine, caller, elf(EXTRA), elf("libfoo_extra.so.2"))
    assert list(opened(verdict)) == [EXTRA]


def test_the_other_names_of_an_opened_file_are_its_aliases(machine):
    caller = elf(FOO, opens=["libfoo_extra.so"])
    verdict = with_copied_caller(machine, caller, elf(EXTRA), symlink("libfoo_extra.so", EXTRA))
    assert link_to(verdict, EXTRA).aliases == ("libfoo_extra.so",)


def test_a_siblings_name_is_found_where_the_compiler_cut_it_up(machine):
    caller = elf(FOO, calls_dlopen=True)
    lib = machine.install("lib", caller, elf(EXTRA), elf("libfoo_unnamed.so.1"))
    Path(lib, FOO).write_bytes(b"\x48\xb8libfoo_e\x48\xbaxtra.so.\xc61")
    assert list(opened(machine.judge(wheel(elf(CORE, [FOO])), lib_path=lib))) == [EXTRA]


@pytest.mark.parametrize(
    ("text", "severity"), [("libother.so.1", "note"), ("libfoo_absent.so.1", "warning")]
)
def test_a_stranger_is_left_to_the_user_and_an_absent_sibling_is_doubted(machine, text, severity):
    verdict = with_copied_caller(machine, elf(FOO, opens=[text]), elf("libother.so.1"))
    assert opened(verdict) == {}
    caller = machine.path(f"lib/{FOO}")
    assert findings(verdict, "dlopen-library") == [("dlopen-library", severity, caller)]


def test_an_excluded_sibling_is_left_alone(machine):
    verdict = with_copied_caller(machine, elf(FOO, opens=[EXTRA]), elf(EXTRA), exclude=EXTRA)
    assert (opened(verdict), findings(verdict, "dlopen-library")) == ({}, [])


def test_a_name_that_goes_to_a_wrapper_is_reported_and_not_followed(machine):
    verdict = with_copied_caller(machine, elf(FOO, opens=[EXTRA], calls_dlopen=False), elf(EXTRA))
    assert opened(verdict) == {}
    assert verdict.graph.unopened[link_to(verdict, FOO).library] == (EXTRA,)


def test_include_states_what_no_string_shows(machine):
    caller = elf(FOO, calls_dlopen=True)
    options = {"include": "libother.so.1", "lib_path": machine.path("lib")}
    verdict = with_copied_caller(machine, caller, elf("libother.so.1"), **options)
    link = link_to(verdict, "libother.so.1")
    assert (link.opened, link.user.file_name, link.route) == (True, FOO, Route.EXTERNAL)


def test_a_filtee_is_shipped_with_no_option(machine):
    caller = elf(FOO, filtees=("libother.so.1",))
    verdict = with_copied_caller(machine, caller, elf("libother.so.1"))
    assert opened(verdict) == {"libother.so.1": Route.EXTERNAL}


@pytest.mark.parametrize(
    ("dlopen_name", "expected"),
    [
        (DlopenName("libplugin.so"), {"libplugin.so": Route.UNREACHABLE}),
        (DlopenName("libplugin.so", Form.END_OF_PATH), {"libplugin.so": Route.OWN}),
        (DlopenName("lib%s.so"), {}),
    ],
)
def test_a_library_of_the_package_is_opened_by_its_name_or_by_a_path(
    machine, dlopen_name, expected
):
    package = wheel(elf(CORE, opens=[dlopen_name]), elf("demo/plugins/libplugin.so"))
    assert opened(machine.judge(package)) == expected


@pytest.mark.parametrize(
    ("caller", "uses", "severity"),
    [
        (CORE, [], "error"),
        (CORE, ["snprintf"], "warning"),  # it may build a path
        ("demo/libfoo.so.1", [], "error"),
        ("demo/libstranger.so", [], "warning"),
    ],
)
def test_how_sure_it_is_that_an_unreachable_library_is_opened(machine, caller, uses, severity):
    package = wheel(elf(caller, opens=[EXTRA], uses=uses), elf(f"demo/{EXTRA}"))
    assert findings(machine.judge(package)) == [("dlopen-library", severity, caller)]
