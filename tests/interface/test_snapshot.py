"""Every released name is still there, with its meaning. Additions are free."""

import json
from dataclasses import field, make_dataclass
from enum import StrEnum

import pytest

import wheelfix
from tests.interface import snapshot
from tests.interface.snapshot import losses, python_facts, released_facts, schema_facts
from tests.support.cli import SCHEMA


def test_nothing_that_was_released_is_lost():
    lost = losses(released_facts(), snapshot.current_facts())
    assert not lost, "These were released, and no longer hold:\n" + "\n".join(lost)


# The rest shows that the comparison sees each kind of break.


def test_a_flag_that_is_removed_is_a_loss(monkeypatch):
    monkeypatch.setattr(snapshot, "COMMANDS", ["doctor"])
    before = list(snapshot.command_facts())
    monkeypatch.setitem(
        snapshot.SPECS, "quiet", snapshot.SPECS["quiet"]._replace(flags=("--quiet",))
    )
    assert losses(before, snapshot.command_facts()) == ["flag doctor -q: quiet=True"]


def losses_if_finding_has(**properties):
    """A property that is given as None is removed."""
    schema = json.loads(SCHEMA.read_text())
    before = list(schema_facts(schema))
    finding = schema["$defs"]["Finding"]
    changed = finding["properties"] | properties
    finding["properties"] = {name: details for name, details in changed.items() if details}
    return losses(before, schema_facts(schema))


def test_a_json_field_may_be_added_but_not_renamed_or_given_another_type():
    lost = ["json Finding.remedy: is string"]
    assert losses_if_finding_has(cure={"type": "string"}) == []
    assert losses_if_finding_has(cure={"type": "string"}, remedy=None) == lost
    assert losses_if_finding_has(remedy={"type": ["string", "null"]}) == lost


def record(*fields):
    return make_dataclass("Record", fields, frozen=True)


RECORD = record(("a", str), ("b", str))
CHOICE = StrEnum("Choice", {"A": "a"})
ERROR = type("Error", (wheelfix.UsageError,), {})


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        (RECORD, record(("b", str), ("a", str)), "argument 0 is a"),
        (RECORD, record(("a", str), ("b", str), ("c", str)), "requires a, b"),
        (RECORD, record(("a", str), ("b", str | None)), "field b is str"),
        (CHOICE, StrEnum("Choice", {"A": "b"}), "A = a"),
        (ERROR, type("Error", (wheelfix.WheelfixError,), {}), "is a kind of UsageError"),
    ],
)
def test_a_changed_class_is_a_loss(old, new, lost):
    assert f"python X: {lost}" in losses(python_facts({"X": old}), python_facts({"X": new}))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (RECORD, record(("a", str), ("b", str), ("c", str, field(default="")))),
        (CHOICE, StrEnum("Choice", {"B": "b", "A": "a"})),
    ],
)
def test_an_extended_class_is_no_loss(old, new):
    assert losses(python_facts({"X": old}), python_facts({"X": new})) == []
