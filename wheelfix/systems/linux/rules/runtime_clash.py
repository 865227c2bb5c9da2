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
from wheelfix.systems.linux.platform import linux
from wheelfix.systems.linux.processes import in_host_process


@RULE.check(topics.SAME_NAMES)
def second_runtime(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each copy of the C++ runtime that would share part of its state with another."""
    holders = [b for b in graph.shipped if elf(b).unique_state or elf(b).runtime_copy]
    if not holders or linux(context).libc != "glibc":
        return
    from wheelfix.systems.linux.second_runtime import RuntimeCopies

    for family in known_libraries().with_unique_symbols:
        copies = RuntimeCopies(context, graph, family, in_host_process(context, graph, holders))
        name = copies.name
        for copy, problem, fixes in copies.faults():
            if not fixes:
                obstacle, remedy = _why_unfixable(name, copies.tag_to_join)
                yield RULE.error(copy, f"{problem}. {obstacle}", remedy, subject=name)
                continue
            remedy = "`wheelfix repair` gives the copy a state of its own."
            paths = []
            if fixes[0].library:
                paths = copies.path_to_runtime(copy)
                remedy = f"`wheelfix repair` has the copy use the state of the system's {name}."
            # If the repair itself brings the copy in, ignoring the rule must not drop the fix.
            new = copies.are_new
            yield RULE.warning(copy, problem, remedy, *fixes, *paths, subject=name, requested=new)


def _why_unfixable(name: str, tag: str | None) -> tuple[str, str]:
    """Return the texts (obstacle, remedy) for a clashing copy of the C++ runtime `name`.

    `tag` is a newer platform tag that would allow a repair, if there is one.
    """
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
