"""Code for a newer CPU than the package's users have."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model.cpu_levels import FAMILIES, LEVELS, CpuNeed, rank
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.model.report import Severity
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.rule import Rule

RULE = Rule(
    name="instruction-set",
    summary="Code for a newer CPU than the package's users have",
    scope=(
        "An error for AVX-512 or SVE, a warning for AVX, AVX2 or Arm's LSE atomics, and a note for "
        "x86-64-v2. With --cpu-baseline, an error for anything above that level. Code that is "
        "chosen at run time is no fault."
    ),
    symptom="Illegal instruction; SIGILL; exit code 0xC000001D; CPU ISA level is lower.",
    cause="The build used -march=native, or another flag for the build machine's own CPU.",
    fix="Build it without that flag. If the level is meant, state it with --cpu-baseline.",
    rank=142,
)

_USUAL_SEVERITY = {
    "x86-64-v2": Severity.NOTE,
    "x86-64-v3": Severity.WARNING,
    "x86-64-v4": Severity.ERROR,
    "armv8.1-a": Severity.WARNING,
    "armv8-a+sve": Severity.ERROR,
}
_CONDA_LEVEL = r"(?:_?x86_64-microarch-level\W+|__archspec .*x86_64_v)([1-4])"


class _Weight(NamedTuple):
    severity: Severity
    reason: str = ""  # a sentence that says why, where the level's usual severity does not apply
    remedy: str = ""  # if the usual one is no help


@RULE.check(topics.CPUS)
def newer_cpus(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary that every user loads, and whose code needs a CPU that some lack."""
    if not any(binary.image.cpu_need for binary in graph.shipped):
        return
    from wheelfix.rules.shared.cpu_variants import audience_of

    audience = audience_of(context, graph)
    needs = audience.needs(graph)
    for binaries in grouped(needs, lambda binary: needs[binary].instruction_set).values():
        if weight := _weigh(context, binaries[0], needs[binaries[0]]):
            yield from _findings(context, {binary: needs[binary] for binary in binaries}, weight)
    for binary, source in audience.doubtful.items():
        need = binary.image.cpu_need
        if need and binary not in needs and _weigh(context, binary, need):
            problem = f"needs {need.label}, and {source} seems to test the CPU before it uses that"
            yield RULE.unverified(binary, problem, "Try it with --test-cpu.", subject=need.level)


def _weigh(context: Context, binary: SharedObject, need: CpuNeed) -> _Weight | None:
    """Return how grave a need is, or None if it is allowed."""
    options, family, flags = context.options, FAMILIES[binary.image.arch], frozenset[str]()
    if options.cpu_baseline in LEVELS[family]:
        return _against(options.cpu_baseline, need, "--cpu-baseline is")
    if options.disable_isa_ext_check:
        return None
    if context.sees_this_machine or context.traits.is_in_use:
        from wheelfix.host.cpu import cpu_flags

        flags = cpu_flags(family)
    is_here = need.instruction_set.cpu_flag in flags
    if flags and not is_here and context.traits.is_in_use:
        remedy = "Install another release, or build it from source on this machine."
        return _Weight(Severity.ERROR, "This machine's CPU lacks it too", remedy)
    if stated := _stated_level(context, family):
        return _against(stated, need, "The package states the level")
    return _Weight(Severity.NOTE if is_here else _USUAL_SEVERITY[need.level])


def _against(baseline: str, need: CpuNeed, source: str) -> _Weight | None:
    is_above = rank(need.level) > rank(baseline)
    return _Weight(Severity.ERROR, f"{source} {baseline}") if is_above else None


def _stated_level(context: Context, family: str) -> str | None:
    """Return the CPU level in the wheel's record, or in a conda package's requirements."""
    levels = list(context.installation.record.cpu_baselines)
    for requirement in context.contents.requirements:
        if stated := re.match(_CONDA_LEVEL, requirement):
            levels.append(LEVELS["x86_64"][int(stated[1]) - 1])
    return next((level for level in levels if level in LEVELS[family]), None)


def _findings(
    context: Context, needs: dict[SharedObject, CpuNeed], weight: _Weight
) -> Iterator[Proposal]:
    """Report binaries that need one instruction set, with a `cause` that merges their findings."""
    cause = ""
    for binary, need in needs.items():
        name, level, _, lacked_by, _ = need.instruction_set
        lack = ". ".join(filter(None, [f"{name} is missing from {lacked_by}", weight.reason]))
        if not need.is_confirmed:
            problem = f"seems to need {need.label}, but no decoder is installed to confirm that"
            remedy = "Install capstone, or check the package on another machine."
            yield RULE.unverified(binary, problem, remedy, subject=level)
        elif weight.severity is Severity.NOTE:
            problem = f"needs {need.label}, which is missing from {lacked_by}"
            yield RULE.note(binary, problem, subject=level)
        else:
            evidence = f"{_evidence(binary, need)}. {lack}"
            cause = cause or f"needs {need.label}: {binary.file_name}, for example, {evidence}"
            problem = f"needs {need.label}: it {evidence}"
            remedy = weight.remedy or _remedy(context, need)
            yield RULE.found(weight.severity, binary, problem, remedy, subject=level, cause=cause)


def _evidence(binary: SharedObject, need: CpuNeed) -> str:
    if not need.example:
        return "says so in its ISA note, which the loader enforces"
    from wheelfix.formats.decoding import first_instruction

    family = FAMILIES[binary.image.arch]
    text = first_instruction(family, need.example, 0) or need.example[:6].hex(" ")
    return f"has instructions such as {text} with no test of the CPU"


def _remedy(context: Context, need: CpuNeed) -> str:
    level = need.level
    flags = need.instruction_set.compiler_flags if need.example else f"-z {level} or -mneeded"
    stating = f"pass {option('--cpu-baseline', level)}"
    if context.traits.shares_prefix and level in LEVELS["x86_64"]:
        stating = f"build with x86_64-microarch-level {level[-1]}"
    return f"Look in the build for {flags}. If that level is meant, {stating}."
