"""Have pip fetch a group of requirements for each Python, and convert each wheel once."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from wheelfix.commands.order import required_first
from wheelfix.commands.unmanylinuxize.completeness import require_complete
from wheelfix.commands.unmanylinuxize.fetch import fetch
from wheelfix.commands.unmanylinuxize.requests import (
    Request,
    is_wheel,
    require_requirements_file,
    require_valid_input,
)
from wheelfix.commands.unmanylinuxize.site import unmanylinuxize_one
from wheelfix.commands.unmanylinuxize.target_python import TargetPython
from wheelfix.errors import UsageError
from wheelfix.host.pip import python_of_pip
from wheelfix.model.report import Finding, PackageReport, Severity
from wheelfix.names import listing
from wheelfix.pipeline.deliver import staging_in
from wheelfix.pipeline.failures import explain, report_on_failure
from wheelfix.pipeline.run import Run
from wheelfix.rules import unused_option
from wheelfix.settings.requirements import unused_edits


class FetchJob:
    """Runs unmanylinuxize on a group of inputs that pip resolves together and downloads.

    Each wheel's report is passed to `on_report`.
    """

    def __init__(
        self, run: Run, request: Request, on_report: Callable[[PackageReport], None]
    ) -> None:
        self._run, self._request, self._on_report = run, request, on_report
        # Each converted wheel's output, if any, by file name: a wheel may serve several Pythons.
        self._converted: dict[str, Path | None] = {}
        self._has_failed = False
        # Values of --drop-requirement and the like that get no "unused" note, because they match in
        # some wheel of the request, or because the note has been given once.
        self._edits_without_note: set[str] = set()

    def carry_out(self) -> None:
        """Download each Python's wheels, and convert them to use this machine's libraries.

        A wheel that serves several Pythons is converted once.
        """
        for python in self._checked_pythons():
            with ExitStack() as until_converted:
                wheels = self._fetch(python, until_converted)
                self._run.inputs = [self._converted.get(wheel.name) or wheel for wheel in wheels]
                for wheel in required_first(self._run, wheels):
                    self._convert(wheel)
        if not self._converted and not self._has_failed:
            problem = "it asks for nothing, or only under markers that do not hold"
            self._fail(self._request.label, UsageError(problem, "Check it, and --python."))

    def _checked_pythons(self) -> list[TargetPython]:
        """Validate the request's inputs, and return the Python versions to fetch wheels for.

        If any input is bad, report it and return [], since pip would resolve the rest without it.
        """
        request = self._request
        try:
            self._unused_edits([])  # this raises if the requirement edits contradict each other
            given = request.options.python or [python_of_pip(self._run.environ)]
            if request.options.in_place:
                raise UsageError(
                    "a requirement cannot be changed in place", "Leave out --in-place."
                )
        except Exception as error:
            self._fail(request.label, error)
            return []
        pythons = list(dict.fromkeys(map(TargetPython.parse, given)))
        for file in request.files:
            try:
                require_requirements_file(file)
            except Exception as error:
                self._fail(Path(file), error)
        for source in request.inputs:
            try:
                require_valid_input(source)
                _require_for_one_of(pythons, source)
            except Exception as error:
                self._fail(source, error)
        return [] if self._has_failed else pythons

    def _fetch(self, python: TargetPython, until_converted: ExitStack) -> list[Path]:
        """Download the request's wheels for one Python, and return their paths.

        The files are deleted when `until_converted` closes. On failure, report it and return [].
        """
        run, options = self._run, self._request.options
        try:
            # Stage as a dry run does, so that a failed fetch does not create the output directory.
            beside_output = staging_in(Path(options.wheel_dir), dry_run=True)
            wheels = fetch(run, self._request, python, until_converted.enter_context(beside_output))
            if options.deps:
                require_complete(wheels, python, run.settings)
            requirements = [text for wheel in wheels for text in wheel.requirements]
            self._edits_without_note |= self._unused_edits([]) - self._unused_edits(requirements)
        except Exception as error:
            self._fail(self._request.label, error)
            return []
        return [wheel.path for wheel in wheels]

    def _convert(self, wheel: Path) -> None:
        if wheel.name in self._converted:
            return
        # A fetched wheel's path is temporary, so the report names its requirement or its file.
        if wheel in self._request.wheels:
            label = wheel
        else:
            label = self._request.label if self._request.is_one_wheel else Path(wheel.name)

        def convert(run: Run, _: Path) -> PackageReport:
            return replace(unmanylinuxize_one(run, wheel), input=label)

        report = self._run.process(label, convert)
        self._converted[wheel.name] = report.output
        self._on_report(self._without_repeated_notes(report))

    def _unused_edits(self, requirements: list[str]) -> set[str]:
        """Return the values of the requirement options that match no project in `requirements`.

        The options are --drop-requirement, --update-requirement and --rename-requirement. Given [],
        this returns all their values.
        """
        return {text for _, text in unused_edits(requirements, self._request.options)}

    def _without_repeated_notes(self, report: PackageReport) -> PackageReport:
        """Return the report without needless notes that a requirement option matched nothing.

        The note on an option such as --drop-requirement is removed if the option matches in another
        wheel of the request, or if an earlier wheel's report had the same note.
        """
        notes = [f for f in report.findings if _is_a_note_on_an_option(f)]
        dropped = [note for note in notes if note.subject in self._edits_without_note]
        self._edits_without_note |= self._unused_edits([]) & {note.subject for note in notes}
        return replace(report, findings=tuple(f for f in report.findings if f not in dropped))

    def _fail(self, source: Path, error: Exception) -> None:
        self._has_failed = True
        self._on_report(report_on_failure(source, explain(error, self._run.environ)))


def _is_a_note_on_an_option(finding: Finding) -> bool:
    return finding.rule == unused_option.RULE.name and finding.severity is Severity.NOTE


def _require_for_one_of(pythons: list[TargetPython], source: Path) -> None:
    """Raise UsageError if `source` is a wheel that none of these Pythons can install."""
    if is_wheel(source) and not any(python.accepts(source) for python in pythons):
        raise UsageError(
            f"it is not for Python {listing(map(str, pythons))}",
            "Name its Python with --python, so that its dependencies are fetched for that.",
        )
