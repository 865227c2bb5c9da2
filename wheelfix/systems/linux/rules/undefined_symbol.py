"""Is every strong symbol defined by something that is loaded with it?"""

from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import cache, cached_property, partial
from typing import NamedTuple

from wheelfix.formats.elf.image import ElfImage
from wheelfix.grouping import grouped
from wheelfix.model.binary import Import, Role
from wheelfix.model.exporters import Exporters
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, LoadGroup, Location, SharedObject
from wheelfix.model.group_query import GroupQuery, Scopes, binaries_where, from_links
from wheelfix.model.report import Route, Severity
from wheelfix.model.symbol_names import namespace_of
from wheelfix.names import dotted, listing
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.site.optional_parts import is_optional_with_other_version
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.likely_providers import project_opened_globally
from wheelfix.rules.shared.python_versions import pythons_of
from wheelfix.rules.shared.rule import error_if
from wheelfix.rules.undefined_symbol import RULE
from wheelfix.settings.symbol_lists import looks_like_python_api, may_be_pythons, symbol_list
from wheelfix.systems.elf.fixes import AddNeeded
from wheelfix.systems.linux.merged_libraries import MERGED_IN, unlinked_parts
from wheelfix.systems.linux.platform import linux
from wheelfix.systems.linux.plugins import Layers, PluginHosts, is_for_linking
from wheelfix.systems.linux.symbol_providers import SymbolProvider, SymbolProviders
from wheelfix.systems.linux.symbols import (
    first_version,
    in_python,
    refused_versions,
    system_symbols,
)
from wheelfix.systems.linux.tags import Tags

_FEW_LIBRARIES = 12  # with more libraries than this, indexing the symbols by name is quicker


@RULE.check(topics.SYMBOLS)
def undefined_symbols(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report the symbols that a binary imports and nothing loaded with it defines."""
    symbols = _Symbols(context, graph)
    for group in graph.groups:
        symbols.bind(group)
    yield from symbols.findings()


@RULE.check(topics.SYMBOLS)
def unlinked_parts_of_glibc(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report the symbols of librt and its like that a tag's glibc lacks in libc, and link those."""
    if linux(context).libc != "glibc" or not context.traits.has_tags:
        return
    baseline = Tags(context, graph).promised
    if not baseline or baseline.version >= MERGED_IN:
        return
    for user, library, symbols, is_certain in unlinked_parts(context, graph):
        problem = (
            f"uses {listing(symbols, 3)} and does not link {library}, as it must before glibc "
            f"{dotted(MERGED_IN)}"
        )
        if is_certain:
            remedy, fix = "`wheelfix repair` adds the link.", AddNeeded(user, library)
            yield RULE.error(user, problem, remedy, fix, subject=symbols[0])
        else:
            problem += ", unless one of its other libraries does, so that is unverified"
            yield RULE.unverified(user, problem, subject=symbols[0])


def _left_undefined(library: SharedObject, symbols: list[Import], libc: str) -> list[Import]:
    if libc == "musl" and isinstance(library.image, ElfImage):
        return library.image.leaves_undefined_on_musl(symbols)
    return library.image.leaves_undefined(symbols)


def _left_by_all(
    libraries: Collection[SharedObject], symbols: list[Import], libc: str
) -> list[Import]:
    """Return the symbols that none of the libraries defines."""
    if len(libraries) <= _FEW_LIBRARIES:
        for library in libraries:
            symbols = _left_undefined(library, symbols, libc)
        return symbols
    by_name = grouped(symbols, lambda symbol: symbol.name)
    for library in libraries:
        # Intersecting two key views iterates over only the smaller one.
        for name in library.image.exports.keys() & by_name.keys():
            if left := _left_undefined(library, by_name[name], libc):
                by_name[name] = left
            else:
                del by_name[name]
    return [symbol for symbol in symbols if symbol in by_name.get(symbol.name, ())]


def _is_listed(listed: Mapping[str, str], symbol: Import, user: SharedObject) -> bool:
    if symbol.version:
        return symbol.name in listed
    return first_version(symbol.name, listed, user.image.arch) is not None


class _UnreadLibrary(NamedTuple):
    """A needed library whose exports wheelfix has not read, such as one that --exclude names."""

    name: str
    is_system: bool
    is_unknown: bool  # the package links it, and nothing is known of whose it is


def _unread(link: Link) -> _UnreadLibrary | None:
    library, route = link.library, link.route
    if (library and library.location is not Location.PROMISED) or route is Route.PYTHON:
        return None
    is_unknown = link.user.shipped and route in (Route.EXCLUDED, Route.UNVERIFIED)
    return _UnreadLibrary(link.name, route is Route.SYSTEM, is_unknown)


def _namespaces_of(library: SharedObject) -> set[str]:
    return set(map(namespace_of, library.image.exports)) - {""}


class _Sources:
    """Indexes of one graph that all symbol lookups share, such as which binaries export a name."""

    def __init__(self, graph: Graph) -> None:
        self.python = graph.host
        self.exporters = Exporters((*graph.binaries, *(graph.host.scope if graph.host else ())))
        self.scopes = Scopes()
        self.unread = from_links(_unread)
        self.missing = from_links(lambda link: link.route is Route.MISSING or None)
        self.namespaces = cache(_namespaces_of)


class _Scope:
    """The binaries and symbol lists that may define the symbols of one entry point's binaries."""

    def __init__(self, context: Context, sources: _Sources, group: LoadGroup, role: Role) -> None:
        """Collect what the group's symbols may come from.

        `role` is that of the entry point that began the process. Unless it is a program, Python's
        symbols are in the scope too.
        """
        self._context, self._libc, self._sources = context, linux(context).libc, sources
        self._in_python = role is not Role.EXECUTABLE
        program = sources.python if self._in_python else group.first
        self._group, self._groups = group, [group, program] if program else [group]
        # The symbol lists of the system's libraries, whose files are not read.
        self._listed: list[Mapping[str, str]] = [symbol_list(self._libc) or {}]
        self.unread: list[str] = []  # the libraries with neither a file nor a list
        self._has_unknown = False
        for name, is_system, is_unknown in sources.unread.of(group):
            self._has_unknown |= is_unknown
            listed = system_symbols(name, self._libc) if is_system else None
            if listed is None:
                self.unread.append(name)
            else:
                self._listed.append(listed)

    @cached_property
    def _is_for_the_stable_abi(self) -> bool:
        return self._in_python and bool(pythons_of(self._context, self._group).stable)

    def defines(self, symbol: Import, user: SharedObject) -> bool:
        if self.surely_defines(symbol, user):
            return True
        # For a stable-ABI module, Python's symbols are left to the python-abi rule.
        return self._is_for_the_stable_abi and looks_like_python_api(symbol.name)

    def surely_defines(self, symbol: Import, user: SharedObject) -> bool:
        """Does a loaded binary, a system library or Python define a symbol that `user` imports?

        The answer is also yes if libraries.toml says that `user` gets the symbol from its host
        program. Unlike `defines`, this does not accept a name merely for looking like Python's in a
        stable-ABI module, so a yes also holds for any scope that includes this one.
        """
        name = symbol.name
        if self._in_python and in_python(name):
            return True
        if any(_is_listed(listed, symbol, user) for listed in self._listed):
            return True
        for binary in self._sources.exporters.of(name):
            is_loaded = any(self._sources.scopes.has(group, binary) for group in self._groups)
            if is_loaded and not _left_undefined(binary, [symbol], self._libc):
                return True
        return self._context.policy.libraries.takes_from_host(user.file_name, name)

    def may_be_unread(self, symbol: Import, user: SharedObject) -> bool:
        """May a library that was not read define a symbol that `user` imports?

        Not if it is in the namespace of a required project's library that `user` links, such as
        c10:: or aoti_. That project's own dependencies do not define such symbols.
        """
        if not self.unread or self._has_unknown or symbol.library:
            return bool(self.unread)
        is_linked = self._context.installation.is_of_a_linked_project
        libraries = (link.library for link in self._group.needs[user] if link.library)
        namespaces = map(self._sources.namespaces, filter(is_linked, libraries))
        return not any(namespace_of(symbol.name) in each for each in namespaces)

    def may_be_in_python(self, symbol: Import) -> bool:
        return self._in_python and may_be_pythons(symbol.name, self._context.contents.interpreters)


class _Symbols:
    """Looks up the symbols that each binary imports, and reports those that nothing defines."""

    def __init__(self, context: Context, graph: Graph) -> None:
        self._context, self._graph = context, graph
        self._libc = linux(context).libc
        self._providers = SymbolProviders(context, graph)
        self._programs = PluginHosts(context, graph, self._defines)
        self._layers = Layers(context, graph, self._defines)
        self._variants = {b for b in graph.binaries if context.loader.variant_folder(b.path)}
        self._after_direct: dict[Hashable, list[Import]] = {}
        self._undefined: dict[tuple[SharedObject, bool], dict[str, tuple[Import, LoadGroup]]] = {}
        self._unverified: set[str] = set()
        self._unread: dict[str, None] = {}
        self._sources = _Sources(graph)
        # The queries of `_suspects_beside`, for each shared walk.
        self._suspects: dict[int, tuple[GroupQuery[SharedObject], GroupQuery[SharedObject]]] = {}
        self._doubtful: dict[tuple[int, SharedObject], list[Import]] = {}

    def bind(self, group: LoadGroup) -> None:
        """Look up the symbols that one load group's binaries import, and keep those not found.

        A group that lacks a library is skipped, since that library may define any symbol.
        """
        if self._sources.missing.of(group):
            return  # the missing library is reported already, and may define any symbol
        to_judge, to_note = self._suspects_beside(group)
        scope = _Scope(self._context, self._sources, group, group.root.image.role)
        for user in (to_note if self._can_only_be_noted(scope) else to_judge).of(group):
            # Groups that start at a library are recorded apart. A plugin's host may supply a symbol
            # there that the same binary lacks when a module or a program loads it.
            key = user, group.root.is_library
            symbols = self._in_doubt(user, group)
            for symbol in symbols:
                if symbol.name in self._undefined.get(key, ()) or scope.defines(symbol, user):
                    continue
                if scope.may_be_unread(symbol, user) or scope.may_be_in_python(symbol):
                    self._unverified.add(symbol.name)
                    self._unread |= dict.fromkeys(scope.unread or ["its Python"])
                else:
                    self._undefined.setdefault(key, {}).setdefault(symbol.name, (symbol, group))
            left = {symbol.name for symbol in symbols}.difference(self._undefined.get(key, ()))
            if not left:
                to_judge.settle(group, user)
            if left <= self._unverified:
                to_note.settle(group, user)

    def _can_only_be_noted(self, scope: _Scope) -> bool:
        """Can the scope's symbols be at worst unverified, for libraries that the note names?

        The binaries that the note already covers can then be skipped.
        """
        is_named = bool(scope.unread) and all(name in self._unread for name in scope.unread)
        return is_named and not self._context.linked_projects

    def _suspects_beside(
        self, group: LoadGroup
    ) -> tuple[GroupQuery[SharedObject], GroupQuery[SharedObject]]:
        """Return two queries for the binaries whose imported symbols are still to be looked up.

        `bind` drops a binary from the first once each of its imports from `_in_doubt` is recorded
        as undefined, and from the second once each is undefined or unverified. Load groups that
        share one dependency graph share the queries, so that a binary is not examined again for
        each entry point.
        """
        if id(group.needs) not in self._suspects:
            is_suspect = partial(self._in_doubt, group=group)
            self._suspects[id(group.needs)] = binaries_where(is_suspect), binaries_where(is_suspect)
        return self._suspects[id(group.needs)]

    def _in_doubt(self, user: SharedObject, group: LoadGroup) -> list[Import]:
        """Return the symbols that the binary `user` imports and its own dependencies do not define.

        The list is empty for a binary that is reported under another package.
        """
        context = self._context
        # In a shared prefix every library is an entry point, so another package's library is
        # reported when that package is checked.
        if context.traits.shares_prefix and context.installation.is_judged_too(user):
            return []
        if context.installation.is_of_a_linked_project(user):
            return []
        if not group.is_shared:
            return self._not_from_direct_libraries(user, group.needs[user])
        key = id(group.needs), user
        if key not in self._doubtful:
            # Every group of a shared walk that loads `user` also loads all that `user` loads. The
            # symbols that those libraries define can so be ruled out once for all the groups.
            symbols = self._not_from_direct_libraries(user, group.needs[user])
            least = LoadGroup(user, group.needs)
            if symbols and not self._sources.missing.of(least):
                scope = _Scope(context, self._sources, least, group.root.image.role)
                self._doubtful[key] = [s for s in symbols if not scope.surely_defines(s, user)]
            else:
                self._doubtful[key] = []
        return self._doubtful[key]

    def _not_from_direct_libraries(self, user: SharedObject, links: list[Link]) -> list[Import]:
        """Return the symbols that the binary `user` imports and no direct dependency defines.

        `links` are those dependencies. Symbols that are left to the symbol-version rule are
        omitted. This rules out nearly every symbol, so the result is cached for all the entry
        points.
        """
        key = user, tuple(link.library for link in links)
        if key not in self._after_direct:
            settled = {link.name for link in links if self._is_for_the_rule_on_versions(link)}
            remaining = [symbol for symbol in user.image.imports if symbol.library not in settled]
            libraries = [b for k in links for b in (k.library, k.shadowed, k.replaced) if b]
            self._after_direct[key] = _left_by_all(libraries, remaining, self._libc)
        return self._after_direct[key]

    def _is_for_the_rule_on_versions(self, link: Link) -> bool:
        """Are the versioned symbols from this needed library left to the symbol-version rule?

        They are if the library is a system library whose file was not read, or if glibc would
        refuse the library for lacking a symbol version that the binary needs.
        """
        if link.route is Route.SYSTEM and not link.library:
            return True
        return self._libc == "glibc" and bool(refused_versions(link))

    def findings(self) -> Iterator[Proposal]:
        for (user, _), undefined in self._undefined.items():
            for alike in grouped(undefined.values(), lambda pair: pair[1].entry).values():
                yield from self._judge(user, alike[0][1], [symbol for symbol, _ in alike])
        # missing-library has a note on the symbols of the libraries that the table vouches for.
        if self._unverified and not all(map(self._context.projects.providing, self._unread)):
            problem = (
                f"uses {listing(sorted(self._unverified), 2)}, which may come from "
                f"{listing(self._unread, 2)} on the user's machine, so that is unverified"
            )
            yield RULE.unverified(None, problem)

    def _judge(
        self, user: SharedObject, group: LoadGroup, symbols: list[Import]
    ) -> Iterator[Proposal]:
        """Report the `symbols` that the binary `user` imports and nothing loaded with it defines.

        Each is an error by default. A symbol is no fault, and gets at most a note, if the program
        that `group.entry` is a plugin of defines it, or if a library that a runtime such as MKL
        dlopens, or a required project that Python source opens with RTLD_GLOBAL, may do so. A
        symbol is a warning in three cases:
        - A binary that something else may have loaded earlier defines it.
        - The entry point may be a plugin of another package's program, as in a conda prefix.
        - The wheel works without the entry point, which uses a library of this machine that may be
          another version than it was built against.
        """
        if host := self._programs.host_of(group, symbols):
            symbols = [symbol for symbol in symbols if not self._defines(host.scope, symbol)]
            if not symbols:
                yield RULE.note(user, f"takes symbols from {host.entry.label}, whose plugin it is")
                return
        if layered := self._layers.left_by_dispatchers(group, symbols):
            subject = symbols[0].name
            dispatcher, symbols = layered
            problem = f"takes symbols from what {dispatcher.label} or its user loads first"
            yield RULE.unverified(user, f"{problem}, so that is unverified", subject=subject)
        if symbols:
            yield from self._undefined_in(user, group, symbols, host)

    def _undefined_in(
        self, user: SharedObject, group: LoadGroup, symbols: list[Import], host: LoadGroup | None
    ) -> Iterator[Proposal]:
        """Report the symbols that neither a host program nor a dispatcher's layers account for."""
        if project := project_opened_globally(self._context, group.root):
            names = listing((symbol.label for symbol in symbols), 2)
            problem = f"uses {names}, which may come from {project}, so that is unverified"
            yield RULE.unverified(user, problem, subject=symbols[0].name)
            return
        is_our_own = host is not None and host.entry.shipped
        is_in_doubt = not is_our_own and self._may_have_outside_host(group.entry)
        certain, latent = list[Import](), list[Import]()
        for symbol in symbols:
            may_be_defined = is_in_doubt or self._defines(self._neighbours(group, symbol), symbol)
            (latent if may_be_defined else certain).append(symbol)
        if certain:
            is_optional = is_optional_with_other_version(self._context, self._graph, group)
            yield self._describe(error_if(not is_optional), user, certain, host)
        if latent:
            yield self._describe(Severity.WARNING, user, latent, host)

    def _defines(self, binaries: Collection[SharedObject], symbol: Import) -> bool:
        holders = (binary for binary in binaries if symbol.name in binary.image.exports)
        return any(not _left_undefined(binary, [symbol], self._libc) for binary in holders)

    def _neighbours(self, group: LoadGroup, symbol: Import) -> list[SharedObject]:
        """Return the binaries that export the symbol, and that something else may have loaded.

        They are those of this package, of packages installed with it, and of the load group that
        dlopens `group`. If one of them is loaded first, the symbol may be defined after all.
        """
        scopes = self._sources.scopes
        # A process gets only one of a library's builds for different CPUs.
        chosen = {binary.file_name for binary in self._variants if scopes.has(group, binary)}
        neighbours = [b for b in self._installed.of(symbol.name) if b.file_name not in chosen]
        if opener := group.opener:
            exporters = self._sources.exporters.of(symbol.name)
            neighbours += (binary for binary in exporters if scopes.has(opener, binary))
        return neighbours

    @cached_property
    def _installed(self) -> Exporters:
        context = self._context
        installed = context.files.in_other_packages
        if not context.traits.shares_prefix:
            installed = list(filter(context.installation.may_rely_on, installed))
        return Exporters(b for b in (*self._graph.shipped, *installed) if b not in self._variants)

    def _may_have_outside_host(self, entry: SharedObject) -> bool:
        """May the binary be a plugin of another package's program, in a prefix such as conda's?

        It is taken for a plugin if it is a library that lacks a SONAME or a lib prefix.
        """
        is_plugin = entry.is_library and not is_for_linking(entry)
        return is_plugin and self._context.traits.shares_prefix

    def _describe(
        self, severity: Severity, user: SharedObject, symbols: list[Import], host: LoadGroup | None
    ) -> Proposal:
        nothing = f"neither {host.entry.label} nor anything" if host else "nothing"
        problem = (
            f"uses {listing(s.label for s in symbols)}, which {nothing} loaded with it defines"
        )
        remedy = "Link it with the library or object file that does."
        may_be_plugin = user.is_library and not user.image.linkage.name
        if provider := self._providers.find(user, symbols):
            remedy = _hint(provider, len(symbols))
        elif host:
            remedy = "Build it for that version of the program."
        elif may_be_plugin and severity is Severity.ERROR:
            remedy += f" If it is a program's plugin, pass --ignore {RULE.name}:GLOB."
        return RULE.found(severity, user, problem, remedy, subject=symbols[0].name)


def _hint(provider: SymbolProvider, count: int) -> str:
    advice = f"link with that, or pass {option('--add-needed', provider.name)}."
    if len(provider.symbols) == count:
        return f"It is in {provider.where}: {advice}"
    some = listing((symbol.name for symbol in provider.symbols), 2)
    return f"Of these, {provider.where} defines only {some}: {advice} The rest need another."
