"""A site's whole job: convert the wheels that are at hand, and those that pip fetches."""

from collections.abc import Callable
from pathlib import Path

from wheelfix import systems
from wheelfix.model.report import PackageReport
from wheelfix.pipeline.order import required_first
from wheelfix.pipeline.requests import is_wheel, requests_for
from wheelfix.pipeline.run import Run


def fill_wheelhouse(run: Run, inputs: list[Path], tell: Callable[[PackageReport], None]) -> None:
    for request in requests_for(required_first(run, inputs), run.settings):
        if request.is_one_wheel and request.wheels:
            run.inputs = list(filter(is_wheel, inputs))
            tell(run.guarded(request.wheels[0], systems.unmanylinuxize_one))
        else:
            from wheelfix.pipeline.fetch_job import FetchJob

            FetchJob(run, request, tell).carry_out()
