"""Symbol versions that are asked for, and that will not be there."""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.library_swaps import KEEP_OR_UPGRADE, swaps
from wheelfix.rules.shared.rule import Rule

RULE = Rule(
    name="symbol-version",
    summary="A symbol version newer than the target provides",
    scope=(
        "An import with no version is as new as its symbol. Also a version that __glibc or the "
        "library at hand lacks, a symbol that the tag forbids, and packed relocations (DT_RELR)."
    ),
    symptom="version `GLIBC_2.34' not found.",
    cause="The binary was built on a newer system than the one that it claims to run on.",
    fix="Build on an older system. Without --plat, repair gives the wheel the tag that is true.",
    rank=70,
)


@RULE.check(topics.SITE)
def lost_in_a_swap(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report the symbol versions in use that the library swapped in by --use-system lacks."""
    for swap in swaps(graph):
        for link in swap.links:
            if versions := link.lacking_versions(swap.site):
                needs = f"needs the symbol versions {listing(versions, 10)}"
                problem = f"{needs}, which {swap.site.label} lacks"
                yield RULE.error(link.user, problem, KEEP_OR_UPGRADE, subject=versions[0])
