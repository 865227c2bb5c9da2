"""The JSON report. schema.json describes it."""

import json
from dataclasses import fields, is_dataclass
from pathlib import Path

from wheelfix.model.report import Finding, Report
from wheelfix.report.text import RUNNER_COMMAND
from wheelfix.version import __version__

SCHEMA = 1


def render_json(report: Report) -> str:
    document = {
        "schema": SCHEMA,
        "wheelfix": __version__,
        "command": report.command,
        "dry_run": report.dry_run,
        "packages": report.packages,
    }
    return as_json(document)


def as_json(document: object) -> str:
    """Safe in a CI log, and the same to whatever parses it."""
    text = json.dumps(document, indent=1, default=_plain)
    return RUNNER_COMMAND.sub(r"#\\u0023", text) + "\n"


def _plain(value: object) -> object:
    if isinstance(value, Path):
        return str(value)
    assert is_dataclass(value)
    document = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Finding):
        document["message"] = value.message
        del document["problem"]
    return document
