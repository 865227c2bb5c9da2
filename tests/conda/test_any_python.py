"""abi3 and `noarch: python` packages, whose site-packages/ and python-scripts/ move on install."""

import hashlib
import json
import shutil
import sys

import pytest

from tests.support import conda, macho, pe
from tests.support.cli import check, refused, repair, report, sh
from tests.support.dyld import require_loads
from tests.support.linux import AARCH64, HOST, dynamic, executable, extension, library, returns
from wheelfix.archives.conda.pins import only_python

RULE = "unreachable-library"
USES_FOO = returns("value", "foo()", "foo")
PRINTS_FOO = '#include <stdio.h>\nint foo(void); int main(void) { printf("%d", foo()); }'
MODULE, VENDORED = "site-packages/demo/core.abi3.so", "lib/vendor/libfoo.so.1"
OWN = "site-packages/demo/libs/libfoo.so.1"
OLDER, FREE_THREADED = "lib/python3.11/site-packages", "lib/python3.14t/site-packages"
# What conda-build and rattler-build both write.
LINK = {"noarch": {"type": "python"}, "package_metadata_version": 1}
MARKS = {"index": {"noarch": "python"}, "link": LINK}


@pytest.fixture
def foo(project):
    return library(project.libs / "libfoo.so.1", returns("foo", 42))


def module(project, *links, **options):
    return extension(project.build / "core.abi3.so", USES_FOO, *links, **options)


def package(project, files, name="demo", depends=("python >=3.9",), **options):
    return conda.build(project.root / "built", name, files, depends=depends, **MARKS | options)


def python(project, site=OLDER, subdir="linux-64"):
    """Enough of a Python to tell an installer where site-packages is."""
    version, index = "3.11.9", {}
    if site != OLDER:
        version, index = "3.14.0", {"python_site_packages_path": site, "build": "0_cp314t"}
    files = {f"{site}/README.txt": b""}
    return conda.build(project.root, "python", files, version=version, index=index, subdir=subdir)


def installed(project, *archives, site=OLDER, subdir="linux-64"):
    prefix = project.root / f"env{len(list(project.root.glob('env*')))}"
    pip = conda.build(project.root, "pip", subdir=subdir)  # micromamba adds it to any Python
    return conda.install(prefix, python(project, site, subdir), pip, *archives)


def value(prefix, site=OLDER):
    """What the module returns, or else Python's complaint."""
    code = f"import sys; sys.path.insert(0, {str(prefix / site)!r}); import demo.core as m"
    result = HOST.run(sys.executable, "-IB", "-c", f"{code}; print(m.value())")
    return result.stdout.strip() or result.stderr


def require_untouched(archive, *arguments):
    outcome = report("repair", archive, "--strict", "-w", "same", *arguments, expect=0)
    assert outcome.output.read_bytes() == archive.read_bytes()


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"suffix": ".tar.bz2", "builder": "rattler-build"},
        {"subdir": "noarch"},
        {"link": None},
    ],
    ids=str,
)
def test_a_search_path_counts_from_where_the_module_is_installed(project, foo, form):
    core = module(project, foo, rpath="$ORIGIN/../../lib/vendor")
    archive = package(project, {MODULE: core, VENDORED: foo}, **form)
    assert "libfoo.so.1: cannot open" in value(installed(project, archive))
    (error,) = check(archive, expect=1).found(severity="error")
    assert (error["rule"], error["file"]) == (RULE, MODULE)

    result = repair(archive).output
    project.delete_build()

    for site in (OLDER, FREE_THREADED):
        assert value(installed(project, result, site=site), site) == "42"
    assert not conda.untrue_paths(conda.extract(result, project.root / "unpacked"))
    require_untouched(result)


@pytest.mark.parametrize(
    ("marks", "moves"),
    [
        ({"index": None}, True),  # conda goes by link.json then
        ({"index": {"noarch": "generic"}, "link": {"noarch": {"type": "generic"}}}, False),
        ({"index": None, "link": None}, False),
    ],
)
def test_only_a_marked_package_moves(project, foo, marks, moves):
    files = {MODULE: module(project, foo, rpath="$ORIGIN/../../../vendor"), VENDORED: foo}
    check(package(project, files, **marks), expect=0 if moves else 1)


def test_pythons_own_search_path_still_counts(project, foo):
    """Published packages have this search path, which fits only the archive."""
    files = {MODULE: module(project, foo, rpath="$ORIGIN/../../lib"), "lib/libfoo.so.1": foo}
    require_untouched(package(project, files))


def test_a_command_of_python_scripts_and_its_placeholder(project, foo):
    source = f'const char *volatile home = "{conda.PLACEHOLDER}/share";\n#include <stdio.h>\n'
    source += 'int foo(void); int main(void) { printf("%d %s", foo(), home); }'
    files = {"python-scripts/tool": executable(project.build / "tool", source, foo), VENDORED: foo}
    archive = package(project, files, placeholders=["python-scripts/tool"])
    prefix = installed(project, repair(archive).output)
    project.delete_build()
    assert sh(prefix / "bin/tool", env={}) == f"42 {prefix}/share"


def test_a_soname_link_is_added_where_the_installer_moves_it(project, foo):
    files = {MODULE: module(project, foo, rpath="$ORIGIN/libs"), f"{OWN}.2": foo}
    result = repair(package(project, files)).output
    assert [entry.name for entry in conda.entries(result) if entry.link] == [OWN]
    assert value(installed(project, result, site=FREE_THREADED), FREE_THREADED) == "42"


@pytest.mark.parametrize(
    "rpath", [None, "$ORIGIN/../site-packages/demo/libs", f"$ORIGIN/../{OLDER}/demo/libs"]
)
def test_no_path_into_site_packages_holds_for_every_python(project, foo, rpath):
    tool = executable(project.build / "tool", PRINTS_FOO, foo, rpath=rpath)
    archive = package(project, {"python-scripts/tool": tool, OWN: foo})
    assert (
        "cannot open"
        in HOST.run(installed(project, archive, site=FREE_THREADED) / "bin/tool").stderr
    )
    assert check(conda.extract(archive, project.root / "unpacked"), expect=1).found(RULE)
    for arguments in ([], ["--prefix", installed(project)]):
        assert "every Python" in repr(refused(archive, *arguments).found(RULE, severity="error"))


def test_a_recipes_test_finds_a_path_that_only_its_own_python_has(project, foo):
    tool = executable(
        project.build / "tool", PRINTS_FOO, foo, rpath=f"$ORIGIN/../{OLDER}/demo/libs"
    )
    prefix = installed(project, package(project, {"bin/tool": tool, OWN: foo}))
    assert sh(prefix / "bin/tool", env={}) == "42"
    check(prefix)
    assert "other Pythons" in check(prefix, "--package", "demo", expect=1).says(RULE, "error")


@pytest.mark.parametrize(
    ("depends", "site"),
    [(["python >=3.11", "python <3.12"], OLDER), (["python 3.14.* *_cp314t"], FREE_THREADED)],
)
def test_a_package_that_admits_one_python_may_name_it(project, foo, depends, site):
    files = {"bin/tool": executable(project.build / "tool", PRINTS_FOO, foo), OWN: foo}
    result = repair(package(project, files, depends=depends)).output
    project.delete_build()
    assert sh(installed(project, result, site=site) / "bin/tool", env={}) == "42"


def test_one_version_may_be_two_pythons_and_a_prefix_may_have_another(project, foo):
    files = {"bin/tool": executable(project.build / "tool", PRINTS_FOO, foo), OWN: foo}
    assert refused(package(project, files, depends=["python 3.14.*"])).found(RULE)
    archive = package(project, files, depends=["python 3.12.*"])
    assert refused(archive, "--prefix", installed(project)).found(RULE)


@pytest.mark.parametrize(
    ("depends", "only"),
    [
        ("python 3.11.*", "3.11"),
        ("python =3.11", "3.11"),
        ("python==3.11.4", "3.11"),
        ("python 3.11*", "3.11"),
        ("python 3.1.*", "3.1"),
        ("python ~=3.11.0", "3.11"),
        ("python >=3.11,<3.12.0a0", "3.11"),
        ("python <3.12, >=3.11.2", "3.11"),
        ("python >=3.11,<3.13,!=3.12.*", "3.11"),
        ("python 3.11.1|3.11.2", "3.11"),
        ("python >=3.9; python_abi 3.12.* *_cp312", "3.12"),
        ("python * *_cp313", "3.13"),
        ("python=3.13=*_cp313t", "3.13t"),
        ("python 3.13.*; python-freethreading", "3.13t"),
        ("python 3.13.*; _python_abi3_support 1.*", "3.13"),
        ("python 3.13.*", ""),
        ("python 3.13.* *_cp313*", ""),
        ("python ~=3.11", ""),
        ("python 3.*", ""),
        ("python 3.11.*|3.12.*", ""),
        ("python >=3.11,<=3.12", ""),
        ("python >=3.11,<3.12.1", ""),
        ("python >3.11,<3.13", ""),
        ("python >=3.11,<3.13,!=3.12.1", ""),
        ("python (3.11.*|3.12.*),<3.13", ""),
        ("python 3.11.*[when=__linux]", ""),
        ("python-dateutil 3.11.*", ""),
    ],
)
def test_the_only_python_that_requirements_admit(depends, only):
    assert only_python(depends.split("; ")) == only


@pytest.mark.parametrize("with_prefix", [False, True])
def test_a_modules_path_that_names_one_python_is_made_to_hold_for_all(project, foo, with_prefix):
    core = module(project, foo, rpath=f"{conda.PLACEHOLDER}/{OLDER}/demo/libs")
    archive = package(project, {MODULE: core, OWN: foo}, placeholders=[MODULE])
    assert value(installed(project, archive)) == "42"
    assert "cannot open" in value(installed(project, archive, site=FREE_THREADED), FREE_THREADED)
    result = repair(archive, *["--prefix", installed(project)] * with_prefix).output
    assert value(installed(project, result, site=FREE_THREADED), FREE_THREADED) == "42"


@pytest.mark.parametrize("site", [OLDER, FREE_THREADED])
def test_another_packages_library_in_site_packages_is_reached(project, foo, site):
    base = package(project, {"site-packages/base/libfoo.so.1": foo}, "base")
    archive = package(project, {MODULE: module(project, foo)}, depends=["python", "base"])
    prefix = installed(project, base, site=site)
    result = repair(archive, "--prefix", prefix).output
    project.delete_build()
    assert value(installed(project, result, base)) == "42"
    require_untouched(result, "--prefix", prefix)


def test_a_symlink_that_fits_only_the_archive_is_corrected(project, foo):
    files = {MODULE: module(project, foo, rpath="$ORIGIN/libs"), VENDORED: foo}
    archive = package(project, files, symlinks={OWN: f"../../../{VENDORED}"})
    assert not (installed(project, archive) / OLDER / "demo/libs/libfoo.so.1").exists()
    assert "misses lib/vendor/libfoo.so.1" in repr(check(archive, expect=1).found(RULE))
    result = repair(archive).output
    assert not check(conda.extract(result, project.root / "unpacked")).findings
    prefix = installed(project, result)
    assert (prefix / OLDER / "demo/libs/libfoo.so.1").samefile(prefix / VENDORED)
    assert value(prefix) == "42"


@pytest.mark.parametrize("top", ["site-packages", OLDER])
def test_a_command_cannot_be_a_symlink_into_site_packages(project, top):
    files = {"site-packages/demo/tool": executable(project.build / "tool", returns("main", 0))}
    archive = package(project, files, symlinks={"bin/tool": f"../{top}/demo/tool"})
    assert not (installed(project, archive, site=FREE_THREADED) / "bin/tool").exists()
    assert refused(archive).found(RULE)[0]["file"] == "bin/tool"


def test_duplicates_are_not_linked_across_the_move(project, foo):
    archive = package(project, {"lib/libfoo.so": foo, OWN: foo})
    outcome = report("repair", archive, "--link-duplicates", expect=0)
    assert outcome.found("duplicate-library")
    assert outcome.output.read_bytes() == archive.read_bytes()


def test_two_members_with_one_installed_name_are_refused(project):
    archive = package(project, {"bin/tool": b"one", "python-scripts/tool": b"two"})
    assert "both be installed as bin/tool" in check(archive, expect=2).error


def test_macos(project):
    foo = macho.dylib(project.libs / "libfoo.dylib", returns("foo", 42))
    source = USES_FOO + "void *PyInit_core(void) { return 0; }"
    rpaths = ["@loader_path/../../lib/vendor"]
    core = macho.bundle(project.build / "core.abi3.so", source, links=[foo], rpaths=rpaths)
    archive = package(project, {MODULE: core, "lib/vendor/libfoo.dylib": foo}, subdir="osx-arm64")
    assert check(archive, expect=1).rules("error") == {RULE}
    prefix = installed(project, repair(archive).output, subdir="osx-arm64")
    require_loads(prefix / OLDER / "demo/core.abi3.so", 42)


@pytest.mark.parametrize("subdir", ["win-64", "noarch"])
@pytest.mark.parametrize(("folder", "is_searched"), [("python-scripts", True), ("share", False)])
def test_windows(project, subdir, folder, is_searched):
    """python-scripts/ becomes Scripts, which is on the PATH of an environment."""
    build = pe.Build(project.root / "windows")
    files = {"site-packages/demo/core.pyd": build.module(build.dll("dep.dll"))}
    files[f"{folder}/dep.dll"] = build.libs / "dep.dll"
    outcome = check(package(project, files, subdir=subdir), expect=0 if is_searched else 1)
    assert outcome.rules("error") == (set() if is_searched else {RULE})


def test_a_noarch_package_with_a_library_for_ctypes(project, foo):
    front = library(project.libs / "libfront.so", USES_FOO, foo)
    files = {"site-packages/demo/libfront.so": front, VENDORED: foo}
    prefix = installed(project, repair(package(project, files, subdir="noarch")).output)
    assert HOST.call(prefix / OLDER / "demo/libfront.so") == 42


def test_the_helpers_of_a_noarch_package_are_left_alone(project, foo):
    helper = library(project.libs / "attach.so", USES_FOO, foo, rpath="/build/lib")
    require_untouched(package(project, {"site-packages/demo/attach.so": helper}, subdir="noarch"))
    files = {
        MODULE: module(project, foo, rpath="/build/lib"),
        "site-packages/demo/arm/core.so": AARCH64.extension(project.build / "core.so", ""),
    }
    require_untouched(package(project, files, "several", subdir="noarch"))


def test_the_test_installs_as_conda_does(project, foo):
    files = {MODULE: module(project, foo), VENDORED: foo}
    files["site-packages/demo/cli.py"] = b"from .core import value\ndef main(): return value() - 42"
    link = {"noarch": {"type": "python", "entry_points": ["demo-tool = demo.cli:main"]}}
    archive = package(project, files, link=link)
    arguments = ["--prefix", installed(project, site=FREE_THREADED), "--test-command"]
    assert "load-test" in check(archive, *arguments, "demo-tool", expect=1).rules("error")
    assert repair(archive, *arguments, "demo-tool").tested


def test_an_extracted_package(project, foo):
    files = {MODULE: module(project, foo, rpath="$ORIGIN/../../lib/vendor"), f"{OWN}.2": foo}
    root = conda.extract(package(project, files, depends=()), project.root / "unpacked")
    assert report("repair", "--in-place", root, "--test", expect=0).tested
    assert not conda.untrue_paths(root) and (root / OWN).is_symlink()

    files = {MODULE: files[MODULE], VENDORED: foo}
    root = conda.extract(package(project, files, "other"), project.root / "other")
    assert check(root, expect=1).rules("error") == {RULE}
    report("repair", "--in-place", root, expect=0)
    assert not conda.untrue_paths(root)
    shutil.copytree(root / "site-packages", root / OLDER)
    assert value(root) == "42"


def test_a_record_that_has_the_archives_names_stays_true(project, foo):
    """conda writes paths_data so. micromamba writes the installed names."""
    prefix = installed(project, package(project, {MODULE: module(project, foo), VENDORED: foo}))
    record = prefix / "conda-meta/demo-1.0-0.json"
    fields = json.loads(record.read_text())
    for entry in fields["paths_data"]["paths"]:
        entry["_path"] = entry["_path"].replace(OLDER, "site-packages")
    record.write_text(json.dumps(fields))

    report("repair", "--in-place", prefix, expect=0)

    core = prefix / OLDER / "demo/core.abi3.so"
    assert value(prefix) == "42" and dynamic(core)["rpath"] == "$ORIGIN/../../../vendor"
    entries = {e["_path"]: e for e in json.loads(record.read_text())["paths_data"]["paths"]}
    assert entries[MODULE]["sha256_in_prefix"] == hashlib.sha256(core.read_bytes()).hexdigest()
