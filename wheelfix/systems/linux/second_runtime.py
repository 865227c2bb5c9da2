"""What is wrong with a package's copies of the C++ runtime, and which cure is safe.

Each runtime numbers the facets of its locales, and keeps the numbers in variables. Streams work
while a runtime has all of that state to itself, or none of it. So a copy is either kept apart or
joined to the system's. No file shows whether a stream passes between two binaries, so a cure must
allow for it.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from wheelfix.formats.elf.image import ElfImage, Rebinding, RuntimeCopy, elf
from wheelfix.model.binary import Import, Role
from wheelfix.model.fixes import AddSearchPaths
from wheelfix.model.graph import Graph, Link, LoadGroup, Location, Mapped, SharedObject
from wheelfix.names import matches_any
from wheelfix.resolving.context.context import Context
from wheelfix.settings.libraries import Family
from wheelfix.settings.symbol_lists import symbol_list
from wheelfix.systems.elf.fixes import Rebind
from wheelfix.systems.linux.guests import guests_among, in_programs_with
from wheelfix.systems.linux.platform import linux
from wheelfix.systems.linux.symbols import first_version


class Copies:
    """Those of one runtime that the package brings into Python's process."""

    def __init__(
        self, context: Context, graph: Graph, family: Family, holders: Sequence[SharedObject]
    ) -> None:
        self._context, self._graph, self._family = context, graph, family
        self.name = family.match[0]
        self._symbols = symbol_list(self.name) or {}
        self._all = [b for b in holders if self._is_a_copy(b) and not self._is_the_only_one(b)]
        self._ahead = {copy: link for copy in self._all if (link := self._link_behind(copy))}
        self._mixed = [c for c in self._all if self._unique(c) or self._preemptible(c)]
        self._faulty = [c for c in self._all if c in self._mixed or c in self._ahead]
        # They are cured together, so one that the repair brings in counts for all.
        new = [copy for copy in self._mixed if copy.location is Location.COPY]
        self.are_new = bool(new)
        self._is_included = any(copy.image.linkage.name == self.name for copy in new)

    def faults(self) -> Iterator[tuple[SharedObject, str, list[Rebind]]]:
        """Each with its problem, and with its fixes if there is a safe cure."""
        if not self._faulty:
            return
        apart, joined = self._kept_apart(), [] if self.tag_to_join else self._joined
        if self._ahead:
            # One that stays ahead needs its unique symbols, to agree with what is bound to it.
            cure = joined or (apart if self._is_included else [])
        elif self._joined and self._may_be_renumbered():
            cure = joined
        else:
            # To be kept apart asks nothing of the system, so it is best unless others must change.
            cure = joined if len(apart) != len(self._mixed) and joined else apart
        for copy in self._faulty:
            fixes = [fix for fix in cure if fix.binary is copy or fix.binary not in self._faulty]
            if link := self._ahead.get(copy):
                problem = (
                    f"exports a copy of {self.name}, and is loaded with {link.user.label}, which "
                    "needs the system's. That is then bound to the copy, and its other users may "
                    "crash"
                )
                yield copy, problem, fixes if joined else []
            if self._unique(copy):
                problem = (
                    f"holds a second {self.name}, which shares unique symbols with any other in "
                    "the process, so streams crash or give wrong numbers in either's users"
                )
                yield copy, problem, fixes
            elif copy in self._mixed:
                problem = (
                    f"holds a second {self.name}, whose functions are its own, but whose variables "
                    "are those of any other that is loaded with RTLD_GLOBAL, so streams crash or "
                    "give wrong numbers"
                )
                yield copy, problem, fixes

    def _kept_apart(self) -> list[Rebind]:
        """Empty unless all that may pass a stream can then have the same numbers from the start."""
        must_agree = len(self._mixed) > 1 or bool(self._outsiders)
        unnumbered = [each for each in self._outsiders if self._may_lack_its_numbers(each)]
        if must_agree and not (self._can_agree() and all(each.shipped for each in unnumbered)):
            return []
        set_up = Rebinding(initializer=self._family.initializer if must_agree else "")
        fixes = [
            Rebind(c, set_up._replace(weak=self._unique(c), protected=self._preemptible(c)))
            for c in self._mixed
        ]
        return fixes + [Rebind(each, set_up) for each in unnumbered]

    def _can_agree(self) -> bool:
        numbering, *others = {*map(self._numbering, self._mixed)} or [frozenset[str]()]
        if others or not all(map(self._can_set_up, self._mixed)):
            return False
        is_like_the_systems = numbering.issuperset(self._family.newest_symbols)
        return all(is_like_the_systems and not self._unique(each) for each in self._outsiders)

    def way_to_the_runtime(self, copy: SharedObject) -> list[AddSearchPaths]:
        """A joined copy may be the first to ask for it, and must get the one that the rest do."""
        own = self._installed_runtime
        return [AddSearchPaths(Mapped(copy), (own.directory,), relative=True)] if own else []

    @cached_property
    def _installed_runtime(self) -> Mapped | None:
        """One that the package, or another that is installed with it, holds under its own name."""
        found = (link.provider for link in self._graph.shipped_links if link.name == self.name)
        installed = (Location.PACKAGE, Location.COMPANION)
        return next((each for each in found if each and each.binary.location in installed), None)

    @cached_property
    def tag_to_join(self) -> str | None:
        """The oldest whose runtime has all that they would import, if --plat asks for an older."""
        platform = linux(self._context)
        imported = (n for fix in self._joined for n in fix.rebinding.imported - fix.rebinding.weak)
        versions = {first_version(name, self._symbols, platform.arch) or "" for name in imported}
        asked = platform.asked
        if not asked or self._installed_runtime or all(map(asked.provides, versions)):
            return None
        return next((b.name for b in platform.known if all(map(b.provides, versions))), None)

    @cached_property
    def _joined(self) -> list[Rebind]:
        """Empty unless the loader can lead all of them to the system's state."""
        if not all(map(self._can_be_joined, self._faulty)):
            return []
        fixes = []
        for copy in self._faulty:
            state = self._matching(self._listed(copy.image.exports), self._family.state_symbols)
            # Next to nothing uses the newest, so a system that lacks them is to do too.
            rebinding = Rebinding(imported=state, weak=state & {*self._family.newest_symbols})
            fixes.append(Rebind(copy, rebinding, self.name))
        return fixes

    def _can_be_joined(self, copy: SharedObject) -> bool:
        """What imports a symbol by a version of the copy's must go on finding it there."""
        exports = copy.image.exports
        is_static = all(exports.get(name) == ("",) for name in self._family.core_symbols)
        return is_static and not _facts(copy).calls_itself

    @cached_property
    def _outsiders(self) -> list[SharedObject]:
        """The binaries that use streams, and take their state from none of the copies."""
        graph, name, copies = self._graph, self.name, self._mixed
        # What is outside the package never shared anything with a runtime that is brought in.
        others = [
            binary
            for binary in (graph.shipped if self._is_included else graph.binaries)
            if isinstance(binary.image, ElfImage)
            and binary not in self._all
            and binary.image.linkage.name != name
        ]
        near = {*guests_among(self._context, graph, others), *in_programs_with(graph, copies)}
        served = {link.user for link in graph.links if link.library in copies and not link.opened}
        served -= {
            link.user for link in graph.links if link.name == name and link.library not in copies
        }
        return [
            binary
            for binary in others
            if binary in near
            and (
                self._unique(binary)
                or (binary not in served and self._imports(binary, self._family.state_users))
            )
        ]

    def _may_lack_its_numbers(self, outsider: SharedObject) -> bool:
        """Before GCC 13, the system's runtime has none until something builds a locale with it."""
        asks_for_one = self._imports(outsider, self._family.number_users)
        return asks_for_one and not self._imports(outsider, self._family.called_at_load)

    def _may_be_renumbered(self) -> bool:
        """Does a user of the system's look up a facet that an older release numbers otherwise?"""
        return any(self._imports(each, self._family.renumbered_users) for each in self._outsiders)

    def _can_set_up(self, copy: SharedObject) -> bool:
        return _facts(copy).has_load_hook and self._family.initializer in copy.image.exports

    def _numbering(self, copy: SharedObject) -> frozenset[str]:
        """A release with other facets numbers them differently."""
        return self._matching(self._listed(copy.image.exports), self._family.unique_symbols)

    def _unique(self, binary: SharedObject) -> frozenset[str]:
        """glibc keeps one of each in a process, whatever the files are called."""
        return self._listed(elf(binary).unique_state)

    def _preemptible(self, copy: SharedObject) -> frozenset[str]:
        """The variables and vtables that the copy's own functions would take from another."""
        names, family = _facts(copy).preemptible_data, self._family
        found = self._matching(self._listed(names), family.state_users)
        found |= self._matching(names, family.state_symbols)
        # A program that has a copy relocation for one must stay its only holder.
        for binary in in_programs_with(self._graph, [copy]) if found else ():
            if binary.image.role is Role.EXECUTABLE:
                found = found.difference(binary.image.exports)
        return found

    def _link_behind(self, copy: SharedObject) -> Link | None:
        """A need for the system's runtime, where that would be bound to the copy for good."""
        image = copy.image
        if image.linkage.name == self.name or not any(
            image.defines(Import(name, first_version(name, self._symbols, image.arch) or ""))
            for name in self._family.core_symbols
        ):
            return None
        # A program's process has no other package in it.
        groups = (g for g in self._graph.groups if g.root.image.role is not Role.EXECUTABLE)
        links = (_first_need(group, self.name, behind=copy) for group in groups)
        return next((link for link in links if link and link.library not in self._all), None)

    def _is_a_copy(self, binary: SharedObject) -> bool:
        """Not so a mere user of the library, which must go on sharing what it instantiates."""
        if any(name in binary.image.exports for name in self._family.core_symbols):
            return True
        return bool(self._unique(binary)) and not self._listed(binary.image.import_names)

    def _is_the_only_one(self, binary: SharedObject) -> bool:
        """The loader takes one library for each name, unless another is opened by its path."""
        context = self._context
        if binary.image.linkage.name != self.name:
            return False
        if binary.location is Location.COPY:
            return context.traits.shares_prefix
        if context.traits.libraries_are_public:
            return True
        opened = (call.name for _, call in context.contents.calls())
        return binary in self._graph.needed and binary.file_name not in opened

    def _imports(self, binary: SharedObject, globs: Sequence[str]) -> bool:
        return bool(self._matching(self._listed(binary.image.import_names), globs))

    def _listed(self, names: Iterable[str]) -> frozenset[str]:
        """Those that are the library's own."""
        return frozenset(name for name in names if name in self._symbols)

    @staticmethod
    def _matching(names: Iterable[str], globs: Sequence[str]) -> frozenset[str]:
        return frozenset(name for name in names if matches_any(name, globs))


def _facts(copy: SharedObject) -> RuntimeCopy:
    """One that exports only its variables has bound its functions itself."""
    return elf(copy).runtime_copy or RuntimeCopy(calls_itself=True)


def _first_need(group: LoadGroup, name: str, *, behind: SharedObject) -> Link | None:
    """The first need for the name, if that binary comes before it in the search for symbols."""
    is_ahead = group.entry is behind
    for link in group.links:
        if link.name == name:
            return link if is_ahead else None
        is_ahead = is_ahead or link.library is behind
    return None
