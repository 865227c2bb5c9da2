"""A --plat that is no tag of macOS."""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.unused_option import RULE, without_effect
from wheelfix.systems.macos.tags import parse_mac_tag


@RULE.check(topics.DECLARATIONS)
def plat(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a --plat that is not a macOS tag, and so has no effect."""
    asked = context.options.plat or "auto"
    if asked != "auto" and not parse_mac_tag(asked):
        yield from without_effect(context, "plat", "is for macOS")
