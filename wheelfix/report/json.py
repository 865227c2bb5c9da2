"""The JSON report. schema.json describes it."""

import json
import re
from dataclasses import fields, is_dataclass
from pathlib import Path

from wheelfix.model.report import Finding, Report
from wheelfix.report.text import RUNNER_COMMAND
from wheelfix.version import __version__

SCHEMA = 1


def render_json(report: Report) -> str:
    """Return the whole report as a JSON document."""
    document = {
        "schema": SCHEMA,
        "wheelfix": __version__,
        "command": report.command,
        "dry_run": report.dry_run,
        "packages": report.packages,
    }
    return as_json(document)


def as_json(document: object) -> str:
    """Serialise a document as JSON, escaping anything that a CI runner would take as a command."""
    text = json.dumps(document, indent=1, default=_plain)
    return re.sub(RUNNER_COMMAND, r"#\\u0023", text) + "\n"


def _plain(value: object) -> object:
    """Convert a path or a report dataclass to something that `json` can serialise."""
    if isinstance(value, Path):
        return str(value)
    assert is_dataclass(value)
    document = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Finding):
        document["message"] = value.message
        del document["problem"]
    return document
