"""Run the command that the command line names, or show its help."""

import os
import sys
from pathlib import Path
from typing import Any

from wheelfix.cli.parser import HelpWanted, parse
from wheelfix.cli.streams import emit, lines_for


def dispatch(arguments: list[str]) -> int:
    """Parse the arguments, run the command or show its help, and return the exit status."""
    if os.environ.get("_WHEELFIX_COMPLETE"):  # a shell is asking for tab completions
        return _help([])
    if not arguments:
        return _help(["--help"]) or 2
    try:
        command, given = parse(arguments)
    except HelpWanted as wanted:
        return _help(wanted.words)
    except SystemExit as parsed:
        return int(parsed.code or 0)
    if command == "doctor":
        return _doctor(given)
    if command == "rules":
        return _rules(given["name"])
    from wheelfix.cli.session import run_command

    inputs, library = [*map(Path, given.pop("inputs"))], given.pop("library", "")
    return run_command(command, inputs, given, library)


def _help(words: list[str]) -> int:
    from wheelfix.cli.help import run_typer

    return run_typer(words)


def _doctor(given: dict[str, Any]) -> int:
    from wheelfix.cli.session import gather_values
    from wheelfix.commands.doctor import doctor
    from wheelfix.report.describe import write_doctor
    from wheelfix.report.json import as_json
    from wheelfix.settings.policy import Settings

    options = Settings(gather_values("doctor", given)).options()
    patchelf = doctor(options)
    if options.json:
        emit(as_json({"schema": 1, "patchelf": patchelf}), sys.stdout)
    elif not options.quiet:
        write_doctor(out := lines_for(sys.stdout), patchelf)
        emit(out, sys.stdout)
    return 0


def _rules(name: str | None) -> int:
    from wheelfix.report.describe import write_rules
    from wheelfix.settings.rule_names import require_rule

    if name:
        require_rule(name)
    write_rules(out := lines_for(sys.stdout), name)
    emit(out, sys.stdout)
    return 0
