"""--in-place changes only what was named, and no output takes the place of an input."""

import csv
import hashlib
import json
import os
from pathlib import Path

import pytest

from tests.support import conda, wheels
from tests.support.cli import COMMAND, check, environment, report, run, sh, tool
from tests.support.environments import in_place, record_conda_package, reports, untrue_records
from tests.support.faults import litter, start, tree, wait_until
from tests.support.linux import HOST, library, returns

PYTHON = "python3.11"
MANAGED = "[externally-managed]\nError=Use apt,\n  100% of the time.\nError-de=Nimm apt.\n"
# Stops a run before its first rename, as a slow disk would, until the file `go` appears.
STALLS = """import os, sys, time
def stall(event, arguments):
    if event == "os.rename" and ".wheelfix-" not in str(arguments[1]):
        open("stalled", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.01)
sys.addaudithook(stall)
"""
TELLS_OF_WAITING = """import time
def sleep(seconds, sleep=time.sleep):
    open("waiting", "w").close()
    sleep(seconds)
time.sleep = sleep
"""


@pytest.fixture(scope="module")
def stranded(tmp_path_factory):
    """A library with no search path to the one that it needs."""
    built = tmp_path_factory.mktemp("built")
    foo = library(built / "libfoo.so.1", returns("foo", 42))
    front = library(built / "libfront.so.1", returns("value", "foo()", "foo"), foo)
    return {"lib/libfront.so.1": front.read_bytes(), "lib/private/libfoo.so.1": foo.read_bytes()}


def lay(top, files):
    for name, data in files.items():
        (path := Path(top, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    return Path(top).absolute()


def works(top):
    return HOST.call(top / "lib/libfront.so.1") == 42


def refusal(target, top, *options, **more):
    """Of a repair that must leave everything below `top` as it is."""
    before = tree(top)
    error = report("repair", "--in-place", target, *options, expect=2, **more).error
    assert tree(top) == before
    return error


UNPACKED = {"p-1-0/info/index.json": "{}", "p-1-0/info/paths.json": "{}"}
CACHES = {
    "conda": ({"urls.txt": "", **UNPACKED}, "p-1-0"),
    "mamba": ({"urls.txt": "", **{f"https/a/b/{n}": "{}" for n in UNPACKED}}, "https/a/b/p-1-0"),
    "pixi": ({".cache.lock": "", **UNPACKED}, "p-1-0"),
    "older pixi": ({"p-1-0.lock": "", **UNPACKED}, "p-1-0"),
    "uv": ({"CACHEDIR.TAG": ""}, "archive-v0/x"),
}
ENVIRONMENTS = {"conda env": ({"conda-meta/history": ""}, ""), "venv": ({"pyvenv.cfg": ""}, "")}


def test_nothing_that_is_nested_is_changed_and_each_is_named(stranded):
    top = lay("top", stranded)
    for name, (markers, inner) in (CACHES | ENVIRONMENTS).items():
        lay(lay(top / "deep/down" / name, markers) / inner, stranded)
    lay(top / "deep/.mypy_cache", {"CACHEDIR.TAG": "", "data.json": "{}"})
    before = tree(top / "deep")

    outcome = in_place(top)

    assert works(top) and tree(top / "deep") == before
    told = {finding["file"].split("/")[2] for finding in outcome.findings if finding["unverified"]}
    assert told == {*CACHES, *ENVIRONMENTS}
    assert "no binary of its own" in refusal(top / "deep", top)
    in_place(top / "deep/down/venv")
    assert works(top / "deep/down/venv")


def test_a_base_environment_keeps_its_real_cache_and_its_other_environments(tmp_path, stranded):
    package = conda.build(tmp_path, files=stranded)
    base = conda.install(tmp_path / "base", package)
    study = conda.install(base / "envs/study", package)
    (study / "conda-meta/frozen").touch()
    (cache,) = base.glob("envs/mamba-*/pkgs")
    cache = cache.rename(base / "downloads")
    before = tree(base / "envs") | tree(cache)
    assert not works(base)

    in_place(base)

    assert works(base) and tree(base / "envs") | tree(cache) == before
    assert "envs/study is a nested environment" in check(base, "--strict").says("platform-tag")
    for inside in (cache, *cache.rglob("libfront.so.1"), *cache.rglob("info/..")):
        assert "package cache" in refusal(inside, cache)


@pytest.mark.parametrize("kind", CACHES)
def test_a_cache_is_refused_by_any_name(tmp_path, stranded, kind):
    markers, inner = CACHES[kind]
    unpacked = lay(lay("cache", markers) / inner, stranded)
    archive = conda.build(unpacked, files=stranded)
    Path("alias").symlink_to(unpacked)
    for target in ("alias/lib", archive):
        assert "package cache" in refusal(target, unpacked)


@pytest.mark.parametrize(
    ("markers", "inner"),
    [
        ({"CACHEDIR.TAG": ""}, "release"),  # Cargo's target/
        ({"CACHEDIR.TAG": "", "archive-v0/x": ""}, "builds-v0/.tmp1"),  # a build that uv runs
        ({"CACHEDIR.TAG": "", "archive-v0/x": ""}, "sdists-v9/pypi/p/1.0/Xy/src/build"),
        ({"CACHEDIR.TAG": "", "archive-v0/x": ""}, "git-v0/checkouts/12/34/build"),
        ({"urls.txt": "", "http/client.py": ""}, "vendor"),
        ({"conda-meta/frozen": ""}, "conda-bld/work"),
        ({"conda-meta/frozen": "", "envs/mine/conda-meta/history": ""}, "envs/mine"),
        ({f"lib/{PYTHON}/EXTERNALLY-MANAGED": ""}, "lib/vendor"),
        ({f"lib/{PYTHON}/EXTERNALLY-MANAGED": "", "venv/pyvenv.cfg": ""}, f"venv/lib/{PYTHON}"),
        (
            {f"lib/{PYTHON}/EXTERNALLY-MANAGED": "", f"local/lib/{PYTHON}/os.py": ""},
            f"local/lib/{PYTHON}/site-packages",
        ),
    ],
)
def test_what_only_looks_protected_is_repaired(stranded, markers, inner):
    in_place(target := lay(lay("top", markers) / inner, stranded))
    assert works(target)


@pytest.mark.parametrize("folder", ["sdists-v9/path/12/Xy", "sdists-v9/pypi/src/1.0/Xy"])
def test_the_wheel_that_uv_keeps_of_a_build_is_refused(stranded, folder):
    cache = lay("cache", {"CACHEDIR.TAG": "", "archive-v0/x": ""})
    assert "package cache" in refusal(wheels.pack(cache / folder, stranded), cache)


def test_a_folder_of_wheels_keeps_what_is_nested_in_it(stranded):
    markers = {"target/CACHEDIR.TAG": "", "pip/http-v2/x": "", ".mypy_cache/CACHEDIR.TAG": ""}
    top = lay("top", markers)
    lay(top / "target/release", stranded)
    for folder in ("dist", "target/wheels", "pip/wheels/ab"):
        wheels.pack(top / folder, stranded)
    before = tree(top / "target") | tree(top / "pip")

    outcomes = reports("repair", "--in-place", top, "--together", "--strict", expect=0)

    assert tree(top / "target") | tree(top / "pip") == before
    assert outcomes["demo"]["status"] == "repaired"
    assert {f["file"] for f in outcomes["top"]["findings"] if f["unverified"]} == {"target", "pip"}
    assert in_place(top / "target/wheels").status == "repaired"


@pytest.mark.parametrize("way", ["site-packages/p", "site-packages/p/lib", "alias", "."])
def test_a_record_stays_true_of_a_folder_that_is_stored_elsewhere(tmp_path, stranded, way):
    files = {f"p/{name}": data for name, data in stranded.items()}
    site = wheels.unpack(wheels.pack(tmp_path, files, name="p"), tmp_path / "site-packages")
    (site / "p").symlink_to((site / "p").rename(tmp_path / "moved"))
    Path("alias").symlink_to("site-packages/p")
    within = {"cwd": site / "p", "env": {"PWD": site / "p"}} if way == "." else {}
    report("repair", "--in-place", way, expect=0, **within)
    assert works(site / "p") and not untrue_records(site)


def test_a_conda_environments_folder_that_is_stored_elsewhere(tmp_path, stranded):
    prefix = conda.install(tmp_path / "env", conda.build(tmp_path, files=stranded))
    (prefix / "lib").symlink_to(moved := (prefix / "lib").rename(tmp_path / "moved"))
    (prefix / "conda-meta/frozen").touch()
    assert "is frozen" in refusal(prefix / "lib", moved)
    in_place(prefix / "lib", "--override-frozen")
    digest = hashlib.sha256((moved / "libfront.so.1").read_bytes()).hexdigest()
    assert works(prefix) and digest in (prefix / "conda-meta/demo-1.0-0.json").read_text()


def test_a_project_behind_a_linked_lib_is_refused_with_a_remedy_that_works(tmp_path, stranded):
    files = {f"p/{name}": data for name, data in stranded.items()}
    site = tmp_path / f"moved/{PYTHON}/site-packages"
    wheels.unpack(wheels.pack(tmp_path, files, name="p"), site)
    (lay("env", {"pyvenv.cfg": ""}) / "lib").symlink_to(tmp_path / "moved")
    assert f"Name {site} as the input" in refusal("env", site, "--package", "p")
    in_place(site, "--package", "p")
    assert works(site / "p") and not untrue_records(site)


def test_a_way_through_a_folder_that_is_absent_does_not_make_it(tmp_path, stranded):
    package = conda.build(tmp_path / "dist", files=stranded)
    assert "which is an input" in report("repair", package, "-w", "nope/../dist", expect=2).error
    assert report("repair", package, "-w", "nope/../out", expect=0).output.is_file()
    assert not Path("nope").exists()


def test_no_debug_file_replaces_an_input(tmp_path):
    flags = ["-g", "-Wl,--build-id=0xabcdef"]
    kept = library(tmp_path / "debug/.build-id/ab/cdef.debug", returns("foo", 42), flags=flags)
    wheel, before = wheels.pack(tmp_path, {"demo/libfoo.so": kept}), kept.read_bytes()
    for inputs in ([kept], ["debug"], [wheel, "debug/.build-id/ab/cdef.debug"]):
        done = run("repair", "--in-place", *inputs, "--debug-dir", "debug")
        assert kept.read_bytes() == before
        assert done.returncode == 2 and "would replace" in done.stderr


def test_what_a_package_installed_is_not_nested(stranded):
    tool_venv = lay("env/libexec/tool", stranded | {"pyvenv.cfg": ""})
    files = [path for path in tool_venv.rglob("*") if path.is_file()]
    record_conda_package(Path("env").absolute(), "tool", files)
    in_place("env")
    assert works(tool_venv)


def test_a_frozen_environment_is_refused_from_within_and_from_above(stranded):
    prefix = lay("top/env", stranded)
    record_conda_package(prefix, "demo", [prefix / name for name in stranded])
    marker = prefix / "conda-meta/frozen"
    marker.write_text(json.dumps({"message": "Billing\nruns \x1b[2J here."}), "utf-8-sig")
    archive = conda.build(prefix / "share", files=stranded)
    for target in (prefix, prefix / "lib", prefix / "lib/libfront.so.1", archive, prefix.parent):
        assert 'is frozen ("Billing runs' in refusal(target, prefix)
    assert "\\x1b[2J here" in run("repair", "--in-place", prefix, "--dry-run").stderr
    marker.write_text("")
    Path("pyproject.toml").write_text("[tool.wheelfix]\noverride-frozen = true\n")
    assert "--override-frozen" in refusal(prefix, prefix, "--break-system-packages")
    wheel = wheels.pack(prefix / "share", {"pure.py": ""}, platform="any", python="py3-none")
    converted = report("unmanylinuxize", "--in-place", wheel, "--local-version", "a", expect=2)
    assert "--override-frozen" in converted.error
    check(prefix, expect=1)
    in_place(prefix, "--override-frozen")
    assert works(prefix)


def test_a_builds_prefix_is_repaired_whatever_it_is_marked_as(stranded):
    markers = {"conda-meta/frozen": "", f"lib/{PYTHON}/EXTERNALLY-MANAGED": ""}
    package = lay(lay("prefix", markers) / f"lib/{PYTHON}/site-packages/p", stranded)
    building = {"CONDA_BUILD": "1", "PREFIX": Path("prefix").absolute()}
    report("repair", "--in-place", "prefix", env=building, expect=0)
    assert works(package)


@pytest.mark.parametrize(
    ("site", "target"),
    [
        (f"lib/{PYTHON}/site-packages", ""),
        (f"lib/{PYTHON}/site-packages", f"lib/{PYTHON}/site-packages/lib/libfront.so.1"),
        (f"lib64/{PYTHON}/site-packages", "lib64"),
        ("lib/python3/dist-packages", "lib/python3/dist-packages/lib"),
        (f"local/lib/{PYTHON}/dist-packages", "local"),
    ],
)
def test_an_externally_managed_python_is_refused(stranded, site, target):
    usr = lay("usr", {f"lib/{PYTHON}/EXTERNALLY-MANAGED": MANAGED})
    lay(usr / site, stranded)
    assert '"Use apt, 100% of the time."' in refusal(usr / target, usr)


def test_a_managed_projects_file_is_refused_wherever_it_lies(stranded):
    usr = lay("usr", {f"lib/{PYTHON}/EXTERNALLY-MANAGED": MANAGED})
    rows = "".join(f"../../../share/{name},,\n" for name in stranded)
    lay(usr, {f"lib/{PYTHON}/site-packages/p-1.dist-info/RECORD": rows})
    share = lay(usr / "share", stranded)
    assert "Nimm apt." in refusal(share, usr, "--override-frozen", env={"LANG": "de_AT.UTF-8"})
    in_place(share, "--break-system-packages")
    assert works(share)


def test_no_file_is_changed_behind_a_symlink_that_leads_out(stranded):
    store, top = lay("store", stranded), lay("top", stranded)
    (top / "vendor").symlink_to(store / "lib")
    (top / "libother.so").symlink_to(store / "lib/libfront.so.1")
    before = tree(store)
    outcome = in_place(top)
    assert works(top) and tree(store) == before and (top / "libother.so").is_symlink()
    assert {f["file"] for f in outcome.findings if f["unverified"]} == {"vendor", "libother.so"}
    assert f"symlink to {store}/lib/libfront.so.1" in refusal(top / "libother.so", store)

    # A folder's other name, and a library's, mean the thing itself.
    Path("current").symlink_to(store)
    (store / "lib/libfront.so").symlink_to("libfront.so.1")
    in_place("current/lib/libfront.so", "--lib-path", store / "lib/private")
    assert works(store) and (store / "lib/libfront.so").is_symlink()


def test_a_linked_archive_gives_way_to_its_result(tmp_path, stranded):
    stored = conda.build(tmp_path / "store", files=stranded)
    before = stored.read_bytes()
    (link := tmp_path / stored.name).symlink_to(stored)
    assert in_place(link).status == "repaired"
    assert stored.read_bytes() == before != link.read_bytes()


def test_overlapping_repairs_leave_record_true(tmp_path, stranded):
    files = {f"p/{half}/{name}": data for half in "ab" for name, data in stranded.items()}
    site = wheels.unpack(wheels.pack(tmp_path, files, name="p"), tmp_path / "site-packages")
    slow = lay("slow", {"sitecustomize.py": STALLS})
    telling = lay("telling", {"sitecustomize.py": TELLS_OF_WAITING})
    with start("repair", "--in-place", site / "p/a", env={"PYTHONPATH": slow}) as first:
        try:
            wait_until(Path("stalled").exists, first)
            second = start("repair", "--in-place", site / "p/b", env={"PYTHONPATH": telling})
            wait_until(lambda: Path("waiting").exists() or second.poll() is not None)
        finally:
            Path("go").touch()
    second.communicate()
    assert first.returncode == second.returncode == 0
    assert works(site / "p/a") and works(site / "p/b")
    assert not untrue_records(site) and not litter(site)


def test_the_row_of_a_symlink_in_another_folder_stays_true(tmp_path, stranded):
    files = {f"p/{name}": data for name, data in stranded.items()}
    files["p/libfront.so"] = stranded["lib/libfront.so.1"]
    site = wheels.unpack(wheels.pack(tmp_path, files, name="p"), tmp_path / "site-packages")
    (site / "p/libfront.so").unlink()
    (site / "p/libfront.so").symlink_to("lib/libfront.so.1")
    in_place(site / "p/lib")
    assert works(site / "p") and not untrue_records(site)


def test_a_record_stays_true_in_a_folder_of_any_name(tmp_path, stranded):
    site = wheels.unpack(wheels.pack(tmp_path, stranded), tmp_path / "app/vendor")
    in_place(site.parent)
    assert works(site) and not untrue_records(site)


def test_a_name_with_a_carriage_return_keeps_its_row_in_record(tmp_path, stranded):
    site = wheels.unpack(wheels.pack(tmp_path, stranded), tmp_path / "site")
    (site / "Icon\r").touch()
    with open(record := site / "demo-1.0.dist-info/RECORD", "a", newline="") as file:
        file.write('"Icon\r",,\n')
    assert in_place(site).status == "repaired"
    with open(record, newline="") as file:
        assert ["Icon\r", "", ""] in csv.reader(file)


@pytest.mark.parametrize("way", ["--bind", "--overlay", "symlink", "linked input", "hard link"])
def test_no_way_to_an_inputs_folder_replaces_it(tmp_path, stranded, way):
    given = package = conda.build(tmp_path / "dist", files=stranded)
    before, out, wrapper = package.read_bytes(), tmp_path / "out", []
    if way == "symlink":
        out.symlink_to("dist")
    else:
        out.mkdir()
    if way == "--bind":
        os.link(package, "elsewhere")
        wrapper = ["--bind", package.parent, out]
    elif way == "--overlay":  # whose files have other device numbers
        lay(tmp_path, {"lower/.keep": "", "work/.keep": ""})
        wrapper = ["--overlay-src", "lower", "--overlay", package.parent, "work", out]
    elif way == "linked input":
        (given := out / package.name).symlink_to(package)
    elif way == "hard link":
        os.link(package, out / package.name)
    wrapper = wrapper and [tool("bwrap"), "--dev-bind", "/", "/", *wrapper]
    command = [*wrapper, *COMMAND, "repair", given, "-w", out]
    said = sh("sh", "-c", '"$@" 2>&1; true', "sh", *command, env=environment())
    assert package.read_bytes() == given.read_bytes() == before
    assert ("repaired" if way == "hard link" else "which is an input") in said


def test_no_result_replaces_another_input_and_no_report_a_package(tmp_path, stranded):
    first = conda.build(tmp_path / "dist", files=stranded)
    second = conda.build(tmp_path / "out", files={"doc": b"another build"})
    Path("report.json").symlink_to(second)
    before = second.read_bytes()
    done = run("repair", first, second, "-w", "out", "--report", "report.json")
    assert done.returncode == 2 and second.read_bytes() == before
    assert done.stderr.count("would replace") == 2
