"""A second C++ runtime, which shares state with the first through its unique symbols."""

from collections.abc import Collection, Iterable, Iterator

from wheelfix.judging import topics
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, LoadGroup, Location, SharedObject
from wheelfix.names import matches_any
from wheelfix.resolving.context import Context
from wheelfix.rules.runtime_clash import RULE
from wheelfix.settings.libraries import Family, known_libraries
from wheelfix.settings.symbol_lists import symbol_list
from wheelfix.systems.linux.elf.image import ElfImage, elf
from wheelfix.systems.linux.fixes import Weaken
from wheelfix.systems.linux.guests import guests_among, in_programs_with
from wheelfix.systems.linux.platform import linux


@RULE.check(topics.NAMESAKES)
def state_shared_by_two_copies(context: Context, graph: Graph) -> Iterator[Proposal]:
    """glibc keeps one of each STB_GNU_UNIQUE symbol in a process, whatever the files are called."""
    if linux(context).libc != "glibc":
        return
    holders = guests_among(context, graph, [b for b in graph.shipped if elf(b).unique_state])
    for family in known_libraries().with_unique_symbols:
        name = family.match[0]
        copies = {
            binary: symbols
            for binary in holders
            if (symbols := _state_of_a_copy(binary, family))
            and not _is_the_only_one(context, graph, binary, name)
        }
        if not copies:
            continue
        problem = (
            f"holds a second {name}, which shares unique symbols with any other in the "
            "process, so streams crash or give wrong numbers in either's users"
        )
        dependants = _dependants(context, graph, copies, family)
        initializer = family.initializer if len(copies) > 1 else ""
        for binary, symbols in copies.items():
            if dependants:
                other = next(each for each in (*dependants, *copies) if each is not binary)
                remedy = (
                    "`wheelfix repair` leaves it, since a stream that passes between it and "
                    f"{other.label} would need those symbols. Have both load the same {name}, and "
                    "link without -static-libstdc++. If they pass no stream or locale, you can "
                    "hide a static copy with -Wl,--exclude-libs,ALL."
                )
                yield RULE.warning(binary, problem, remedy, subject=name)
                continue
            remedy = "`wheelfix repair` makes those symbols weak, so that each copy has its own."
            # No setting for the rule may let a repair bring the fault in. The copies go together.
            is_ours = any(copy.location is Location.COPY for copy in copies)
            fix = Weaken(binary, symbols, initializer)
            yield RULE.warning(binary, problem, remedy, fix, subject=name, requested=is_ours)


@RULE.check(topics.NAMESAKES)
def copy_ahead_of_the_systems(context: Context, graph: Graph) -> Iterator[Proposal]:
    """A library that is first loaded below a copy of itself is bound to that copy for good."""
    for family in known_libraries().with_unique_symbols:
        name = family.match[0]
        copies = [
            b for b in graph.shipped if _is_a_copy(b, family) and b.image.linkage.name != name
        ]
        for copy in guests_among(context, graph, copies):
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


def _dependants(
    context: Context, graph: Graph, copies: Collection[SharedObject], family: Family
) -> list[SharedObject]:
    """The binaries that may get on with one of the copies only because the state is shared.

    No file shows whether a stream passes between two binaries. The one that takes it must know the
    numbers of its facets: by using the same copy, or one that has set up the same numbers.
    """
    name = family.match[0]
    # What is outside the package never shared anything with a runtime that the repair brings in.
    is_new = any(c.location is Location.COPY and c.image.linkage.name == name for c in copies)
    others = [
        binary
        for binary in (graph.shipped if is_new else graph.binaries)
        if isinstance(binary.image, ElfImage)
        and binary not in copies
        and binary.image.linkage.name != name
    ]
    near = {*guests_among(context, graph, others), *in_programs_with(graph, copies)}
    served = {link.user for link in graph.links if link.library in copies and not link.opened}
    served -= {
        link.user for link in graph.links if link.name == name and link.library not in copies
    }
    found = [
        binary
        for binary in others
        if binary in near
        and (
            _listed(elf(binary).unique_state, family)
            or (binary not in served and _uses_state(binary, family))
        )
    ]
    if len(copies) > 1:
        found += (copy for copy in copies if not _can_set_up(copy, family))
        if len({_numbered(copy, family) for copy in copies}) > 1:
            found += copies
    return found


def _uses_state(binary: SharedObject, family: Family) -> bool:
    imports = _listed(binary.image.import_names, family)
    return any(matches_any(name, family.state_users) for name in imports)


def _can_set_up(copy: SharedObject, family: Family) -> bool:
    return elf(copy).has_load_hook and family.initializer in copy.image.exports


def _numbered(copy: SharedObject, family: Family) -> frozenset[str]:
    """A release with other facets numbers them differently."""
    exports = _listed(copy.image.exports, family)
    return frozenset(name for name in exports if matches_any(name, family.unique_symbols))


def _listed(names: Iterable[str], family: Family) -> frozenset[str]:
    """Those that are the library's own."""
    listed = symbol_list(family.match[0]) or {}
    return frozenset(name for name in names if name in listed)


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
    if _listed(binary.image.import_names, family) and not _is_a_copy(binary, family):
        return frozenset()
    return _listed(elf(binary).unique_state, family)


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
