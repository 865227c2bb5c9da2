"""Resolve a package and run the checks on it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from wheelfix.judging import topics
from wheelfix.judging.catalogue import checks_for
from wheelfix.judging.rule import Check, Item, Topic
from wheelfix.judging.weighing import weigh, weighed_findings
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.model.report import Finding, Severity
from wheelfix.resolving.context import Context
from wheelfix.resolving.substitutes import walk_with_substitutes
from wheelfix.resolving.walk import walk


class Verdict(NamedTuple):
    context: Context
    graph: Graph  # empty where there is no target
    proposals: Sequence[Proposal]

    @property
    def unfixable(self) -> list[Finding]:
        return errors_among(proposal.finding for proposal in self.proposals if not proposal.fixes)


def errors_among(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity is Severity.ERROR]


def verdict_on(context: Context) -> Verdict:
    graph, proposals = Graph(), list[Proposal]()
    if context.target:
        graph = walk_with_substitutes(context) if context.sees_this_machine else walk(context)
        for topic in topics.OF_A_TARGET:
            proposals += _run(context, graph, topic)
    proposals += _run(context, graph, topics.PACKAGE)
    return Verdict(context, graph, weigh(context, proposals))


def findings_on(context: Context, topic: Topic[Item], item: Item) -> list[Finding]:
    """For the topics that only a repair has."""
    proposals = [found for check in _checks(context, topic) for found in check.run(context, item)]
    return weighed_findings(context, proposals)


def _checks(context: Context, topic: Topic[Any]) -> list[Check]:
    system = context.target.name if context.target else None
    return [check for check in checks_for(system) if check.topic is topic]


def _run(context: Context, graph: Graph, topic: Topic[Any]) -> Iterator[Proposal]:
    checks = _checks(context, topic)
    if topic.items:
        of_items = [check for check in checks if check.takes_item]
        for item in topic.items(context, graph):
            for check in of_items:
                yield from check.run(context, item)
    for check in checks:
        if not check.takes_item:
            yield from check.run(context, graph)
