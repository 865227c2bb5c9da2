"""Edit and verify until the edited bytes, judged afresh, leave no error and nothing to plan."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from wheelfix.archives.base import Package
from wheelfix.editors.stage import Stage, sha256_of
from wheelfix.model.fixes import Diagnosis
from wheelfix.model.graph import Origin
from wheelfix.model.package import Revision
from wheelfix.model.plan import Expectation, Plan
from wheelfix.model.report import Change, Finding, PatchelfInfo, Severity
from wheelfix.pipeline.deliver import encoding_for
from wheelfix.pipeline.judge import Judgement, judge_again
from wheelfix.pipeline.run import Run
from wheelfix.planning import make_plan
from wheelfix.planning.changes import consequences, list_changes
from wheelfix.platforms.owners import find_owners
from wheelfix.workers import Workers

# One round nearly always does. A new search path can expose a library that then wants a second.
_MOST_ROUNDS = 3
_IN_VERIFYING = " (found when the repair was verified)"


@dataclass
class Outcome:
    revision: Revision = field(default_factory=Revision)
    changes: list[Change] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # that the repair itself gave rise to
    faults: list[Finding] = field(default_factory=list)  # why it must not be written
    patchelf: PatchelfInfo | None = None


def plan_for(judgement: Judgement, workers: Workers) -> tuple[Plan, Sequence[Diagnosis]]:
    modules = judgement.analysis.graph.modules if judgement.analysis else ()
    sizes = {m.path: m.member.size for m in modules if m.origin is Origin.COPY}
    workers.begin("hashing", sum(sizes.values()))
    hashed = workers.map(lambda path: sha256_of(path, workers), sizes, lambda _: 0)
    digests = dict(zip(sizes, hashed, strict=True))
    contents, analysis = judgement.contents, judgement.analysis
    return make_plan(contents, analysis, judgement.diagnoses, judgement.options, digests)


def carry_out(run: Run, package: Package, first: Judgement, plan: Plan, staging: Path) -> Outcome:
    outcome, judgement = Outcome(), first
    for number in range(_MOST_ROUNDS):
        (directory := staging / f"round-{number}").mkdir()
        _edit(run, package, judgement, plan, directory, outcome)
        judgement = judge_again(first, package.revised(outcome.revision))
        if faults := judgement.unfixable or list(_misdirected(judgement, plan)):
            break
        plan, diagnoses = plan_for(judgement, package.workers)
        if plan.is_empty:
            return outcome
        faults = [
            replace(diagnosis.finding, remedy="") for diagnosis in diagnoses if diagnosis.fixes
        ]
        outcome.findings += [replace(finding, fixed=True) for finding in faults]
    endless = Finding("stale-metadata", Severity.ERROR, None, "would be changed by every repair")
    outcome.faults = [
        replace(
            fault, severity=Severity.ERROR, problem=fault.problem + _IN_VERIFYING, fixable=False
        )
        for fault in faults or [endless]
    ]
    return outcome


def _edit(
    run: Run, package: Package, judgement: Judgement, plan: Plan, directory: Path, outcome: Outcome
) -> None:
    staged = {file.member.name: file.location for file in outcome.revision.files}

    def originals(names: Collection[str]) -> Mapping[str, Path]:
        return {**package.originals([n for n in names if n not in staged], directory), **staged}

    contents, policy = judgement.contents, judgement.policy
    owners = find_owners([e.source.path for e in plan.edits if e.source.origin is Origin.COPY])
    stage = Stage(package.workers, directory, judgement.options, policy, run.environ)
    done = partial(package.anticipate, encoding=encoding_for(run, package, judgement.options))
    outcome.revision = outcome.revision.then(stage.run(plan, contents, originals, owners, done))
    outcome.patchelf = outcome.patchelf or stage.patchelf
    outcome.changes += list_changes(contents, plan, policy, {p: str(o) for p, o in owners.items()})
    added = judgement.analysis.scene.added_paths if judgement.analysis else ()
    outcome.findings += [
        f for f in consequences(contents, plan, added) if f not in outcome.findings
    ]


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
