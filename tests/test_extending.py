"""Follow CONTRIBUTING.md in a copy of the source: a rule is one file, and a system one folder."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support import wheels
from tests.support.cli import check, refused, report, run
from tests.support.linux import library, returns
from tests.support.toy_system import MAGIC

ROOT = Path(__file__).parents[1]
FORMAT_ROW = '"toy": (b"TOY1",),'
SYSTEM_ROW = 'SystemInfo("Toy", "toy", "toy", ("toy_",), "toy_z80", ("toy",)),'


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source" / "wheelfix"
    shutil.copytree(ROOT / "wheelfix", copy)
    shutil.copytree(ROOT / "policies", copy / "policies")
    return copy


def test_the_rule_of_the_guide_needs_only_its_file(source, project):
    guide = (ROOT / "CONTRIBUTING.md").read_text()
    path, code = re.search(
        r"```python\n# wheelfix/(rules/\S+)\n(.*?)```", guide, re.DOTALL
    ).groups()
    user = library(project.libs / "libuser.so", returns("f", 1), rpath="$ORIGIN/" + "x" * 300)
    wheel = project.wheel({"demo/libuser.so": user}, platform="manylinux_2_17_x86_64")
    env = {"PYTHONPATH": source.parent}
    assert not check(wheel, env=env).found("long-search-path")

    (source / path).write_text(code)
    assert "demo/libuser.so" in check(wheel, env=env).says("long-search-path", "warning")
    assert check(wheel, "--strict", expect=1, env=env).rules("error") == {"long-search-path"}
    assert not check(wheel, "--ignore", "long-search-path", env=env).found("long-search-path")
    assert "long-search-path" in run("rules", env=env).stdout


def toy(*needed, search_paths=()):
    return MAGIC + json.dumps({"needed": needed, "search_paths": search_paths}).encode()


def register_the_toy_system(source):
    (source / "systems/toy/rules").mkdir(parents=True)
    (source / "formats/toy").mkdir()
    shutil.copy(ROOT / "tests/support/toy_system.py", source / "systems/toy/detector.py")
    (source / "formats/toy/format.py").write_text(
        "from wheelfix.systems.toy.detector import FORMAT"
    )
    (source / "policies/toy.toml").write_text(
        'extends = "common"\ntags = "toy"\noutside-libraries = "copy"\n'
        'system-libraries = ["rom.toy"]\n'
    )
    add_row(source / "formats/reading.py", "_MAGIC_NUMBERS = {", FORMAT_ROW)
    add_row(source / "settings/systems.py", "_SYSTEMS = (", SYSTEM_ROW)


def add_row(file, table, row):
    file.write_text(file.read_text().replace(table, table + row))


def test_a_third_system_needs_no_change_to_the_core(source, project):
    project.libs.mkdir(parents=True)
    (project.libs / "first.toy").write_bytes(toy("second.toy", "rom.toy"))
    (project.libs / "second.toy").write_bytes(toy("rom.toy"))
    module = toy("first.toy", search_paths=["/build"])
    wheel = project.wheel({"demo/core.module": module}, platform="toy_z80")
    env = {"PYTHONPATH": source.parent}
    assert "not examined" in check(wheel, env=env).says("platform-tag")

    register_the_toy_system(source)
    assert refused(wheel, env=env).rules("error") == {"missing-library"}
    outcome = report("repair", wheel, expect=0, env=env | {"TOY_PATH": project.libs})
    assert (outcome.status, outcome.policy) == ("repaired", "toy")
    assert {finding["rule"] for finding in outcome.findings} == {
        "external-library",
        "unsafe-search-path",
    }
    header = json.loads(wheels.read(outcome.output, "core.module").removeprefix(MAGIC))
    assert header["search_paths"] == ["~/../demo.toys"]
    first = json.loads(wheels.read(outcome.output, header["needed"][0]).removeprefix(MAGIC))
    assert f"demo.toys/{first['needed'][0]}" in wheels.names(outcome.output)
    assert check(outcome.output, "--strict", env=env).findings == []
