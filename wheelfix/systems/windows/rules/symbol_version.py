"""A C++ runtime that has every symbol, and is too old all the same."""

from collections.abc import Iterator

from wheelfix.formats.pe.image import pe
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.names import dotted, matches_any
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import error_if
from wheelfix.rules.symbol_version import RULE
from wheelfix.systems.windows.loader import is_guessed
from wheelfix.systems.windows.runtime import breaking_change


@RULE.check(topics.SYMBOLS)
def old_runtimes(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary that gets a C++ runtime DLL too old for the MSVC toolset that built it.

    The DLL is from before a breaking change that libraries.toml lists, and the binary from after.
    """
    for link in graph.shipped_links:
        user, runtime = link.user, link.library
        if link.opened or not runtime or not (family := breaking_change(context, user, runtime)):
            continue
        asked = (symbol.name for symbol in user.image.imports if symbol.library == link.name)
        crashing = [name for name in asked if matches_any(name, family.changed_symbols)]
        is_old = f"{runtime.label}, which is from {dotted(pe(runtime).linker)}"
        problem = f"is from toolset {dotted(pe(user).linker)}, and gets {is_old}"
        if crashing:
            problem += f". Its call of {crashing[0]} crashes in one before {family.changed_in}"
        remedy = "Name the directory of the toolset's own redistributable with --lib-path."
        if context.traits.shares_prefix:
            remedy = f"Require {runtime.owner or 'the runtime'} >={family.changed_in}."
        yield RULE.found(
            error_if(bool(crashing) and not is_guessed(link)),
            user,
            problem,
            remedy,
            subject=link.name,
            cause=f"is from toolset {family.changed_in} or later, and gets {is_old}",
        )
