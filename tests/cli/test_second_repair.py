"""A repair of a repaired wheel says which copies have gone stale, and is quiet about the rest."""

import re
import shutil
import zipfile

import pytest

import wheelfix
from tests.linux.test_peers_flags import by_auditwheel
from tests.support import macho, wheels
from tests.support.cli import refused
from tests.support.linux import library, opens, returns
from tests.support.magma import module, wheel_of
from tests.support.pe import Build
from tests.windows.test_delvewheel import delvewheel


def first(wheel, **options):
    (package,) = wheelfix.repair(wheel, wheel_dir="first", **options).packages
    assert package.status == "repaired", package
    return package.output


def stale(wheel, **options):
    """The stems of the copies that are warned of. The result is the same wheel all the same."""
    (package,) = wheelfix.repair(wheel, wheel_dir="second", **options).packages
    assert package.output.read_bytes() == wheel.read_bytes()
    warned = [f for f in package.findings if (f.rule, f.severity) == ("bundled-library", "warning")]
    return [re.split("[-.]", finding.file.rpartition("/")[2])[0] for finding in warned]


@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("tool", ["wheelfix", "auditwheel"])
def test_a_library_and_one_that_only_its_search_path_leads_to(project, monkeypatch, build_id, tool):
    flags, deps = [f"-Wl,--build-id={build_id}"], project.build / "deps"

    def bar(value):
        return library(deps / "libbar.so.2", f"int v = {value};" + returns("bar", "v"), flags=flags)

    def foo(value):
        source = returns("foo", f"bar() + {value}", "bar")
        return library(
            project.libs / "libfoo.so.1", source, deps / "libbar.so.2", runpath=deps, flags=flags
        )

    bar(40)
    wheel = project.wheel({"demo/core.so": project.user_of(foo(2))})
    if tool == "wheelfix":
        repaired = first(wheel, lib_path=project.libs, strip=True)
    else:
        repaired = by_auditwheel(wheel, env={"LD_LIBRARY_PATH": str(project.libs)})
    assert stale(repaired, lib_path=project.libs) == []
    bar(41)
    assert stale(repaired, lib_path=project.libs) == ["libbar"]
    foo(3)
    assert stale(repaired) == []
    monkeypatch.setenv("LD_LIBRARY_PATH", str(project.libs))
    assert "libfoo" in stale(repaired)


def test_strict_refuses_it_and_the_remedy_works(project):
    wheel = project.simple()
    repaired = first(wheel, lib_path=project.libs)
    library(project.libs / "libbar.so.2", returns("bar", 41))
    said = refused(repaired, "-l", project.libs, "--strict").says("bundled-library", "error")
    assert f"{project.libs}/libbar.so.2 is another build" in said
    assert project.value(repaired) == "42"
    assert project.value(first(wheel, lib_path=project.libs)) == "43"


def test_a_copy_whose_original_is_not_found_is_unverified(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    repaired = first(project.wheel({"demo/core.so": project.user_of(foo, rpath=project.libs)}))

    def unverified(**options):
        (package,) = wheelfix.repair(repaired, wheel_dir="second", strict=True, **options).packages
        assert package.status == "ok"
        return [f.file for f in package.findings if f.unverified and f.rule == "bundled-library"]

    assert [name.partition("-")[0] for name in unverified()] == ["demo.libs/libfoo"]
    assert unverified(lib_path=project.libs) == []


def test_an_upgrade_that_leaves_the_old_file_beside_the_new(project):
    link = project.libs / "libfoo.so.1"

    def release(minor):
        real = library(
            project.libs / f"libfoo.so.1.{minor}", returns("foo", minor), soname=link.name
        )
        link.unlink(missing_ok=True)
        link.symlink_to(real.name)

    release(1)
    repaired = first(project.wheel({"demo/core.so": project.user_of(link)}), lib_path=project.libs)
    assert stale(repaired, lib_path=project.libs) == []
    release(2)
    assert stale(repaired, lib_path=project.libs) == ["libfoo"]


def test_an_included_library(project):
    plug = library(project.libs / "libplug.so", returns("plug", 42))
    wheel = project.wheel({"demo/core.so": project.module(opens("value", plug.name, "plug"))})
    repaired = first(wheel, include=plug)
    assert stale(repaired, include=plug) == []
    library(plug, returns("plug", 43))
    assert stale(repaired, include=plug) == ["libplug"]


def test_a_system_library_counts_only_if_the_copy_came_from_its_package(project):
    own = library(project.libs / "libyaml-0.so.2", returns("foo", 42))
    repaired = first(project.wheel({"demo/core.so": project.user_of(own)}), lib_path=project.libs)
    assert stale(repaired) == []

    # As if the copy were of an earlier version of Debian's package.
    with zipfile.ZipFile(repaired) as archive:
        files = {name: archive.read(name) for name in archive.namelist() if "RECORD" not in name}
    sbom = next(name for name in files if name.endswith(".cdx.json"))
    purl = b'"purl": "pkg:deb/debian/libyaml-0-2@0.1", "bom-ref": "demo.libs'
    files[sbom] = files[sbom].replace(b'"bom-ref": "demo.libs', purl)
    older = wheels.pack(project.root / "older", files, platform=repaired.stem.rpartition("-")[2])
    assert stale(older) == ["libyaml"]


def test_a_library_of_the_wheels_own_is_no_copy(project):
    own = shutil.copy(library(project.libs / "libfoo.so.1", returns("foo", 42)), project.root)
    files = {
        "demo/core.so": project.user_of(own),
        "demo/libs/libfoo.so.1": project.root / "libfoo.so.1",
    }
    repaired = first(project.wheel(files))
    library(project.libs / "libfoo.so.1", returns("foo", 43))
    assert stale(repaired, lib_path=project.libs) == []


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("libmagma.1.dylib", ("libmagma.1.2.dylib", "libmagma.1.3.dylib")),
        ("Magma.framework/Versions/A/Magma", ("Magma.framework/Versions/A/Magma",) * 2),
    ],
)
def test_macos(project, name, files):
    def release(file, value):
        real = macho.dylib(
            project.libs / file, returns("magma", value), install_name=f"@rpath/{name}"
        )
        if file != name:
            (project.libs / name).unlink(missing_ok=True)
            (project.libs / name).symlink_to(file)
        return real

    old = release(files[0], 41)
    repaired = first(wheel_of(project, module(project, old)), lib_path=project.libs)
    assert stale(repaired, lib_path=project.libs) == []
    old.unlink()
    release(files[1], 42)
    assert stale(repaired, lib_path=project.libs) == [re.split("[.]", name)[0]]


@pytest.mark.parametrize("tool", ["wheelfix", "delvewheel"])
def test_windows_where_only_data_changes_and_no_time_is_stamped(tmp_path, tool):
    build = Build(tmp_path)

    def leaf(value):
        source = f"int v = {value}; API int h(void) {{ return v; }}"
        return build.link(build.libs / "Leaf.dll", source, "/timestamp:0")

    build.module(build.dll("dep.dll", 0, "g", "h", leaf(42)))
    wheel = build.wheel()
    repaired = first(wheel, lib_path=build.libs) if tool == "wheelfix" else delvewheel(build, wheel)
    assert stale(repaired, lib_path=build.libs) == []
    leaf(43)
    assert [name.lower() for name in stale(repaired, lib_path=build.libs)] == ["leaf"]


def test_a_variable_that_the_repair_renamed_in_a_copy_is_no_change(project):
    def foo(value):
        source = "#include <stdlib.h>\n" + returns("foo", f'getenv("ATLAS_DATA") ? {value} : -1')
        return library(project.libs / "libfoo.so.1", source, flags=["-Wl,--build-id=none"])

    wheel = project.wheel({"demo/core.so": project.user_of(foo(42))})
    (table := project.build / "table").write_text("data")
    repaired = first(wheel, lib_path=project.libs, ship=f"ATLAS_DATA={table}")
    assert stale(repaired, lib_path=project.libs) == []
    foo(43)
    assert stale(repaired, lib_path=project.libs) == ["libfoo"]
