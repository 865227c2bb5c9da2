"""What glibc, musl and dyld find by themselves, which is a link's `found`."""

import pytest

from tests.support.made_up import (
    MANYLINUX,
    MUSLLINUX,
    File,
    conda_package,
    elf,
    link_to,
    macho,
    symlink,
    wheel,
)
from wheelfix.model.graph import Miss
from wheelfix.model.report import Route

CORE = "demo/core.so"
both_libcs = pytest.mark.parametrize("tag", [MANYLINUX, MUSLLINUX])


def answer(verdict, name, by=None):
    """How the loader finds the library, and which file that is."""
    found = link_to(verdict, name, by).found
    return found and (found.way, found.library.binary.label)


@both_libcs
@pytest.mark.parametrize("kind", ["rpath", "runpath"])
@pytest.mark.parametrize("origin", ["$ORIGIN", "${ORIGIN}"])
def test_the_first_search_path_that_has_the_library_wins(machine, tag, kind, origin):
    paths = [f"{origin}/empty", f"{origin}/b", f"{origin}/a"]
    core = elf(CORE, ["libx.so"], **{kind: paths})
    package = wheel(core, elf("demo/a/libx.so"), elf("demo/b/libx.so"), tag=tag)
    assert answer(machine.judge(package), "libx.so") == (Route.OWN, "demo/b/libx.so")


@both_libcs
def test_a_binarys_own_directory_is_not_searched_unasked(machine, tag):
    package = wheel(elf(CORE, ["libx.so"]), elf("demo/libx.so"), tag=tag)
    assert answer(machine.judge(package), "libx.so") is None


@pytest.mark.parametrize(
    ("tag", "parents_kind", "childs_paths", "is_inherited"),
    [
        (MANYLINUX, "rpath", {}, True),
        (MANYLINUX, "rpath", {"rpath": ["$ORIGIN/empty"]}, True),
        (MANYLINUX, "runpath", {}, False),
        (MANYLINUX, "rpath", {"runpath": ["$ORIGIN/empty"]}, False),
        (MUSLLINUX, "rpath", {}, True),
        (MUSLLINUX, "runpath", {}, True),
        (MUSLLINUX, "rpath", {"runpath": ["$ORIGIN/empty"]}, True),
    ],
)
def test_runpath_ends_inheritance_in_glibc_alone(
    machine, tag, parents_kind, childs_paths, is_inherited
):
    package = wheel(
        elf(CORE, ["liba.so"], **{parents_kind: ["$ORIGIN/lib"]}),
        elf("demo/lib/liba.so", ["libb.so"], **childs_paths),
        elf("demo/lib/libb.so"),
        tag=tag,
    )
    expected = (Route.INHERITED, "demo/lib/libb.so") if is_inherited else None
    assert answer(machine.judge(package), "libb.so") == expected


def test_glibc_inherits_past_a_parent_that_has_a_runpath(machine):
    package = wheel(
        elf(CORE, ["liba.so"], rpath=["$ORIGIN/lib"]),
        elf("demo/lib/liba.so", ["libb.so"], runpath=["$ORIGIN"]),
        elf("demo/lib/libb.so", ["libc3.so"]),
        elf("demo/lib/libc3.so"),
    )
    link = link_to(machine.judge(package), "libc3.so")
    assert (link.found.way, link.last_attempt.holder.label) == (Route.INHERITED, CORE)


def test_libraries_load_breadth_first_so_a_later_sibling_is_already_there(machine):
    package = wheel(
        elf(CORE, ["liba.so", "libb.so"], runpath=["$ORIGIN"]),
        elf("demo/liba.so", ["libb.so"]),
        elf("demo/libb.so"),
    )
    link = link_to(machine.judge(package), "libb.so", by="liba.so")
    assert (link.route, link.library.label, link.shadowed) == (Route.LOADED, "demo/libb.so", None)


@both_libcs
def test_a_loaded_namesake_shadows_what_the_own_path_leads_to(machine, tag):
    package = wheel(
        elf(CORE, ["libx.so", "liba.so"], runpath=["$ORIGIN"]),
        elf("demo/libx.so"),
        elf("demo/liba.so", ["libx.so"], runpath=["$ORIGIN/other"]),
        elf("demo/other/libx.so"),
        tag=tag,
    )
    verdict = machine.judge(package)
    assert answer(verdict, "libx.so", by="liba.so") == (Route.LOADED, "demo/libx.so")
    assert link_to(verdict, "libx.so", by="liba.so").shadowed.label == "demo/other/libx.so"


def test_a_need_is_reported_as_it_fares_at_its_worst(machine):
    package = wheel(
        elf("demo/first.so", ["liba.so"], rpath=["$ORIGIN"]),
        elf("demo/second.so", ["liba.so"], runpath=["$ORIGIN"]),
        elf("demo/liba.so", ["libb.so"]),
        elf("demo/libb.so"),
    )
    verdict = machine.judge(package)
    routes = [link.route for link in verdict.graph.every_link if link.name == "libb.so"]
    assert routes == [Route.INHERITED, Route.UNREACHABLE]
    assert link_to(verdict, "libb.so").route is Route.UNREACHABLE


@pytest.mark.parametrize(
    ("tag", "expected"), [(MANYLINUX, (Route.LOADED, "demo/libx.so")), (MUSLLINUX, None)]
)
def test_only_glibc_knows_a_loaded_library_by_its_soname(machine, tag, expected):
    package = wheel(
        elf(CORE, ["libx.so", "liba.so"], runpath=["$ORIGIN"]),
        elf("demo/libx.so", soname="libx.so.1"),
        elf("demo/liba.so", ["libx.so.1"]),
        tag=tag,
    )
    assert answer(machine.judge(package), "libx.so.1") == expected


@pytest.mark.parametrize(
    ("tag", "expected"), [(MANYLINUX, (Route.OWN, "demo/b/libx.so")), (MUSLLINUX, None)]
)
def test_only_glibc_passes_over_a_library_for_another_cpu(machine, tag, expected):
    core = elf(CORE, ["libx.so"], rpath=["$ORIGIN/a", "$ORIGIN/b"])
    package = wheel(core, elf("demo/a/libx.so", arch="aarch64"), elf("demo/b/libx.so"), tag=tag)
    assert answer(machine.judge(package), "libx.so") == expected


def test_a_linker_script_ends_glibcs_search(machine):
    core = elf(CORE, ["libx.so"], rpath=["$ORIGIN/a", "$ORIGIN/b"])
    verdict = machine.judge(wheel(core, File("demo/a/libx.so"), elf("demo/b/libx.so")))
    link = link_to(verdict, "libx.so")
    assert (link.found, [miss for _, miss in link.attempts]) == (None, [Miss.NOT_A_LIBRARY])


@pytest.mark.parametrize(
    ("tag", "expected"), [(MANYLINUX, (Route.OWN, "demo/libx.so")), (MUSLLINUX, None)]
)
def test_a_variable_that_musl_does_not_know_voids_the_whole_search_path(machine, tag, expected):
    core = elf(CORE, ["libx.so"], rpath=["$ORIGIN", "$ORIGIN/$LIB"])
    assert answer(machine.judge(wheel(core, elf("demo/libx.so"), tag=tag)), "libx.so") == expected


def test_musl_never_searches_for_the_parts_of_its_libc(machine):
    core = elf(CORE, ["libm.so"], rpath=["$ORIGIN"])
    link = link_to(machine.judge(wheel(core, elf("demo/libm.so"), tag=MUSLLINUX)), "libm.so")
    assert (link.attempts, link.route) == ((), Route.SYSTEM)


def test_search_paths_are_not_inherited_across_dlopen(machine):
    """glibc gives an opened library no parent, so it does not search by its opener's DT_RPATH."""
    package = wheel(
        elf(CORE, rpath=["$ORIGIN/lib"], opens=["libplugin.so"]),
        elf("demo/lib/libplugin.so", ["libb.so"]),
        elf("demo/lib/libb.so"),
    )
    verdict = machine.judge(package)
    assert answer(verdict, "libplugin.so") == (Route.OWN, "demo/lib/libplugin.so")
    assert answer(verdict, "libb.so") is None


def test_musls_dlopen_ignores_its_callers_search_paths(machine):
    core = elf(CORE, rpath=["$ORIGIN"], opens=["libplugin.so"])
    package = wheel(core, elf("demo/libplugin.so"), tag=MUSLLINUX)
    assert answer(machine.judge(package), "libplugin.so") is None


@pytest.mark.parametrize(
    ("build", "prefix", "origin", "directory"),
    [(elf, "", "$ORIGIN", "lib"), (macho, "@rpath/", "@loader_path", "real")],
)
def test_through_a_symlink_glibc_starts_at_the_link_and_dyld_at_the_file(
    machine, build, prefix, origin, directory
):
    package = conda_package(
        build("bin/tool", [f"{prefix}liba.so"], rpath=[f"{origin}/../lib"]),
        symlink("lib/liba.so", "../real/liba.so"),
        build("real/liba.so", [f"{prefix}libb.so"], rpath=[origin]),
        build("lib/libb.so"),
        build("real/libb.so"),
    )
    (group,) = [g for g in machine.judge(package).graph.groups if g.entry.label == "bin/tool"]
    assert [binary.label for binary in group.scope[1:]] == ["real/liba.so", f"{directory}/libb.so"]


def test_dyld_tries_rpath_against_the_binary_and_then_all_that_loaded_it(machine):
    package = wheel(
        macho(CORE, ["@rpath/liba.dylib"], rpath=["@loader_path/top"]),
        macho("demo/top/liba.dylib", ["@rpath/libb.dylib"], rpath=["@loader_path/middle"]),
        macho("demo/top/middle/libb.dylib", ["@rpath/libx.dylib"], rpath=["@loader_path"]),
        macho("demo/top/libx.dylib"),
    )
    verdict = machine.judge(package)
    holders = [attempt.holder for attempt, _ in link_to(verdict, "@rpath/libx.dylib").attempts]
    assert [holder.file_name for holder in holders] == ["libb.dylib", "liba.dylib", "core.so"]
    assert answer(verdict, "@rpath/libx.dylib") == (Route.INHERITED, "demo/top/libx.dylib")
    assert answer(verdict, "@rpath/libb.dylib") == (Route.OWN, "demo/top/middle/libb.dylib")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("@loader_path/libx.dylib", (Route.OWN, "demo/libx.dylib")),
        ("@rpath/libx.dylib", (Route.OWN, "demo/lib/libx.dylib")),
        ("@executable_path/libx.dylib", None),  # that is Python's directory
        ("/nowhere/libx.dylib", None),
    ],
)
def test_dyld_goes_by_how_the_name_starts(machine, name, expected):
    core = macho(CORE, [name], rpath=["@loader_path/lib"])
    package = wheel(core, macho("demo/libx.dylib"), macho("demo/lib/libx.dylib"))
    assert answer(machine.judge(package), name) == expected


def test_dyld_reuses_an_image_that_is_loaded_under_the_install_name(machine):
    package = wheel(
        macho(CORE, ["@loader_path/libx.dylib", "@loader_path/liba.dylib"]),
        macho("demo/libx.dylib", install_name="@rpath/libx.dylib"),
        macho("demo/liba.dylib", ["@rpath/libx.dylib"]),
    )
    assert answer(machine.judge(package), "@rpath/libx.dylib") == (Route.LOADED, "demo/libx.dylib")


def test_each_slice_of_a_universal_file_is_resolved_by_itself(machine):
    core = macho(CORE, ["@loader_path/libx.dylib"], archs=["x86_64", "arm64"])
    package = wheel(core, macho("demo/libx.dylib"), tag="macosx_11_0_universal2")
    routes = {link.user.image.arch: link.route for link in machine.judge(package).graph.links}
    assert routes == {"arm64": Route.OWN, "x86_64": Route.MISSING}


def test_a_weak_library_may_be_absent_and_is_copied_if_it_is_at_hand(machine):
    name = "@rpath/libx.dylib"
    package = wheel(macho(CORE, [name], weak=frozenset([name])))
    lib = machine.install("lib", macho("libx.dylib"))
    assert link_to(machine.judge(package), name).route is Route.ABSENT
    assert link_to(machine.judge(package, lib_path=lib), name).route is Route.EXTERNAL
