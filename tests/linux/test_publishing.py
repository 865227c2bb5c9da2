"""Licence texts, levels of stripping, and debug files."""

import json
from pathlib import Path

import pytest

from tests.support import wheels
from tests.support.cli import refused, repair, report, sh
from tests.support.linux import AARCH64, HOST, library, returns
from tests.support.resources import wheel_using


def licences(wheel):
    names = (name for name in wheels.names(wheel) if "/licenses/" in name)
    return {name.partition("/licenses/")[2]: wheels.read(wheel, name) for name in names}


def test_debians_texts_go_with_the_copies_and_their_data(project):
    core = project.module(returns("value", 42), "-l:libgmp.so.10", "-l:libmagic.so.1")
    outcome = repair(project.wheel({"demo/core.so": core, "demo-1.0.dist-info/licenses/A": "ours"}))
    found = licences(outcome.output)
    assert found["A"] == b"ours"
    for package in ("libgmp10", "libmagic1", "libmagic-mgc"):
        text = Path("/usr/share/doc", package, "copyright").read_bytes()
        assert found[f"bundled/{package}/copyright"] == text
    assert (
        found["bundled/libgmp10/LGPL-3"] == Path("/usr/share/common-licenses/LGPL-3").read_bytes()
    )
    assert "no licence" not in outcome.says("external-library")
    assert b"pkg:deb/debian/libmagic-mgc@" in wheels.read(outcome.output, "cdx.json")
    project.unpack(outcome.output)


@pytest.mark.parametrize("option", ["--no-licences", "--no-licenses"])
def test_they_can_be_left_out(project, option):
    core = project.module(returns("value", 42), "-l:libyaml-0.so.2")
    assert licences(repair(project.wheel({"demo/core.so": core}), option).output) == {}


def test_a_copy_with_no_owner_is_noted(project):
    outcome = repair(project.simple(), "--lib-path", project.libs, "--strict")
    assert "no licence text for libbar.so.2 and libfoo.so.1" in outcome.says(
        "external-library", "note"
    )


def in_conda(top):
    record = {"name": "foo", "version": "1", "files": ["lib/libfoo.so.1"]}
    record["extracted_package_dir"] = str(top / "cache")
    return {"conda-meta/foo-1-0.json": json.dumps(record), "cache/info/licenses/COPYING": "text"}


def in_pip(_):
    return {"foo-1.dist-info/RECORD": "lib/libfoo.so.1,,\n", "foo-1.dist-info/COPYING": "text"}


@pytest.mark.parametrize(
    ("folder", "files"),
    [("env", in_conda), ("site-packages", in_pip), ("Cellar/foo/1", lambda _: {"COPYING": "text"})],
)
def test_other_package_managers(project, folder, files):
    top = project.root / folder
    project.libs = top / "lib"
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    for name, text in files(top).items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    # A library of an installed project is copied only on request.
    asking = ["--include", foo.name] if files is in_pip else []
    result = repair(wheel_using(project, foo), *asking).output
    assert licences(result) == {"bundled/foo/COPYING": b"text"}


def with_debug_information(project, toolchain=HOST, flags=()):
    flags = ["-g", *flags]
    foo = toolchain.library(project.libs / "libfoo.so.1", "\n\n" + returns("foo", 42), flags=flags)
    core = project.user_of(foo, rpath=project.libs, flags=flags, toolchain=toolchain)
    return project.wheel({"demo/core.so": core}, platform=f"linux_{toolchain.arch}")


def sections(project, wheel):
    (copy,) = project.unpack(wheel).glob("demo.libs/*")
    listed = sh("readelf", "-SW", copy)
    return copy, {name for name in (".symtab", ".debug_info") if name in listed}


@pytest.mark.parametrize("toolchain", [HOST, AARCH64], ids=lambda toolchain: toolchain.arch)
@pytest.mark.parametrize(
    ("options", "left"),
    [(["--strip-level", "debug"], {".symtab"}), (["--strip-level", "all"], set()), ([], set())],
)
def test_levels(project, toolchain, options, left):
    options = [*options, "--debug-dir", project.root / "debug"]
    result = repair(with_debug_information(project, toolchain), *options, again=options).output
    assert sections(project, result)[1] == left
    kept = list((project.root / "debug").glob(".build-id/??/*.debug"))
    assert [".debug_info" in sh("readelf", "-SW", file) for file in kept] == [True, True]


def test_gdb_finds_the_lines_again(project):
    debug = project.root / "debug"
    first = repair(with_debug_information(project), "--strip-level", "debug", "--debug-dir", debug)
    result = repair(first.output, "--debug-dir", debug).output
    project.delete_build()
    assert project.value(result) == "42"
    copy, _ = sections(project, result)

    def line(directory):
        setting = f"set debug-file-directory {directory}"
        return sh("gdb", "-batch", "-nx", "-iex", setting, "-ex", "info line foo", copy)

    assert line(project.root).startswith("No line number information")
    assert line(debug).startswith("Line 3 of")


def test_a_file_with_no_build_id_is_kept_by_its_name(project):
    wheel = with_debug_information(project, flags=["-Wl,--build-id=none"])
    repair(wheel, "--debug-dir", project.root / "debug")
    (kept,) = project.root.glob("debug/demo/core.so.*.debug")
    assert ".debug_info" in sh("readelf", "-SW", kept)


def test_nothing_is_kept_of_a_dry_run_or_a_failure(project):
    wheel, debug = with_debug_information(project), project.root / "debug"
    report("repair", wheel, "--debug-dir", debug, "--dry-run", expect=0)
    refused(wheel, "--debug-dir", debug, "--include", "libnone.so")
    assert not debug.exists()
    debug.write_text("a file")
    assert "with --debug-dir" in refused(wheel, "--debug-dir", debug, expect=2).error


def test_a_second_strip_spares_the_debug_file_of_one_with_no_build_id(project):
    keep = ("--debug-dir", project.root / "debug")
    wheel = with_debug_information(project, flags=["-Wl,--build-id=none"])
    repair(repair(wheel, "--strip-level", "debug", *keep).output, *keep)
    kept = project.root.glob("debug/demo/core.so*.debug")
    assert any(".debug_info" in sh("readelf", "-SW", file) for file in kept)


def test_a_fuller_debug_file_replaces_a_poorer(project):
    wheel, debug = with_debug_information(project), project.root / "debug"
    repair(repair(wheel, "--strip-level", "debug").output, "--debug-dir", debug)
    kept = list(debug.glob(".build-id/??/*.debug"))
    assert [".debug_info" in sh("readelf", "-SW", file) for file in kept] == [False, False]
    report("repair", wheel, "-w", project.root / "out", "--debug-dir", debug, expect=0)
    assert [".debug_info" in sh("readelf", "-SW", file) for file in kept] == [True, True]


def test_nothing_is_kept_of_a_result_that_cannot_be_delivered(project):
    wheel, debug = with_debug_information(project), project.root / "debug"
    options = ("-w", wheel.parent, "--no-update-tags", "--debug-dir", debug)
    assert "would replace" in report("repair", wheel, *options, expect=2).error
    assert not debug.exists() and not list(project.root.glob(".wheelfix-*"))


@pytest.mark.parametrize("option", ["--strip", "--debug-dir=debug"])
def test_a_strip_program_that_does_nothing_is_named(project, option):
    wheel = with_debug_information(project)
    outcome = refused(wheel, option, env={"STRIP": "true"}, cwd=project.root, expect=2)
    assert "cannot be stripped: the strip program" in outcome.error


def test_no_strip_overrides_a_policys_level(project):
    wheel, policy = with_debug_information(project), project.root / "pyproject.toml"
    policy.write_text('[tool.wheelfix]\nstrip-level = "debug"\n')
    for options, is_stripped in (([], True), (["--no-strip"], False)):
        outcome = report("repair", wheel, "--dry-run", *options, cwd=project.root, expect=0)
        assert any(change["kind"] == "strip" for change in outcome.changes) == is_stripped


def test_a_text_goes_beside_another_of_its_name(project):
    core = project.module(returns("value", 42), "-l:libyaml-0.so.2")
    name = "bundled/libyaml-0-2/copyright"
    wheel = project.wheel({"demo/core.so": core, f"demo-1.0.dist-info/licenses/{name}": "ours"})
    found = licences(repair(wheel).output)
    assert found.pop(name) == b"ours"
    assert Path("/usr/share/doc/libyaml-0-2/copyright").read_bytes() in found.values()
