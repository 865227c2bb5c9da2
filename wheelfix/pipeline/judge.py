"""Choose a package's target and policy, resolve it, and apply the rules."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from wheelfix.errors import UsageError
from wheelfix.model.binary import Format
from wheelfix.model.fixes import Diagnosis
from wheelfix.model.package import Contents, Kind
from wheelfix.model.report import Finding, Severity
from wheelfix.pipeline.run import Run
from wheelfix.platforms.target import Target, choose_target, default_policy
from wheelfix.resolving.analysis import Analysis, analyse
from wheelfix.resolving.files import Disk
from wheelfix.resolving.scene import Scene
from wheelfix.rules import diagnose
from wheelfix.settings.options import Options
from wheelfix.settings.policy import Policy

_FORMATS = {"manylinux": Format.ELF, "musllinux": Format.ELF, "macos": Format.MACHO}


@dataclass(frozen=True)
class Judgement:
    contents: Contents
    options: Options
    policy: Policy
    analysis: Analysis | None  # None where there is nothing to load
    diagnoses: Sequence[Diagnosis]

    @property
    def unfixable(self) -> list[Finding]:
        return [
            d.finding
            for d in self.diagnoses
            if d.finding.severity is Severity.ERROR and not d.fixes
        ]


def judge(run: Run, contents: Contents) -> Judgement:
    target = choose_target(contents, run.settings.options(contents.project).plat)
    name = run.default_policy or default_policy(contents, target)
    policy = run.settings.policy(contents.project, name)
    options = run.settings.options(contents.project, name)
    recorded = contents.promises.sysroot
    if recorded and not options.sysroot and os.path.isdir(recorded):
        options = replace(options, sysroot=recorded)
    # The manylinux images set this for every command, and it is about portable wheels.
    if policy.tags == "local" and options.plat == run.environ.get("AUDITWHEEL_PLAT"):
        options = replace(options, plat=None)
    scene = None
    if target:
        _require_fit(policy, options, contents, target)
        companions = run.companions(contents, options.with_wheels)
        scene = Scene(contents, companions, target, options, policy, run.environ, Disk())
    return _judge(contents, scene, options, policy)


def judge_again(first: Judgement, contents: Contents) -> Judgement:
    """The same rules on the repaired contents, with nothing carried over from the first look."""
    options = replace(first.options, use_system=(), strict=False, dry_run=False)
    scene = None
    if first.analysis:
        # A new tag may name fewer slices.
        target = choose_target(contents, options.plat) or first.analysis.scene.target
        scene = replace(first.analysis.scene, contents=contents, options=options, target=target)
    return _judge(contents, scene, options, first.policy)


def _judge(contents: Contents, scene: Scene | None, options: Options, policy: Policy) -> Judgement:
    analysis = analyse(scene) if scene else None
    return Judgement(
        contents, options, policy, analysis, diagnose(contents, analysis, options, policy)
    )


def _require_fit(policy: Policy, options: Options, contents: Contents, target: Target) -> None:
    if _FORMATS.get(policy.tags, target.format) is not target.format:
        system = "Linux" if target.format is Format.ELF else "macOS"
        raise UsageError(
            f"it is for {system}, and the policy {policy.name} is for {policy.tags}",
            "Leave out --policy, or leave `extends` out of the policy file.",
        )
    if options.use_system and (policy.tags != "local" or contents.kind is not Kind.WHEEL):
        raise UsageError("--use-system is for wheels under the local policy", "Use unmanylinuxize.")
