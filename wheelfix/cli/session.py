"""Run one command: gather its options, call the API, and print what comes back."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

from wheelfix import api
from wheelfix.cli.progress import ProgressBar
from wheelfix.model.report import PackageReport, Report, Status
from wheelfix.report import describe, terminal
from wheelfix.report.lines import Lines
from wheelfix.settings.options import Options
from wheelfix.settings.policy import Settings
from wheelfix.settings.toml_files import values_from_pyproject
from wheelfix.settings.values import Values, check_values, laid_over, values_from_environment

_LOG_WIDTH, _WIDEST = 80, 110


def gather_values(given: Mapping[str, object]) -> Values:
    """The command line wins over the environment, and that over pyproject.toml."""
    # One table serves every command, and each takes from it only the options that it has.
    stored = {k: v for k, v in values_from_pyproject(Path.cwd()).items() if k in given}
    stored |= values_from_environment(os.environ)
    return laid_over(stored, check_values(given))


def lines_for(stream: TextIO) -> Lines:
    if not stream.isatty():
        return Lines(_LOG_WIDTH, colour=bool(os.environ.get("FORCE_COLOR")))
    colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Lines(max(40, min(shutil.get_terminal_size().columns, _WIDEST)), colour)


def emit(text: object, stream: TextIO) -> None:
    try:
        stream.write(str(text))
        stream.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. The other inputs are still to be repaired.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def emit_error(message: str) -> None:
    out = lines_for(sys.stderr)
    out.add_verbatim(f"error: {message}", "red")
    emit(out, sys.stderr)


def run_command(
    command: str, inputs: list[Path], given: Mapping[str, object], library: str = ""
) -> int:
    values = gather_values(given)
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
        describe.write_show(out, package, options.verbose)
    elif command == "why":
        describe.write_why(out, package, library)
    else:
        terminal.write_package(out, package, terminal.Detail(options.verbose, options.dry_run))
    return out


def _finish(report: Report, options: Options) -> None:
    if options.json:
        from wheelfix.report.json import render_json

        emit(render_json(report), sys.stdout)
    elif not options.quiet and report.command != "show":
        terminal.write_totals(out := lines_for(sys.stdout), report)
        emit(out, sys.stdout)
    if os.environ.get("GITHUB_ACTIONS") == "true" and report.command not in ("show", "why"):
        from wheelfix.report.github import render_annotations

        # The runner reads both streams, and JSON must stay alone on its own.
        emit(render_annotations(report), sys.stderr if options.json else sys.stdout)
    api.write_reports(report, options.report)
