"""Packages that are installed together, and what the kind of package changes."""

from dataclasses import replace

import pytest

from tests.support.made_up import (
    SITE_PACKAGES,
    File,
    conda_package,
    elf,
    fixes,
    link_to,
    symlink,
    wheel,
)
from wheelfix.model.fixes import Bind, Symlink
from wheelfix.model.graph import Location
from wheelfix.model.package import PREFIX, BuildFacts, RepairRecord
from wheelfix.model.report import Route

CORE, FOO = "demo/core.so", "libfoo.so.1"
REACHES_FOO = elf(CORE, [FOO], rpath=["$ORIGIN/../foo/lib"])
RECORD = RepairRecord(libraries={f"{SITE_PACKAGES}/foo/lib/{FOO}": "foo-core"})
TOOL = elf("bin/tool", [FOO], rpath=["$ORIGIN/../lib"])


def provider(verdict):
    link = link_to(verdict, FOO)
    return link.route, link.library.location, link.library.owner


def test_a_wheel_beside_this_one_owns_its_files(machine):
    other = wheel(elf(f"foo/lib/{FOO}"), project="foo-core")
    verdict = machine.judge(wheel(REACHES_FOO), beside=[other])
    assert provider(verdict) == (Route.OWN, Location.COMPANION, "foo-core")


def test_the_packages_own_file_wins_a_path_that_another_has_too(machine):
    library = elf(f"foo/lib/{FOO}")
    verdict = machine.judge(wheel(REACHES_FOO, library), beside=[wheel(library, project="foo")])
    assert provider(verdict) == (Route.OWN, Location.PACKAGE, "")


def test_an_environment_names_the_owner_of_each_file(machine):
    environment = machine.environment({"foo": [elf(f"lib/{FOO}")], "bar": [elf("lib/libbar.so")]})
    verdict = machine.judge(conda_package(TOOL, environment=environment))
    assert provider(verdict) == (Route.OWN, Location.COMPANION, "foo")
    installation = verdict.context.installation
    assert installation.owner_of(f"{PREFIX}/lib/libbar.so") == "bar"
    assert installation.owner_of(machine.path("env/lib/libbar.so")) == "bar"
    assert installation.owner_of(f"{PREFIX}/lib/libnobodys.so") == ""


def test_a_library_is_missing_only_where_every_package_is_at_hand(machine):
    complete = conda_package(TOOL, environment=machine.environment({}))
    assert link_to(machine.judge(complete), FOO).route is Route.MISSING
    assert link_to(machine.judge(conda_package(TOOL)), FOO).route is Route.UNVERIFIED


def test_indirect_requirements_are_followed_through_the_environment(machine):
    depends = {"a": ("b >=1",), "b": ("C_d", "a"), "unrelated": ("e",)}
    package = conda_package(
        TOOL, requirements=("a 2.*",), environment=machine.environment({}, depends)
    )
    installation = machine.context(package).installation
    assert installation.required_projects() == {"a"}
    assert installation.indirectly_required_projects == {"a", "b", "c-d"}


def test_a_record_promises_a_library_and_names_its_owner(machine):
    verdict = machine.judge(wheel(REACHES_FOO, record=RECORD))
    assert provider(verdict) == (Route.OWN, Location.PROMISED, "foo-core")


def test_a_recorded_wheel_that_is_at_hand_is_read_and_no_longer_trusted(machine):
    without_it = wheel(File("foo/__init__.py"), project="Foo_Core")
    verdict = machine.judge(wheel(REACHES_FOO, record=RECORD), beside=[without_it])
    assert link_to(verdict, FOO).route is Route.MISSING


def test_a_dropped_requirement_takes_its_promises_with_it(machine):
    package = wheel(REACHES_FOO, record=RECORD, requirements=("foo-core",))
    assert link_to(machine.judge(package, drop_requirement="foo-*"), FOO).route is Route.MISSING


@pytest.mark.parametrize(
    ("policy", "site_has_it", "route"),
    [
        ("manylinux", True, Route.EXCLUDED),
        ("local", True, Route.EXTERNAL),
        ("local", False, Route.EXCLUDED),
    ],
)
def test_a_site_first_looks_for_what_a_portable_wheel_excluded(machine, policy, site_has_it, route):
    lib = machine.install("lib", elf(FOO if site_has_it else "libother.so"))
    package = wheel(elf(CORE, [FOO]), record=RepairRecord(excluded=(FOO,)))
    assert link_to(machine.judge(package, policy=policy, lib_path=lib), FOO).route is route


@pytest.mark.parametrize(
    ("folder", "requirement", "route"),
    [
        ("nvidia/cublas/lib", "nvidia-cublas-cu12==12.1", Route.UNVERIFIED),
        ("foo_core.libs", "Foo.Core>=1", Route.UNVERIFIED),
        ("nvidia/cublas/lib", "numpy", Route.MISSING),
        ("foo/lib", "foobar", Route.MISSING),
        ("demo.libs", "demo-plugins", Route.MISSING),
    ],
)
def test_a_path_into_a_required_project_is_unverified(machine, folder, requirement, route):
    core = elf(CORE, [FOO], rpath=[f"$ORIGIN/../{folder}"])
    assert link_to(machine.judge(wheel(core, requirements=(requirement,))), FOO).route is route


@pytest.mark.parametrize(
    ("tag", "option", "directory", "route"),
    [
        ("manylinux_2_17_x86_64", "lib_path", "lib", Route.EXTERNAL),
        ("manylinux_2_17_x86_64", "ldpaths", "lib", Route.UNVERIFIED),
        ("linux_x86_64", "ldpaths", "lib", Route.EXTERNAL),
        ("linux_x86_64", "ldpaths", "venv/foo/lib", Route.UNVERIFIED),
    ],
)
def test_when_a_library_is_copied_despite_a_required_project(
    machine, tag, option, directory, route
):
    package = wheel(REACHES_FOO, tag=tag, requirements=("foo",))
    verdict = machine.judge(package, **{option: machine.install(directory, elf(FOO))})
    assert link_to(verdict, FOO).route is route


def test_every_library_is_an_entry_point_except_in_a_wheel(machine):
    def entries(package):
        return {group.entry.file_name for group in machine.judge(package).graph.groups}

    files = [TOOL, elf(f"lib/{FOO}"), elf("lib/libunused.so")]
    assert entries(wheel(*files)) == {"tool", "libunused.so"}
    assert entries(conda_package(*files)) == {"tool", "libunused.so", FOO}
    assert entries(machine.directory(*files)) == {"tool", "libunused.so", FOO}


def test_a_symlink_in_lib_is_an_entry_point_whose_paths_start_there(machine):
    package = conda_package(
        symlink("lib/liba.so", "../real/liba.so"),
        elf("real/liba.so", [FOO], rpath=["$ORIGIN"]),
        elf(f"real/{FOO}"),
    )
    routes = {link.requester.path: link.route for link in machine.judge(package).graph.links}
    assert routes == {
        f"{PREFIX}/real/liba.so": Route.OWN,
        f"{PREFIX}/lib/liba.so": Route.UNREACHABLE,
    }


@pytest.mark.parametrize(
    ("shares_prefix", "route"), [(True, Route.INHERITED), (False, Route.UNREACHABLE)]
)
def test_in_a_shared_prefix_a_module_inherits_its_pythons_path(machine, shares_prefix, route):
    package = conda_package(elf(f"lib/python3.11/site-packages/{CORE}", [FOO]), elf(f"lib/{FOO}"))
    package = replace(package, traits=package.traits._replace(shares_prefix=shares_prefix))
    assert link_to(machine.judge(package), FOO).route is route


def test_a_missing_soname_link_is_made_only_where_symlinks_are_allowed(machine):
    files = [TOOL, elf("lib/libfoo.so.1.2", soname=FOO)]
    assert fixes(machine.judge(conda_package(*files))) == [Symlink, Bind]
    assert fixes(machine.judge(wheel(*files))) == [Bind]


def test_the_kind_of_package_chooses_the_policy(machine):
    packages = [wheel(TOOL), conda_package(TOOL), machine.directory(TOOL)]
    names = [machine.context(package).policy.name for package in packages]
    assert names == ["manylinux", "conda", "local"]


def test_a_placeholder_stands_for_the_prefix(machine):
    placeholder = machine.path("host_env_placehold")
    tool = elf("bin/tool", [FOO], rpath=[f"{placeholder}/lib"])
    build = BuildFacts(placeholders={"bin/tool": placeholder})
    verdict = machine.judge(conda_package(tool, elf(f"lib/{FOO}"), build=build))
    assert provider(verdict) == (Route.OWN, Location.PACKAGE, "")
