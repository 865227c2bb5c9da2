"""Does a Windows wheel's tag match its binaries and --plat?"""

from collections.abc import Iterator

from wheelfix.formats.pe.names import TAGS
from wheelfix.model.fixes import Proposal, Retag
from wheelfix.model.graph import Graph
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.platform_tag import RULE
from wheelfix.rules.shared import topics


@RULE.check(topics.TAGS)
def claimed_tags(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a tag, or a --plat, for a CPU that none of the wheel's binaries is for."""
    if not context.traits.has_tags or not graph.shipped:
        return
    claimed, asked = context.contents.platforms, context.options.plat or ""
    earned = tuple(sorted({TAGS.get(b.image.arch, TAGS["arm64"]) for b in graph.shipped}))
    if asked in TAGS.values() and asked not in earned:
        problem = f"earns {listing(earned)}, and --plat asks for {asked}"
        yield RULE.error(None, problem, "Build it for that CPU.", subject=asked)
    elif set(claimed) - set(earned):
        fixes = [Retag(earned)] if context.options.update_tags else []
        problem = f"is tagged {listing(claimed)}, but earns {listing(earned)}"
        remedy = "`wheelfix repair` writes that tag."
        yield RULE.error(None, problem, remedy, *fixes, subject=earned[0])
