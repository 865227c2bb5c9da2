"""A library that is not where its name says, and that dyld takes from macOS instead."""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.rules.missing_library import RULE
from wheelfix.rules.shared import topics


@RULE.check(topics.NEEDS)
def met_by_the_fallback(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of each missing library that dyld replaces with the one of that name in /usr/lib."""
    platform = context.platform
    for link in graph.shipped_links:
        if link.route is not Route.SYSTEM or platform.provides(link.name):
            continue
        attempts = context.loader.attempts(link.name, link.requester, None)
        if not any(platform.has_without_a_file(attempt.path) for attempt in attempts):
            problem = (
                f"needs {link.name}, which is not there. dyld falls back to macOS's own library of "
                "that name, which may be older, and only for a binary from an SDK before 14"
            )
            remedy = "Pass --lib-path DIR to copy the one that it was built with."
            yield RULE.warning(link.user, problem, remedy, subject=link.name)
