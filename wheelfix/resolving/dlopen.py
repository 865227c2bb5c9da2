"""Guess which libraries a module opens at run time, from the names among its strings."""

import posixpath
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from wheelfix.model.binary import ElfImage
from wheelfix.model.graph import Link, Loaded, Module, Origin
from wheelfix.model.mentions import Form, Mention
from wheelfix.model.report import Route
from wheelfix.names import family, is_libpython, matches_any, version_key
from wheelfix.platforms.owners import find_owners
from wheelfix.resolving.fragments import named_in_pieces
from wheelfix.resolving.links import Linker, Process
from wheelfix.resolving.supply import Supply


class Opener:
    def __init__(self, linker: Linker) -> None:
        self._linker, self._scene = linker, linker.scene
        self._targets: dict[tuple[Module, str], list[tuple[Loaded, tuple[str, ...], bool]]] = {}
        self.unopened: dict[Module, tuple[str, ...]] = {}
        self._by_family: dict[str, list[str]] = {}
        for name in self._scene.files.by_file_name:
            self._by_family.setdefault(family(name), []).append(name)

    def links(self, caller: Loaded, process: Process) -> Iterator[Link]:
        key = caller.module, caller.path
        if key not in self._targets:
            self._targets[key] = list(self._find_targets(caller))
        for target, aliases, by_path in self._targets[key]:
            name = posixpath.basename(target.path)
            link = self._linker.link(caller, name, process, opened=True)
            if by_path and caller.module.origin is not Origin.COPY:
                link = link._replace(route=Route.OWN, provider=target)
            elif link.route.fails and not link.via:
                outside = target.module.origin in (Origin.COPY, Origin.SITE)
                route = Route.EXTERNAL if outside else Route.UNREACHABLE
                link = link._replace(route=route, provider=target, unfit=())
            if link.provider:
                yield link._replace(aliases=aliases)

    def _find_targets(self, caller: Loaded) -> Iterator[tuple[Loaded, tuple[str, ...], bool]]:
        module, scene = caller.module, self._scene
        unopened = []
        left_alone = (self._linker.is_system, scene.is_driver, scene.is_excluded, is_libpython)
        for mention in (*module.mentions, *map(Mention, self._siblings_in_pieces(caller))):
            if any(test(mention.name) for test in left_alone):
                continue
            installed, targets = self._installed(caller, mention), []
            # A wrapper searches by paths of its own, so a name that goes to one is only reported.
            if module.image.calls_dlopen:
                candidates = installed or self._outside(caller, mention)
                targets = self._choose(module, mention.name, candidates)
            elif installed:
                continue
            for target, aliases in targets:
                # A name that ends a longer path is opened by that path, if it is there already.
                beside = target.directory == caller.directory
                yield target, aliases, mention.by_path and (bool(installed) or beside)
            if not targets and mention.form is not Form.DOUBTFUL:
                unopened.append(mention.name)
        self.unopened[module] = tuple(dict.fromkeys(unopened))
        yield from ((found, (), False) for found in self._stated_targets(caller))

    def _stated_targets(self, caller: Loaded) -> Iterator[Loaded]:
        """Those that its header or --include names."""
        module, image = caller.module, caller.module.image
        included = self._scene.options.include * image.calls_dlopen
        for name in (*module.filtees, *included) if module.shipped else ():
            if (found := self.included(name, caller)) and found.module is not module:
                yield found
            elif name in module.filtees and not self._linker.is_system(name):
                self.unopened[module] += (name,)

    def _siblings_in_pieces(self, caller: Loaded) -> list[str]:
        module, image = caller.module, caller.module.image
        if module.origin is not Origin.COPY or not (
            isinstance(image, ElfImage) and image.calls_dlopen
        ):
            return []
        known = [
            module.file_name,
            image.linkage.name or "",
            *image.linkage.needed,
            *(f"{mention.directory}/{mention.name}" for mention in image.mentions),
        ]
        beside = self._scene.files.tree.names_in(caller.directory)
        siblings = (name for name in beside if ".so" in name and module.is_sibling_of(name))
        return named_in_pieces(module, (n for n in siblings if not module.may_name(n)), known)

    def links_to_copies(
        self, links: Collection[Link], included: Iterable[Loaded]
    ) -> Iterator[Link]:
        """A library that is copied for one binary may be named by another, which then finds it."""
        copies = [link for link in links if link.target and link.target.origin is Origin.COPY]
        kept = {link.name: link.provider for link in copies if link.opened}
        kept |= {posixpath.basename(found.path): found for found in included}
        linked = {link.name: link.provider for link in copies}
        opened = {(link.module, link.target) for link in links if link.opened}
        for name, found in linked.items():
            if found and found.module.image.calls_dlopen and found.module.names_exactly(name):
                yield Link(found, name, Route.EXTERNAL, found, opened=True)  # it opens itself
        every_copy = {
            name: found
            for name, found in (linked | kept).items()
            if found and found.module.origin is Origin.COPY
            if name in kept or not matches_any(name, self._scene.policy.desktop_libraries)
        }
        for module, texts in self.unopened.items():
            for text in texts if module.shipped and module.image.calls_dlopen else ():
                for name in filter(Mention(text).may_be, every_copy):
                    copy = every_copy[name]
                    if copy.module is module or (module, copy.module) in opened:
                        continue
                    # The string may be the name of a symlink, such as libfoo.so.
                    beside = self._scene.files.tree.resolve(f"{copy.directory}/{text}")
                    is_alias = beside == copy.module.path
                    if name == text or is_alias or name in kept or module.is_sibling_of(name):
                        caller, aliases = Loaded(module, module.path), (text,) * is_alias
                        yield Link(caller, name, Route.EXTERNAL, copy, opened=True, aliases=aliases)

    def included(self, name: str, caller: Loaded) -> Loaded | None:
        supply = Supply(self._scene, name, caller, opened=True)
        added = supply.in_added_path()
        found = supply.installed() or (added[0] if added else next(supply.on_machine(), None))
        # One that was found by its SONAME is still opened by the name that was asked for.
        if found and found.module.origin is Origin.COPY:
            return replace(found, path=f"{found.directory}/{posixpath.basename(name)}")
        return found

    def _installed(self, caller: Loaded, mention: Mention) -> list[Loaded]:
        name = mention.name
        sibling = caller.module.is_sibling_of(name)
        # Beyond the package's own files, only a sibling is a safe guess.
        if not sibling and ("%" in name or not caller.module.shipped):
            return []
        names = filter(mention.may_be, self._by_family.get(family(name), ()))
        found = filter(None, (Supply(self._scene, n, caller).installed() for n in names))
        return [target for target in found if sibling or target.module.origin is Origin.PACKAGE]

    def _outside(self, caller: Loaded, mention: Mention) -> list[Loaded]:
        module, scene, name = caller.module, self._scene, mention.name
        if not module.is_sibling_of(name) or module.origin is Origin.COMPANION:
            return []
        offered = [*scene.places.asked, *scene.places.environment]
        directories = offered if module.shipped and not scene.contents.conda else []
        if module.origin is not Origin.PACKAGE:
            directories = [caller.directory, posixpath.dirname(module.path), *directories]
        origin = Supply(scene, name, caller).origin
        for directory in directories:
            names = filter(mention.may_be, scene.files.tree.names_in(directory))
            paths = (f"{directory}/{n}" for n in names if not scene.is_driver(n))
            found = ((scene.files.find(path, module.image.arch, origin), path) for path in paths)
            if targets := [Loaded(m, path) for m, path in found if isinstance(m, Module)]:
                return _without_back_ends(module, targets) if "%s" in name else targets
        return []

    def _choose(
        self, caller: Module, name: str, candidates: list[Loaded]
    ) -> list[tuple[Loaded, tuple[str, ...]]]:
        """One name for each file, with the others that lead to the same file as its aliases."""
        groups: dict[Module, dict[str, Loaded]] = {}
        for candidate in candidates:
            if candidate.module is not caller and not self._scene.is_excluded(candidate.path):
                groups.setdefault(candidate.module, {})[posixpath.basename(candidate.path)] = (
                    candidate
                )
        # Where two major versions are installed side by side, a sibling has the caller's.
        wanted = _major(caller)
        fitting = [m for m in groups if name in groups[m] or _major(m) == wanted] or groups
        chosen: list[tuple[Loaded, tuple[str, ...]]] = []
        for module in fitting:
            names = groups[module]
            if name in names and not name.endswith(".so"):
                chosen.append((names[name], ()))
            else:
                soname = module.image.linkage.name
                best = soname if soname and soname in names else min(names, key=len)
                chosen.append((names[best], tuple(other for other in names if other != best)))
        return chosen


def _without_back_ends(caller: Module, targets: list[Loaded]) -> list[Loaded]:
    """libGLX_%s.so is any vendor's driver. One from another package belongs to the machine."""
    owners = find_owners([caller.path, *(target.module.path for target in targets)])
    ours = owners.get(caller.path)
    return [t for t in targets if not ours or owners.get(t.module.path, ours) == ours]


def _major(module: Module) -> tuple[int, ...]:
    return version_key((module.image.linkage.name or module.file_name).partition(".so")[2])[:1]
