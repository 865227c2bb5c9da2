"""Requirements that admit a release which the wheel's binaries cannot work with."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from wheelfix.model.fixes import Pin, Proposal
from wheelfix.model.graph import Graph
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.reachability import is_from_a_project
from wheelfix.rules.shared.rule import Rule, error_if

if TYPE_CHECKING:
    from wheelfix.rules.shared.fitting_releases import Misfit

RULE = Rule(
    name="loose-requirement",
    summary="A requirement that admits a release which the binaries cannot work with",
    scope="A warning, or an error if no release that it admits has a needed library.",
    symptom="The wheel installs, and its import fails on an undefined symbol or a missing library.",
    cause=(
        "The wheel links another project's library, whose name or C++ interface changes between "
        "releases."
    ),
    fix="Narrow the requirement. repair --pin-linked narrows it to the release that was linked.",
    rank=195,
)


@RULE.check(topics.DECLARATIONS)
def too_loose(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each requirement that admits a release with other libraries than those linked."""
    links = [k for k in graph.shipped_links if not k.opened and is_from_a_project(context, k)]
    if not links:
        return
    from wheelfix.rules.shared.fitting_releases import misfits

    for misfit in misfits(context, graph, links):
        if context.options.pin_linked:
            yield _pinning(misfit)
        elif misfit.problem:
            remedy = "Narrow the requirement to the release that it was built against."
            if misfit.pin:
                remedy = f"Require {misfit.pin}, as `wheelfix repair --pin-linked` does."
            severity = error_if(misfit.is_certain)
            yield RULE.found(severity, None, misfit.problem, remedy, subject=misfit.project)


def _pinning(misfit: "Misfit") -> Proposal:
    """Return the finding whose fix narrows a requirement, or an error if the release is unknown."""
    project = misfit.project
    problem = misfit.problem or f"links to the libraries of {project}"
    if not misfit.pin:
        remedy = (
            f"--pin-linked needs the {project} that was linked, and a requirement that admits it. "
            "Activate the environment that has it, or name that or its wheel with --with."
        )
        return RULE.error(None, problem, remedy, subject=project)
    remedy, fix = f"--pin-linked requires {misfit.pin}.", Pin(misfit.requirement, misfit.pin)
    return RULE.note(None, problem, remedy, fix, subject=project, requested=True)
