"""Prove a repair: the edited bytes, judged afresh, must leave no error and nothing to plan."""

from collections.abc import Iterator
from dataclasses import replace

from wheelfix.errors import UnfixableError
from wheelfix.model.package import Contents
from wheelfix.model.plan import Expectation, Plan
from wheelfix.model.report import Finding, Severity
from wheelfix.pipeline.judge import Judgement, judge_again
from wheelfix.planning import make_plan

_AFTER = " (found when the repair was verified)"


def remaining_faults(first: Judgement, plan: Plan, revised: Contents) -> list[Finding]:
    again = judge_again(first, revised)
    faults = [d.finding for d in again.diagnoses if d.finding.severity is Severity.ERROR]
    if not faults:
        faults = [*_still_to_do(again), *_misdirected(again, plan)]
    return [replace(f, severity=Severity.ERROR, problem=f"{f.problem}{_AFTER}") for f in faults]


def _still_to_do(again: Judgement) -> Iterator[Finding]:
    try:
        plan, diagnoses = make_plan(
            again.contents, again.analysis, again.diagnoses, again.options, {}
        )
    except UnfixableError as refusal:
        yield Finding("unreachable-library", Severity.ERROR, refusal.file, refusal.problem)
        return
    if not plan.is_empty:
        unfixed = [replace(d.finding, remedy="") for d in diagnoses if d.fixes]
        problem = "would be changed again by a second repair"
        yield from unfixed or [Finding("stale-metadata", Severity.ERROR, None, problem)]


def _misdirected(again: Judgement, plan: Plan) -> Iterator[Finding]:
    """A new search path can put a namesake in front of the library that was meant."""
    if not again.analysis:
        return
    files, links = again.analysis.scene.files, again.analysis.graph.links
    met = {
        Expectation(link.module.path, link.module.image.arch, target.path)
        for link in links
        for target in (link.target, link.shadowed)
        if target
    }
    for missed in sorted(plan.expectations - met):
        problem = f"would load a namesake instead of {files.display(missed.provider)}"
        remedy = "Give the two libraries different names, or keep them in separate directories."
        yield Finding(
            "soname-clash", Severity.ERROR, files.display(missed.requester), problem, remedy
        )
