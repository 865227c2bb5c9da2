"""The Python API: each command as a function that prints nothing and returns a Report."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from wheelfix.archives.inputs import expand_inputs
from wheelfix.errors import UsageError
from wheelfix.host.workers import Progress
from wheelfix.model.report import PackageReport, Report
from wheelfix.pipeline.run import Run
from wheelfix.settings.policy import Settings
from wheelfix.settings.values import Values, explicit_values, values_from_environment

PathLike = str | os.PathLike[str]
Job = Callable[[Run, Path], PackageReport]


def check(inputs: PathLike | Iterable[PathLike], /, **options: object) -> Report:
    """Find what would stop each package from loading on a clean machine. No input is changed.

    Options have the command line's names, as in `lib_path=["build/lib"]`. A bad option raises
    UsageError. A bad input does not raise: its report has the status "error".
    """
    return _call("check", inputs, options)


def repair(inputs: PathLike | Iterable[PathLike], /, **options: object) -> Report:
    """Repair each package, verify the result, and write it to `wheel_dir`.

    Options and errors are as for `check`.
    """
    return _call("repair", inputs, options)


def unmanylinuxize(inputs: PathLike | Iterable[PathLike] = (), /, **options: object) -> Report:
    """Convert portable Linux wheels into linux_* wheels that use this machine's libraries.

    An input is a wheel, or a requirement such as "numpy==2.4.6" that pip fetches. Options and
    errors are as for `check`.
    """
    return _call("unmanylinuxize", inputs, options)


def _call(command: str, inputs: PathLike | Iterable[PathLike], options: Values) -> Report:
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [*map(Path, inputs)]
    values = values_from_environment(os.environ) | explicit_values(options)
    report = execute(command, paths, values)
    write_reports(report, Settings(values).options().report)
    return report


def write_reports(report: Report, names: Iterable[str]) -> None:
    """Write the report to each named file, in the format that the file's suffix gives."""
    for name in names:
        from wheelfix.report.files import write_report

        write_report(report, Path(name))


def execute(
    command: str,
    inputs: list[Path],
    values: Values,
    *,
    library: str = "",
    progress: Progress | None = None,
    on_report: Callable[[PackageReport], None] | None = None,
) -> Report:
    """Run a command on its inputs, and return the whole report.

    `values` are option values that have already been validated. `library` is the argument of `why`.
    `on_report` is called with each package's report as soon as it is ready.
    """
    run = _new_run(command, values, progress)
    options = run.settings.options()
    if command != "merge":
        writes = command in ("repair", "unmanylinuxize")
        in_place = writes and options.in_place
        results = Path(os.path.realpath(options.wheel_dir)) if writes and not in_place else None
        inputs = expand_inputs(inputs, results, in_place)
    run.protected = {os.path.realpath(path): "an input" for path in inputs}
    run.inputs = inputs
    packages: list[PackageReport] = []

    def add_report(package: PackageReport) -> None:
        packages.append(package)
        if on_report:
            on_report(package)

    if command == "unmanylinuxize":
        from wheelfix.commands.unmanylinuxize.wheelhouse import fill_wheelhouse

        fill_wheelhouse(run, inputs, add_report)
    else:
        paths = _in_order(command, run, inputs)
        with run.batch(paths):
            job = _job(command, inputs, library)  # imported while the first input is read
            for path in paths:
                add_report(run.process(path, job))
        if command == "repair" and options.together:
            # A report's own `input` may have credentials masked, so it cannot serve as the key.
            pairs = sorted(zip(paths, packages, strict=True), key=lambda p: inputs.index(p[0]))
            packages[:] = [package for _, package in pairs]
    return Report(command, tuple(packages), options.dry_run)


def _in_order(command: str, run: Run, inputs: list[Path]) -> list[Path]:
    """Return the inputs to process, in order.

    For `merge` that is only the first input, since one job takes both wheels. `repair --together`
    puts each wheel after those that it requires.
    """
    if command == "merge":
        return inputs[:1]
    if command == "repair" and run.settings.options().together:
        from wheelfix.commands.order import required_first

        return required_first(run, inputs)
    return inputs


def _new_run(command: str, values: Values, progress: Progress | None) -> Run:
    """Create the Run for a command. unmanylinuxize has its own defaults and the local policy."""
    if command != "unmanylinuxize":
        return Run(Settings(values), os.environ, progress)
    from wheelfix.commands.unmanylinuxize.site import SITE_PLAT

    defaults: Values = {"local_version": "local", "allow_pure_python_wheel": True}
    defaults["together"] = Settings(values).options().deps  # they will be installed together
    settings = Settings(values | {"plat": SITE_PLAT}, defaults)
    if settings.base not in (None, "local"):
        raise UsageError(f"unmanylinuxize cannot use a {settings.base} policy", "Extend local.")
    return Run(settings, os.environ, progress, default_policy="local")


def _job(command: str, inputs: list[Path], library: str) -> Job:
    """Import the command's module, and return its function for processing one input."""
    if command == "merge":
        from wheelfix.commands.merge import merge_two

        return partial(merge_two, second=inputs[1])
    if command == "why":
        from wheelfix.commands.why import why_one

        return partial(why_one, library=library)
    if command == "repair":
        from wheelfix.commands.repair import repair_one

        return repair_one
    from wheelfix.commands.check import check_one

    return partial(check_one, may_test=command == "check")
