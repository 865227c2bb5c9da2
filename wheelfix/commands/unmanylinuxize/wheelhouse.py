"""A site's whole job: convert the wheels that are at hand, and those that pip fetches."""

from collections.abc import Callable
from itertools import groupby
from pathlib import Path

from wheelfix.commands.order import required_first
from wheelfix.commands.unmanylinuxize.requests import is_wheel, requests_for
from wheelfix.commands.unmanylinuxize.site import unmanylinuxize_one
from wheelfix.model.report import PackageReport
from wheelfix.pipeline.run import Run


def fill_wheelhouse(run: Run, inputs: list[Path], tell: Callable[[PackageReport], None]) -> None:
    requests = requests_for(required_first(run, inputs), run.settings)
    for are_at_hand, alike in groupby(requests, lambda r: r.is_one_wheel and bool(r.wheels)):
        if are_at_hand:
            run.inputs = list(filter(is_wheel, inputs))
            wheels = [request.wheels[0] for request in alike]
            with run.taking_in_turn(wheels):
                for wheel in wheels:
                    tell(run.guarded(wheel, unmanylinuxize_one))
        else:
            from wheelfix.commands.unmanylinuxize.fetch_job import FetchJob

            for request in alike:
                FetchJob(run, request, tell).carry_out()
