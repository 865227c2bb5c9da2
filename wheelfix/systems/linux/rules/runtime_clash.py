"""A second C++ runtime, which shares state with the first through its unique symbols."""

from collections.abc import Iterator

from wheelfix.judging import topics
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Location, SharedObject
from wheelfix.resolving.context import Context
from wheelfix.rules.runtime_clash import RULE
from wheelfix.settings.libraries import Family, known_libraries
from wheelfix.settings.symbol_lists import symbol_list
from wheelfix.systems.linux.elf.image import elf
from wheelfix.systems.linux.fixes import Weaken
from wheelfix.systems.linux.guests import guests_among
from wheelfix.systems.linux.platform import linux


@RULE.check(topics.NAMESAKES)
def state_shared_by_two_copies(context: Context, graph: Graph) -> Iterator[Proposal]:
    """glibc keeps one of each STB_GNU_UNIQUE symbol in a process, whatever the files are called."""
    if linux(context).libc != "glibc":
        return
    for binary in guests_among(graph, [b for b in graph.shipped if elf(b).unique_state]):
        for family in known_libraries().with_unique_symbols:
            name, symbols = family.match[0], _state_of_a_copy(binary, family)
            if not symbols or _is_the_only_one(context, graph, binary, name):
                continue
            problem = (
                f"holds a second {name}, which shares unique symbols with any other in the "
                "process, so streams crash or give wrong numbers in either's users"
            )
            remedy = "`wheelfix repair` makes those symbols weak, so that each copy has its own."
            # No setting for the rule may let a repair bring the fault in.
            is_ours = binary.location is Location.COPY
            fix = Weaken(binary, symbols)
            yield RULE.warning(binary, problem, remedy, fix, subject=name, requested=is_ours)


def _state_of_a_copy(binary: SharedObject, family: Family) -> frozenset[str]:
    """Empty for a mere user of the library, which must go on sharing what it instantiates."""
    image, listed = elf(binary), symbol_list(family.match[0]) or {}
    is_a_user = any(name in listed for name in image.import_names)
    if is_a_user and not any(name in image.exports for name in family.core_symbols):
        return frozenset()
    return frozenset(name for name in image.unique_state if name in listed)


def _is_the_only_one(context: Context, graph: Graph, binary: SharedObject, name: str) -> bool:
    """The loader takes one library for each name, unless something opens another by its path."""
    if binary.image.linkage.name != name:
        return False
    if binary.location is Location.COPY:
        return context.traits.shares_prefix
    if context.traits.libraries_are_public:
        return True
    opened = (call.name for _, call in context.contents.calls())
    return binary in graph.needed and binary.file_name not in opened
