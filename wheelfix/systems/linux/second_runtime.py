"""Find what is wrong with a package's copies of the C++ runtime, and which fix is safe.

Each runtime numbers the facets of its locales, and keeps the numbers in variables. Streams work as
long as a runtime has all of that state to itself, or none of it. So a repair either isolates a
copy, which then shares none, or joins it to the system's runtime, whose state it then uses. No file
shows whether a stream passes between two binaries, so a fix must be safe if one does.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from wheelfix.formats.elf.image import ElfImage, Rebinding, RuntimeCopy, elf
from wheelfix.model.binary import Import
from wheelfix.model.fixes import AddSearchPaths
from wheelfix.model.graph import Graph, Link, Loaded, LoadGroup, Location, SharedObject
from wheelfix.names import matches_any
from wheelfix.resolving.context.context import Context
from wheelfix.settings.libraries import Family
from wheelfix.settings.symbol_lists import symbol_list
from wheelfix.systems.elf.fixes import Rebind
from wheelfix.systems.linux.platform import linux
from wheelfix.systems.linux.processes import in_host_process, in_programs_with
from wheelfix.systems.linux.symbols import first_version


class RuntimeCopies:
    """Finds and fixes the clashes between a package's copies of libstdc++ and any other copy.

    A copy is a bundled library, or a binary that has the runtime linked in statically.
    """

    def __init__(
        self, context: Context, graph: Graph, family: Family, holders: Sequence[SharedObject]
    ) -> None:
        self._context, self._graph, self._family = context, graph, family
        self.name = family.match[0]
        self._symbols = symbol_list(self.name) or {}
        self._all = [b for b in filter(self._is_a_copy, holders) if not self._is_the_only_one(b)]
        # `_ahead` has the copies that load before the system's runtime, which then binds to them.
        # `_sharing` has those that would share some, but not all, of their state with another.
        self._ahead = {copy: link for copy in self._all if (link := self._link_behind(copy))}
        self._sharing = [c for c in self._all if self._unique(c) or self._preemptible(c)]
        self._faulty = [c for c in self._all if c in self._sharing or c in self._ahead]
        # The copies are fixed together, so if the repair brings one in, all are treated as new.
        new = [copy for copy in self._sharing if copy.is_copy]
        self.are_new = bool(new)
        self._is_included = any(copy.image.linkage.name == self.name for copy in new)

    def faults(self) -> Iterator[tuple[SharedObject, str, list[Rebind]]]:
        """Yield (binary with a copy of the C++ runtime, problem text, fixes) for each clash.

        The fixes are [] if none is safe.
        """
        if not self._faulty:
            return
        joined = [] if self.tag_to_join else self._joined
        chosen = self._choose_fixes(self._isolated(), joined)
        for copy in self._faulty:
            fixes = [fix for fix in chosen if fix.binary is copy or fix.binary not in self._faulty]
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
            elif copy in self._sharing:
                problem = (
                    f"holds a second {self.name}, whose functions are its own, but whose variables "
                    "are those of any other that is loaded with RTLD_GLOBAL, so streams crash or "
                    "give wrong numbers"
                )
                yield copy, problem, fixes

    def _choose_fixes(self, isolated: list[Rebind], joined: list[Rebind]) -> list[Rebind]:
        """Return the list of fixes that is safe for the C++ runtime's copies, or [] if neither is.

        `isolated` gives each copy of the runtime its own state, and `joined` has it use the
        system's. Either is empty if that kind of fix is not possible.
        """
        if self._ahead:
            # Isolation does not help a copy that loads first. The system's runtime still binds to
            # its functions, and so must go on sharing its unique symbols.
            return joined or (isolated if self._is_included else [])
        if self._joined and self._may_be_renumbered():
            return joined
        # Isolation works with any system's runtime, so it is preferred unless it is impossible or
        # must edit binaries other than the copies.
        return joined if len(isolated) != len(self._sharing) and joined else isolated

    def _isolated(self) -> list[Rebind]:
        """Return the fixes that stop each runtime copy from sharing variables with any other.

        Return [] if binaries that may pass each other a stream would then number the locale facets
        differently. To make them agree, the fixes may have them initialise their runtime at load.
        """
        must_agree = len(self._sharing) > 1 or bool(self._other_users)
        unnumbered = [each for each in self._other_users if self._may_lack_its_numbers(each)]
        if must_agree and not (self._can_agree() and all(each.shipped for each in unnumbered)):
            return []
        set_up = Rebinding(initializer=self._family.initializer if must_agree else "")
        fixes = [
            Rebind(c, set_up._replace(weak=self._unique(c), protected=self._preemptible(c)))
            for c in self._sharing
        ]
        return fixes + [Rebind(each, set_up) for each in unnumbered]

    def _can_agree(self) -> bool:
        """Would the C++ runtime's copies, once isolated, number locale facets as other binaries do?

        They would if all copies define the same facets and can be initialised at load. If other
        binaries use streams, the copies must also have the newest facets, as the system's runtime
        does, and those binaries must define no unique symbols of the runtime.
        """
        numbering, *others = {*map(self._numbering, self._sharing)} or [frozenset[str]()]
        if others or not all(map(self._can_set_up, self._sharing)):
            return False
        is_like_the_systems = numbering.issuperset(self._family.newest_symbols)
        return all(is_like_the_systems and not self._unique(each) for each in self._other_users)

    def path_to_runtime(self, copy: SharedObject) -> list[AddSearchPaths]:
        """Return a fix that gives `copy` a search path to the libstdc++ installed with the package.

        `copy` is a binary with its own copy of the C++ runtime. Once edited to use the shared one,
        it may be the first to load it, so it must find the same file as the other binaries do.
        Return [] if the package has no such libstdc++.
        """
        own = self._installed_runtime
        return [AddSearchPaths(Loaded(copy), (own.directory,), relative=True)] if own else []

    @cached_property
    def _installed_runtime(self) -> Loaded | None:
        """The needed libstdc++.so that is in this package, or in one installed with it, or None."""
        found = (link.provider for link in self._graph.shipped_links if link.name == self.name)
        installed = (Location.PACKAGE, Location.COMPANION)
        return next((each for each in found if each and each.binary.location in installed), None)

    @cached_property
    def tag_to_join(self) -> str | None:
        """The newer platform tag that the runtime's copies need to share the system's libstdc++.

        To share its state they import its variables, and this is the oldest tag that provides
        those. The value is None unless --plat asks for a tag that is too old for that, and no
        libstdc++ is installed with the package.
        """
        platform = linux(self._context)
        imported = (n for fix in self._joined for n in fix.rebinding.imported - fix.rebinding.weak)
        versions = {first_version(name, self._symbols, platform.arch) or "" for name in imported}
        asked = platform.asked
        if not asked or self._installed_runtime or all(map(asked.provides, versions)):
            return None
        return next((b.name for b in platform.known if all(map(b.provides, versions))), None)

    @cached_property
    def _joined(self) -> list[Rebind]:
        """The fixes that make each clashing copy of libstdc++ import the system's variables.

        The list is empty unless every such copy can do so.
        """
        if not all(map(self._can_be_joined, self._faulty)):
            return []
        fixes = []
        for copy in self._faulty:
            state = self._matching(self._listed(copy.image.exports), self._family.state_symbols)
            # The newest symbols are rarely used. They are imported weakly, so that the copy still
            # loads with an older libstdc++ that lacks them.
            rebinding = Rebinding(imported=state, weak=state & {*self._family.newest_symbols})
            fixes.append(Rebind(copy, rebinding, self.name))
        return fixes

    def _can_be_joined(self, copy: SharedObject) -> bool:
        """Can a binary with its own copy of libstdc++ be edited to use the system's definitions?

        The runtime must be linked in statically, and without -Bsymbolic-functions. The binary must
        export the runtime's core symbols with no symbol version, since a binary that imports one by
        its version must go on finding it there.
        """
        exports = copy.image.exports
        is_static = all(exports.get(name) == ("",) for name in self._family.core_symbols)
        return is_static and not _binding_of(copy).calls_itself

    @cached_property
    def _other_users(self) -> list[SharedObject]:
        """The binaries that load beside a copy of the C++ runtime, and use another's streams."""
        graph = self._graph
        # If the repair itself bundles libstdc++, binaries outside the package never shared state
        # with that copy, so only shipped ones matter.
        binaries = graph.shipped if self._is_included else graph.binaries
        not_copies = (b for b in binaries if isinstance(b.image, ElfImage) and b not in self._all)
        others = [binary for binary in not_copies if binary.image.linkage.name != self.name]
        near = {*in_host_process(self._context, graph, others)}
        near |= in_programs_with(graph, self._sharing)
        served, symbols = self._linked_only_to_copies(), self._family.state_users
        return [
            binary
            for binary in filter(near.__contains__, others)
            if self._unique(binary) or (binary not in served and self._imports(binary, symbols))
        ]

    def _linked_only_to_copies(self) -> set[SharedObject]:
        links, copies = self._graph.links, self._sharing
        linked = {link.user for link in links if link.library in copies and not link.opened}
        return linked - {k.user for k in links if k.name == self.name and k.library not in copies}

    def _may_lack_its_numbers(self, user: SharedObject) -> bool:
        """May the binary read a locale facet's id before the system's libstdc++ has assigned it?

        Before GCC 13, the runtime assigns none until something builds a locale with it.
        """
        asks_for_one = self._imports(user, self._family.number_users)
        return asks_for_one and not self._imports(user, self._family.called_at_load)

    def _may_be_renumbered(self) -> bool:
        """Does a binary ask the system's libstdc++ for a facet whose id varies by release?"""
        return any(self._imports(each, self._family.renumbered_users) for each in self._other_users)

    def _can_set_up(self, copy: SharedObject) -> bool:
        return _binding_of(copy).has_load_hook and self._family.initializer in copy.image.exports

    def _numbering(self, copy: SharedObject) -> frozenset[str]:
        """Return the facet ids that a C++ runtime copy exports. Equal sets are numbered alike."""
        return self._matching(self._listed(copy.image.exports), self._family.unique_symbols)

    def _unique(self, binary: SharedObject) -> frozenset[str]:
        """Return the runtime's STB_GNU_UNIQUE state symbols that the binary defines.

        glibc keeps one of each in a process, whatever the files are called.
        """
        return self._listed(elf(binary).unique_state)

    def _preemptible(self, copy: SharedObject) -> frozenset[str]:
        """Return the variables and vtables that a copy of libstdc++ would take from another."""
        names, family = _binding_of(copy).preemptible_data, self._family
        found = self._matching(self._listed(names), family.state_users)
        found |= self._matching(names, family.state_symbols)
        # A program with a copy relocation holds the one real instance of that variable, so the
        # runtime must go on using the program's.
        for binary in in_programs_with(self._graph, [copy]) if found else ():
            if binary.is_program:
                found = found.difference(binary.image.exports)
        return found

    def _link_behind(self, copy: SharedObject) -> Link | None:
        """Return a dependency that loads the system's libstdc++ after `copy`, or None if none does.

        `copy` is a binary that exports its own copy of the runtime, to which the system's library
        would then bind. The processes of the package's programs are not examined.
        """
        image = copy.image
        if image.linkage.name == self.name or not any(
            image.defines(Import(name, first_version(name, self._symbols, image.arch) or ""))
            for name in self._family.core_symbols
        ):
            return None
        # Programs are skipped, since their processes hold no other package that could be harmed.
        groups = (g for g in self._graph.groups if not g.root.is_program)
        links = (_first_need(group, self.name, behind=copy) for group in groups)
        return next((link for link in links if link and link.library not in self._all), None)

    def _is_a_copy(self, binary: SharedObject) -> bool:
        """Does the binary contain the C++ runtime's own code, as opposed to only using it?

        A binary that only uses it may also define some of its symbols, by instantiating templates.
        Those must stay shared, so such a binary is not taken for a copy.
        """
        if any(name in binary.image.exports for name in self._family.core_symbols):
            return True
        return bool(self._unique(binary)) and not self._listed(binary.image.import_names)

    def _is_the_only_one(self, binary: SharedObject) -> bool:
        """Does the binary have the C++ runtime's own SONAME, so that no second one loads beside it?

        The loader takes one library for each name. The answer is no for a wheel's library that a
        repair will rename, that nothing needs, or that Python opens by its path.
        """
        context = self._context
        if binary.image.linkage.name != self.name:
            return False
        if binary.is_copy:
            return context.traits.shares_prefix
        if context.traits.libraries_are_public:
            return True
        opened = (call.name for _, call in context.contents.calls())
        return binary in self._graph.needed and binary.file_name not in opened

    def _imports(self, binary: SharedObject, globs: Sequence[str]) -> bool:
        return bool(self._matching(self._listed(binary.image.import_names), globs))

    def _listed(self, names: Iterable[str]) -> frozenset[str]:
        """Return those of the symbol names that are in wheelfix's list of libstdc++'s exports."""
        return frozenset(name for name in names if name in self._symbols)

    @staticmethod
    def _matching(names: Iterable[str], globs: Sequence[str]) -> frozenset[str]:
        return frozenset(name for name in names if matches_any(name, globs))


def _binding_of(copy: SharedObject) -> RuntimeCopy:
    """Return how a copy of the C++ runtime refers to its own functions and data.

    For a copy that exports only variables and no functions, the linker has already bound the calls,
    so the result has `calls_itself` set.
    """
    return elf(copy).runtime_copy or RuntimeCopy(calls_itself=True)


def _first_need(group: LoadGroup, name: str, *, behind: SharedObject) -> Link | None:
    """Return the group's first dependency on the library `name`, if `behind` is loaded before it.

    The symbols of the binary `behind` then win over that library's. Return None if `behind` is not
    loaded first, or if nothing in the group needs the library.
    """
    is_ahead = group.entry is behind
    for link in group.links:
        if link.name == name:
            return link if is_ahead else None
        is_ahead = is_ahead or link.library is behind
    return None
