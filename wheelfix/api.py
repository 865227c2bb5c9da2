"""The commands as functions. They print nothing; commands/ has the steps."""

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
    """Find what would stop each package from loading on a clean machine. Nothing is written.

    Options have the command line's names, as in `lib_path=["build/lib"]`. A bad option raises
    UsageError. A bad input does not raise: its report has the status "error".
    """
    return _call("check", inputs, options)


def repair(inputs: PathLike | Iterable[PathLike], /, **options: object) -> Report:
    """Repair each package, verify the result, and write it to `wheel_dir`. Options as `check`."""
    return _call("repair", inputs, options)


def unmanylinuxize(inputs: PathLike | Iterable[PathLike] = (), /, **options: object) -> Report:
    """Turn wheels and requirements into verified wheels for this site. Options as `check`."""
    return _call("unmanylinuxize", inputs, options)


def _call(command: str, inputs: PathLike | Iterable[PathLike], options: Values) -> Report:
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [*map(Path, inputs)]
    values = values_from_environment(os.environ) | explicit_values(options)
    report = execute(command, paths, values)
    write_reports(report, Settings(values).options().report)
    return report


def write_reports(report: Report, names: Iterable[str]) -> None:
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
    run = _start(command, values, progress)
    if command != "merge":
        in_place = run.settings.options().in_place and command in ("repair", "unmanylinuxize")
        inputs = expand_inputs(inputs, _results_directory(command, run), in_place)
    run.protected = {os.path.realpath(path): "an input" for path in inputs}
    run.inputs = inputs
    packages: list[PackageReport] = []

    def tell(package: PackageReport) -> None:
        packages.append(package)
        if on_report:
            on_report(package)

    if command == "unmanylinuxize":
        from wheelfix.commands.unmanylinuxize.wheelhouse import fill_wheelhouse

        fill_wheelhouse(run, inputs, tell)
    else:
        paths = _in_order(command, run, inputs)
        with run.taking_in_turn(paths):
            job = _job(command, inputs, library)  # imported while the first input is being read
            for path in paths:
                tell(run.guarded(path, job))
        if command == "repair" and run.settings.options().together:
            packages.sort(key=lambda package: inputs.index(package.input))
    return Report(command, tuple(packages), run.settings.options().dry_run)


def _in_order(command: str, run: Run, inputs: list[Path]) -> list[Path]:
    if command == "merge":
        return inputs[:1]
    if command == "repair" and run.settings.options().together:
        from wheelfix.commands.order import required_first

        return required_first(run, inputs)
    return inputs


def _results_directory(command: str, run: Run) -> Path | None:
    options = run.settings.options()
    writes_there = command in ("repair", "unmanylinuxize") and not options.in_place
    return Path(os.path.realpath(options.wheel_dir)) if writes_there else None


def _start(command: str, values: Values, progress: Progress | None) -> Run:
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
