"""Resolve one needed library: first what the loader finds, then what a repair would do."""

import posixpath
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

from wheelfix.host.paths import is_absolute
from wheelfix.model.graph import (
    Attempt,
    Candidate,
    Found,
    Link,
    Loaded,
    Location,
    Miss,
    SharedObject,
    Supplier,
)
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.search_order import is_stub_directory
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.search.overrides import reconsider
from wheelfix.resolving.search.sources import meet_need

_Item = TypeVar("_Item")
_Attempts = tuple[tuple[Attempt, Miss | None], ...]
_LONGEST_SPELLING = 1024
# Further down a chain, skip inherited search paths that lack a system library.
_DEEPEST_FULL_SEARCH = 32


class Process:
    """The state of one modelled process: the libraries and names that are loaded so far."""

    def __init__(self, program: Loaded | None, variant: str = "") -> None:
        self.program = program
        self.variant = variant  # the preferred CPU-specific subfolder, as in glibc-hwcaps/
        self.by_name: dict[str, Link] = {}  # the link that brought each name in
        self.links: dict[SharedObject, list[Link]] = {}
        # For a plugin: the libraries that are loaded before it, by their original names.
        self.plugin_hosts: Mapping[str, SharedObject] = {}
        self.preloaded: Mapping[str, Loaded] = {}  # what Python itself has loaded, by needed name

    def fork(self) -> "Process":
        """Return a copy of the process, in which further loads do not affect this one."""
        child = Process(self.program, self.variant)
        child.by_name, child.links = dict(self.by_name), dict(self.links)
        child.plugin_hosts, child.preloaded = self.plugin_hosts, self.preloaded
        return child


class Resolver:
    """Turns each needed library name into a `Link`: what the loader finds, or a repair supplies."""

    def __init__(self, context: Context, substitutes: Mapping[SharedObject, Loaded]) -> None:
        """`substitutes` maps libraries to those on this machine that are to be loaded instead."""
        self.context = context
        self._substitutes = substitutes
        self._directory_keys: dict[str, Hashable] = {}
        self._outcomes: dict[tuple[Attempt, str, str, bool], tuple[str, SharedObject | Miss]] = {}
        self._in_vain: dict[tuple[Loaded, str], bool] = {}
        self._system_libraries: dict[tuple[str, str], Found | None] = {}

    def loaded(self, binary: SharedObject, path: str, parent: Loaded | None) -> Loaded:
        """Return the `Loaded` for a binary that `parent` loads by `path`.

        The path's symlinks are resolved if the target's loader does that.
        """
        if self.context.loader.resolves_symlinks:
            path = binary.member.real_path or binary.path
        elif len(path) > _LONGEST_SPELLING and "/." in path:
            # Down a chain of libraries, each relative search path is appended to the path of the
            # library before. Shorten the result, which would otherwise grow without bound.
            directory, name = posixpath.split(path)
            path = f"{self.context.tree.tidy(directory)}/{name}"
        mapped = Loaded(binary, path, parent)
        mapped.directory_key = self.directory_key(mapped.directory)
        return mapped

    def directory_key(self, directory: str) -> Hashable:
        """Return a key for comparing directories: the normalised path and the resolved one."""
        if directory not in self._directory_keys:
            tree = self.context.tree
            self._directory_keys[directory] = posixpath.normpath(directory), tree.resolve(directory)
        return self._directory_keys[directory]

    def enqueue(self, pending: deque[_Item], needed: Sequence[_Item]) -> None:
        """Queue a binary's needed libraries in the loader's order: depth or breadth first."""
        if self.context.loader.is_depth_first:
            pending.extendleft(reversed(needed))
        else:
            pending.extend(needed)

    def link(self, requester: Loaded, name: str, process: Process, opened: bool = False) -> Link:
        """Return the `Link` for a library that `requester` needs, or dlopens if `opened`.

        It holds what the loader finds in `process`, and what a repair would supply.
        """
        if host := process.plugin_hosts.get(name.rpartition("/")[2]):
            supplier = Supplier.THIS_MACHINE if host.is_copy else Supplier.INSTALLATION
            return Link(requester, name, opened, candidate=Candidate(Loaded(host), supplier))
        context, earlier = self.context, process.by_name.get(name)
        if opened:
            earlier = earlier or process.by_name.get(context.loader.loaded_name(name))
        link = self._ask_loader(requester, name, opened, process, earlier)
        link = reconsider(context, link) if link.found else meet_need(context, link, earlier)
        if (old := link.library) and old in self._substitutes:
            better = Candidate(self._substitutes[old], Supplier.SUBSTITUTE, old, link.via)
            return link._replace(candidate=better)
        return link

    def _ask_loader(
        self, requester: Loaded, name: str, opened: bool, process: Process, earlier: Link | None
    ) -> Link:
        """Return the link with the paths that the loader tries and what it finds, before a repair.

        `earlier` is the link that first brought the name into the process, if any did.
        """
        user = requester.binary
        if user.is_copy:
            return Link(requester, name, opened)  # its search paths mean nothing once it is copied
        is_deep = requester.depth > _DEEPEST_FULL_SEARCH and self.context.platform.provides(name)
        if is_deep and self._inherits_in_vain(requester, name, process):
            attempts, found = self._search(Loaded(user, requester.path), name, opened, process)
        else:
            attempts, found = self._search(requester, name, opened, process)
        if earlier and earlier.provider and self._is_reused(earlier, user, found):
            shadowed = found.library.binary if found and found.way is Route.OWN else None
            found = Found(earlier.provider, Route.LOADED, shadowed)
        if not found and (library := process.preloaded.get(name)):
            found = Found(library, Route.SYSTEM)
        found = found or self._in_system_directories(user, name)
        return Link(requester, name, opened, attempts, found)

    def _inherits_in_vain(self, requester: Loaded, name: str, process: Process) -> bool:
        """Return whether no ancestor's search path leads to a file of this name.

        The answers are cached, since a long chain of libraries asks for libc at every step.
        """
        loader = self.context.loader
        if not loader.has_search_paths or not loader.inherits(requester.binary):
            return False
        unknown, holder = [], requester.parent
        while holder and (holder, name) not in self._in_vain:
            unknown.append(holder)
            holder = holder.parent
        in_vain = self._in_vain[holder, name] if holder else True
        for holder in reversed(unknown):
            tried, _ = self._search(Loaded(holder.binary, holder.path), name, False, process)
            in_vain = in_vain and all(miss in (Miss.ABSENT, Miss.UNSEEN) for _, miss in tried)
            self._in_vain[holder, name] = in_vain
        return in_vain

    def _search(
        self, requester: Loaded, name: str, opened: bool, process: Process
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
                return (*tried, (attempt, None)), Found(Loaded(outcome, path), way)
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
        """Return whether the simulated loader may see the file at `path`, where `attempt` leads.

        The principle is that the path must still hold at run time, as one in the package or in an
        --add-rpath directory does. Other paths on this machine normally count only if the package
        will run here. A path in a toolkit's stubs/ folder never counts, and one in the build's venv
        normally does not. Whether the file exists is not checked.
        """
        context = self.context
        if not is_absolute(path):
            return False
        if not attempt.entry and context.platform.is_listed(path):
            return False  # the policy's list vouches for a system library, not this machine's file
        if is_stub_directory(attempt.entry):
            return False  # a library there is only for linking
        if attempt.holder.shipped and context.build_environment_of(path):
            return context.asked_for(attempt.entry)
        if context.sees_this_machine or is_under(path, context.contents.root):
            return True
        if _is_in_the_cache_of(attempt.holder, path):
            return True  # the file lasts as long as the holder, which is in the same cache
        if attempt.holder.location is Location.SITE:
            return True  # the holder stays on this machine, and so do the libraries that it finds
        return context.asked_for(attempt.entry or posixpath.dirname(path))

    def _is_reused(self, earlier: Link, user: SharedObject, found: Found | None) -> bool:
        """Return whether to record that `user` gets the library which the link `earlier` loaded.

        A loader reuses a library that is already loaded under the needed name. `found` is what the
        search paths of `user` lead to. If they lead to a library, the result is true if the earlier
        library is a different one and loads without a repair.

        If they lead to none, the result is true, with two exceptions. One is that `earlier` got its
        library from the system, as `user` can too. The other is that `earlier` needs a repair and
        `user` will be in the repaired package, where it gets a search path of its own.
        """
        needs_repair = earlier.route.fails  # the earlier library loads only after a repair
        if found is None:
            # A shipped binary gets a search path of its own. One that no repair can edit must rely
            # on the earlier load.
            needs_own_path = needs_repair and user.shipped
            return not needs_own_path and earlier.route is not Route.SYSTEM
        return not needs_repair and not self._comes_to_the_same(found.library.binary, earlier)

    def _comes_to_the_same(self, library: SharedObject, earlier: Link) -> bool:
        """Return whether `library` is the one that `earlier` loaded, or is to be replaced by it."""
        if library is earlier.library or library is earlier.replaced:
            return True
        substitute = self._substitutes.get(library)
        return substitute is not None and substitute.binary is earlier.library

    def _in_system_directories(self, user: SharedObject, name: str) -> Found | None:
        """Find a library in this machine's system directories, if the binary `user` will run here.

        Return None otherwise, and for a driver or an excluded library.
        """
        context = self.context
        if not context.sees_this_machine and user.location is not Location.SITE:
            return None
        key = name, user.image.arch
        if key not in self._system_libraries:
            is_left_alone = context.is_driver(name) or context.is_excluded(name)
            library = None if is_left_alone else context.in_system_directories(*key)
            self._system_libraries[key] = Found(library, Route.SYSTEM) if library else None
        return self._system_libraries[key]


def _is_in_the_cache_of(binary: SharedObject, path: str) -> bool:
    """Return whether `binary` is a symlink into an installer's cache, and `path` is there too.

    Both must be in the cache's folder for the same unpacked package.
    """
    member = binary.member
    if not member.real_path.endswith(f"/{member.name}"):
        return False
    return is_under(posixpath.normpath(path), member.real_path.removesuffix(f"/{member.name}"))
