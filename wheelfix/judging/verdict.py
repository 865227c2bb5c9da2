"""Build a package's dependency graph, and run the rules' checks on it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from wheelfix.judging.catalogue import checks_for
from wheelfix.judging.weighing import weigh, weighed_findings
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.model.report import Finding, Severity
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.site.alternatives import with_alternatives
from wheelfix.resolving.site.optional_parts import with_optional_parts
from wheelfix.resolving.site.substitutes import walk_with_substitutes
from wheelfix.resolving.walk.walk import walk
from wheelfix.rules import unused_option
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Check, Item, Topic


class Verdict(NamedTuple):
    """The result of judging a package: its dependency graph, and each finding with its fixes."""

    context: Context
    graph: Graph  # empty for a package with no target system, such as a pure wheel
    proposals: Sequence[Proposal]
    parts: Sequence["Verdict"] = ()  # for an environment, the verdicts on its packages

    @property
    def unfixable(self) -> list[Finding]:
        """The errors for which no rule has a fix."""
        return errors_among(proposal.finding for proposal in self.proposals if not proposal.fixes)


def errors_among(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings whose severity is error."""
    return [finding for finding in findings if finding.severity is Severity.ERROR]


def graph_of(context: Context) -> Graph:
    """Return the package's dependency graph, by simulating the loader from each entry point.

    An entry point is a binary that loading starts from, such as an extension module or a program.
    The graph is empty for a package with no target system, such as a pure wheel.
    """
    if not context.target:
        return Graph()
    if context.sees_this_machine:
        return walk_with_substitutes(context)
    graph = walk(context)
    return with_alternatives(context, graph) or with_optional_parts(context, graph)


def verdict_on(context: Context, graph: Graph | None = None) -> Verdict:
    """Run the rules on a package, apply --ignore, --strict and the policy, and return the result.

    The dependency graph is built if it is not given.
    """
    graph = graph or graph_of(context)
    # An option is unused only if no package of an environment has a use for it, so `joined` checks
    # that once for them all.
    is_a_part = context.contents.is_part_of_an_input
    checks = [c for c in _checks(context) if not (is_a_part and c.rule is unused_option.RULE)]
    return Verdict(context, graph, _proposals(context, graph, checks))


def joined(whole: Context, parts: Sequence[Verdict]) -> Verdict:
    """Combine the verdicts on an environment's packages into the verdict on the environment."""
    graph = Graph.union([part.graph for part in parts])
    on_options = [check for check in _checks(whole) if check.rule is unused_option.RULE]
    proposals = [*_each_once(parts), *_proposals(whole, graph, on_options)]
    return Verdict(whole, graph, proposals, parts)


def _each_once(parts: Sequence[Verdict]) -> Iterator[Proposal]:
    """Yield the proposals of the packages in `parts`, less repeats between packages.

    If package A has a finding on a file of package B, and B has that finding too, only B's is kept.
    Otherwise a faulty library would be reported again by each package that loads it.
    """
    owners = {binary.label: part for part in parts for binary in part.graph.shipped}

    def is_own(part: Verdict, finding: Finding) -> bool:
        return owners.get(finding.file or "", part) is part

    reported = {
        (finding.rule, finding.file, finding.subject)
        for part in parts
        for finding in (proposal.finding for proposal in part.proposals)
        if is_own(part, finding)
    }
    for part in parts:
        for proposal in part.proposals:
            finding = proposal.finding
            key = finding.rule, finding.file, finding.subject
            if is_own(part, finding) or key not in reported:
                yield proposal


def _proposals(context: Context, graph: Graph, checks: Sequence[Check]) -> list[Proposal]:
    proposals: list[Proposal] = []
    for topic in topics.for_package(context):
        proposals += _run(context, graph, topic, [c for c in checks if c.topic is topic])
    return weigh(context, proposals)


def findings_on(context: Context, topic: Topic[Item], item: Item) -> list[Finding]:
    """Run the checks of one report section on `item`, such as those of `topics.PLAN` on a plan.

    Return their findings, after --ignore, --strict and the policy are applied.
    """
    checks = (check for check in _checks(context) if check.topic is topic)
    proposals = [found for check in checks for found in check.run(context, item)]
    return weighed_findings(context, proposals)


def _checks(context: Context) -> Sequence[Check]:
    return checks_for(context.target.name if context.target else None)


def _run(
    context: Context, graph: Graph, topic: Topic[Any], checks: Sequence[Check]
) -> Iterator[Proposal]:
    """Run the checks of one report section, and yield their findings with the proposed fixes.

    The `check_each` checks run on each of the topic's items, such as each search path. The others
    then run once, on the whole graph.
    """
    if topic.items and checks:
        of_items = [check for check in checks if check.takes_item]
        for item in topic.items(context, graph):
            for check in of_items:
                yield from check.run(context, item)
    for check in checks:
        if not check.takes_item:
            yield from check.run(context, graph)
