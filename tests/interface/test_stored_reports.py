"""Stored JSON reports are still valid, and the same runs still tell a reader the same things."""

import json

import pytest
from jsonschema import Draft202012Validator

from tests.interface.samples import STORED, wheel_needing_foo
from tests.interface.snapshot import losses
from tests.support.cli import SCHEMA, run

VALIDATOR = Draft202012Validator(json.loads(SCHEMA.read_text()))
# Programs branch on these. Other text is wording or a path, and other numbers vary with gcc.
CODES = {"schema", "command", "status", "policy", "rule", "severity", "subject", "kind"}
CODES |= {"arch", "role", "search_kind", "route", "library", "name"}


def stored(command):
    return json.loads((STORED / f"{command}.json").read_text())


def observations(value, path=()):
    """What a reader finds at each path: a code or a truth value itself, and otherwise its type."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{'.'.join((*path, key))} is present"
            yield from observations(item, (*path, key))
    elif isinstance(value, list):
        yield f"{'.'.join(path)} is a list"
        for item in value:
            yield from observations(item, (*path, "each"))
    elif value is None:
        return  # a later release may know the value
    elif path[-1] in CODES or isinstance(value, bool):
        yield f"{'.'.join(path)} is {value}"
    else:
        yield f"{'.'.join(path)} is a {type(value).__name__}"


@pytest.mark.parametrize("command", ["repair", "why"])
def test_a_stored_report_is_valid(command):
    assert [error.message for error in VALIDATOR.iter_errors(stored(command))] == []


@pytest.mark.parametrize(
    ("command", "arguments", "status"),
    [
        ("repair", ["WHEEL", "absent.whl", "-l", "build/lib", "--patcher", "patchelf"], 2),
        ("why", ["libfoo", "WHEEL"], 0),
        ("doctor", [], 0),
    ],
)
def test_the_same_run_reports_the_same(project, command, arguments, status):
    wheel = wheel_needing_foo(project)
    result = run(command, "--json", *(wheel if word == "WHEEL" else word for word in arguments))
    assert result.returncode == status
    assert losses(observations(stored(command)), observations(json.loads(result.stdout))) == []


def test_a_renamed_field_is_a_loss_and_a_new_one_is_not():
    report = stored("repair")
    before = list(observations(report))
    for package in report["packages"]:
        package["result"] = package["status"]
    assert losses(before, observations(report)) == []
    for package in report["packages"]:
        del package["status"]
    assert losses(before, observations(report)) == [
        "packages.each.status is error",
        "packages.each.status is present",
        "packages.each.status is repaired",
    ]
