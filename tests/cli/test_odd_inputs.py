"""Odd names and files give a result or a plain refusal."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import conda, elf_bytes, wheels
from tests.support.cli import environment, refused, repair, report, run
from tests.support.faults import KINDS, broken, destination, holding, limited, tree
from tests.support.linux import HOST, library, returns
from wheelfix.formats.strings import names_at
from wheelfix.host.source import BytesSource

NOT_UTF8 = os.fsdecode(b"lib\xff.so")
ASCII = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
DEEP = "[" * 500_000 + "]" * 500_000


def test_a_library_whose_name_is_not_utf8_is_refused_by_name_for_a_wheel(project):
    foo = library(project.libs / NOT_UTF8, returns("foo", 42))
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    assert "is not UTF-8" in refused(wheel, "-l", project.libs).says("stale-metadata", "error")
    assert r"lib\udcff-" in run("repair", wheel, "-l", project.libs).stdout


def test_so_is_a_data_file(project):
    (project.root / "data").mkdir()
    (project.root / "data" / NOT_UTF8).write_text("x")
    outcome = refused(project.simple(), "-l", project.libs, "--ship", "FOO_DATA=data")
    assert "is not UTF-8" in outcome.says("stale-metadata", "error")


@pytest.mark.parametrize("kind", KINDS[1:])
def test_elsewhere_such_a_name_is_repaired(project, kind):
    package = broken(project, kind, needed=NOT_UTF8)
    reports = ["--report", "r.html", "--report", "r.md", "--report", "r.json"]
    outcome = report("repair", package, *destination(kind), *reports, expect=0)
    assert outcome.status == "repaired"
    assert report("check", outcome.output, expect=0).status == "ok"


def test_a_wheel_in_a_folder_whose_name_is_not_utf8(project):
    wheel, folder = project.simple(), Path(os.fsdecode(b"\xfe"))
    shutil.move(project.libs, folder)
    outcome = report(
        "repair", shutil.move(wheel, folder), "-l", folder, "-w", folder / "o", expect=0
    )
    assert project.value(Path(shutil.move(outcome.output, "."))) == "42"


@pytest.mark.parametrize("kind", KINDS)
def test_an_ascii_file_system_encoding_gives_the_same_bytes(project, kind):
    results = []
    for env in ({}, ASCII):
        package = broken(project, kind, needed="libfö.so", user="cöre.so")
        outcome = report("repair", package, *destination(kind), env=env, expect=0)
        assert outcome.status == "repaired"
        results.append(tree(package if kind == "directory" else "out"))
    assert results[0] == results[1]


def test_an_ascii_terminal_gets_ascii(project):
    foo = library(project.libs / "libfö.so", returns("foo", 42))
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    done = run("repair", wheel, "-l", project.libs, env=ASCII)
    assert done.returncode == 0 and r"copied demo.libs/libf\xf6-" in done.stdout


def test_the_api_under_an_ascii_encoding_says_so(project):
    foo = library(project.libs / "libfö.so", returns("foo", 42))
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    code = "import sys, wheelfix as w; print(ascii(w.repair(sys.argv[1], lib_path=sys.argv[2])))"
    command = [sys.executable, "-c", code, wheel, project.libs]
    said = subprocess.run(command, env=environment(**ASCII), capture_output=True, text=True).stdout
    assert "Set PYTHONUTF8=1." in said


@pytest.mark.parametrize("name", ["Icon\r", "a\nb", "a\r\nb", 'a",b', "a\x85b"])
def test_record_lists_a_member_whatever_its_name(project, name):
    wheel = project.simple()
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr(f"demo/{name}", "")
    result = repair(wheel, "-l", project.libs).output
    rows = csv.reader(io.StringIO(wheels.read(result, "RECORD").decode(), newline=""))
    assert sorted(row[0] for row in rows) == sorted(wheels.names(result))


def test_after_a_double_dash_every_word_is_an_operand(project):
    for name in ("-d", "--help", "--"):
        shutil.move(broken(project, "directory"), f"./{name}")
    done = run("repair", "--in-place", "--json", "--", "-d", "--help", "--")
    assert [package["input"] for package in json.loads(done.stdout)["packages"]] == [
        "-d",
        "--help",
        "--",
    ]
    assert HOST.call(project.root / "-d/lib/core.so") == 42
    assert "lib/core.so (x86_64) needs libfoo.so.1" in run("why", "libfoo", "--", "-d").stdout


def environment_of(project):
    prefix = holding(project, "directory", {"lib/x": b""}, "env")
    (prefix / "conda-meta").mkdir()
    return prefix


def extracted(project):
    conda.extract(broken(project, ".conda"), project.root / "extracted")
    return project.root / "extracted"


def pipe_at(path):
    path.unlink(missing_ok=True)
    os.mkfifo(path)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (environment_of, "conda-meta/demo-1.0-0.json"),
        (extracted, "info/paths.json"),
        (extracted, "info/index.json"),
        (extracted, "info/recipe/meta.yaml"),
    ],
)
def test_a_pipe_where_metadata_should_be(project, make, name):
    pipe_at((top := make(project)) / name)
    assert (
        f"{name} cannot be read: Not a regular file"
        in report("check", top, timeout=60, expect=2).error
    )


def test_a_pipe_for_another_wheel(project):
    pipe_at(Path("other-1.0-py3-none-any.whl"))
    outcome = report("check", project.simple(), "--with", "other-1.0-py3-none-any.whl", timeout=60)
    assert "Not a regular file" in outcome.error


@pytest.mark.parametrize(
    "name", ["pyproject.toml", "build/conda-meta/x.json", "root/etc/ld.so.conf"]
)
def test_a_pipe_that_nobody_named_is_passed_over(project, name):
    wheel = project.simple()
    for folder in ("root/etc", "build/conda-meta"):
        Path(folder).mkdir(parents=True)
    pipe_at(Path(name))
    report("repair", wheel, "-l", project.libs, "--sysroot", "root", timeout=60, expect=0)


@pytest.mark.parametrize(
    "text",
    [
        f"exclude = {DEEP}",
        "exclude = " + "{a=" * 5000 + "1" + "}" * 5000,
        "exclude" + ".a" * 2000 + "=1",
    ],
    ids=["arrays", "tables", "keys"],
)
def test_deeply_nested_toml(project, text):
    Path("p.toml").write_text(text)
    done = run("check", project.simple(), "--policy", "p.toml")
    assert done.returncode == 2 and "p.toml is nested more than 100 levels" in done.stderr
    Path("pyproject.toml").write_text(f"[tool.wheelfix]\n{text}")
    assert "pyproject.toml is nested" in run("check", project.simple()).stderr


def test_a_number_too_long_for_python_in_toml(project):
    Path("p.toml").write_text("jobs = " + "9" * 5000)
    assert "p.toml is not valid TOML" in run("check", "x", "--policy", "p.toml").stderr


def test_deeply_nested_json_in_a_package(project):
    wheel = project.wheel({"demo-1.0.dist-info/wheelfix.json": DEEP})
    assert "wheelfix.json cannot be read" in report("check", wheel, expect=2).error
    (top := extracted(project)).joinpath("info/paths.json").write_text(DEEP)
    assert "paths.json is not valid JSON" in report("check", top, expect=2).error
    (top := environment_of(project)).joinpath("conda-meta/x.json").write_text(DEEP)
    assert "x.json is not valid JSON" in report("check", top, expect=2).error


def test_an_sbom_whose_name_has_a_doubled_slash_is_amended(project):
    foo = library(project.libs / "libfoo.so", returns("foo", 42))
    sbom = {"demo-1.0.dist-info//sboms/wheelfix.cdx.json": '{"components": [{"bom-ref": "old"}]}'}
    wheel = project.wheel({"demo/core.so": project.user_of(foo)} | sbom)
    document = json.loads(wheels.read(repair(wheel, "-l", project.libs).output, ".cdx.json"))
    old, new = (component["bom-ref"] for component in document["components"])
    assert old == "old" and new.startswith("demo.libs/libfoo-")


def test_deeply_nested_json_that_a_repair_can_do_without(project):
    foo = library(project.libs / "libfoo.so", returns("foo", 42))
    sbom = {"demo-1.0.dist-info/sboms/wheelfix.cdx.json": DEEP}
    (project.build / "conda-meta").mkdir()
    (project.build / "conda-meta/x.json").write_text(f'["lib/libfoo.so", {DEEP}]')
    wheel = project.wheel({"demo/core.so": project.user_of(foo)} | sbom)
    assert project.value(repair(wheel, "-l", project.libs).output) == "42"


@pytest.mark.parametrize("kind", ["wheel", ".conda", "directory"])
def test_a_huge_string_table_is_refused_before_it_is_read(project, kind):
    huge = library(project.build / "libhuge.so", returns("foo", 1))
    elf_bytes.set_tag(huge, "DT_STRSZ", 400 << 20)
    os.truncate(huge, 401 << 20)
    package = holding(project, kind, {"lib/libhuge.so": huge})
    outcome = report("check", package, preexec_fn=limited(DATA=400 << 20), expect=2)
    assert "lib/libhuge.so has a table of 419,430,400 bytes, over the limit" in outcome.error


def test_of_a_mach_o_string_table_only_the_part_in_use_is_read():
    table = b"\0_a\0_b\0" + bytes(3 << 20)
    asked = []

    class Counting(BytesSource):
        def read(self, offset, size):
            asked.append(size)
            return super().read(offset, size)

    assert names_at(Counting(b"xx" + table), 2, len(table), [4, 1]) == ["_b", "_a"]
    assert sum(asked) < 2 << 20


@pytest.mark.parametrize("name", ["demo.libs", "demo-1.0.dist-info/sboms/wheelfix.cdx.json/x"])
def test_a_member_in_the_way_of_a_new_one(project, name):
    foo = library(project.libs / "libfoo.so", returns("foo", 42))
    wheel = project.wheel({"demo/core.so": project.user_of(foo), name: ""})
    assert "both a file and a folder" in refused(wheel, "-l", project.libs).says(None, "error")


@pytest.mark.parametrize("suffix", [".dist-info", ".data/x"])
def test_copies_cannot_go_where_an_installer_would_take_them_for_its_own(project, suffix):
    done = run("repair", project.simple(), "-l", project.libs, "-L", suffix)
    assert done.returncode == 2 and f"--lib-sdir is {suffix}" in done.stderr


def test_a_record_with_a_name_that_no_path_can_have(project):
    record = {"demo-1.0.dist-info/wheelfix.json": r'{"schema": 1, "excluded": ["\ud800"]}'}
    assert "wheelfix.json cannot be read" in report("check", project.wheel(record), expect=2).error
