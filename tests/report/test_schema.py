"""schema.json says what the JSON report really holds."""

import json
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import reduce
from operator import getitem

import pytest
from jsonschema import Draft202012Validator

from tests.support import reports
from tests.support.cli import SCHEMA, run
from wheelfix.model import report as model
from wheelfix.model.binary import Role
from wheelfix.report.json import render_json

DOCUMENT = json.loads(SCHEMA.read_text(encoding="utf-8"))
DEFINITIONS = DOCUMENT["$defs"] | {"Report": DOCUMENT}
VALIDATOR = Draft202012Validator(DOCUMENT)
TYPES = [t for t in vars(model).values() if isinstance(t, type) and t.__module__ == model.__name__]
LEFT_OUT = object()


def sample():
    packages = reports.repaired(), reports.failed(), reports.damaged(), *reports.named("\udcff")
    return json.loads(render_json(reports.report(*packages)))


def test_it_is_a_schema_with_a_definition_for_each_type():
    Draft202012Validator.check_schema(DOCUMENT)
    assert DEFINITIONS.keys() == {each.__name__ for each in TYPES}


@pytest.mark.parametrize("record", [each for each in TYPES if is_dataclass(each)])
def test_each_field_is_described(record):
    renamed = {model.Finding: {"problem", "message"}, model.Report: {"schema", "wheelfix"}}
    properties = DEFINITIONS[record.__name__]["properties"]
    assert properties.keys() == {f.name for f in fields(record)} ^ renamed.get(record, set())
    assert all(each["description"] for each in properties.values())


@pytest.mark.parametrize("choices", [each for each in TYPES if issubclass(each, Enum)])
def test_enums_agree(choices):
    assert DEFINITIONS[choices.__name__]["enum"] == list(choices)


def test_roles_agree():
    assert DEFINITIONS["BinaryInfo"]["properties"]["role"]["enum"] == list(Role)


def test_what_each_command_prints_is_valid(project):
    wheel, libs = project.simple(), project.libs
    (torn := project.root / "torn-1.0-py3-none-any.whl").write_bytes(b"PK")
    statuses = set()
    for arguments in (
        ["repair", wheel, torn, "-l", libs],
        ["repair", wheel, "-l", libs, "--dry-run"],
        ["check", wheel, libs],
        ["show", wheel],
        ["why", "libfoo", wheel],
        ["unmanylinuxize", wheel, "-l", libs],
    ):
        document = json.loads(run(*arguments, "--json").stdout)
        VALIDATOR.validate(document)
        statuses |= {package["status"] for package in document["packages"]}
    assert statuses == set(model.Status)


def test_a_later_release_may_add_properties():
    extended = json.loads(json.dumps(sample()), object_hook=lambda each: each | {"later": 1})
    VALIDATOR.validate(extended)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("schema", 2),
        ("packages", LEFT_OUT),
        *((f"packages 0 {key}", LEFT_OUT) for key in ("input", "output", "status", "policy")),
        *((f"packages 0 {key}", LEFT_OUT) for key in ("findings", "changes", "changes 0 old")),
        *(
            (f"packages 0 findings 0 {key}", LEFT_OUT)
            for key in ("rule", "severity", "file", "message", "fixed")
        ),
        ("packages 0 status", "fixed"),
        ("packages 0 findings 0 severity", "fatal"),
        ("packages 0 findings 0 fixed", "yes"),
        ("packages 0 sizes 0 after", -1),
        ("packages 0 binaries 0 dependencies 0 route", "magic"),
        ("packages 1 output", "a failure writes nothing"),
        ("packages 2 error", None),
        ("packages 3 patchelf version", 19),
        ("packages 3 searches 0 steps 0 place", None),
    ],
)
def test_wrong_output_is_invalid(path, value):
    document = sample()
    VALIDATOR.validate(document)
    *parents, last = (int(key) if key.isdigit() else key for key in path.split())
    holder = reduce(getitem, parents, document)
    del holder[last]
    if value is not LEFT_OUT:
        holder[last] = value
    assert not VALIDATOR.is_valid(document)
