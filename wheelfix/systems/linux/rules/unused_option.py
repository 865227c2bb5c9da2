"""A --plat for a package that no Linux tag applies to."""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.unused_option import RULE, without_effect


@RULE.check(topics.DECLARATIONS)
def plat(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a --plat that has no effect, because the policy uses no tags."""
    if context.policy.tags == "none" and context.options.plat != "auto":
        reason = f"has no tags under the {context.policy.name} policy"
        yield from without_effect(context, "plat", reason)
