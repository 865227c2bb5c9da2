"""From fixes to the wanted state of a package."""

import posixpath
import re

import pytest

from tests.support.made_up import (
    MUSLLINUX,
    SITE_PACKAGES,
    File,
    conda_package,
    elf,
    linkages,
    macho,
    symlink,
    wheel,
)
from wheelfix.errors import UnfixableError
from wheelfix.formats.reading import read_binary
from wheelfix.host.source import BytesSource
from wheelfix.model.package import RepairRecord
from wheelfix.model.plan import Expectation

CORE, FOO, BAR = "demo/core.so", "libfoo.so.1", "libbar.so.2"
NEEDS_FOO = wheel(elf(CORE, [FOO]))


def copy_of(plan, file_name):
    """The name in the result of the one file that comes from a file of this name."""
    (name,) = [edit.member.name for edit in plan.edits if edit.source.file_name == file_name]
    return name


def test_a_healthy_package_has_an_empty_plan(machine):
    package = wheel(elf(CORE, [FOO], rpath=["$ORIGIN"]), elf(f"demo/{FOO}"))
    assert machine.plan(package).is_empty


def test_copies_get_hashed_names_and_each_binary_its_own_way_to_them(machine):
    lib = machine.install("lib", elf(FOO, [BAR, "libc.so.6"]), elf(BAR))
    plan = machine.plan(NEEDS_FOO, lib_path=lib)
    foo, bar = copy_of(plan, FOO), copy_of(plan, BAR)
    assert re.fullmatch(r"demo\.libs/libfoo-[0-9a-f]{8}\.so\.1", foo)
    assert re.fullmatch(r"demo\.libs/libbar-[0-9a-f]{8}\.so\.2", bar)
    foo_name, bar_name = posixpath.basename(foo), posixpath.basename(bar)
    assert {name: (k.name, k.needed, k.search_paths) for name, k in linkages(plan).items()} == {
        CORE: (None, (foo_name,), ("$ORIGIN/../demo.libs",)),
        foo: (foo_name, (bar_name, "libc.so.6"), ("$ORIGIN",)),
        bar: (bar_name, (), ()),
    }
    assert plan.expectations == {
        Expectation(f"{SITE_PACKAGES}/{CORE}", "x86_64", f"{SITE_PACKAGES}/{foo}"),
        Expectation(f"{SITE_PACKAGES}/{foo}", "x86_64", f"{SITE_PACKAGES}/{bar}"),
    }


def test_a_hash_covers_all_that_a_library_loads_and_not_where_it_was(machine):
    def name_of_foo(directory, foo="foo", baz="baz"):
        files = elf(FOO, [BAR], code=foo), elf(BAR, ["libbaz.so"], code="bar")
        lib = machine.install(directory, *files, elf("libbaz.so", code=baz))
        return copy_of(machine.plan(NEEDS_FOO, lib_path=lib), FOO)

    first = name_of_foo("first")
    assert name_of_foo("elsewhere") == first
    assert name_of_foo("other-foo", foo="changed") != first
    assert name_of_foo("other-baz", baz="changed") != first


def test_libraries_that_need_each_other_are_each_copied_once(machine):
    lib = machine.install("lib", elf(FOO, [BAR]), elf(BAR, [FOO]))
    plan = machine.plan(NEEDS_FOO, lib_path=lib)
    assert linkages(plan)[copy_of(plan, BAR)].needed == (posixpath.basename(copy_of(plan, FOO)),)


def test_two_builds_of_one_soname_each_go_to_their_own_user(machine):
    modules = [elf(f"demo/{n}.so", [FOO], rpath=[machine.install(n, elf(FOO))]) for n in "ab"]
    plan = machine.plan(wheel(*modules))
    sources = {posixpath.basename(edit.member.name): edit.source.path for edit in plan.edits}
    for n in "ab":
        (needed,) = linkages(plan)[f"demo/{n}.so"].needed
        assert sources[needed] == machine.path(f"{n}/{FOO}")


def test_sound_paths_stay_and_new_ones_follow_in_the_order_of_the_needs(machine):
    old = [machine.install("build"), "$ORIGIN/../kept", "", "relative"]
    core = elf(CORE, [FOO, BAR, "libbaz.so"], rpath=old)
    libraries = elf(f"demo/z/{FOO}"), elf(f"demo/a/{BAR}"), elf("demo/z/libbaz.so")
    wanted = linkages(machine.plan(wheel(core, *libraries)))
    assert wanted[CORE].search_paths == ("$ORIGIN/../kept", "$ORIGIN/z", "$ORIGIN/a")


@pytest.mark.parametrize(
    ("policy", "kind"), [("", "rpath"), ('search-path-kind = "runpath"', "runpath")]
)
def test_the_policy_chooses_the_tag_of_a_binary_that_is_given_a_directory(machine, policy, kind):
    package = wheel(elf(CORE, [FOO], runpath=["$ORIGIN/kept"]), elf(f"demo/{FOO}"))
    assert linkages(machine.plan(package, policy=machine.policy(policy)))[CORE].search_kind == kind


def test_a_sites_directories_are_written_in_the_order_in_which_they_were_searched(machine):
    first = machine.install("first", elf(BAR))
    second = machine.install("second", elf(FOO), elf(BAR))
    lib_path = [first, machine.install("unused"), second]
    plan = machine.plan(wheel(elf(CORE, [FOO, BAR])), policy="local", lib_path=lib_path)
    assert {name: k.search_paths for name, k in linkages(plan).items()} == {CORE: (first, second)}


def test_a_directory_that_no_search_path_can_spell_is_refused(machine):
    with pytest.raises(UnfixableError, match="misread"):
        machine.plan(wheel(elf(CORE, [FOO]), elf(f"demo/a:b/{FOO}")))


def test_namesakes_in_a_wheel_are_renamed_where_they_are(machine):
    modules = [elf(f"{folder}/core.so", [FOO], rpath=["$ORIGIN"]) for folder in "ab"]
    plan = machine.plan(wheel(*modules, elf(f"a/{FOO}"), elf(f"b/{FOO}")))
    wanted = linkages(plan)
    (for_a,), (for_b,) = wanted["a/core.so"].needed, wanted["b/core.so"].needed
    assert len({for_a, for_b, FOO}) == 3
    assert (wanted[f"a/{for_a}"].name, wanted[f"b/{for_b}"].name) == (for_a, for_b)
    assert plan.revision.removed == {f"a/{FOO}", f"b/{FOO}"}


def test_a_missing_soname_link_is_all_that_is_made(machine):
    tool = elf("bin/tool", [FOO], rpath=["$ORIGIN/../lib"])
    plan = machine.plan(conda_package(tool, elf("lib/libfoo.so.1.2", soname=FOO)))
    assert [(m.name, m.link) for m in plan.revision.links] == [(f"lib/{FOO}", "libfoo.so.1.2")]
    assert plan.edits == ()


def test_an_opened_sibling_keeps_its_name_and_its_other_names_are_forwarders(machine):
    real, alias = "libfoo_extra.so.1", "libfoo_extra.so"
    lib = machine.install("lib", elf(FOO, opens=[alias]), elf(real), symlink(alias, real))
    plan = machine.plan(NEEDS_FOO, lib_path=lib)
    assert linkages(plan)[f"demo.libs/{real}"].name == real
    assert linkages(plan)[copy_of(plan, FOO)].search_paths == ("$ORIGIN",)
    assert [file.member.name for file in plan.files] == [f"demo.libs/{alias}"]


def linked_and_opened(machine, **details):
    package = wheel(elf(CORE, [FOO], opens=[FOO]), **details)
    return machine.plan(package, lib_path=machine.install("lib", elf(FOO)))


def test_a_copy_that_is_linked_and_opened_is_hashed_behind_a_forwarder(machine):
    plan = linked_and_opened(machine)
    copy, (forwarder,) = copy_of(plan, FOO), plan.files
    assert forwarder.member.name == f"demo.libs/{FOO}" != copy
    assert linkages(plan)[copy].name == FOO
    (image,) = read_binary(BytesSource(forwarder.render(b"")), FOO).images
    assert image.linkage.needed == linkages(plan)[CORE].needed == (posixpath.basename(copy),)
    assert image.linkage.search_paths == ("$ORIGIN",)


def test_on_musl_such_a_copy_keeps_its_plain_name(machine):
    plan = linked_and_opened(machine, tag=MUSLLINUX)
    assert (copy_of(plan, FOO), plan.files) == (f"demo.libs/{FOO}", ())


def test_a_script_that_needs_a_copy_moves_and_leaves_a_launcher(machine):
    script = "demo-1.0.data/scripts/tool"
    package = wheel(elf(script, [FOO]), elf("demo-1.0.data/scripts/plain"))
    plan = machine.plan(package, lib_path=machine.install("lib", elf(FOO)))
    assert linkages(plan)["demo.scripts/tool"].search_paths == ("$ORIGIN/../demo.libs",)
    (launcher,) = plan.files
    assert (launcher.member.name, launcher.member.mode) == (script, 0o755)
    text = launcher.render(b"").decode()
    assert text.startswith("#!python\n")
    assert "'demo.scripts/tool'" in text
    assert plan.revision.removed == set()


def test_a_data_file_gets_copies_of_its_own(machine):
    data = "demo-1.0.data/data"
    package = wheel(elf(CORE, [FOO]), elf(f"{data}/share/tool", [FOO]))
    plan = machine.plan(package, lib_path=machine.install("lib", elf(FOO)))
    folders = {posixpath.dirname(e.member.name) for e in plan.edits if e.source.file_name == FOO}
    assert folders == {"demo.libs", f"{data}/lib/demo.libs"}
    assert linkages(plan)[f"{data}/share/tool"].search_paths == ("$ORIGIN/../lib/demo.libs",)


# A load command for a library takes 24 bytes and its name with a NUL, rounded up to 8. One for a
# search path has 12 in place of the 24.
LONG = "libfoo_with_a_long_name.dylib"


def with_spare_bytes(machine, spare, rpath=()):
    """The module's one library takes 64 bytes of its header."""
    core = macho(CORE, [f"@rpath/{LONG}"], rpath=rpath, spare_bytes=spare)
    package = wheel(File("demo/__init__.py"), core)
    return machine.plan(package, lib_path=machine.install("lib", macho(LONG)))


@pytest.mark.parametrize(
    ("spare", "place"),
    [
        (16, rf"\.dylibs/{LONG}"),
        (15, LONG),
        (7, r"[0-9a-f]{4}\.dylib"),
    ],
)
def test_in_a_tight_header_a_copy_comes_nearer_and_then_gets_a_shorter_name(machine, spare, place):
    plan = with_spare_bytes(machine, spare)
    below = copy_of(plan, LONG).removeprefix("demo/")
    assert re.fullmatch(place, below)
    assert linkages(plan)[CORE].needed == (f"@loader_path/{below}",)


@pytest.mark.parametrize(("spare", "left"), [(16, ("@loader_path/nothing",)), (0, ())])
def test_a_search_path_that_finds_nothing_goes_only_to_make_room(machine, spare, left):
    wanted = linkages(with_spare_bytes(machine, spare, rpath=["@loader_path/nothing"]))[CORE]
    assert (wanted.needed, wanted.search_paths) == ((f"@loader_path/.dylibs/{LONG}",), left)


def test_a_header_with_no_room_is_refused_with_the_bytes_that_it_lacks(machine):
    core = macho(CORE, ["@rpath/libx.dylib"], spare_bytes=0)
    with pytest.raises(UnfixableError, match=" 8 more bytes") as refusal:
        machine.plan(wheel(core, macho("demo/lib/libx.dylib")))  # @loader_path/lib/libx.dylib
    assert refusal.value.file == CORE


def test_a_fix_for_a_warning_is_given_up_where_it_cannot_be_made(machine):
    sectionless = elf(CORE, rpath=[machine.path("build")], has_sections=False)
    verdict = machine.judge(wheel(sectionless, elf("demo/other.so", rpath=[machine.path("build")])))
    plan, proposals = machine.plan_for(verdict)
    assert list(linkages(plan)) == ["demo/other.so"]
    fixable = {proposal.finding.file: proposal.finding.fixable for proposal in proposals}
    assert fixable == {CORE: False, "demo/other.so": True}


def test_a_wheel_that_leaves_nothing_outside_gets_no_record(machine):
    plan = machine.plan(NEEDS_FOO, lib_path=machine.install("lib", elf(FOO)), exclude="libtypo*")
    assert plan.revision.record is None


def test_the_record_has_all_that_stays_outside(machine):
    vendor = machine.install("vendor", elf("libvendor.so"))
    plan = machine.plan(
        wheel(elf(CORE, [FOO, BAR, "libvendor.so"])),
        exclude="libfoo.*",
        beside=[wheel(elf(f"bar/{BAR}"), project="bar")],
        add_rpath=[vendor, machine.install("unused")],
    )
    assert plan.revision.record == RepairRecord(
        excluded=(FOO,),
        libraries={f"{SITE_PACKAGES}/bar/{BAR}": "bar", f"{vendor}/libvendor.so": ""},
        search_paths=(vendor,),
    )


def test_a_record_is_added_to_and_not_written_again(machine):
    package = wheel(elf(CORE, [FOO, BAR]), record=RepairRecord(excluded=(FOO,)))
    record = machine.plan(package, exclude=BAR).revision.record
    assert record == RepairRecord(excluded=(BAR, FOO))
    assert machine.plan(wheel(elf(CORE, [FOO, BAR]), record=record)).is_empty


def test_a_wheel_for_one_site_says_so_in_its_tag_version_and_record(machine):
    lib = machine.install("lib", elf(FOO))
    revision = machine.plan(NEEDS_FOO, policy="local", lib_path=lib, local_version="hpc").revision
    assert (revision.platforms, revision.version) == (("linux_x86_64",), "1.0+hpc")
    assert revision.record == RepairRecord(policy="local", sysroot=machine.sysroot)
