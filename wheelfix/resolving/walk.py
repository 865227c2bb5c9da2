"""Load a package from each of its entry points, as its loader would."""

import posixpath
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping

from wheelfix.model.binary import ElfImage, Image, Linkage, Role
from wheelfix.model.graph import Graph, Link, Load, Loaded, Module, Origin
from wheelfix.model.package import Kind, Member
from wheelfix.model.report import Route
from wheelfix.names import without_hashes
from wheelfix.platforms.symbols import in_libc, in_python, system_symbols
from wheelfix.resolving.dlopen import Opener
from wheelfix.resolving.links import Linker, Process
from wheelfix.resolving.scene import Scene
from wheelfix.resolving.supply import Supply


def resolve(
    scene: Scene,
    tag_libraries: Collection[str] = (),
    substitutes: Mapping[Module, Loaded] | None = None,
    droppable: Collection[Module] = (),
) -> Graph:
    """`droppable` modules are no entry points: they go, unless something still needs them."""
    return _Walk(Linker(scene, tag_libraries, substitutes or {})).run(droppable)


def is_bundled(module: Module) -> bool:
    """Did a repair tool copy it in?"""
    folder = posixpath.basename(posixpath.dirname(module.path))
    marked = without_hashes(module.file_name) != module.file_name or folder.endswith("libs")
    return marked and module.origin is Origin.PACKAGE and module.image.role is Role.LIBRARY


class _Walk:
    def __init__(self, linker: Linker) -> None:
        self._linker, self._scene = linker, linker.scene
        self._opener = Opener(linker)
        self._loads: list[Load] = []
        self._seen: dict[Module, None] = {}
        self._worst: dict[tuple[Module, str, str, bool], Link] = {}

    def run(self, droppable: Collection[Module]) -> Graph:
        own = [module for module in self._scene.files.own if module not in droppable]
        for module in self._entry_points(own):
            self._enter(Loaded(module, module.path))
        for link in self._links_in_lib():
            self._enter(link)
        included = dict(self._included())
        for found in filter(None, included.values()):
            if found.module not in self._seen:
                self._enter(found)
        # What is left is in a cycle, or is a second copy under a name that is needed.
        for module in self._examined(own):
            if module not in self._seen:
                self._enter(Loaded(module, module.path))
        links = list(self._worst.values())
        links += self._opener.links_to_copies(tuple(links), filter(None, included.values()))
        return Graph(
            loads=tuple(self._loads),
            links=tuple(links),
            modules=tuple(self._seen),
            unopened=self._opener.unopened,
            included=included,
            dropped=tuple(
                m for m in self._scene.files.own if m in droppable and m not in self._seen
            ),
        )

    def _examined(self, modules: list[Module]) -> list[Module]:
        if not self._scene.options.dylibs_only:
            return modules
        return [module for module in modules if module.file_name.endswith((".so", ".dylib"))]

    def _entry_points(self, modules: list[Module]) -> list[Module]:
        if self._scene.contents.kind is not Kind.WHEEL:
            return self._examined(modules)
        wanted = {
            posixpath.basename(name)
            for module in modules
            for name in (*module.image.linkage.needed, *(m.name for m in module.mentions))
        }
        return [
            module
            for module in self._examined(modules)
            if module.image.role is not Role.LIBRARY
            or not wanted & {module.file_name, module.image.linkage.name}
        ]

    def _links_in_lib(self) -> Iterator[Loaded]:
        """Other packages load a library by its symlink in lib/, which is then its $ORIGIN."""
        scene, root = self._scene, self._scene.contents.root
        for path, member in sorted(scene.contents.members.items()):
            directory = posixpath.dirname(path)
            if member.link and directory in (root, f"{root}/lib", f"{root}/lib64"):
                found = scene.files.find(path, scene.target.archs[0])
                if not isinstance(found, Module) or found.origin is not Origin.PACKAGE:
                    continue
                if found.linkable and posixpath.dirname(found.path) != directory:
                    yield Loaded(found, found.path if scene.loader.resolves_symlinks else path)

    def _included(self) -> Iterator[tuple[str, Loaded | None]]:
        scene = self._scene
        # With no binary to open it, it is for ctypes.
        top = Member("", f"{scene.contents.site_packages or scene.contents.root}/.")
        python = Module(top, Image(arch=scene.target.archs[0]), Origin.PACKAGE)
        caller = next(iter(scene.files.own), python)
        for name in scene.options.include:
            yield name, self._opener.included(name, Loaded(caller, caller.path))

    def _program_for(self, entry: Loaded) -> Loaded | None:
        module, contents = entry.module, self._scene.contents
        if module.image.role is Role.EXECUTABLE:
            return entry
        if module.image.role is not Role.EXTENSION or not contents.conda:
            return None
        # conda's python has a search path to lib/, which its extension modules inherit.
        linkage = Linkage(search_paths=(f"{contents.root}/lib",))
        image = Image(arch=module.image.arch, role=Role.EXECUTABLE, linkage=linkage)
        member = Member("bin/python", f"{contents.root}/bin/python")
        return Loaded(Module(member, image, Origin.PROMISED), member.path)

    def _enter(self, entry: Loaded) -> None:
        process = Process(self._program_for(entry))
        self._register(Link(entry, "", Route.OWN, entry), process)
        opened = {entry.module}
        pending: deque[tuple[Loaded, Process, Load | None]] = deque([(entry, process, None)])
        while pending:
            root, process, opener = pending.popleft()
            arrived = self._load(root, process)
            opens = tuple(link for caller in arrived for link in self._opens(caller, process))
            load = Load(root.module, *_closure(root.module, process), opens, opener)
            self._loads.append(load)
            for link in opens:
                self._note(link)
                if link.provider and link.target not in opened and link.target not in process.links:
                    opened.add(link.provider.module)
                    # Its siblings may not have been opened yet, so each gets a process of its own.
                    child = process.fork()
                    self._register(link, child)
                    pending.append((link.provider, child, load))

    def _opens(self, caller: Loaded, process: Process) -> Iterable[Link]:
        module = caller.module
        others = module.origin is Origin.COMPANION and self._scene.contents.conda
        in_system = module.origin is Origin.SITE and caller.directory in self._scene.places.system
        return () if others or in_system else self._opener.links(caller, process)

    def _load(self, root: Loaded, process: Process) -> list[Loaded]:
        """Breadth first, as loaders go. Returns what was not loaded before."""
        arrived = [root]
        process.links[root.module] = []
        for loaded in arrived:
            self._seen[loaded.module] = None
            needed = dict.fromkeys(loaded.module.image.linkage.needed)
            links = process.links[loaded.module]
            for link in self._needs(loaded, needed, process):
                links.append(link)
                self._note(link)
                if link.provider is None:
                    continue
                self._register(link, process)
                module = link.provider.module
                if module not in process.links:
                    process.links[module] = []
                    path = (
                        module.path if self._scene.loader.resolves_symlinks else link.provider.path
                    )
                    arrived.append(Loaded(module, path, loaded))
        return arrived

    def _needs(self, loaded: Loaded, needed: Collection[str], process: Process) -> Iterator[Link]:
        for name in needed:
            yield self._linker.link(loaded, name, process)
        for name in self._scene.options.add_needed if loaded.module.shipped else ():
            if name not in needed:
                link = self._linker.link(loaded, name, process)
                if self._uses_unlinked(link, process.links[loaded.module]):
                    yield link._replace(added=True)

    def _uses_unlinked(self, link: Link, linked: list[Link]) -> bool:
        image, libc = link.module.image, self._scene.target.libc
        known = {link.module, *(other.target for other in linked)} - {None}
        if not isinstance(image, ElfImage) or link.target in known:
            return False
        included = image.calls_dlopen and link.name in self._scene.options.include
        if included or link.module.may_name(posixpath.basename(link.name)):
            return True
        offered: Collection[str] = system_symbols(link.name, libc) or ()
        # One that stays on the user's machine may still be here to be read.
        if library := link.provider or next(
            Supply(self._scene, link.name, link.requester).on_machine(), None
        ):
            offered = offered or library.module.image.exports
        providers = [m.image for m in known if m]
        return any(
            symbol.name in offered
            and not symbol.version
            and not (in_python(symbol.name) or in_libc(symbol.name, libc))
            and not any(provider.defines(symbol) for provider in providers)
            for symbol in image.imports
        )

    def _register(self, link: Link, process: Process) -> None:
        if link.target:
            for name in self._scene.loader.names_for(link.target, link.name):
                process.by_name.setdefault(name, link)

    def _note(self, link: Link) -> None:
        key = link.module, link.requester.directory, link.name, link.opened
        if link.module.origin is Origin.COPY or "/../" in key[1] or "/./" in key[1]:
            key = link.module, self._scene.files.tree.resolve(key[1]) or "", *key[2:]
        if key not in self._worst or _badness(link) > _badness(self._worst[key]):
            self._worst[key] = link


def _badness(link: Link) -> tuple[bool, ...]:
    return link.route.fails and not link.provider, link.route.fails, link.route.by_luck


def _closure(entry: Module, process: Process) -> tuple[tuple[Module, ...], tuple[Link, ...]]:
    scope, links = [entry], []
    seen = {entry}
    for module in scope:
        for link in process.links[module]:
            links.append(link)
            if link.target and link.target not in seen:
                seen.add(link.target)
                scope.append(link.target)
    return tuple(scope), tuple(links)
