"""A second C++ runtime, which shares state with the first through its unique symbols."""

from collections.abc import Iterator

from wheelfix.judging import topics
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, LoadGroup, Location, SharedObject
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


@RULE.check(topics.NAMESAKES)
def copy_ahead_of_the_systems(context: Context, graph: Graph) -> Iterator[Proposal]:
    """A library that is first loaded below a copy of itself is bound to that copy for good."""
    for family in known_libraries().with_unique_symbols:
        name = family.match[0]
        copies = [
            b for b in graph.shipped if _is_a_copy(b, family) and b.image.linkage.name != name
        ]
        for copy in guests_among(graph, copies):
            links = (_link_behind(group, copy, name) for group in graph.groups)
            if link := next(filter(None, links), None):
                problem = (
                    f"exports a copy of {name}, and is loaded with {link.user.label}, which needs "
                    "the system's. That is then bound to the copy, and its other users may crash"
                )
                remedy = (
                    "Have both use one of them, or hide a static copy with -Wl,--exclude-libs,ALL."
                )
                yield RULE.warning(copy, problem, remedy, subject=name)


def _link_behind(group: LoadGroup, copy: SharedObject, name: str) -> Link | None:
    """The first need for the name, if the copy comes before it in the search for symbols."""
    is_ahead = group.entry is copy
    for link in group.links:
        if link.name == name:
            return link if is_ahead and link.library is not copy else None
        is_ahead = is_ahead or link.library is copy
    return None


def _is_a_copy(binary: SharedObject, family: Family) -> bool:
    return any(name in binary.image.exports for name in family.core_symbols)


def _state_of_a_copy(binary: SharedObject, family: Family) -> frozenset[str]:
    """Empty for a mere user of the library, which must go on sharing what it instantiates."""
    image, listed = elf(binary), symbol_list(family.match[0]) or {}
    is_a_user = any(name in listed for name in image.import_names)
    if is_a_user and not _is_a_copy(binary, family):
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
