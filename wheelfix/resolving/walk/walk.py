"""Load a package from each of its entry points, as its loader would."""

import posixpath
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

from wheelfix.model.graph import Found, Graph, Link, Loaded, LoadGroup, Location, SharedObject
from wheelfix.model.package import Member
from wheelfix.model.report import Route
from wheelfix.model.resources import Resources, Shipment
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.dlopen.dlopen import Opener
from wheelfix.resolving.dlopen.opened_copies import links_to_copies
from wheelfix.resolving.dlopen.python_calls import python_as_caller
from wheelfix.resolving.search.included import find_included
from wheelfix.resolving.search.resolver import Process, Resolver
from wheelfix.resolving.walk.sharing import SharedWalk, SharedWalks


def walk(
    context: Context,
    substitutes: Mapping[SharedObject, Loaded] | None = None,
    droppable: Collection[SharedObject] = (),
) -> Graph:
    """Follow the loader from each entry point of the package, and return the dependency graph.

    `substitutes` maps libraries to those on this machine that are to be loaded instead. `droppable`
    binaries are not entry points: they are dropped, unless something still needs them.
    """
    return _Walk(context, substitutes or {}).run(droppable)


def start_of(context: Context, program: SharedObject) -> LoadGroup:
    """Return what a program loads at start-up. It need not be an entry point of the package."""
    return _Walk(context, {}).start(program)


def start_of_host(context: Context, host: Member) -> LoadGroup | None:
    """Return what the Python program `host` loads at start-up; None if it is not for the target."""
    program = context.files.find(host.path, context.system.archs[0])
    return start_of(context, program) if isinstance(program, SharedObject) else None


class _Walk:
    """One pass that loads a package's entry points, and collects the load groups and links."""

    def __init__(self, context: Context, substitutes: Mapping[SharedObject, Loaded]) -> None:
        self._context, self._resolver = context, Resolver(context, substitutes)
        self._preloaded: dict[str, Loaded] = {}
        self._groups: list[LoadGroup] = []
        self._seen: dict[SharedObject, None] = {}
        self._worst: dict[tuple[SharedObject, str, str, bool], Link] = {}

    @cached_property
    def _opener(self) -> Opener:
        return Opener(self._resolver)

    @cached_property
    def _shared_walks(self) -> SharedWalks:
        return SharedWalks(self._resolver, self._opens_any)

    def start(self, program: SharedObject) -> LoadGroup:
        process = Process(entry := self._as_started(program))
        self._load(entry, process)
        return LoadGroup(program, process.links)

    def run(self, droppable: Collection[SharedObject]) -> Graph:
        host = self._start_python()
        everything = self._context.files.own
        own = [b for b in everything if b not in droppable and not self._context.is_sample(b)]
        entry_points = self._entry_points(own)
        variants = {self._context.loader.variant_folder(binary.path) for binary in own}
        for variant in sorted({"", *variants}):
            for binary in entry_points:
                self._enter(self._as_started(binary), variant=variant)
        for symlink in self._symlinks_in_lib():
            self._enter(symlink)
        included = self._included()
        found_included = list(filter(None, included.values()))
        # Enter the --include libraries, and each binary that nothing has loaded yet, such as one in
        # a cycle or a second copy of a needed library.
        for entry in (*found_included, *map(self._as_started, self._examined(own))):
            if entry.binary not in self._seen:
                self._enter(entry)
        resources = self._resources()
        links = tuple(self._worst.values())
        links += tuple(links_to_copies(self._context, links, found_included, self._opener.unopened))
        return Graph(
            groups=tuple(self._groups),
            links=links,
            binaries=tuple(self._seen),
            unopened=self._opener.unopened,
            included=included,
            dropped=tuple(b for b in everything if b in droppable and b not in self._seen),
            resources=resources,
            host=host,
        )

    def _start_python(self) -> LoadGroup | None:
        """Load the environment's Python, if there is one, and note its libraries as preloaded."""
        python = self._context.contents.host
        host = start_of_host(self._context, python) if python else None
        if host:
            self._preloaded = {k.name: k.found.library for k in host.links if k.found}
        return host

    def _as_started(self, binary: SharedObject) -> Loaded:
        """Return the `Loaded` for an entry point, under the path that $ORIGIN is taken from.

        Symlinks are resolved for a program, and for any binary if the target's loader does that.
        """
        if binary.is_program or self._context.loader.resolves_symlinks:
            return Loaded(binary, binary.member.real_path)
        return Loaded(binary)

    def _resources(self) -> Resources:
        """Find the plugins and data to ship, and walk each plugin as an entry point.

        This repeats, since a library that a plugin needs may have plugins of its own.
        """
        context = self._context
        has_copies = any(binary.is_copy for binary in self._seen)
        settings = context.contents.settings()
        has_work = has_copies or context.options.ship or not all(s.private for s in settings)
        if not context.copies_libraries or not has_work:
            return Resources()
        from wheelfix.resolving.resources.resources import ResourceFinder

        finder, count = ResourceFinder(context), -1
        while count != len(self._seen):
            count = len(self._seen)
            resources = finder.look_at(self._seen)
            for shipment in resources.shipments:
                plugin_hosts = self._plugin_hosts_of(shipment)
                for plugin in shipment.plugins.values():
                    if plugin.binary not in self._seen:
                        self._enter(Loaded(plugin.binary), plugin_hosts)
        return resources

    def _plugin_hosts_of(self, shipment: Shipment) -> dict[str, SharedObject]:
        """Return the repaired package's libraries that are loaded before a shipment's plugins.

        They are keyed by each name that they have, or had before they were renamed.
        """
        plugin_hosts: dict[str, SharedObject] = {}
        for group in self._groups:
            if shipment.libraries and set(shipment.libraries).isdisjoint(group.scope):
                continue
            for library in group.scope:
                if library.shipped and library.is_library:
                    for name in self._context.names_of(library):
                        plugin_hosts.setdefault(name, library)
        return plugin_hosts

    def _examined(self, binaries: list[SharedObject]) -> list[SharedObject]:
        if not self._context.options.dylibs_only:
            return binaries
        return [b for b in binaries if self._context.naming.ends_as_a_library(b.file_name)]

    def _entry_points(self, binaries: list[SharedObject]) -> list[SharedObject]:
        """Return the binaries that are loaded from outside the package, as by Python or a user.

        A library that another binary needs or names is left out, unless the package's libraries are
        public, as a conda package's are. With --dylibs-only, so is any file without a library's
        suffix.
        """
        if self._context.traits.libraries_are_public:
            return self._examined(binaries)
        wanted: set[str | None] = set()
        for binary in binaries:
            wanted.update(map(posixpath.basename, binary.image.linkage.needed))
            wanted.update(dlopen_name.name for dlopen_name in self._context.dlopen_names.of(binary))

        def is_only_a_dependency(binary: SharedObject) -> bool:
            names = self._context.naming.as_needed(binary.file_name), binary.image.linkage.name
            return binary.is_library and not wanted.isdisjoint(names)

        return [binary for binary in self._examined(binaries) if not is_only_a_dependency(binary)]

    def _symlinks_in_lib(self) -> Iterator[Loaded]:
        """Yield each library of the package that has a symlink in lib/, under the symlink's path.

        Other packages load it by that path, so its relative search paths may start in lib/.
        Symlinks in lib64/ and at the root count too.
        """
        context, root = self._context, self._context.contents.root
        symlinks = sorted(path for path, member in context.contents.members.items() if member.link)
        for path in symlinks:
            directory = posixpath.dirname(path)
            if directory not in (root, f"{root}/lib", f"{root}/lib64"):
                continue
            found = context.files.find(path, context.system.archs[0])
            if not isinstance(found, SharedObject) or not found.in_package:
                continue
            if found.image.is_linkable and found.directory != directory:
                yield self._resolver.loaded(found, path, None)

    def _included(self) -> dict[str, Loaded | None]:
        context = self._context
        # In a package with no binary, an included library must be for ctypes.
        caller = Loaded(context.files.own[0]) if context.files.own else python_as_caller(context)
        return {name: find_included(context, name, caller) for name in context.options.include}

    def _program_for(self, entry: Loaded) -> Loaded | None:
        loader, contents = self._context.loader, self._context.contents
        if entry.binary.is_module:
            return loader.host_process(entry, contents)
        return entry if entry.binary.is_program else loader.host_of_library(entry, contents)

    def _enter(
        self,
        entry: Loaded,
        plugin_hosts: Mapping[str, SharedObject] | None = None,
        variant: str = "",
    ) -> None:
        """Model a process that loads `entry`, and record its load group and one for each dlopen.

        `plugin_hosts` are the libraries, by name, that are loaded before a plugin. `variant` is the
        CPU-specific subfolder that the loader prefers, such as glibc-hwcaps/x86-64-v3.
        """
        process = Process(self._program_for(entry), variant)
        process.plugin_hosts = plugin_hosts or {}
        if not entry.binary.is_program:
            process.preloaded = self._preloaded
        shared = self._join_shared_walk(entry, process)
        if shared and entry.binary not in shared.above_an_opener:
            self._groups.append(LoadGroup(entry.binary, shared.needs))
            return
        self._register(Link(entry, "", found=Found(entry, Route.OWN)), process)
        opened = {entry.binary}
        pending: deque[tuple[Loaded, Process, LoadGroup | None]] = deque([(entry, process, None)])
        while pending:
            root, process, opener = pending.popleft()
            needs: Mapping[SharedObject, list[Link]]
            if shared and not opener:
                callers, needs = self._shared_walks.restore(shared, root, process), shared.needs
            else:
                callers, needs = self._load(root, process), process.links
            opens = tuple(link for caller in callers for link in self._opens(caller, process))
            group = LoadGroup(root.binary, needs, opens, opener)
            self._groups.append(group)
            for link in opens:
                self._keep_worst(link)
                target = link.provider
                if target is None or target.binary in opened or target.binary in process.links:
                    continue
                opened.add(target.binary)
                # The caller's other targets may not be open yet, so each gets its own process.
                child = process.fork()
                self._register(link, child)
                target = self._context.loader.as_opened(target, link.requester)
                pending.append((target, child, group))

    def _join_shared_walk(self, entry: Loaded, process: Process) -> SharedWalk | None:
        """Load an entry point, reusing libraries resolved for others. Return None if it cannot."""
        if not (joined := self._shared_walks.load(entry, process)):
            return None
        shared, arrivals = joined
        for binary, links in arrivals.items():
            self._seen[binary] = None
            for link in links:
                self._keep_worst(link)
        return shared

    def _opens(self, caller: Loaded, process: Process) -> Iterable[Link]:
        return self._opener.links(caller, process) if self._opens_any(caller) else ()

    def _opens_any(self, caller: Loaded) -> bool:
        context, location = self._context, caller.binary.location
        if context.installation.is_judged_elsewhere(caller.binary):
            return False
        if location is Location.SITE and caller.directory in context.search_order.system:
            return False
        return bool(self._opener.targets(caller))

    def _load(self, root: Loaded, process: Process) -> list[Loaded]:
        """Load `root` and its dependencies into `process`, and return the newly loaded binaries."""
        arrived: list[Loaded] = []
        process.links[root.binary] = []
        unfinished, pending = {root.binary}, deque([root])
        with_deferred_needs: deque[Loaded] = deque()
        while pending or with_deferred_needs:
            is_later = not pending
            requester = (pending or with_deferred_needs).popleft()
            if not is_later:
                if requester.binary not in unfinished:
                    continue
                unfinished.remove(requester.binary)
                arrived.append(requester)
                if requester.binary.image.deferred:
                    with_deferred_needs.append(requester)
            below = []
            for provider in self._link_all(requester, process, deferred=is_later):
                if provider.binary not in process.links:
                    process.links[provider.binary] = []
                    unfinished.add(provider.binary)
                if provider.binary in unfinished:
                    below.append(self._resolver.loaded(provider.binary, provider.path, requester))
            self._resolver.enqueue(pending, below)
        return arrived

    def _link_all(self, requester: Loaded, process: Process, deferred: bool) -> Iterator[Loaded]:
        """Resolve and record a binary's needed libraries, and yield each that is found or supplied.

        With `deferred` only the delay-loaded ones are resolved, and without it all the others.
        """
        self._seen[requester.binary] = None
        for link in self._needs(requester, process, deferred):
            process.links[requester.binary].append(link)
            self._keep_worst(link)
            if provider := link.provider:
                self._register(link, process)
                yield provider

    def _needs(self, requester: Loaded, process: Process, deferred: bool) -> Iterator[Link]:
        user = requester.binary
        needed = dict.fromkeys(user.image.linkage.needed)
        for name in needed:
            if (name in user.image.deferred) == deferred:
                yield self._resolver.link(requester, name, process)
        if deferred or not user.shipped:
            return
        for name in self._context.options.add_needed:
            if name not in needed:
                link = self._resolver.link(requester, name, process)
                if self._context.platform.uses_unlinked(link, process.links[user]):
                    yield link._replace(added=True)

    def _register(self, link: Link, process: Process) -> None:
        if library := link.library:
            for name in self._context.loader.names_for(library, link.name):
                process.by_name.setdefault(name, link)

    def _keep_worst(self, link: Link) -> None:
        """Keep `link` for the graph, unless an equal or worse one is kept for the same need.

        A need is one binary, loaded from one directory, that links to or opens one name. It can
        resolve differently under each entry point. Worst is a failure with no candidate, then one
        with a candidate, then a library that is found only through another binary.
        """
        user, directory = link.user, link.requester.directory
        has_dots = "/../" in directory or "/./" in directory
        if has_dots or user.is_copy:
            directory = self._context.tree.resolve(directory) or ""
        worst = self._worst.setdefault(key := (user, directory, link.name, link.opened), link)
        if worst is not link and _badness(link) > _badness(worst):
            self._worst[key] = link


def _badness(link: Link) -> int:
    route = link.route
    if route.fails:
        return 2 if link.provider else 3
    return 1 if route.by_luck else 0
