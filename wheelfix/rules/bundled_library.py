"""Bundled libraries that the site's own can replace."""

from collections.abc import Iterator

from wheelfix.judging import topics
from wheelfix.judging.rule import Rule
from wheelfix.judging.swaps import Kept, Swap, kept, swaps
from wheelfix.model.fixes import Bind, Proposal, Remove
from wheelfix.model.graph import Graph
from wheelfix.names import listing
from wheelfix.resolving.context import Context
from wheelfix.resolving.substitutes import site_library_for

RULE = Rule(
    name="bundled-library",
    summary="A bundled library that the site's own could replace",
    scope="A note.",
    symptom="The site's tuned or patched build of a library goes unused.",
    cause="Portable wheels carry their own copies, under hashed names.",
    fix="unmanylinuxize --use-system swaps it, once the site's is proved to fit.",
    rank=210,
)


@RULE.check(topics.SITE)
def swapped_libraries(context: Context, graph: Graph) -> Iterator[Proposal]:
    swapped = set()
    for swap in swaps(graph):
        swapped.add(swap.bundled)
        if _is_proved(graph, swap):
            problem = f"can be swapped for {swap.site.label}, which defines every symbol in use"
            fixes = (Remove(swap.bundled), *map(Bind, swap.links))
            yield RULE.note(swap.bundled, problem, "", *fixes, requested=True)
    for library in graph.dropped:
        if library not in swapped:
            problem = "is needed only by bundled libraries that the site's replace"
            yield RULE.note(library, problem, "", Remove(library), requested=True)


def _is_proved(graph: Graph, swap: Swap) -> bool:
    """Where it is not, the rules on symbols say what is lacking."""
    return not any(
        swap.lost_symbols(graph, link) or link.lacking_versions(swap.site) for link in swap.links
    )


@RULE.check(topics.SITE)
def prospects(context: Context, graph: Graph) -> Iterator[Proposal]:
    if not context.options.dry_run:
        return
    for bundled in kept(context, graph):
        if not bundled.was_chosen and not bundled.beside:
            yield _prospect(context, graph, bundled)


def _prospect(context: Context, graph: Graph, bundled: Kept) -> Proposal:
    library, names = bundled.library, bundled.names
    found = site_library_for(context, graph, library)
    if found is None:
        return RULE.note(library, f"cannot be swapped: the site has no {' or '.join(names)}")
    site, lacking = found.binary, []
    for link in graph.links:
        if link.library is library:
            lacking += [*link.user.would_lose(library, [site]), *link.lacking_versions(site)]
    if lacking:
        return RULE.note(library, f"cannot be swapped: {site.label} lacks {listing(lacking, 3)}")
    problem = f"could be swapped for {site.label}"
    return RULE.note(library, problem, f"Pass {bundled.option}.", subject=names[-1])
