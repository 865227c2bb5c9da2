"""Decide how one need of one module is met."""

import posixpath
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from wheelfix.model.graph import Attempt, Link, Loaded, Miss, Module, Origin
from wheelfix.model.report import Route
from wheelfix.platforms.symbols import beyond_the_systems
from wheelfix.resolving.places import is_stub_directory
from wheelfix.resolving.preferences import over_the_builds, over_the_systems
from wheelfix.resolving.scene import Scene
from wheelfix.resolving.supply import Supply
from wheelfix.resolving.tree import is_under
from wheelfix.resolving.unmet import from_supply, through


@dataclass
class Process:
    """What has been loaded so far."""

    program: Loaded | None
    by_name: dict[str, Link] = field(default_factory=dict)  # the link that brought each name in
    links: dict[Module, list[Link]] = field(default_factory=dict)

    def fork(self) -> "Process":
        return Process(self.program, dict(self.by_name), dict(self.links))


class Linker:
    def __init__(
        self, scene: Scene, tag_libraries: Collection[str], substitutes: Mapping[Module, Loaded]
    ) -> None:
        """`substitutes` are site libraries that are to be loaded in place of others."""
        self.scene = scene
        self._tag_libraries = tag_libraries
        self._substitutes = substitutes
        self._system_names: dict[str, bool] = {}

    def is_system(self, name: str) -> bool:
        if name not in self._system_names:
            self._system_names[name] = name in self._tag_libraries or self.scene.is_system(name)
        return self._system_names[name]

    def link(self, requester: Loaded, name: str, process: Process, opened: bool = False) -> Link:
        link = Link(requester, name, Route.MISSING, opened=opened)
        earlier = process.by_name.get(name)
        # The search paths of a library that is to be copied mean nothing in its new home.
        if requester.module.origin is not Origin.COPY:
            link = self._reuse(self._search(link, process.program), earlier)
        if link.provider is None:
            link = self._from_system(link) or from_supply(self.scene, link, earlier)
        elif link.route.by_luck and self.scene.is_excluded(name):
            link = link._replace(route=Route.EXCLUDED)
        elif link.route.by_luck and not link.shadowed and self._system_would_do(link):
            link = link._replace(route=Route.SYSTEM)
        elif link.route is Route.OWN and self.scene.on_site and not self.is_system(name):
            link = over_the_builds(self.scene, link)
        if link.target in self._substitutes and link.target:
            route = Route.SWAPPED if link.target.origin is Origin.PACKAGE else Route.EXTERNAL
            better = self._substitutes[link.target]
            return link._replace(route=route, provider=better, replaced=link.target, shadowed=None)
        return link

    def _system_would_do(self, link: Link) -> bool:
        """Does a site's library merely happen to stand in for one that the system has?"""
        if link.target is None or link.target.origin is not Origin.SITE:
            return False
        if not self.scene.on_site:
            return self.is_system(link.name)
        found = self.scene.in_system_directories(link.name, link.module.image.arch)
        return found is not None and not link.lacking_versions(found.module)

    def _search(self, link: Link, program: Loaded | None) -> Link:
        scene, module = self.scene, link.module
        tried: list[tuple[Attempt, Miss | None]] = []
        for attempt in scene.loader.attempts(link.name, link.requester, program, link.opened):
            path = scene.relocated(attempt.path)
            visible = self._is_visible(attempt, path)
            found = scene.files.find(path, module.image.arch) if visible else Miss.UNSEEN
            if isinstance(found, Module) and not (link.opened or found.linkable):
                found = Miss.NOT_A_LIBRARY
            if isinstance(found, Module):
                own = attempt.holder is module and attempt.certain
                route = Route.OWN if own else Route.INHERITED
                attempts = (*tried, (attempt, None))
                return link._replace(route=route, provider=Loaded(found, path), attempts=attempts)
            tried.append((attempt, found))
            if found not in scene.loader.passes_over:
                break
        return link._replace(attempts=tuple(tried)) if tried else link

    def _is_visible(self, attempt: Attempt, path: str) -> bool:
        """Will the user's machine have what this machine has at the path?"""
        scene = self.scene
        if not path.startswith("/") or (not attempt.entry and scene.is_system(path)):
            return False
        if is_stub_directory(attempt.entry):
            return False  # whatever is there links, and does not work
        return (
            scene.on_site
            or is_under(path, scene.contents.root)
            or attempt.holder.origin is Origin.SITE
            or scene.asked_for(attempt.entry or posixpath.dirname(path))
        )

    def _reuse(self, link: Link, earlier: Link | None) -> Link:
        """A library that is already loaded under the name wins over any search."""
        if earlier is None or link.target is earlier.target:
            return link
        # It is to be replaced by the very library that is loaded.
        swap = self._substitutes.get(link.target) if link.target else None
        if link.target and (
            link.target is earlier.replaced or (swap and swap.module is earlier.target)
        ):
            return link
        # A stand-in is not really loaded, but will be for a library that no repair can edit.
        if earlier.route.fails and (link.module.shipped or link.provider):
            return link
        if earlier.route is Route.SYSTEM and link.provider is None:
            return link
        shadowed = link.target if link.route is Route.OWN else None
        return link._replace(route=Route.LOADED, provider=earlier.provider, shadowed=shadowed)

    def _from_system(self, link: Link) -> Link | None:
        """The needs that are the user's machine's to meet."""
        scene, name = self.scene, link.name
        if excluded := scene.is_excluded(name, link.module.label):
            supply = Supply(scene, name, link.requester)
            if added := supply.in_added_path() or supply.promised_in_added_path():
                return through(link, *added)
        if scene.is_driver(name) or excluded:
            return link._replace(route=Route.DRIVER if scene.is_driver(name) else Route.EXCLUDED)
        reads_system = scene.on_site or link.module.origin is Origin.SITE
        if reads_system and (
            found := self.scene.in_system_directories(name, link.module.image.arch)
        ):
            link = link._replace(route=Route.SYSTEM, provider=found)
            return link if self.is_system(name) else over_the_systems(scene, link)
        if self.is_system(name) and not (scene.on_site and self._system_is_readable):
            return None if self._needs_packages_own(link) else link._replace(route=Route.SYSTEM)
        return None

    def _needs_packages_own(self, link: Link) -> bool:
        """Does the package have its own build of a system library, with symbols that are in use?"""
        scene = self.scene
        if link.name not in scene.files.by_file_name:
            return False
        own = Supply(scene, link.name, link.requester).installed()
        return bool(own and beyond_the_systems(link.name, link.module.image, own.module.image))

    @cached_property
    def _system_is_readable(self) -> bool:
        """False for another CPU or libc without --sysroot, and for macOS."""
        target = self.scene.target
        libc = target.libc == "glibc" and self.scene.in_system_directories(
            "libc.so.6", target.archs[0]
        )
        return bool(libc)
