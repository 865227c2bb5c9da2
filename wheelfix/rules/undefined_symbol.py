"""Symbols that nothing defines. Each system has the check for its own way of binding them."""

from collections.abc import Iterator

from wheelfix.model.fixes import Bind, Proposal
from wheelfix.model.graph import Graph
from wheelfix.model.report import Route
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.library_swaps import KEEP_OR_UPGRADE, swaps
from wheelfix.rules.shared.rule import Rule

RULE = Rule(
    name="undefined-symbol",
    summary="A strong symbol that nothing loaded defines",
    symptom="ImportError: undefined symbol: foo; symbol not found in flat namespace '_foo'.",
    cause="A library or an object file was left off the link line, or a library is too old.",
    fix="Link again with the library that defines it or, on Linux, pass --add-needed.",
    rank=60,
)


@RULE.check(topics.SITE)
def lost_in_a_swap(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report the symbols in use that the library swapped in by --use-system lacks."""
    for swap in swaps(graph):
        for link in swap.links:
            if symbols := swap.lost_symbols(graph, link):
                problem = f"uses {listing(symbols, 40)}, which {swap.site.label} does not define"
                yield RULE.error(link.user, problem, KEEP_OR_UPGRADE, subject=symbols[0])


@RULE.check(topics.SYMBOLS)
def libraries_to_add(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary that uses a library of --add-needed without linking to it."""
    for link in graph.links:
        if link.added and link.route is not Route.MISSING:
            problem = f"uses {link.name} without linking to it"
            remedy = f"`wheelfix repair {option('--add-needed', link.name)}` links it."
            fix = Bind(link)
            yield RULE.error(link.user, problem, remedy, fix, subject=link.name, requested=True)
