"""A C++ runtime that has every symbol, and is too old all the same."""

from collections.abc import Iterator

from wheelfix.formats.pe.image import pe
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link
from wheelfix.model.report import Route
from wheelfix.names import dotted, matches_any, version_key
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import error_if
from wheelfix.rules.symbol_version import RULE
from wheelfix.settings.libraries import Family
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
        crashing = _crashing_calls(link, family)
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


@RULE.check(topics.SYMBOLS)
def users_runtimes(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of each binary that leaves the C++ runtime to its user, and crashes with an old one."""
    for link in graph.shipped_links:
        if link.opened or link.route not in (Route.MISSING, Route.EXCLUDED):
            continue
        for family in context.policy.libraries.families_of([link.name]):
            is_newer = family.changed_in and version_key(family.changed_in) <= pe(link.user).linker
            if is_newer and (crashing := _crashing_calls(link, family)):
                cause = f"crashes if the user's {link.name} is from before {family.changed_in}"
                problem = f"calls {crashing[0]}, which {cause}"
                remedy = "Let `wheelfix repair` copy the toolset's own, with --lib-path."
                yield RULE.warning(link.user, problem, remedy, subject=link.name, cause=cause)


def _crashing_calls(link: Link, family: Family) -> list[str]:
    """Return the functions that a binary calls, and that crash in a runtime before the change."""
    asked = [symbol.name for symbol in link.user.image.imports if symbol.library == link.name]
    if not set(family.unchanged_with).isdisjoint(asked):
        return []
    return [name for name in asked if matches_any(name, family.changed_symbols)]
