"""A need that the loader does not meet: what would stand in for it, or why nothing has to."""

import posixpath

from wheelfix.model.binary import Format, Role
from wheelfix.model.graph import Attempt, Link, Loaded, Origin
from wheelfix.model.report import Route
from wheelfix.names import is_libpython, normalise_project, requirement_name
from wheelfix.platforms.baselines import is_portable
from wheelfix.platforms.macos import is_known_to_macos
from wheelfix.resolving.scene import Scene
from wheelfix.resolving.supply import Supply
from wheelfix.resolving.tree import is_under
from wheelfix.settings.policy import Outside


def from_supply(scene: Scene, link: Link, earlier: Link | None) -> Link:
    """`earlier` is the link that first brought the name into the process."""
    if link.module.origin is Origin.COMPANION and scene.contents.conda:
        return link._replace(route=Route.UNVERIFIED)  # that package's business
    supply = Supply(scene, link.name, link.requester)
    found = supply.installed()
    loaded = found and earlier and earlier.target is found.module
    if found and (loaded or not supply.has_better_than(found)):
        return link._replace(route=Route.UNREACHABLE, provider=found)
    if added := supply.in_added_path():
        return through(link, *added)
    if is_libpython(link.name) and _python_is_the_host(scene, link):
        return link._replace(route=Route.PYTHON)
    elsewhere = _belongs_to_another_package(scene, link)
    found = None if elsewhere else next(supply.on_machine(), None)
    if found := found or (earlier.provider if earlier and earlier.route.fails else None):
        if scene.target.format is Format.MACHO and scene.is_excluded(found.path):
            return link._replace(route=Route.EXCLUDED)  # delocate's -e is for where it is found
        return link._replace(route=Route.EXTERNAL, provider=found)
    return _without_a_file(scene, link, supply, elsewhere)


def through(link: Link, provider: Loaded, via: tuple[str, ...]) -> Link:
    """A library in an --add-rpath directory, which the requester may already have."""
    tried = {posixpath.normpath(a.path) for a, _ in link.attempts if a.holder is link.module}
    route = Route.OWN if posixpath.normpath(provider.path) in tried else Route.EXTERNAL
    return link._replace(route=route, provider=provider, via=via)


def _without_a_file(scene: Scene, link: Link, supply: Supply, elsewhere: bool) -> Link:
    attempts = scene.loader.attempts(link.name, link.requester, None)
    if scene.target.format is Format.MACHO and any(is_known_to_macos(a.path) for a in attempts):
        return link._replace(route=Route.SYSTEM)
    if added := supply.promised_in_added_path():
        return through(link, *added)
    if link.name in scene.contents.promises.excluded:
        return link._replace(route=Route.EXCLUDED)
    if link.weak:
        return link._replace(route=Route.ABSENT)
    if elsewhere and not supply.unfit:
        return link._replace(route=Route.UNVERIFIED)
    return link._replace(unfit=tuple(dict.fromkeys(supply.unfit)))


def _python_is_the_host(scene: Scene, link: Link) -> bool:
    """In a wheel's extension modules, libpython's symbols come from the running interpreter."""
    started_by = link.requester.ancestry()[-1].module
    in_wheel = bool(scene.contents.site_packages)
    return in_wheel and link.module.shipped and started_by.image.role is not Role.EXECUTABLE


def _belongs_to_another_package(scene: Scene, link: Link) -> bool:
    conda = scene.contents.conda
    if link.module.origin is Origin.COMPANION:
        return True
    if scene.policy.outside is Outside.DECLARE:
        by_path = (scene.relocated(a.path) for a, _ in link.attempts if not a.entry)
        in_prefix = all(is_under(path, scene.contents.root) for path in by_path)
        return in_prefix and not (conda and conda.environment)
    attempts = into_required_projects(scene, link)
    return bool(attempts) and not _is_meant_to_be_taken(scene, link, attempts)


def _is_meant_to_be_taken(scene: Scene, link: Link, attempts: list[Attempt]) -> bool:
    """A path to torch's libraries says nothing of the others that a module needs."""
    places, supply = scene.places, Supply(scene, link.name, link.requester)
    if any(supply.found_in((*places.asked, *places.environment * scene.on_site))):
        return True
    # What this machine happens to have does not bear on a wheel that is already portable.
    portable = any(map(is_portable, scene.contents.platforms))
    found = [*filter(None, [supply.as_built()])] if portable else [*supply.on_machine()]
    tails = tuple(
        posixpath.normpath(a.path).removeprefix(scene.contents.site_packages) for a in attempts
    )
    return bool(found) and not any(f.module.path.endswith(tails) for f in found)


def into_required_projects(scene: Scene, link: Link) -> list[Attempt]:
    """The tries that lead into the folder of a project in Requires-Dist, as nvidia-* wheels do."""
    attempts = (attempt for attempt, _ in link.attempts)
    return [a for a in attempts if _is_in_required_project(scene, posixpath.normpath(a.path))]


def _is_in_required_project(scene: Scene, path: str) -> bool:
    contents, tree = scene.contents, scene.files.tree
    top = path.removeprefix(f"{contents.site_packages}/").partition("/")[0]
    folder, itself = f"{contents.site_packages}/{top}", normalise_project(contents.project)
    owner = normalise_project(top.removesuffix(".libs")).strip("-")
    # A namespace such as nvidia/ is shared between wheels. A regular package is not, though
    # PyQt6-Qt6 puts a folder into PyQt6's.
    ours = f"{folder}/__init__.py" in contents.members or owner == itself
    held = top.endswith(".libs") or tree.is_directory(posixpath.dirname(path))
    if (ours and held) or not contents.in_site_packages(path):
        return False
    # Extras are often stubs and plugins, which are named after the wheel's own package.
    required = {
        requirement_name(r)
        for r in scene.requirements
        if not (ours and "extra" in r.partition(";")[2])
    }
    return any(name == owner or name.startswith(f"{owner}-") for name in required - {itself})
