"""Libraries of the site or of another wheel, which no repair of this package can edit."""

import posixpath
import shlex
from collections.abc import Iterator

from wheelfix.loaders.dyld import RPATH
from wheelfix.model.binary import SearchKind
from wheelfix.model.fixes import Bind, Diagnosis
from wheelfix.model.graph import Link, Loaded, Module, Origin
from wheelfix.model.report import Route
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.scene import Scene
from wheelfix.rules.base import error, error_if, unverified


def foreign_libraries(analysis: Analysis) -> Iterator[Diagnosis]:
    """A library that no repair of this package can edit, and that cannot find what it needs."""
    scene = analysis.scene
    for link in analysis.graph.links:
        module = link.module
        if module.shipped or (module.origin is Origin.COMPANION and scene.contents.conda):
            continue
        verb = "opens" if link.opened else "needs"
        if link.route is Route.UNVERIFIED:
            problem = (
                f"{verb} {link.name} from a package that is not at hand, so that is unverified"
            )
            yield unverified("missing-library", module, problem, subject=link.name)
        elif link.route.fails and not link.provider:
            problem = f"{verb} {link.name}, which is nowhere to be found"
            remedy = f"Install it, then run: {_cure(module, 'DIR')}"
            yield error("missing-library", module, problem, remedy, subject=link.name)
        elif link.provider and (link.route.fails or (link.route.by_luck and not link.opened)):
            yield from _cannot_find(scene, link, link.provider, verb)


def _cannot_find(scene: Scene, link: Link, provider: Loaded, verb: str) -> Iterator[Diagnosis]:
    module, directory = link.module, scene.files.tree.tidy(provider.directory)
    place = scene.files.display(directory)
    in_system = any(scene.files.tree.resolve(f"{d}/{link.name}") for d in scene.places.system)
    if link.route.by_luck and in_system:
        return
    if link.shadowed or (
        link.replaced and link.replaced.origin is Origin.SITE and not link.route.fails
    ):
        return
    problem = f"{verb} {link.name}, and cannot find it in {place} by itself"
    remedy = f"To cure it, run: {_cure(module, directory)}"
    if module.origin is Origin.COMPANION:
        remedy = f"Repair the {module.owner} wheel."
    rule = "dlopen-library" if link.opened else "unreachable-library"
    heir = _heir(scene, link, provider) if link.route.fails else None
    # With the system's library of that name it loads, unless that is too old.
    loads = link.replaced and not link.lacking_versions(link.replaced)
    yield error_if(link.route.fails and not heir and not loads)(
        rule, module, problem, remedy, subject=link.name
    )
    if heir:
        problem = f"loads {module.file_name}, which {verb} {link.name} from {place}"
        remedy = "`wheelfix repair` adds a search path that it inherits."
        yield error_if(not loads)(
            "external-library", heir.module, problem, remedy, Bind(link, heir), subject=link.name
        )


def _heir(scene: Scene, link: Link, provider: Loaded) -> Loaded | None:
    """The nearest binary of ours whose search path the library would inherit."""
    stays = scene.on_site or link.via or provider.module.origin is not Origin.SITE
    inheritable = (
        scene.loader.inherits(link.module)
        and scene.policy.search_kind is SearchKind.RPATH
        and (scene.loader.dlopen_uses_callers_paths or not link.opened)
        and posixpath.basename(provider.path) == link.name.removeprefix(RPATH)
    )
    ours = (loaded for loaded in link.requester.ancestry() if loaded.module.shipped)
    return next(ours, None) if stays and inheritable else None


def _cure(library: Module, directory: str) -> str:
    """For a library's own siblings the whole directory is repaired, since they need each other."""
    home = posixpath.dirname(library.path)
    if directory in (home, posixpath.dirname(library.label)):
        return shlex.join(["wheelfix", "repair", "--in-place", directory])
    return shlex.join(["wheelfix", "repair", "--in-place", library.label, "--lib-path", directory])
