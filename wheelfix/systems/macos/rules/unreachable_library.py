"""A library that is found only on a disk that ignores case, as a Mac's does by default."""

from collections.abc import Iterator

from wheelfix.model.fixes import Bind, Proposal
from wheelfix.model.graph import Graph
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.unreachable_library import RULE


@RULE.check(topics.NEEDS)
def spelt_in_another_case(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of each needed library whose path matches its file only when case is ignored."""
    for link in graph.shipped_links:
        if link.route is not Route.OWN or link.opened or not link.found:
            continue
        path = context.relocated(link.last_attempt.path)
        if context.files.as_spelt_on_disk(path) != path:
            label = link.found.library.binary.label
            problem = f"needs {link.name}, which leads to {label} only on a disk that ignores case"
            remedy = "`wheelfix repair` corrects the name."
            yield RULE.warning(link.user, problem, remedy, Bind(link), subject=link.name)
