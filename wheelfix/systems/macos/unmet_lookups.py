"""Judge the flat lookups that nothing in their own load group meets."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from wheelfix.formats.macho.image import macho
from wheelfix.grouping import grouped
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, LoadGroup, Location, SharedObject
from wheelfix.model.group_query import from_links
from wheelfix.model.report import Route
from wheelfix.model.symbol_names import is_cxx, namespace_of
from wheelfix.names import listing, matches_any
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.likely_providers import project_opened_globally
from wheelfix.rules.undefined_symbol import RULE
from wheelfix.settings.libraries import LibraryRole
from wheelfix.settings.symbol_lists import may_be_pythons
from wheelfix.systems.macos.earlier_loads import EarlierLoads, Loads
from wheelfix.systems.macos.flat_lookups import FlatLookups, Unmet
from wheelfix.systems.macos.symbols import is_listed


class _Outcome(Enum):
    """What becomes of a lookup, from the best to the worst."""

    MET = auto()
    UNVERIFIED = auto()
    IF_LOADED_FIRST = auto()
    IN_SOME_PYTHONS = auto()
    FAILS_WHEN_CALLED = auto()
    FAILS = auto()


class _Verdict(NamedTuple):
    outcome: _Outcome
    source: str = ""  # what defines the symbol, or may


def _unread(link: Link) -> tuple[str, bool] | None:
    """Return the name of a library whose exports are unknown, and whether it is the system's."""
    is_read = link.library is not None and link.library.location is not Location.PROMISED
    is_system = link.route is Route.SYSTEM
    if is_read or link.route is Route.PYTHON or (is_system and is_listed(link.name)):
        return None
    return link.name, is_system


class UnmetLookups:
    """Decides, for each such lookup, whether something else in the process may meet it."""

    def __init__(self, context: Context, graph: Graph, lookups: FlatLookups) -> None:
        self._context, self._graph, self._lookups = context, graph, lookups
        self._libraries = context.policy.libraries
        self._earlier = EarlierLoads(context, graph, lookups.scopes)
        self._unread = from_links(_unread)

    def findings(self, every: Iterable[Unmet]) -> Iterator[Proposal]:
        """Report each binary's lookups by their worst outcome under any entry point."""
        unverified: dict[str, str] = {}
        for user, unmet in grouped(every, lambda each: each.user).items():
            verdicts = self._worst(user, unmet)
            for verdict, symbols in grouped(verdicts, verdicts.__getitem__).items():
                if verdict.outcome is _Outcome.UNVERIFIED:
                    unverified |= dict.fromkeys(symbols, verdict.source)
                elif verdict.outcome is not _Outcome.MET:
                    yield _describe(user, symbols, verdict)
        if unverified:
            symbols_used, sources = listing(sorted(unverified), 2), listing(unverified.values(), 2)
            problem = f"uses {symbols_used}, which may come from {sources}, so that is unverified"
            yield RULE.unverified(None, problem)

    def _worst(self, user: SharedObject, unmet: list[Unmet]) -> dict[str, _Verdict]:
        verdicts: dict[str, _Verdict] = {}
        for _, group, symbols in unmet:
            project = "" if group.root.is_program else self._earlier.unread_project(symbols)
            project = project or project_opened_globally(self._context, group.root)
            for name in symbols:
                verdict = self._verdict(name, user, group, project)
                if name not in verdicts or verdict.outcome.value > verdicts[name].outcome.value:
                    verdicts[name] = verdict
        return verdicts

    def _verdict(self, name: str, user: SharedObject, group: LoadGroup, project: str) -> _Verdict:
        """Judge one lookup. `project` is one that is not at hand, and that may meet it."""
        loads, exporter = self._best_exporter(name, user, group)
        if loads is Loads.SURELY:
            return _Verdict(_Outcome.MET)
        if loads is Loads.PROBABLY:
            return _Verdict(_Outcome.UNVERIFIED, exporter)
        if source := self._unread_source(name, user, group) or project:
            return _Verdict(_Outcome.UNVERIFIED, source)
        if group.root.is_library and (exporter or self._may_have_outside_host(group.root)):
            return _Verdict(_Outcome.UNVERIFIED, "what loads a library as its plugin")
        if loads is Loads.MAYBE:
            return _Verdict(_Outcome.IF_LOADED_FIRST, exporter)
        if not group.root.is_program and self._is_in_some_pythons(name):
            return _Verdict(_Outcome.IN_SOME_PYTHONS)
        return _Verdict(_failure(name, user, group), exporter)

    def _best_exporter(self, name: str, user: SharedObject, group: LoadGroup) -> tuple[Loads, str]:
        """Return the binary outside the group that most surely supplies a symbol, or ""."""
        arch, root = user.image.arch, group.root
        exporters = [*self._lookups.exporters(name, arch)]
        exporters = exporters or self._earlier.in_other_packages(name, arch)
        if root.is_program:
            # Nothing is loaded before a program.
            return Loads.NEVER, exporters[0].label if exporters else ""
        found = [(self._earlier.before(binary, root), binary.label) for binary in exporters]
        return max(found, key=lambda each: each[0], default=(Loads.NEVER, ""))

    def _unread_source(self, name: str, user: SharedObject, group: LoadGroup) -> str:
        """Return a loaded library, or Python, whose exports are unknown and may include `name`."""
        interpreters = self._context.contents.interpreters
        if not group.root.is_program and may_be_pythons(name[1:], interpreters):
            return "its Python"
        for each in group.chain:
            for library, is_system in self._unread.of(each):
                if not is_system or self._system_may_define(library, name, user):
                    return library
        return ""

    def _system_may_define(self, library: str, name: str, user: SharedObject) -> bool:
        """May a library of macOS that has no list, or one that it loads, define the symbol?"""
        families = self._libraries.families_of([library])
        if globs := [glob for family in families for glob in family.built_in_symbols]:
            return matches_any(name, globs)
        if is_cxx(name) or self._libraries.is_runtime_symbol(name[1:]):
            return False
        lacks_it = self._libraries.built_in_lacks(library, [name]) or _linker_missed(name, user)
        return not lacks_it and not self._another_slice_brings(name, user)

    def _another_slice_brings(self, name: str, user: SharedObject) -> bool:
        """Does the file define the symbol for another CPU, or link a library there that does?"""
        is_listed_by_policy = self._context.platform.is_listed
        for image in user.images:
            libraries = (symbol.library for symbol in image.imports if symbol.name == name)
            if name in image.exports or not all(map(is_listed_by_policy, libraries)):
                return True
        return False

    def _is_in_some_pythons(self, name: str) -> bool:
        families = self._libraries.with_role(LibraryRole.USED_BY_PYTHON)
        return any(matches_any(name, family.built_in_symbols) for family in families)

    def _may_have_outside_host(self, library: SharedObject) -> bool:
        """May it be a plugin of another package's program, in a prefix such as conda's?"""
        is_for_linking = library.file_name.startswith("lib") and macho(library).is_linkable
        return self._context.traits.shares_prefix and not is_for_linking


def _failure(name: str, user: SharedObject, group: LoadGroup) -> _Outcome:
    # Python and ctypes pass RTLD_NOW. A program, or another caller of dlopen, need not.
    may_be_lazy = group.root.is_program or group.opener is not None
    return (
        _Outcome.FAILS_WHEN_CALLED if may_be_lazy and name in macho(user).lazy else _Outcome.FAILS
    )


def _linker_missed(name: str, user: SharedObject) -> bool:
    """Does the binary take symbols of the same family, such as ldap_*, from a library by name?

    The linker then looked for this one in its own library, and did not find it.
    """
    prefix = namespace_of(name[1:])
    kin = (symbol for symbol in user.image.imports if symbol.name.startswith(f"_{prefix}"))
    return prefix.islower() and any(not is_listed(symbol.library) for symbol in kin)


def _describe(user: SharedObject, symbols: list[str], verdict: _Verdict) -> Proposal:
    outcome, source = verdict
    uses = f"uses {listing(symbols)}"
    if not all(symbols[0][1:] in image.c_names_from_anywhere() for image in user.images):
        uses += f" on {user.image.arch}"
    remedy = f"Link it with {source or 'the library or object file that does'}."
    if outcome is _Outcome.IF_LOADED_FIRST:
        problem = f"{uses}, and so loads only after {source}, which it does not link"
        remedy = "Link it with that, or have the package load that first."
    elif outcome is _Outcome.IN_SOME_PYTHONS:
        problem = f"{uses} from a part of macOS that it does not link, and only some Pythons load"
        remedy = "Link it with that library or framework."
    else:
        problem = f"{uses}, which nothing loaded with it defines"
    if outcome is _Outcome.FAILS_WHEN_CALLED:
        problem += ", so a call would abort"
    if outcome is not _Outcome.FAILS:
        return RULE.warning(user, problem, remedy, subject=symbols[0])
    if user.is_library and not user.image.is_linkable and not source:
        remedy += f" If it is a program's plugin, pass --ignore {RULE.name}:GLOB."
    return RULE.error(user, problem, remedy, subject=symbols[0])
