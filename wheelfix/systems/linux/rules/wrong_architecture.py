"""A --plat for another CPU."""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.wrong_architecture import RULE
from wheelfix.systems.linux.platform import linux
from wheelfix.systems.linux.tags import Tags


@RULE.check(topics.TAGS)
def plat_for_another_cpu(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a --plat that is for another CPU than the package's, or for another system."""
    tags = Tags(context, graph)
    if tags.plat_is_for_another_cpu:
        problem = f"is for Linux on {linux(context).arch}, and --plat asks for {tags.plat}"
        yield RULE.error(None, problem, "Correct --plat or AUDITWHEEL_PLAT.")
