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
    SITE = auto()  # on this machine, where it stays
    PROMISED = auto()  # will be on the user's machine, and cannot be read here


class SharedObject:
    """One image of a binary file, with where it is. Each has one instance, compared by identity."""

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
        """The last part of the real path."""
        return posixpath.basename(self.path)

    @property
    def directory(self) -> str:
        """The directory that holds the file, with symlinks resolved."""
        return _directory_of(self.path)

    @property
    def images(self) -> tuple[Image, ...]:
        """All the images of the file, this one included."""
        assert self.member.binary
        return self.member.binary.images

    def would_lose(self, old: "SharedObject", new: Iterable["SharedObject"]) -> list[str]:
        """Return the symbols that this binary takes from `old`, and that none of `new` defines."""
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
    """A shared object as one process loaded it: by which path, and for which parent."""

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
        self.path = path or binary.path  # by which it was opened, perhaps through a symlink
        self.directory = _directory_of(self.path)  # where its relative search paths start
        self.directory_key: Hashable = self.directory  # equal for spellings of one directory
        self.parent = parent  # what loaded it, and may hand down search paths
        self.depth: int = parent.depth + 1 if parent else 0
        self.root: Loaded = parent.root if parent else self  # its farthest ancestor, or itself
        # The nearest object in its ancestry that is delay-loaded.
        self.loaded_late: Loaded | None = parent.loaded_late if parent else None
        deferred = parent.binary.image.deferred if parent else ()
        if deferred and binary.file_name.lower() in deferred:
            self.loaded_late = self
        self._holders: dict[Hashable, Loaded] | None = None

    def ancestors_with_search_paths(self) -> "list[Loaded]":
        """Return the ancestors that have search paths, nearest first.

        An ancestor is left out if a nearer one has the same search paths from the same directory.
        """
        unknown, ancestor = [], self.parent
        while ancestor and ancestor._holders is None:
            unknown.append(ancestor)
            ancestor = ancestor.parent
        holders = (ancestor and ancestor._holders) or {}  # from the farthest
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
    holder: SharedObject  # whose header suggested it
    tag: str  # the format's name for that part of the header
    entry: str = ""  # the search path as written
    certain: bool = True  # False where the path depends on the distribution
    is_search: bool = True  # False where the needed name is itself the path
    reason: str = ""  # why the loader looks there, where no header says so


class Found(NamedTuple):
    """The library that the loader finds for a need, and how it finds it."""

    library: Loaded
    way: Route  # OWN, INHERITED, LOADED, or SYSTEM for the system's directories
    # What the requester's own path would give, had another library not taken the name.
    shadowed: SharedObject | None = None


class Supplier(Enum):
    """Where a repair gets a candidate library from."""

    INSTALLATION = auto()  # it will be installed, and only has to be reached
    ADDED_PATH = auto()  # it stays in a directory of --add-rpath
    THIS_MACHINE = auto()  # it is copied from here, or reached here
    SUBSTITUTE = auto()  # the site's takes the place of a bundled or an outdated one


class Candidate(NamedTuple):
    """The library with which a repair would meet a need."""

    library: Loaded
    supplier: Supplier
    replaces: SharedObject | None = None  # what would be used instead, were it not for this
    via: tuple[str, ...] = ()  # the --add-rpath entries that lead to it


class Link(NamedTuple):
    """One need of one binary, with what the loader finds and what a repair would supply."""

    requester: Loaded
    name: str
    opened: bool = False  # by dlopen
    attempts: tuple[tuple[Attempt, Miss | None], ...] = ()
    found: Found | None = None
    candidate: Candidate | None = None
    # Why the package need not supply it: SYSTEM, DRIVER, EXCLUDED, ABSENT, UNVERIFIED or PYTHON.
    exemption: Route | None = None
    added: bool = False  # by --add-needed
    aliases: tuple[str, ...] = ()  # other names that dlopen may ask for it by
    unfit: tuple[str, ...] = ()  # paths of the right name for the wrong CPU
    optional: bool = False  # only parts that the package can do without have this need

    @property
    def route(self) -> Route:
        """How the need is met, or why it is not, as reports tell it."""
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
            return Route.OWN  # the directory exists only on the user's machine
        return Route.EXTERNAL

    def _already_searches(self, path: str) -> bool:
        own = (attempt.path for attempt, _ in self.attempts if attempt.holder is self.user)
        return posixpath.normpath(path) in map(posixpath.normpath, own)

    @property
    def user(self) -> SharedObject:
        """The binary that has the need."""
        return self.requester.binary

    @property
    def provider(self) -> Loaded | None:
        """The library that will be loaded once the package is repaired, or None."""
        answer = self.candidate or self.found
        return answer.library if answer else None

    @property
    def library(self) -> SharedObject | None:
        """The shared object of the `provider`, or None."""
        answer = self.candidate or self.found
        return answer.library.binary if answer else None

    @property
    def replaced(self) -> SharedObject | None:
        """The library that the candidate takes the place of, or None."""
        return self.candidate.replaces if self.candidate else None

    @property
    def shadowed(self) -> SharedObject | None:
        """The library on the user's own search path, if a same-name one was loaded before it."""
        return self.found.shadowed if self.found and not self.candidate else None

    @property
    def intended(self) -> SharedObject | None:
        """The library that the user should get, even where a same-name one is loaded first."""
        return self.shadowed or self.library

    @property
    def via(self) -> tuple[str, ...]:
        """The --add-rpath entries that lead to the candidate."""
        return self.candidate.via if self.candidate else ()

    @property
    def last_attempt(self) -> Attempt:
        """The last path that the loader tried. There must be one."""
        return self.attempts[-1][0]

    @property
    def weak(self) -> bool:
        """Whether the need is a weak one, so that the library may be absent."""
        return self.name in self.user.image.weak

    def leads_to(self, location: Location) -> bool:
        """Return whether the need has a provider, and that is in the given location."""
        library = self.library
        return library is not None and library.location is location

    def could_swap(self, old: SharedObject, new: SharedObject) -> bool:
        """Return whether `new` has every symbol and version that the user takes from `old`."""
        return not self.lacking_versions(new) and not self.user.would_lose(old, [new])

    def lacking_versions(self, library: SharedObject) -> list[str]:
        """Return the symbol versions that this need asks for, and that `library` lacks."""
        return self.user.image.lacking_versions(self.name, library.image)


class SharedNeeds(dict[SharedObject, list[Link]]):
    """The links of each binary, for many load groups in all of which they resolve alike."""

    def __init__(self) -> None:
        # The libraries that each binary links to.
        self.libraries: dict[SharedObject, list[SharedObject]] = {}
        self.providers: dict[SharedObject, list[Loaded]] = {}  # the same, with their paths
        self.components: list[list[SharedObject]] = []  # each after those that it loads
        self.in_a_cycle: set[SharedObject] = set()

    def take(self, new: Mapping[SharedObject, list[Link]]) -> None:
        """Add binaries with their links. No binary that is here already may load any of them."""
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
    """Return the entry and all that it loads, breadth first. Skip and extend `seen`."""
    scope = [] if entry in seen else [entry]
    seen.add(entry)
    for binary in scope:
        for link in needs[binary]:
            if (library := link.library) and library not in seen:
                seen.add(library)
                scope.append(library)
    return scope


class LoadGroup:
    """The binaries that one import, one exec or one dlopen loads.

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
        """The binaries in which the group's symbols are looked up, starting with its entry."""
        return tuple(loaded_with(self.entry, self.needs, set()))

    @property
    def links(self) -> list[Link]:
        """The needs of every binary in the group, in the order of `scope`."""
        return [link for binary in self.scope for link in self.needs[binary]]

    @property
    def chain(self) -> "list[LoadGroup]":
        """The groups from the process's first to this one, each of which opens the next."""
        chain = [self]
        while opener := chain[-1].opener:
            chain.append(opener)
        return chain[::-1]


def links_of(groups: Iterable[LoadGroup]) -> Iterator[Link]:
    """Yield the links of each group in turn. A shared link comes with its first group only."""
    seen: dict[int, set[SharedObject]] = {}
    for group in groups:
        yield from _unseen_links(group, seen)


def last_links_of(groups: Sequence[LoadGroup]) -> list[Link]:
    """Return the links of each group in turn. A shared link comes with its last group only."""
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
    """All that one package loads: its load groups, their binaries and the links between them."""

    groups: tuple[LoadGroup, ...] = ()
    links: tuple[Link, ...] = ()  # each need once, with its worst outcome in any process
    binaries: tuple[SharedObject, ...] = ()
    # The library names in a binary's strings that lead to no file.
    unopened: Mapping[SharedObject, tuple[str, ...]] = field(default_factory=dict)
    included: Mapping[str, Loaded | None] = field(default_factory=dict)  # by --include
    dropped: tuple[SharedObject, ...] = ()  # bundled, and unused once the site's libraries are in
    resources: Resources = field(default_factory=Resources)
    # The entry points that a site can do without, and the libraries that it lacks for each.
    optional_parts: Mapping[SharedObject, tuple[str, ...]] = field(default_factory=dict)
    # The Python files that could not show whether a part is optional, and what each may need.
    unread_sources: Mapping[str, str] = field(default_factory=dict)
    host: LoadGroup | None = None  # the environment's Python, where that is at hand

    @staticmethod
    def union(graphs: "Sequence[Graph]") -> "Graph":
        """Merge the graphs of several packages into one.

        Each graph has its own view of a file. The view of the package that ships the file is kept.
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
        """The binaries that will be in the repaired package: its own and the copies."""
        return [binary for binary in self.binaries if binary.shipped]

    @cached_property
    def copies(self) -> list[SharedObject]:
        """The binaries of this machine that a repair would copy into the package."""
        return [binary for binary in self.binaries if binary.is_copy]

    @cached_property
    def shipped_links(self) -> list[Link]:
        """The needs of the binaries that a repair may edit."""
        return [link for link in self.links if link.user.shipped]

    @cached_property
    def links_by_user(self) -> Mapping[SharedObject, list[Link]]:
        """The needs of each binary that has any."""
        return grouped(self.links, lambda link: link.user)

    def reached_from(
        self, starts: Iterable[SharedObject], follows: Callable[[Link], bool] = lambda _: True
    ) -> set[SharedObject]:
        """Return the starts and all that they load, by the links that `follows` accepts."""

        def below(user: SharedObject) -> Iterator[SharedObject]:
            return (k.library for k in self.links_by_user.get(user, ()) if k.library and follows(k))

        return reachable(starts, below)

    @cached_property
    def needed(self) -> set[SharedObject]:
        """The libraries that provide for some link."""
        return set(filter(None, (link.library for link in self.links)))

    @cached_property
    def search_paths_in_use(self) -> dict[SharedObject, set[str]]:
        """Each binary's search paths that find a library, or are tried for a missing one."""
        in_use: dict[SharedObject, set[str]] = {}
        for link in self.links:
            for attempt, miss in link.attempts:
                if miss is None or not link.provider:
                    in_use.setdefault(attempt.holder, set()).add(attempt.entry)
        return in_use

    @cached_property
    def every_link(self) -> list[Link]:
        """The links of all load groups. Unlike `links`, this has every outcome of a need."""
        return list(links_of(self.groups))
