"""A second C++ runtime, which the loader mixes up with the first."""

from collections.abc import Iterator

from wheelfix.formats.elf.image import elf
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.resolving.context.context import Context
from wheelfix.rules.runtime_clash import RULE
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.settings.libraries import known_libraries
from wheelfix.systems.linux.guests import guests_among
from wheelfix.systems.linux.platform import linux


@RULE.check(topics.NAMESAKES)
def second_runtime(context: Context, graph: Graph) -> Iterator[Proposal]:
    holders = [b for b in graph.shipped if elf(b).unique_state or elf(b).runtime_copy]
    if not holders or linux(context).libc != "glibc":
        return
    from wheelfix.systems.linux.second_runtime import Copies

    for family in known_libraries().with_unique_symbols:
        copies = Copies(context, graph, family, guests_among(context, graph, holders))
        name = copies.name
        for copy, problem, fixes in copies.faults():
            if not fixes:
                obstacle, remedy = _without_a_cure(name, copies.tag_to_join)
                yield RULE.error(copy, f"{problem}. {obstacle}", remedy, subject=name)
                continue
            remedy = "`wheelfix repair` gives the copy a state of its own."
            paths = []
            if fixes[0].library:
                paths = copies.way_to_the_runtime(copy)
                remedy = f"`wheelfix repair` has the copy use the state of the system's {name}."
            # No setting for the rule may let a repair bring the fault in.
            is_ours = copies.are_new
            yield RULE.warning(
                copy, problem, remedy, *fixes, *paths, subject=name, requested=is_ours
            )


def _without_a_cure(name: str, tag: str | None) -> tuple[str, str]:
    """Why a repair cannot cure it, and what the user can do."""
    obstacle = "No edit cures that and is sure to keep the package's streams working"
    way_out = "link it without -Bsymbolic and -Bsymbolic-functions"
    if tag:
        obstacle = f"The cure needs a newer {name} than the tag that was asked for provides"
        way_out = f"pass {option('--plat', tag)}"
    return obstacle, (
        f"Have all of the package's binaries load the same {name}, or {way_out}. If they pass no "
        "stream or locale, you can hide a static copy with -Wl,--exclude-libs,ALL. To accept the "
        f"risk, pass {option('--ignore', RULE.name)}."
    )
