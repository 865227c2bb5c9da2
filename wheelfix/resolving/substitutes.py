"""Site libraries that take the place of the system's old ones, or of bundled ones."""

from collections.abc import Iterable, Sequence
from itertools import chain

from wheelfix.model.binary import ElfImage
from wheelfix.model.closure import reachable
from wheelfix.model.graph import Graph, Link, Loaded, Module, Origin
from wheelfix.model.report import Route
from wheelfix.names import matches_any, original_names
from wheelfix.platforms.symbols import is_libc
from wheelfix.resolving.scene import Scene
from wheelfix.resolving.supply import Supply
from wheelfix.resolving.walk import is_bundled, resolve


def resolve_on_site(scene: Scene) -> Graph:
    graph = resolve(scene)
    globs = scene.options.use_system
    chosen = [module for module in bundled_in(graph) if is_chosen(module, globs)]
    substitutes = {m: found for m in chosen if (found := site_library_for(scene, graph, m))}
    droppable = _bundled_below(graph, substitutes)
    if substitutes:
        graph = resolve(scene, (), substitutes, droppable)
    if upgrades := _upgrades(scene, graph):
        graph = resolve(scene, (), substitutes | upgrades, droppable)
    return graph


def bundled_in(graph: Graph) -> list[Module]:
    return [module for module in (*graph.modules, *graph.dropped) if is_bundled(module)]


def is_chosen(module: Module, globs: Sequence[str]) -> bool:
    names = [*original_names(module.file_name), module.file_name.partition(".")[0]]
    names.append(names[0].partition(".")[0])
    return any(matches_any(name, globs) for name in names)


def site_library_for(scene: Scene, graph: Graph, bundled: Module) -> Loaded | None:
    """The first that fits every user. Failing that the first at all, so as to say what it lacks."""
    requester = Loaded(bundled, bundled.path)
    candidates = []
    for name in original_names(bundled.file_name):
        supply = Supply(scene, name, requester)
        added = supply.in_added_path()
        found = chain(added[:1] if added else (), supply.on_machine())
        candidates += [c for c in found if c.module.origin is Origin.SITE]
    # Where a library is matters more than how fully its file name spells the version.
    places = (*scene.added_paths, *scene.places.asked, *scene.places.environment)
    candidates.sort(
        key=lambda c: places.index(c.directory) if c.directory in places else len(places)
    )
    candidates = [_by_soname(scene, candidate) for candidate in candidates]
    uses = [link for link in graph.links if bundled in (link.target, link.replaced)]
    for candidate in candidates[:1] if not uses else candidates:
        if all(link.could_swap(bundled, candidate.module) for link in uses):
            return candidate
        if candidate.directory in (*scene.added_paths, *scene.places.asked):
            return candidate  # the user pointed at this one, so no other will do
    return candidates[0] if candidates else None


def _by_soname(scene: Scene, found: Loaded) -> Loaded:
    """The SONAME link survives the site's minor upgrades."""
    path = f"{found.directory}/{found.module.image.linkage.name}"
    return (
        Loaded(found.module, path) if scene.files.tree.resolve(path) == found.module.path else found
    )


def _bundled_below(graph: Graph, tops: Iterable[Module]) -> set[Module]:
    below: dict[Module, list[Module]] = {}
    for link in graph.links:
        # One that kept its name may be opened by that name, from anywhere.
        if link.target and is_bundled(link.target) and not _kept_its_name(link.target):
            below.setdefault(link.module, []).append(link.target)
    return reachable(tops, lambda module: below.get(module, ()))


def _kept_its_name(module: Module) -> bool:
    return (
        isinstance(module.image, ElfImage)
        and original_names(module.file_name)[0] == module.file_name
    )


def _upgrades(scene: Scene, graph: Graph) -> dict[Module, Loaded]:
    """One process holds one libstdc++, so where anything needs a newer one, everything gets it."""
    uses: dict[Module, list[Link]] = {}
    links = [link for load in graph.loads for link in load.links]
    from_system = {link.target for link in links if link.route is Route.SYSTEM}
    for link in links:
        if link.target in from_system and link.target:
            uses.setdefault(link.target, []).append(link)
    newer: dict[str, list[Loaded]] = {}
    for link in graph.links:
        if link.provider and link.provider.module.origin is Origin.SITE:
            newer.setdefault(link.name, []).append(link.provider)
    upgrades = {}
    for old, users in uses.items():
        name = users[0].name
        # libc must match the dynamic loader, which no search path can change.
        if is_libc(name):
            continue
        users = [*users, *(link for link in graph.links if link.name == name)]
        if needy := [link for link in users if link.lacking_versions(old)]:
            supply = Supply(scene, name, needy[0].requester)
            candidates = chain(supply.on_machine(), newer.get(name, ()))
            fitting = (
                c for c in candidates if not any(k.lacking_versions(c.module) for k in needy)
            )
            if best := next(fitting, None):
                upgrades[old] = best
    return upgrades
