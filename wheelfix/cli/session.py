"""Run one command: gather its options, call the API, and print what comes back."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from wheelfix import api
from wheelfix.cli.progress import ProgressBar
from wheelfix.cli.streams import emit, emit_error, lines_for
from wheelfix.cli.table import COMMANDS
from wheelfix.errors import as_storage_error
from wheelfix.model.report import PackageReport, Report, Status
from wheelfix.report import terminal
from wheelfix.report.lines import Lines
from wheelfix.settings.options import Options
from wheelfix.settings.policy import Settings
from wheelfix.settings.toml_files import values_from_pyproject
from wheelfix.settings.values import Values, explicit_values, laid_over, values_from_environment


def gather_values(command: str, given: Mapping[str, object]) -> Values:
    """Return a command's option values, merged from all their sources.

    The command line (`given`) overrides environment variables, which override pyproject.toml.
    """
    with as_storage_error("the working directory cannot be used", "Change to one that exists."):
        here = Path.cwd()
    # [tool.wheelfix] is shared by all commands, so each takes only the options that it accepts.
    taken = given.keys() - COMMANDS[command].not_from_pyproject
    stored = {k: v for k, v in values_from_pyproject(here).items() if k in taken}
    stored |= values_from_environment(os.environ)
    return laid_over(stored, explicit_values(given))


def run_command(
    command: str, inputs: list[Path], given: Mapping[str, object], library: str = ""
) -> int:
    """Run a command on its inputs, print each report as it comes, and return the exit status."""
    values = gather_values(command, given)
    options = Settings(values).options()
    bar = ProgressBar() if sys.stderr.isatty() and not options.quiet else None

    def on_report(package: PackageReport) -> None:
        if bar:
            bar.clear()
        if package.error:
            emit_error(package.error)
        elif not options.json and not (options.quiet and package.status is not Status.FAILED):
            emit(_render(command, package, options, library), sys.stdout)

    try:
        report = api.execute(
            command, inputs, values, library=library, progress=bar, on_report=on_report
        )
    finally:
        if bar:
            bar.clear()
    _finish(report, options)
    return 0 if command == "show" and report.exit_status == 1 else report.exit_status


def _render(command: str, package: PackageReport, options: Options, library: str) -> Lines:
    out = lines_for(sys.stdout)
    if command == "show":
        from wheelfix.report.describe import write_show

        write_show(out, package, options.verbose)
    elif command == "why":
        from wheelfix.report.describe import write_why

        write_why(out, package, library)
    else:
        detail = terminal.Detail(command, options.verbose, options.dry_run)
        terminal.write_package(out, package, detail)
    return out


def _finish(report: Report, options: Options) -> None:
    """Print the JSON report or the totals, then any CI annotations, and write the report files."""
    if options.json:
        from wheelfix.report.json import render_json

        emit(render_json(report), sys.stdout)
    elif not options.quiet and report.command != "show":
        terminal.write_totals(out := lines_for(sys.stdout), report)
        emit(out, sys.stdout)
    if os.environ.get("GITHUB_ACTIONS") == "true" and report.command not in ("show", "why"):
        from wheelfix.report.github import render_annotations

        # GitHub's runner reads both streams, so with --json use stderr and keep stdout pure JSON.
        emit(render_annotations(report), sys.stderr if options.json else sys.stdout)
    api.write_reports(report, options.report)
