"""An --interpreter that is not there, or is no dynamic loader."""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Miss
from wheelfix.resolving.context.context import Context
from wheelfix.rules.missing_library import RULE
from wheelfix.rules.shared import topics
from wheelfix.systems.linux.programs import programs


@RULE.check(topics.SITE)
def new_interpreters(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each program that --interpreter would give a missing or unusable loader."""
    for program in programs(context, graph):
        if not program.is_changed:
            continue
        binary, wanted = program.binary, program.interpreter
        if program.loader_is_unverified:
            problem = f"is to be started by {wanted}, which is {Miss.ABSENT}"
            yield RULE.unverified(binary, problem, subject=wanted)
        elif program.loader_fault:
            problem = f"is to be started by {wanted}, which is {program.loader_fault}"
            yield RULE.error(binary, problem, "Check --interpreter.", subject=wanted)
