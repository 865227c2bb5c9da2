"""Where a library would load, and the site or the package has the one that is meant."""

from wheelfix.model.graph import Link, Origin
from wheelfix.model.report import Route
from wheelfix.resolving.scene import Scene
from wheelfix.resolving.supply import Supply


def over_the_systems(scene: Scene, link: Link) -> Link:
    """The system has a library of this name, but the binary was built with another."""
    if not link.module.shipped:
        in_a_module = scene.on_site and link.requester.directory not in scene.places.system
        return _overridden(scene, link, by_environment=True) if in_a_module else link
    supply = Supply(scene, link.name, link.requester)
    if installed := supply.installed():
        return link._replace(route=Route.UNREACHABLE, provider=installed, replaced=link.target)
    found, via = supply.in_added_path() or (next(supply.offered(), None), ())
    if found is None or (link.target and found.module.path == link.target.path):
        return link
    return link._replace(route=Route.EXTERNAL, provider=found, replaced=link.target, via=via)


def over_the_builds(scene: Scene, link: Link) -> Link:
    """A directory that the build wrote down gives way to the one that the site means."""
    entry = link.attempts[-1][0].entry
    outside = link.target and link.target.origin is Origin.SITE
    if outside and link.module.shipped and entry.startswith("/") and not scene.asked_for(entry):
        return _overridden(scene, link, by_environment=not scene.loader.inherits(link.module))
    return link


def _overridden(scene: Scene, link: Link, by_environment: bool) -> Link:
    """By --lib-path or, for a wheel, by the LD_LIBRARY_PATH that it was built and tried with."""
    directories = scene.places.asked
    if by_environment and scene.contents.site_packages:
        directories += scene.places.library_path
    old = link.target
    found = next(Supply(scene, link.name, link.requester).found_in(directories), None)
    if old and found and found.module.path != old.path and link.could_swap(old, found.module):
        return link._replace(route=Route.EXTERNAL, provider=found, replaced=old)
    return link
