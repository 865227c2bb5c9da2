"""Bundled libraries that this machine's own can replace, or that have been rebuilt since."""

from collections.abc import Iterator

from wheelfix.model.fixes import Bind, Proposal, Remove
from wheelfix.model.graph import Graph
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.site.substitutes import site_library_for
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.library_swaps import KeptLibrary, Swap, kept_libraries, swaps
from wheelfix.rules.shared.rule import Rule

RULE = Rule(
    name="bundled-library",
    summary="A bundled library that the site's own could replace",
    scope="A note. A warning in a second repair, for a copy whose original has changed.",
    symptom="The site's tuned or patched build of a library goes unused.",
    cause="Portable wheels carry their own copies, under hashed names.",
    fix=(
        "unmanylinuxize --use-system swaps it, once the site's is proved to fit. To renew a copy, "
        "repair the wheel as it was built."
    ),
    rank=210,
)


@RULE.check_each(topics.BEFORE_REPAIR)
def outdated_copies(context: Context, _: None) -> Iterator[Proposal]:
    """Report libraries bundled by an earlier repair whose originals were rebuilt or are not found.

    A wheel with no folder such as pkg.libs and no SBOM is skipped at once.
    """
    contents = context.contents
    if not context.target or not context.copies_libraries or not contents.read_member:
        return
    if not any("libs/" in m.name or "/sboms/" in m.name for m in contents.members.values()):
        return
    from wheelfix.rules.shared.stale_copies import stale_copies

    unmatched = []
    for copy, original in stale_copies(context):
        if not original:
            unmatched.append(copy)
            continue
        problem = (
            f"is an earlier repair's copy, and stays although {original.path} is another build"
        )
        remedy = "To ship that build, repair the wheel as it was built, before any repair."
        yield RULE.warning(copy, problem, remedy, subject=original.path)
    for copy in dict.fromkeys(unmatched):
        problem = "is an earlier repair's copy, and no original was found to compare it with"
        remedy = "If that may have been rebuilt since, name its directory with --lib-path."
        yield RULE.unverified(copy, problem, remedy)


@RULE.check(topics.SITE)
def swapped_libraries(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Propose to remove each bundled library that --use-system swaps for this machine's.

    A library that only the swapped ones need is removed too. A swap that would lose a symbol or a
    version is not proposed: undefined-symbol or symbol-version reports it.
    """
    swapped = set()
    for swap in swaps(graph):
        swapped.add(swap.bundled)
        if _loses_nothing(graph, swap):
            problem = f"can be swapped for {swap.site.label}, which defines every symbol in use"
            fixes = (Remove(swap.bundled), *map(Bind, swap.links))
            yield RULE.note(swap.bundled, problem, "", *fixes, requested=True)
    for library in graph.dropped:
        if library not in swapped:
            problem = "is needed only by bundled libraries that the site's replace"
            yield RULE.note(library, problem, "", Remove(library), requested=True)


def _loses_nothing(graph: Graph, swap: Swap) -> bool:
    """Does this machine's library have each symbol and version taken from the bundled one?"""
    return not any(
        swap.lost_symbols(graph, link) or link.lacking_versions(swap.site) for link in swap.links
    )


@RULE.check(topics.SITE)
def possible_swaps(context: Context, graph: Graph) -> Iterator[Proposal]:
    """In a dry run, note for each remaining bundled library whether --use-system could swap it."""
    if not context.options.dry_run:
        return
    for bundled in kept_libraries(context, graph):
        if not bundled.was_chosen and not bundled.beside:
            yield _possible_swap(context, graph, bundled)


def _possible_swap(context: Context, graph: Graph, bundled: KeptLibrary) -> Proposal:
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
