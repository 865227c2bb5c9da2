"""What a repair would supply, which is a link's `candidate`, and the route that reports give."""

import os

import pytest

from tests.support.made_up import SYSTEM, conda_package, elf, link_to, macho, wheel
from wheelfix.model.binary import Import
from wheelfix.model.graph import Location, Miss, Supplier
from wheelfix.model.report import Route

CORE, FOO = "demo/core.so", "libfoo.so.1"


def _need_by(route, machine):
    """A need that takes the route."""
    lib, foo = machine.install("lib", elf(FOO)), elf(f"demo/{FOO}")
    bundled, weak = "libfoo-0123abcd.so.1", "@rpath/libfoo.dylib"

    def need(name, *others, rpath=(), requirements=(), **options):
        package = wheel(elf(CORE, [name], rpath=rpath), *others, requirements=requirements)
        return link_to(machine.judge(package, **options), name)

    def need_below(core):
        verdict = machine.judge(wheel(core, elf("demo/libuser.so", [FOO]), foo))
        return link_to(verdict, FOO, by="libuser.so")

    swap = {"policy": "local", "use_system": "libfoo*", "lib_path": lib}
    optional = wheel(macho(CORE, [weak], weak=frozenset([weak])))
    needs = {
        Route.OWN: lambda: need(FOO, foo, rpath=["$ORIGIN"]),
        Route.INHERITED: lambda: need_below(elf(CORE, ["libuser.so"], rpath=["$ORIGIN"])),
        Route.LOADED: lambda: need_below(elf(CORE, ["libuser.so", FOO], runpath=["$ORIGIN"])),
        Route.SYSTEM: lambda: need("libstdc++.so.6"),
        Route.DRIVER: lambda: need("libcuda.so.1"),
        Route.EXCLUDED: lambda: need(FOO, lib_path=lib, exclude="libfoo.*"),
        Route.ABSENT: lambda: link_to(machine.judge(optional), weak),
        Route.UNVERIFIED: lambda: need(FOO, rpath=["$ORIGIN/../foo"], requirements=("foo",)),
        Route.SWAPPED: lambda: need(bundled, elf(f"demo/{bundled}"), rpath=["$ORIGIN"], **swap),
        Route.PYTHON: lambda: need("libpython3.11.so.1.0"),
        Route.UNREACHABLE: lambda: need(FOO, foo),
        Route.EXTERNAL: lambda: need(FOO, lib_path=lib),
        Route.MISSING: lambda: need(FOO),
    }
    return needs[route]()


@pytest.mark.parametrize("route", Route)
def test_each_route(machine, route):
    link = _need_by(route, machine)
    assert link.route is route
    is_found = route in (Route.OWN, Route.INHERITED, Route.LOADED, Route.SWAPPED)
    is_supplied = route in (Route.UNREACHABLE, Route.EXTERNAL, Route.SWAPPED)
    assert (link.found is not None, link.candidate is not None) == (is_found, is_supplied)


def test_a_build_directory_serves_the_repair_and_not_the_users_loader(machine):
    build = machine.install("build", elf(FOO))
    link = link_to(machine.judge(wheel(elf(CORE, [FOO], rpath=[build]))), FOO)
    assert (link.found, [miss for _, miss in link.attempts]) == (None, [Miss.UNSEEN])
    assert link.candidate.library.path == f"{build}/{FOO}"


def test_found_stays_the_systems_library_where_a_repair_prefers_a_modules(machine):
    system, module = machine.install(SYSTEM, elf(FOO)), machine.install("module", elf(FOO))
    link = link_to(machine.judge(wheel(elf(CORE, [FOO])), policy="local", lib_path=module), FOO)
    assert (link.found.way, link.found.library.path) == (Route.SYSTEM, f"{system}/{FOO}")
    assert link.candidate.library.path == link.provider.path == f"{module}/{FOO}"
    assert link.replaced is link.found.library.binary


def test_found_stays_the_bundled_library_where_a_repair_swaps_it(machine):
    link = _need_by(Route.SWAPPED, machine)
    assert link.found.library.binary.label == "demo/libfoo-0123abcd.so.1"
    assert link.candidate.supplier is Supplier.SUBSTITUTE
    assert link.candidate.library.path == machine.path(f"lib/{FOO}")


def test_the_walk_goes_on_through_a_candidate(machine):
    lib = machine.install("lib", elf(FOO, ["libbar.so.2"]), elf("libbar.so.2"))
    link = link_to(machine.judge(wheel(elf(CORE, [FOO])), lib_path=lib), "libbar.so.2")
    assert (link.user.location, link.library.location) == (Location.COPY, Location.COPY)


def _provider(machine, places, kind="rpath", **options):
    """The link to a library that is in each of these places, and the one that it comes from."""

    def held(place, directory=""):
        return [elf(f"{directory}{FOO}")] if place in places else []

    def on_machine(place):
        return machine.install(SYSTEM if place == "system" else place, *held(place))

    on_machine("system")
    core = elf(CORE, [FOO], **{kind: [on_machine("header")]})
    verdict = machine.judge(
        wheel(core, *held("package", "package/")),
        beside=[wheel(*held("with", "with/"), project="other")],
        add_rpath=on_machine("add-rpath"),
        lib_path=on_machine("lib-path"),
        environ={"LD_LIBRARY_PATH": on_machine("variable")},
        ldpaths=None,
        **options,
    )
    link = link_to(verdict, FOO)
    directory = link.library.directory
    return link, "system" if directory.endswith(SYSTEM) else os.path.basename(directory)


COPY_ORDER = {
    "rpath": ["package", "with", "add-rpath", "lib-path", "header", "variable", "system"],
    "runpath": ["package", "with", "add-rpath", "lib-path", "variable", "header", "system"],
}
STAYS = {"package": Location.PACKAGE, "with": Location.COMPANION, "add-rpath": Location.SITE}


@pytest.mark.parametrize("kind", COPY_ORDER)
@pytest.mark.parametrize("first", range(7))
def test_under_copy_the_first_place_that_has_the_library_wins(machine, kind, first):
    places = COPY_ORDER[kind][first:]
    link, place = _provider(machine, places, kind)
    assert (place, link.library.location) == (places[0], STAYS.get(place, Location.COPY))


@pytest.mark.parametrize(
    ("places", "kind", "winner", "route"),
    [
        (["package", "add-rpath", "system"], "rpath", "package", Route.UNREACHABLE),
        (["add-rpath", "lib-path", "system"], "rpath", "add-rpath", Route.EXTERNAL),
        (["lib-path", "variable", "system"], "rpath", "lib-path", Route.EXTERNAL),
        (["lib-path", "header"], "rpath", "lib-path", Route.EXTERNAL),
        (["variable", "header"], "rpath", "header", Route.OWN),
        (["variable", "header"], "runpath", "variable", Route.EXTERNAL),
        (["variable", "system"], "rpath", "variable", Route.EXTERNAL),
        (["system"], "rpath", "system", Route.SYSTEM),
    ],
)
def test_under_reach_nothing_is_copied_and_the_sites_choice_wins(
    machine, places, kind, winner, route
):
    link, place = _provider(machine, places, kind, policy="local")
    assert (place, link.route) == (winner, route)
    assert link.library.location is STAYS.get(place, Location.SITE)


def test_under_reach_lib_path_does_not_win_without_the_symbols_in_use(machine):
    build = machine.install("build", elf(FOO, defines=["new"]))
    package = wheel(elf(CORE, [FOO], rpath=[build], uses=["new"]))
    verdict = machine.judge(package, policy="local", lib_path=machine.install("old", elf(FOO)))
    assert link_to(verdict, FOO).library.directory == build


@pytest.mark.parametrize(
    ("name", "version", "winner"),
    [
        ("libstdc++.so.6", "OLD_1", SYSTEM),
        ("libstdc++.so.6", "NEW_2", "module/lib"),
        ("libm.so.6", "NEW_2", SYSTEM),  # it must match the dynamic loader
        (FOO, "OLD_1", "module/lib"),
    ],
)
def test_under_reach_a_modules_runtime_wins_only_where_the_systems_is_too_old(
    machine, name, version, winner
):
    machine.install(SYSTEM, elf(name, versions_defined=frozenset(["OLD_1"])))
    machine.install("module/lib", elf(name, versions_defined=frozenset(["OLD_1", "NEW_2"])))
    package = wheel(elf(CORE, [name], uses=[Import("f", version, name)]))
    verdict = machine.judge(package, policy="local", environ={"EBROOTX": machine.path("module")})
    assert link_to(verdict, name).library.directory == machine.path(winner)


@pytest.mark.parametrize(
    ("places", "route", "location"),
    [
        (["package", "environment", "add-rpath", "lib-path"], Route.UNREACHABLE, Location.PACKAGE),
        (["environment", "add-rpath", "lib-path"], Route.UNREACHABLE, Location.COMPANION),
        (["add-rpath", "lib-path"], Route.EXTERNAL, Location.SITE),
        (["lib-path"], Route.EXTERNAL, Location.SITE),
    ],
)
def test_under_declare_the_prefix_comes_first_and_nothing_is_copied(
    machine, places, route, location
):
    def held(place):
        return [elf(f"{place}/{FOO}")] if place in places else []

    environment = machine.environment({"foo": held("environment")})
    package = conda_package(elf("bin/tool", [FOO]), *held("package"), environment=environment)
    top = machine.install("opt", *held("add-rpath"), *held("lib-path"))
    verdict = machine.judge(package, add_rpath=f"{top}/add-rpath", lib_path=f"{top}/lib-path")
    link = link_to(verdict, FOO)
    assert link.library.path.endswith(f"/{places[0]}/{FOO}")
    assert (link.route, link.library.location) == (route, location)


def test_under_declare_this_machine_says_nothing_of_packages_that_are_not_at_hand(machine):
    package = conda_package(elf("bin/tool", [FOO], rpath=["$ORIGIN/../lib"]))
    link = link_to(machine.judge(package, lib_path=machine.install("lib", elf(FOO))), FOO)
    assert (link.route, link.provider) == (Route.UNVERIFIED, None)


def test_lib_path_finds_a_library_by_its_soname(machine):
    lib = machine.install("lib", elf("libfoo.so.1.2.3", soname=FOO))
    link = link_to(machine.judge(wheel(elf(CORE, [FOO])), lib_path=lib), FOO)
    assert link.library.path == f"{lib}/libfoo.so.1.2.3"


def test_ldpaths_replaces_the_variable_and_the_systems_directories(machine):
    machine.install(SYSTEM, elf(FOO))
    environ = {"LD_LIBRARY_PATH": machine.install("variable", elf(FOO))}
    verdict = machine.judge(wheel(elf(CORE, [FOO])), environ=environ, ldpaths="")
    assert link_to(verdict, FOO).route is Route.MISSING


def test_a_stubs_directory_supplies_nothing(machine):
    stubs = machine.install("cuda/stubs", elf(FOO))
    verdict = machine.judge(wheel(elf(CORE, [FOO], rpath=[stubs])), lib_path=stubs)
    assert link_to(verdict, FOO).route is Route.MISSING


def test_an_added_path_that_exists_only_on_the_target_is_taken_at_its_word(machine):
    absent = machine.path("absent")
    link = link_to(machine.judge(wheel(elf(CORE, [FOO])), add_rpath=absent), FOO)
    assert (link.library.location, link.via) == (Location.PROMISED, (absent,))


@pytest.mark.parametrize(
    ("own_symbols", "location"), [(["new"], Location.PACKAGE), ([], Location.COPY)]
)
def test_the_packages_build_gives_way_only_if_it_lacks_a_symbol(machine, own_symbols, location):
    build = machine.install("build", elf(FOO, defines=["new"]))
    core = elf(CORE, [FOO], rpath=[build], uses=["new"])
    verdict = machine.judge(wheel(core, elf(f"demo/{FOO}", defines=own_symbols)))
    assert link_to(verdict, FOO).library.location is location
