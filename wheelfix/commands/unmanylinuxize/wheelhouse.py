"""The top of unmanylinuxize: convert the wheels that were named, and those that pip fetches."""

from collections.abc import Callable
from itertools import groupby
from pathlib import Path

from wheelfix.commands.order import required_first
from wheelfix.commands.unmanylinuxize.requests import is_wheel, requests_for
from wheelfix.commands.unmanylinuxize.site import unmanylinuxize_one
from wheelfix.model.report import PackageReport
from wheelfix.pipeline.run import Run


def fill_wheelhouse(
    run: Run, inputs: list[Path], on_report: Callable[[PackageReport], None]
) -> None:
    """Convert every input into a wheel that uses this machine's libraries.

    pip fetches the inputs that are requirements. Each wheel's report is passed to `on_report`.
    """
    requests = requests_for(required_first(run, inputs), run.settings)
    for are_local, alike in groupby(requests, lambda r: r.is_one_wheel and bool(r.wheels)):
        if are_local:
            run.inputs = list(filter(is_wheel, inputs))
            wheels = [request.wheels[0] for request in alike]
            with run.batch(wheels):
                for wheel in wheels:
                    on_report(run.process(wheel, unmanylinuxize_one))
        else:
            from wheelfix.commands.unmanylinuxize.fetch_job import FetchJob

            for request in alike:
                FetchJob(run, request, on_report).carry_out()
