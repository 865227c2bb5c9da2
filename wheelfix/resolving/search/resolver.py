"""Resolve one need: first what the loader finds, then what a repair would do about that."""

import posixpath
from collections.abc import Hashable, Mapping

from wheelfix.host.paths import is_absolute
from wheelfix.model.graph import (
    Attempt,
    Candidate,
    Found,
    Link,
    Location,
    Mapped,
    Miss,
    SharedObject,
    Supply,
)
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.search_order import is_stub_directory
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.search.overrides import reconsider
from wheelfix.resolving.search.sources import meet

_Attempts = tuple[tuple[Attempt, Miss | None], ...]
_LONGEST_SPELLING = 1024
_DEEPEST_RETOLD = 32  # below this, a link leaves out the inherited tries for a system library


class Process:
    """What has been loaded so far."""

    def __init__(self, program: Mapped | None, variant: str = "") -> None:
        self.program = program
        self.variant = variant  # the folder of the builds that this CPU prefers
        self.by_name: dict[str, Link] = {}  # the link that brought each name in
        self.links: dict[SharedObject, list[Link]] = {}
        self.hosts: Mapping[str, SharedObject] = {}  # what a plugin finds loaded, by its old names
        self.preloaded: Mapping[str, Mapped] = {}  # what the Python that imports it is linked to

    def fork(self) -> "Process":
        child = Process(self.program, self.variant)
        child.by_name, child.links = dict(self.by_name), dict(self.links)
        child.hosts, child.preloaded = self.hosts, self.preloaded
        return child


class Resolver:
    def __init__(self, context: Context, substitutes: Mapping[SharedObject, Mapped]) -> None:
        """`substitutes` are site libraries that are to be loaded in place of others."""
        self.context = context
        self._substitutes = substitutes
        self._homes: dict[str, Hashable] = {}
        self._outcomes: dict[tuple[Attempt, str, str, bool], tuple[str, SharedObject | Miss]] = {}
        self._in_vain: dict[tuple[Mapped, str], bool] = {}
        self._of_the_system: dict[tuple[str, str], Found | None] = {}

    def loaded(self, binary: SharedObject, path: str, parent: Mapped | None) -> Mapped:
        """A library as the loader knows it, once it has opened it by this path."""
        if self.context.loader.resolves_symlinks:
            path = binary.member.real_path or binary.path
        elif len(path) > _LONGEST_SPELLING and "/." in path:
            # Down a chain, each relative search path is added to the spelling of the one before.
            directory, name = posixpath.split(path)
            path = f"{self.context.tree.tidy(directory)}/{name}"
        mapped = Mapped(binary, path, parent)
        mapped.home = self.home_of(mapped.directory)
        return mapped

    def home_of(self, directory: str) -> Hashable:
        """Alike for two spellings only if they lead to the same place, on any machine."""
        if directory not in self._homes:
            tree = self.context.tree
            self._homes[directory] = posixpath.normpath(directory), tree.resolve(directory)
        return self._homes[directory]

    def link(self, requester: Mapped, name: str, process: Process, opened: bool = False) -> Link:
        if host := process.hosts.get(name.rpartition("/")[2]):
            is_copy = host.location is Location.COPY
            supply = Supply.THIS_MACHINE if is_copy else Supply.INSTALLATION
            return Link(requester, name, opened, candidate=Candidate(Mapped(host), supply))
        earlier = process.by_name.get(name)
        link = self._ask_loader(requester, name, opened, process, earlier)
        link = reconsider(self.context, link) if link.found else meet(self.context, link, earlier)
        if (old := link.library) and old in self._substitutes:
            better = Candidate(self._substitutes[old], Supply.SUBSTITUTE, old, link.via)
            return link._replace(candidate=better)
        return link

    def _ask_loader(
        self,
        requester: Mapped,
        name: str,
        opened: bool,
        process: Process,
        earlier: Link | None,
    ) -> Link:
        user = requester.binary
        if user.location is Location.COPY:
            return Link(requester, name, opened)  # its search paths mean nothing in its new home
        is_deep = requester.depth > _DEEPEST_RETOLD and self.context.platform.provides(name)
        if is_deep and self._inherits_in_vain(requester, name, process):
            attempts, found = self._search(Mapped(user, requester.path), name, opened, process)
        else:
            attempts, found = self._search(requester, name, opened, process)
        if earlier and earlier.provider and self._is_reused(earlier, user, found):
            shadowed = found.library.binary if found and found.way is Route.OWN else None
            found = Found(earlier.provider, Route.LOADED, shadowed)
        if not found and (library := process.preloaded.get(name)):
            found = Found(library, Route.SYSTEM)
        found = found or self._in_system_directories(user, name)
        return Link(requester, name, opened, attempts, found)

    def _inherits_in_vain(self, requester: Mapped, name: str, process: Process) -> bool:
        """Does no ancestor lead to a file of the name? A long chain asks for libc at every step."""
        loader = self.context.loader
        if not loader.has_search_paths or not loader.inherits(requester.binary):
            return False
        unknown, holder = [], requester.parent
        while holder and (holder, name) not in self._in_vain:
            unknown.append(holder)
            holder = holder.parent
        in_vain = self._in_vain[holder, name] if holder else True
        for holder in reversed(unknown):
            tried, _ = self._search(Mapped(holder.binary, holder.path), name, False, process)
            in_vain = in_vain and all(miss in (Miss.ABSENT, Miss.UNSEEN) for _, miss in tried)
            self._in_vain[holder, name] = in_vain
        return in_vain

    def _search(
        self, requester: Mapped, name: str, opened: bool, process: Process
    ) -> tuple[_Attempts, Found | None]:
        loader, user = self.context.loader, requester.binary
        tried: list[tuple[Attempt, Miss | None]] = []
        for attempt in loader.attempts(name, requester, process.program, opened):
            key = attempt, process.variant, user.image.arch, opened
            if key not in self._outcomes:
                path = self._path_opened(attempt, process)
                self._outcomes[key] = path, self._try(attempt, path, user.image.arch, opened)
            path, outcome = self._outcomes[key]
            if isinstance(outcome, SharedObject):
                way = Route.OWN if attempt.holder is user and attempt.certain else Route.INHERITED
                return (*tried, (attempt, None)), Found(Mapped(outcome, path), way)
            tried.append((attempt, outcome))
            if outcome not in loader.passes_over:
                break
        return tuple(tried), None

    def _path_opened(self, attempt: Attempt, process: Process) -> str:
        context = self.context
        path = context.relocated(attempt.path)
        if process.variant and attempt.is_search:
            directory, name = posixpath.split(path)
            if context.tree.resolve(variant := f"{directory}/{process.variant}/{name}"):
                return variant
        return context.files.as_spelt_on_disk(path)

    def _try(self, attempt: Attempt, path: str, arch: str, opened: bool) -> SharedObject | Miss:
        if not self.is_visible(attempt, path):
            return Miss.UNSEEN
        found = self.context.files.find(path, arch)
        if isinstance(found, SharedObject) and not (opened or found.image.is_linkable):
            return Miss.NOT_A_LIBRARY
        return found

    def is_visible(self, attempt: Attempt, path: str) -> bool:
        """Will the user's machine have what this machine has at the path?"""
        context = self.context
        if not is_absolute(path):
            return False
        if not attempt.entry and context.platform.is_listed(path):
            return False  # the system's is judged by its name
        if is_stub_directory(attempt.entry):
            return False  # whatever is there links, and does not work
        if attempt.holder.shipped and context.build_environment_of(path):
            return context.asked_for(attempt.entry)
        if context.sees_this_machine or is_under(path, context.contents.root):
            return True
        if _is_in_the_cache_of(attempt.holder, path):
            return True  # for as long as the holder itself is there
        if attempt.holder.location is Location.SITE:
            return True  # it stays where it is, and so does what it finds
        return context.asked_for(attempt.entry or posixpath.dirname(path))

    def _is_reused(self, earlier: Link, user: SharedObject, found: Found | None) -> bool:
        """A library that is already loaded under the name wins over any search."""
        is_stand_in = earlier.route.fails  # only a repair would make it load
        if found is None:
            # A binary of ours gets a way of its own. One that no repair can edit has no other.
            needs_own_way = is_stand_in and user.shipped
            return not needs_own_way and earlier.route is not Route.SYSTEM
        return not is_stand_in and not self._comes_to_the_same(found.library.binary, earlier)

    def _comes_to_the_same(self, library: SharedObject, earlier: Link) -> bool:
        """Is it the library that is loaded, or one that is to be replaced by that?"""
        if library is earlier.library or library is earlier.replaced:
            return True
        substitute = self._substitutes.get(library)
        return substitute is not None and substitute.binary is earlier.library

    def _in_system_directories(self, user: SharedObject, name: str) -> Found | None:
        """This machine's count only for what is to run here."""
        context = self.context
        if not context.sees_this_machine and user.location is not Location.SITE:
            return None
        key = name, user.image.arch
        if key not in self._of_the_system:
            is_left_alone = context.is_driver(name) or context.is_excluded(name)
            library = None if is_left_alone else context.in_system_directories(*key)
            self._of_the_system[key] = Found(library, Route.SYSTEM) if library else None
        return self._of_the_system[key]


def _is_in_the_cache_of(binary: SharedObject, path: str) -> bool:
    """Is the binary a symlink into an unpacked package, and the path in that package too?"""
    member = binary.member
    if not member.real_path.endswith(f"/{member.name}"):
        return False
    return is_under(posixpath.normpath(path), member.real_path.removesuffix(f"/{member.name}"))
