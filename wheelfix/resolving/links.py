"""Decide how one need of one module is met."""

import posixpath
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from wheelfix.model.binary import Format, Role
from wheelfix.model.graph import Attempt, Link, Loaded, Miss, Module, Origin
from wheelfix.model.report import Route
from wheelfix.names import is_libpython, normalise_project, requirement_name
from wheelfix.platforms.macos import is_known_to_macos
from wheelfix.platforms.symbols import beyond_the_systems
from wheelfix.resolving.places import is_stub_directory
from wheelfix.resolving.scene import Scene
from wheelfix.resolving.supply import Supply
from wheelfix.resolving.tree import is_under
from wheelfix.settings.policy import Outside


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
            link = self._from_system(link) or self._from_supply(link, earlier)
        elif link.route.by_luck and self.scene.is_excluded(name):
            link = replace(link, route=Route.EXCLUDED)
        elif link.route.by_luck and not link.shadowed and self._system_would_do(link):
            link = replace(link, route=Route.SYSTEM)
        elif link.route is Route.OWN and self.scene.on_site:
            link = self._overridden(link)
        if link.target in self._substitutes and link.target:
            route = Route.SWAPPED if link.target.origin is Origin.PACKAGE else Route.EXTERNAL
            better = self._substitutes[link.target]
            return replace(link, route=route, provider=better, replaced=link.target, shadowed=None)
        return link

    def _overridden(self, link: Link) -> Link:
        """A directory that the build wrote down gives way to the one that the site means."""
        scene, module, attempt = self.scene, link.module, link.attempts[-1][0]
        recorded = attempt.entry.startswith("/") and not scene.asked_for(attempt.entry)
        if not (recorded and module.shipped and link.target) or self.is_system(link.name):
            return link
        better = Supply(scene, link.name, link.requester).overriding(
            link, scene.loader.inherits(module)
        )
        if (
            not better
            or link.target.origin is not Origin.SITE
            or better.module.path == link.target.path
        ):
            return link
        return replace(link, route=Route.EXTERNAL, provider=better, replaced=link.target)

    def _system_would_do(self, link: Link) -> bool:
        """Does a site's library merely happen to stand in for one that the system has?"""
        if link.target is None or link.target.origin is not Origin.SITE:
            return False
        if not self.scene.on_site:
            return self.is_system(link.name)
        found = self._in_system_directories(link.name, link.module.image.arch)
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
                return replace(link, route=route, provider=Loaded(found, path), attempts=attempts)
            tried.append((attempt, found))
            if found not in scene.loader.passes_over:
                break
        return replace(link, attempts=tuple(tried)) if tried else link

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
        if (
            earlier is None
            or link.target is earlier.target
            or (link.target and link.target is earlier.replaced)
        ):
            return link
        if (
            link.target
            and (swap := self._substitutes.get(link.target))
            and swap.module is earlier.target
        ):
            return link
        # A stand-in is not really loaded, but will be for a library that no repair can edit.
        if earlier.route.fails and (link.module.shipped or link.provider):
            return link
        if earlier.route is Route.SYSTEM and link.provider is None:
            return link
        shadowed = link.target if link.route is Route.OWN else None
        return replace(link, route=Route.LOADED, provider=earlier.provider, shadowed=shadowed)

    def _from_system(self, link: Link) -> Link | None:
        """The needs that are the user's machine's to meet."""
        scene, name = self.scene, link.name
        if excluded := scene.is_excluded(name, link.module.label):
            supply = Supply(scene, name, link.requester)
            if added := supply.in_added_path() or supply.promised_in_added_path():
                return _through(link, *added)
        if scene.is_driver(name) or excluded:
            return replace(link, route=Route.DRIVER if scene.is_driver(name) else Route.EXCLUDED)
        reads_system = scene.on_site or link.module.origin is Origin.SITE
        if reads_system and (found := self._in_system_directories(name, link.module.image.arch)):
            link = replace(link, route=Route.SYSTEM, provider=found)
            return link if self.is_system(name) else self._prefer_own(link)
        if self.is_system(name) and not (scene.on_site and self._system_is_readable):
            return None if self._needs_packages_own(link) else replace(link, route=Route.SYSTEM)
        return None

    def _needs_packages_own(self, link: Link) -> bool:
        """Does the package have its own build of a system library, with symbols that are in use?"""
        scene = self.scene
        if link.name not in scene.files.by_file_name:
            return False
        own = Supply(scene, link.name, link.requester).installed()
        return bool(own and beyond_the_systems(link.name, link.module.image, own.module.image))

    def _in_system_directories(self, name: str, arch: str) -> Loaded | None:
        for directory in self.scene.places.system if "/" not in name else ():
            found = self.scene.files.find(f"{directory}/{name}", arch)
            if isinstance(found, Module):
                return Loaded(found, f"{directory}/{name}")
        return None

    @cached_property
    def _system_is_readable(self) -> bool:
        """False for another CPU or libc without --sysroot, and for macOS."""
        target = self.scene.target
        libc = target.libc == "glibc" and self._in_system_directories("libc.so.6", target.archs[0])
        return bool(libc)

    def _prefer_own(self, link: Link) -> Link:
        """The system has a library of this name, but the binary was built with another."""
        assert link.target
        supply, via = Supply(self.scene, link.name, link.requester), tuple[str, ...]()
        if not link.module.shipped:
            is_modules = (
                self.scene.on_site and link.requester.directory not in self.scene.places.system
            )
            found = supply.overriding(link, before_library_path=False) if is_modules else None
        elif installed := supply.installed():
            return replace(link, route=Route.UNREACHABLE, provider=installed, replaced=link.target)
        else:
            found, via = supply.in_added_path() or (next(supply.offered(), None), ())
        if found is None or found.module.path == link.target.path:
            return link
        return replace(link, route=Route.EXTERNAL, provider=found, replaced=link.target, via=via)

    def _from_supply(self, link: Link, earlier: Link | None) -> Link:
        scene, module = self.scene, link.module
        if module.origin is Origin.COMPANION and scene.contents.conda:
            return replace(link, route=Route.UNVERIFIED)  # that package's business
        supply = Supply(scene, link.name, link.requester)
        found = supply.installed()
        loaded = found and earlier and earlier.target is found.module
        if found and (loaded or not supply.has_better_than(found)):
            return replace(link, route=Route.UNREACHABLE, provider=found)
        if added := supply.in_added_path():
            return _through(link, *added)
        if is_libpython(link.name) and self._python_is_the_host(link):
            return replace(link, route=Route.PYTHON)
        elsewhere = self._belongs_to_another_package(link)
        found = None if elsewhere else next(supply.on_machine(), None)
        if found := found or (earlier.provider if earlier and earlier.route.fails else None):
            if self.scene.target.format is Format.MACHO and scene.is_excluded(found.path):
                return replace(link, route=Route.EXCLUDED)  # delocate's -e is for where it is found
            return replace(link, route=Route.EXTERNAL, provider=found)
        return self._without_a_file(link, supply, elsewhere)

    def _without_a_file(self, link: Link, supply: Supply, elsewhere: bool) -> Link:
        scene = self.scene
        if scene.target.format is Format.MACHO and self._is_in_shared_cache(link):
            return replace(link, route=Route.SYSTEM)
        if added := supply.promised_in_added_path():
            return _through(link, *added)
        if link.name in scene.contents.promises.excluded:
            return replace(link, route=Route.EXCLUDED)
        if link.weak:
            return replace(link, route=Route.ABSENT)
        if elsewhere and not supply.unfit:
            return replace(link, route=Route.UNVERIFIED)
        return replace(link, unfit=tuple(dict.fromkeys(supply.unfit)))

    def _python_is_the_host(self, link: Link) -> bool:
        """In a wheel's extension modules, libpython's symbols come from the running interpreter."""
        started_by = link.requester.ancestry()[-1].module
        in_wheel = bool(self.scene.contents.site_packages)
        return in_wheel and link.module.shipped and started_by.image.role is not Role.EXECUTABLE

    def _belongs_to_another_package(self, link: Link) -> bool:
        scene, conda = self.scene, self.scene.contents.conda
        if link.module.origin is Origin.COMPANION:
            return True
        if scene.policy.outside is Outside.DECLARE:
            by_path = [
                scene.relocated(attempt.path) for attempt, _ in link.attempts if not attempt.entry
            ]
            in_prefix = all(is_under(path, scene.contents.root) for path in by_path)
            return in_prefix and not (conda and conda.environment)
        # A search path into a required project's folder, as the nvidia-* wheels have.
        paths = (posixpath.normpath(attempt.path) for attempt, _ in link.attempts)
        asked = (
            f"{d}/{posixpath.basename(link.name)}"
            for d in (*scene.places.asked, *scene.places.environment * scene.on_site)
        )
        return any(map(self._is_in_required_project, paths)) and not any(
            map(scene.files.tree.resolve, asked)
        )

    def _is_in_required_project(self, path: str) -> bool:
        contents = self.scene.contents
        top = path.removeprefix(f"{contents.site_packages}/").partition("/")[0]
        # A namespace such as nvidia/ is shared between wheels. A regular package is not.
        directory = posixpath.dirname(path)
        ours = f"{contents.site_packages}/{top}/__init__.py" in contents.members
        if not contents.in_site_packages(path) or (
            ours and self.scene.files.tree.is_directory(directory)
        ):
            return False
        project = normalise_project(top.removesuffix(".libs")).strip("-")
        required = map(requirement_name, self.scene.requirements)
        return any(name == project or name.startswith(f"{project}-") for name in required)

    def _is_in_shared_cache(self, link: Link) -> bool:
        """Does a search path lead to one of macOS's own libraries, which are on no disk?"""
        attempts = self.scene.loader.attempts(link.name, link.requester, None)
        return any(map(is_known_to_macos, (attempt.path for attempt in attempts)))


def _through(link: Link, provider: Loaded, via: tuple[str, ...]) -> Link:
    """A library in an --add-rpath directory, which the requester may already have."""
    tried = {posixpath.normpath(a.path) for a, _ in link.attempts if a.holder is link.module}
    route = Route.OWN if posixpath.normpath(provider.path) in tried else Route.EXTERNAL
    return replace(link, route=route, provider=provider, via=via)
