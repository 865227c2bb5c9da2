"""Annotations, read back by the rules of the Actions runner."""

import json
import re
from collections import Counter
from typing import NamedTuple
from urllib.parse import unquote

import pytest

from tests.support import reports
from tests.support.cli import run
from tests.support.reports import finding, package, report
from wheelfix.report.github import render_annotations


class Command(NamedTuple):
    level: str
    properties: dict
    message: str


def parse(line):
    """The first :: ends the properties, a comma ends each, and only some escapes are undone."""
    head, message = line.removeprefix("::").split("::", 1)
    level, _, properties = head.partition(" ")
    pairs = (pair.split("=", 1) for pair in properties.split(","))
    return Command(
        level,
        {key: unescape(value, "0D|0A|25|3A|2C") for key, value in pairs},
        unescape(message, "0D|0A|25"),
    )


def unescape(text, codes):
    return re.sub(f"%({codes})", lambda match: unquote(match[0]), text)


def annotate(*packages):
    lines = render_annotations(report(*packages)).splitlines()
    assert all(line.startswith("::") for line in lines)
    return [parse(line) for line in lines]


def test_an_error_names_its_package_file_and_remedy():
    assert annotate(reports.failed("dist/a.whl")) == [
        (
            "error",
            {"title": "missing-library in a.whl"},
            "demo/core.so needs libgone.so.3, which is nowhere to be found.\nPass --lib-path DIR.",
        )
    ]


def test_a_package_that_could_not_be_processed_is_an_error():
    damaged = reports.damaged()
    title = "wheelfix could not process torn.whl"
    assert annotate(damaged) == [("error", {"title": title}, damaged.error)]


def test_only_what_is_left_to_do_is_annotated():
    assert [command.level for command in annotate(reports.repaired())] == ["warning"]
    quiet = [finding("a", "was broken", fixed=True), finding("a", "is odd", severity="note")]
    assert render_annotations(report(package(), package("repaired", findings=quiet))) == ""


@pytest.mark.parametrize(
    ("name", "spelled"),
    [
        ("a,file=README.md::b", None),
        ("100%0A%25%3A", None),
        ("a\r\n::notice::b\udcff", r"a\r\n::notice::b\udcff"),
        ("##[group]", r"#\x23[group]"),
    ],
)
def test_names_stay_text(name, spelled):
    spelled = spelled or name
    fault, error = annotate(*reports.named(name))
    assert fault.properties == {"title": f"missing-library in {spelled}"}
    assert fault.message == f"Each of {spelled} and {spelled}2 needs {spelled}.\nPass {spelled}"
    assert error.message == spelled


def test_one_problem_in_many_files_is_one_annotation():
    findings = [reports.missing(f"m{number}.so", "libz.so") for number in range(50)]
    (command,) = annotate(package("failed", findings=findings))
    assert command.message.startswith("Each of 50 files (m0.so, m1.so and 48 more) needs libz.so")


def test_past_githubs_limit_the_rest_are_counted_and_no_package_is_crowded_out():
    errors = [reports.missing("m.so", f"lib{number}.so") for number in range(30)]
    packages = package("failed", findings=errors), reports.tangled(11), reports.damaged()
    commands = list(map(parse, render_annotations(report(*packages, command="check")).splitlines()))
    assert Counter(c.level for c in commands) == {"error": 10, "warning": 10, "notice": 1}
    assert "22 more errors and 1 more warning." in commands[-1].message
    assert any("not a zip file" in command.message for command in commands)


def test_a_real_run_annotates_only_under_actions_and_keeps_json_clean(project):
    wheel, actions = project.simple(), {"GITHUB_ACTIONS": "true"}
    assert "::error" not in run("check", wheel).stdout
    assert "\n::error title=missing-library in demo-1.0" in run("check", wheel, env=actions).stdout
    result = run("check", wheel, "--json", env=actions)
    assert json.loads(result.stdout)["packages"][0]["status"] == "failed"
    assert parse(result.stderr.splitlines()[0]).level == "error"
