"""The dependency graph: the result of following a loader from every entry point."""

import posixpath
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from enum import Enum, StrEnum, auto
from functools import cached_property, lru_cache
from typing import NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model.binary import Image, Role
from wheelfix.model.closure import components, reachable
from wheelfix.model.package import Member
from wheelfix.model.report import Route
from wheelfix.model.resources import Resources
from wheelfix.structures import structure


class Location(Enum):
    """Where a binary is, in relation to the package that is being judged."""

    PACKAGE = auto()
    COPY = auto()  # on this machine, and to be copied into the package
    COMPANION = auto()  # in another package of the installation
    SITE = auto()  # on this machine, and not to be copied
    PROMISED = auto()  # will be on the user's machine, and cannot be read here


class SharedObject:
    """A binary file's code for one CPU, with its path and whether it is in the package.

    There is one instance for each file and CPU, so instances are compared by identity.
    """

    __slots__ = (
        *("image", "label", "location", "member", "owner", "path"),
        *("in_package", "is_copy", "shipped", "is_module", "is_library", "is_program"),
    )

    def __init__(self, member: Member, image: Image, location: Location, owner: str = "") -> None:
        self.member, self.image, self.location = member, image, location
        self.owner = owner  # the project that holds it, if not the package
        self.label = member.name  # for a file on this machine, its path as it was found
        self.path = member.path  # with symlinks resolved
        self.in_package = location is Location.PACKAGE
        self.is_copy = location is Location.COPY
        # Whether it will be in the repaired package, so that a repair may edit it.
        self.shipped = self.in_package or self.is_copy
        self.is_module = image.role is Role.EXTENSION  # a Python extension module
        self.is_library = image.role is Role.LIBRARY
        self.is_program = image.role is Role.EXECUTABLE

    def __repr__(self) -> str:
        return f"<{self.label} for {self.image.arch}>"

    @property
    def file_name(self) -> str:
        """The binary's file name, with symlinks resolved."""
        return posixpath.basename(self.path)

    @property
    def directory(self) -> str:
        """The directory that holds the file, with symlinks resolved."""
        return _directory_of(self.path)

    @property
    def images(self) -> tuple[Image, ...]:
        """The file's images for all its CPUs, `image` included. Only a fat file has several."""
        assert self.member.binary
        return self.member.binary.images

    def would_lose(self, old: "SharedObject", new: Iterable["SharedObject"]) -> list[str]:
        """Return the symbols that this binary would lack if the libraries `new` replaced `old`.

        They are its imports that `old` defines and none of `new` does, as sorted labels.
        """
        lost = [symbol for symbol in self.image.imports if old.image.defines(symbol)]
        for library in new:
            lost = library.image.leaves_undefined(lost)
        return sorted(symbol.label for symbol in lost)

    def is_other_build_of(self, other: "SharedObject") -> bool:
        """Return whether both binaries have build IDs, and those differ."""
        mine, theirs = self.image.build_id, other.image.build_id
        return bool(mine and theirs) and mine != theirs

    def same_code(self, other: "SharedObject") -> bool:
        """Return whether the two have the same path, the same build ID or the same bytes."""
        build_id, digest = self.image.build_id, self.member.sha256
        same_build = bool(build_id) and build_id == other.image.build_id
        same_bytes = bool(digest) and digest == other.member.sha256
        return self.path == other.path or same_build or same_bytes


@lru_cache(maxsize=4096)
def _directory_of(path: str) -> str:
    return posixpath.dirname(path)


class Loaded:
    """A binary as one process loaded it: the path that was opened, and its parent binary."""

    __slots__ = (
        "_holders",
        "binary",
        "depth",
        "directory",
        "directory_key",
        "loaded_late",
        "parent",
        "path",
        "root",
    )

    def __init__(
        self, binary: SharedObject, path: str | None = None, parent: "Loaded | None" = None
    ) -> None:
        self.binary = binary
        self.path = path or binary.path  # the path that was opened, perhaps through a symlink
        self.directory = _directory_of(self.path)  # where its relative search paths start
        self.directory_key: Hashable = self.directory  # equal for spellings of one directory
        self.parent = parent  # what loaded it, and may hand down search paths
        self.depth: int = parent.depth + 1 if parent else 0
        self.root: Loaded = parent.root if parent else self  # its farthest ancestor, or itself
        # This binary if it is delay-loaded, or else its nearest ancestor that is.
        self.loaded_late: Loaded | None = parent.loaded_late if parent else None
        deferred = parent.binary.image.deferred if parent else ()
        if deferred and binary.file_name.lower() in deferred:
            self.loaded_late = self
        self._holders: dict[Hashable, Loaded] | None = None

    def ancestors_with_search_paths(self) -> "list[Loaded]":
        """Return the binaries with search paths in the chain that loaded this one, nearest first.

        One is left out if a nearer one has the same search paths from the same directory.
        """
        unknown, ancestor = [], self.parent
        while ancestor and ancestor._holders is None:
            unknown.append(ancestor)
            ancestor = ancestor.parent
        holders = (ancestor and ancestor._holders) or {}  # ordered from the farthest ancestor
        for holder in reversed(unknown):
            binary = holder.binary
            if entries := binary.image.linkage.search_paths:
                key = entries, binary.image.search_tag, binary.location, holder.directory_key
                holders = holders.copy()
                holders.pop(key, None)
                holders[key] = holder
            holder._holders = holders
        return list(reversed(holders.values()))

    def ancestry(self) -> list["Loaded"]:
        """Return this object, then the one that loaded it, and so on up to the root."""
        chain = [self]
        while parent := chain[-1].parent:
            chain.append(parent)
        return chain


class Miss(StrEnum):
    """Why a path that the loader tries gives no library."""

    ABSENT = "not there"
    UNSEEN = "not on the user's machine"
    OTHER_CPU = "built for another CPU or libc"
    NOT_A_LIBRARY = "not a library"


class Attempt(NamedTuple):
    """A path that a loader tries for a needed library, and what made it look there."""

    path: str
    holder: SharedObject  # the binary whose header makes the loader try this path
    tag: str  # the format's name for that part of the header
    entry: str = ""  # the search path as written
    certain: bool = True  # False where the path depends on the distribution
    is_search: bool = True  # False where the needed name is itself the path
    reason: str = ""  # why the loader looks there, where no header says so


class Found(NamedTuple):
    """The file that the loader finds for a needed library before a repair, and how it finds it."""

    library: Loaded
    way: Route  # OWN, INHERITED, LOADED, or SYSTEM for the system's directories
    # The library that the requester's own search path leads to, if the loader skips that because
    # another of the same name is loaded already.
    shadowed: SharedObject | None = None


class Supplier(Enum):
    """Where a repair gets a candidate library from."""

    INSTALLATION = auto()  # it is in the package or a companion, and only needs a search path
    ADDED_PATH = auto()  # it stays in a directory of --add-rpath
    THIS_MACHINE = auto()  # it is on this machine, and is copied or gets a search path
    SUBSTITUTE = auto()  # a library of this machine replaces a bundled or an outdated one


class Candidate(NamedTuple):
    """The library that a repair would supply for a needed name, and where it comes from."""

    library: Loaded
    supplier: Supplier
    replaces: SharedObject | None = None  # the library that would load without this candidate
    via: tuple[str, ...] = ()  # the --add-rpath entries that lead to it


class Link(NamedTuple):
    """An edge of the dependency graph: one library name that one binary needs or opens.

    It holds what the loader finds now (`found`) and what a repair would supply (`candidate`).
    """

    requester: Loaded
    name: str
    opened: bool = False  # it is opened with dlopen, and not linked
    attempts: tuple[tuple[Attempt, Miss | None], ...] = ()
    found: Found | None = None
    candidate: Candidate | None = None
    # Why the package need not supply it: SYSTEM, DRIVER, EXCLUDED, ABSENT, UNVERIFIED or PYTHON.
    exemption: Route | None = None
    added: bool = False  # the binary is not linked to it yet, and --add-needed asks for that
    aliases: tuple[str, ...] = ()  # other names that dlopen may ask for it by
    unfit: tuple[str, ...] = ()  # the files of this name that were found, but are for another CPU
    optional: bool = False  # the need is unmet, but only under optional entry points

    @property
    def route(self) -> Route:
        """How the binary gets the library, or why not, for reports: OWN, SYSTEM or MISSING, say."""
        if self.candidate:
            return self._route_to(self.candidate)
        if self.exemption:
            return self.exemption
        return self.found.way if self.found else Route.MISSING

    def _route_to(self, candidate: Candidate) -> Route:
        supplier, old = candidate.supplier, candidate.replaces
        if supplier is Supplier.INSTALLATION:
            return Route.UNREACHABLE
        if supplier is Supplier.SUBSTITUTE and old and old.location is Location.PACKAGE:
            return Route.SWAPPED
        is_the_only_one = supplier is Supplier.ADDED_PATH and not old
        if is_the_only_one and self._already_searches(candidate.library.path):
            return Route.OWN  # the binary searches this directory, which only the user has
        return Route.EXTERNAL

    def _already_searches(self, path: str) -> bool:
        own = (attempt.path for attempt, _ in self.attempts if attempt.holder is self.user)
        return posixpath.normpath(path) in map(posixpath.normpath, own)

    @property
    def user(self) -> SharedObject:
        """The binary that needs the library."""
        return self.requester.binary

    @property
    def provider(self) -> Loaded | None:
        """The library that will be loaded after the repair: the candidate, or else the one found.

        It is None if there is neither.
        """
        answer = self.candidate or self.found
        return answer.library if answer else None

    @property
    def library(self) -> SharedObject | None:
        """The binary that will be loaded for this name after the repair, or None."""
        answer = self.candidate or self.found
        return answer.library.binary if answer else None

    @property
    def replaced(self) -> SharedObject | None:
        """The library that would be used if the repair did not supply another for it, or None."""
        return self.candidate.replaces if self.candidate else None

    @property
    def shadowed(self) -> SharedObject | None:
        """The library on the binary's own search path that the loader passes over, or None.

        The loader passes it over when another library of the same name is already loaded. The value
        is also None if the link has a `candidate`, which a repair would use instead.
        """
        return self.found.shadowed if self.found and not self.candidate else None

    @property
    def intended(self) -> SharedObject | None:
        """The library that the binary is meant to get: `shadowed` if there is one, else `library`.

        They differ where another library of the same name was loaded first.
        """
        return self.shadowed or self.library

    @property
    def via(self) -> tuple[str, ...]:
        """The --add-rpath entries through which the repair reaches the library; empty if none."""
        return self.candidate.via if self.candidate else ()

    @property
    def last_attempt(self) -> Attempt:
        """The last path that the loader tried for the library. Raises IndexError if none."""
        return self.attempts[-1][0]

    @property
    def weak(self) -> bool:
        """Whether the library is linked weakly, so that the binary loads even if it is absent."""
        return self.name in self.user.image.weak

    def leads_to(self, location: Location) -> bool:
        """Return whether the library that is loaded for this name after a repair is in `location`.

        It is False if no library is found or supplied.
        """
        library = self.library
        return library is not None and library.location is location

    def could_swap(self, old: SharedObject, new: SharedObject) -> bool:
        """Return whether the library `new` could replace `old` for the binary that needs it.

        It must define each symbol that the binary takes from `old`, and each symbol version that
        the binary requires of this name.
        """
        return not self.lacking_versions(new) and not self.user.would_lose(old, [new])

    def lacking_versions(self, library: SharedObject) -> list[str]:
        """Return the symbol versions that the binary requires of this name, and `library` lacks."""
        return self.user.image.lacking_versions(self.name, library.image)


class SharedNeeds(dict[SharedObject, list[Link]]):
    """Maps each binary to a `Link` for each library that it needs. Many load groups share one.

    It holds only binaries whose libraries resolve to the same files whichever entry point loads
    them, so that they are resolved only once.
    """

    def __init__(self) -> None:
        # The libraries that each binary links to.
        self.libraries: dict[SharedObject, list[SharedObject]] = {}
        self.providers: dict[SharedObject, list[Loaded]] = {}  # the same, with their paths
        # The strongly connected components, each after those that it loads.
        self.components: list[list[SharedObject]] = []
        self.in_a_cycle: set[SharedObject] = set()

    def take(self, new: Mapping[SharedObject, list[Link]]) -> None:
        """Add binaries with their `Link`s, and update the tables of what each loads and of cycles.

        No binary that was added earlier may load any of the new ones.
        """
        self.update(new)
        for binary, links in new.items():
            self.providers[binary] = list(filter(None, (link.provider for link in links)))
            self.libraries[binary] = [provider.binary for provider in self.providers[binary]]
        for component in components(new, lambda b: filter(new.__contains__, self.libraries[b])):
            self.components.append(component)
            if len(component) > 1 or component[0] in self.libraries[component[0]]:
                self.in_a_cycle.update(component)


def loaded_with(
    entry: SharedObject, needs: Mapping[SharedObject, list[Link]], seen: set[SharedObject]
) -> list[SharedObject]:
    """Return `entry` and all the libraries that it loads, directly or not, breadth first.

    Binaries in `seen` are left out, and the libraries that they need are not followed. Those that
    are returned are added to `seen`.
    """
    scope = [] if entry in seen else [entry]
    seen.add(entry)
    for binary in scope:
        for link in needs[binary]:
            if (library := link.library) and library not in seen:
                seen.add(library)
                scope.append(library)
    return scope


class LoadGroup:
    """The binaries that one Python import, exec or dlopen loads: an entry point and its libraries.

    Thousands of groups may share one large graph. So code that examines every group should use
    `links_of` or a `GroupQuery`, and not each group's `scope` or `links`.
    """

    def __init__(
        self,
        entry: SharedObject,
        needs: Mapping[SharedObject, list[Link]],
        opens: tuple[Link, ...] = (),
        opener: "LoadGroup | None" = None,
    ) -> None:
        self.entry = entry
        self.is_shared = isinstance(needs, SharedNeeds)
        if not self.is_shared:
            needs = {binary: needs[binary] for binary in loaded_with(entry, needs, set())}
        self.needs = needs  # if shared, this covers other groups' binaries too
        self.opens = opens  # the dlopen calls that its binaries make
        self.opener = opener
        self.first: LoadGroup = opener.first if opener else self  # the process's first group
        self.root = self.first.entry

    @cached_property
    def scope(self) -> tuple[SharedObject, ...]:
        """The entry point and all that it loads, in the breadth-first order of symbol lookup."""
        return tuple(loaded_with(self.entry, self.needs, set()))

    @property
    def links(self) -> list[Link]:
        """The link for each library that any binary of the group needs, in the order of `scope`."""
        return [link for binary in self.scope for link in self.needs[binary]]

    @property
    def chain(self) -> "list[LoadGroup]":
        """The load groups from the process's first to this one. Each opens the next by dlopen."""
        chain = [self]
        while opener := chain[-1].opener:
            chain.append(opener)
        return chain[::-1]


def links_of(groups: Iterable[LoadGroup]) -> Iterator[Link]:
    """Yield the needed-library links of each load group in turn.

    A link that several groups share is yielded once, with the first of them.
    """
    seen: dict[int, set[SharedObject]] = {}
    for group in groups:
        yield from _unseen_links(group, seen)


def last_links_of(groups: Sequence[LoadGroup]) -> list[Link]:
    """Return the needed-library links of each load group in turn.

    A link that several groups share is listed once, with the last of them.
    """
    seen: dict[int, set[SharedObject]] = {}
    backwards = [list(_unseen_links(group, seen)) for group in reversed(groups)]
    return [link for links in reversed(backwards) for link in links]


def _unseen_links(group: LoadGroup, seen: dict[int, set[SharedObject]]) -> Iterator[Link]:
    needs = group.needs
    known = seen.setdefault(id(needs), set())
    for binary in loaded_with(group.entry, needs, known) if group.is_shared else needs:
        yield from needs[binary]


@structure(eq=False)
class Graph:
    """A package's dependency graph: each binary that it loads, and how needed names resolve."""

    groups: tuple[LoadGroup, ...] = ()
    links: tuple[Link, ...] = ()  # each need once, with its worst outcome in any process
    binaries: tuple[SharedObject, ...] = ()
    # The library names in a binary's strings that lead to no file.
    unopened: Mapping[SharedObject, tuple[str, ...]] = field(default_factory=dict)
    # Each --include value, with the library that it names, or None if that was not found.
    included: Mapping[str, Loaded | None] = field(default_factory=dict)
    # The bundled libraries that nothing loads once this machine's replace them or their users.
    dropped: tuple[SharedObject, ...] = ()
    resources: Resources = field(default_factory=Resources)
    # The entry points that cannot load on this machine but that the package works without, each
    # with the names of the libraries that it lacks.
    optional_parts: Mapping[SharedObject, tuple[str, ...]] = field(default_factory=dict)
    # The Python files that could not be parsed to tell whether an entry point is optional, each
    # with a module or file that it is therefore assumed to need.
    unread_sources: Mapping[str, str] = field(default_factory=dict)
    host: LoadGroup | None = None  # what the environment's Python loads at start-up, if known

    @staticmethod
    def union(graphs: "Sequence[Graph]") -> "Graph":
        """Merge the dependency graphs of several packages into one.

        A file that is in several graphs is listed once, as the SharedObject of the package that
        ships it. Only the groups, links, binaries, `unopened` and `optional_parts` are carried
        over.
        """
        chosen: dict[tuple[str, str], SharedObject] = {}
        everything = [binary for graph in graphs for binary in graph.binaries]
        for binary in sorted(everything, key=lambda binary: not binary.shipped):
            chosen.setdefault((binary.path, binary.image.arch), binary)
        kept = set(chosen.values())
        return Graph(
            groups=tuple(group for graph in graphs for group in graph.groups),
            links=tuple(link for graph in graphs for link in graph.links if link.user in kept),
            binaries=tuple(chosen.values()),
            unopened={b: names for graph in graphs for b, names in graph.unopened.items()},
            optional_parts={b: lacks for g in graphs for b, lacks in g.optional_parts.items()},
        )

    @cached_property
    def shipped(self) -> list[SharedObject]:
        """The binaries that will be in the repaired package: its own and those to be copied in."""
        return [binary for binary in self.binaries if binary.shipped]

    @cached_property
    def copies(self) -> list[SharedObject]:
        """The binaries of this machine that a repair would copy into the package."""
        return [binary for binary in self.binaries if binary.is_copy]

    @cached_property
    def shipped_links(self) -> list[Link]:
        """The `Link`s for what the package's binaries, and those to be copied, need or dlopen."""
        return [link for link in self.links if link.user.shipped]

    @cached_property
    def links_by_user(self) -> Mapping[SharedObject, list[Link]]:
        """Maps each binary to the `Link`s for the libraries that it needs or dlopens, if any."""
        return grouped(self.links, lambda link: link.user)

    @cached_property
    def dependents(self) -> Mapping[SharedObject, list[SharedObject]]:
        """Maps each library to the package's binaries that link to it."""
        dependents: dict[SharedObject, list[SharedObject]] = {}
        for link in self.links:
            if link.library and link.user.in_package and not link.opened:
                dependents.setdefault(link.library, []).append(link.user)
        return dependents

    def reached_from(
        self, starts: Iterable[SharedObject], follows: Callable[[Link], bool] = lambda _: True
    ) -> set[SharedObject]:
        """Return the starts and all that they load, by the links that `follows` accepts."""

        def below(user: SharedObject) -> Iterator[SharedObject]:
            return (k.library for k in self.links_by_user.get(user, ()) if k.library and follows(k))

        return reachable(starts, below)

    @cached_property
    def needed(self) -> set[SharedObject]:
        """The libraries that any binary in the graph needs or opens, once it is repaired."""
        return set(filter(None, (link.library for link in self.links)))

    @cached_property
    def search_paths_in_use(self) -> dict[SharedObject, set[str]]:
        """Maps each binary to those of its search path entries that a library lookup relies on.

        An entry is included if a library is found through it. So is each entry that was tried for a
        library that stays missing, because the loader does not find it and a repair has no
        candidate.
        """
        in_use: dict[SharedObject, set[str]] = {}
        for link in self.links:
            for attempt, miss in link.attempts:
                if miss is None or not link.provider:
                    in_use.setdefault(attempt.holder, set()).add(attempt.entry)
        return in_use

    @cached_property
    def every_link(self) -> list[Link]:
        """The needed-library `Link`s of all load groups. Those for dlopen calls are left out.

        One binary's need for one library may appear here once for each load group. `links` has it
        only once, with its worst outcome.
        """
        return list(links_of(self.groups))
