"""What each command does with its arguments."""

import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from wheelfix.cli.session import emit, gather_values, lines_for, run_command
from wheelfix.host.staging import staging_directory
from wheelfix.judging.catalogue import require_rule
from wheelfix.report import describe
from wheelfix.settings.policy import Settings
from wheelfix.systems import examine_patchelf


def dispatch(command: str, given: dict[str, Any]) -> int:
    """Returns the exit status."""
    if command == "doctor":
        return _doctor(given)
    if command == "rules":
        return _rules(given["name"])
    inputs, library = [*map(Path, given.pop("inputs"))], given.pop("library", "")
    return run_command(command, inputs, given, library)


def _doctor(given: dict[str, Any]) -> int:
    options = Settings(gather_values(given)).options()
    with staging_directory(Path(tempfile.gettempdir())) as scratch:
        patchelf = examine_patchelf(options, scratch)
    if options.json:
        emit(json.dumps({"schema": 1, "patchelf": asdict(patchelf)}, indent=1) + "\n", sys.stdout)
    elif not options.quiet:
        describe.write_doctor(out := lines_for(sys.stdout), patchelf)
        emit(out, sys.stdout)
    return 0


def _rules(name: str | None) -> int:
    if name:
        require_rule(name)
    describe.write_rules(out := lines_for(sys.stdout), name)
    emit(out, sys.stdout)
    return 0
