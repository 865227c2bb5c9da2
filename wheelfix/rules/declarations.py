"""Is each package that provides a library among the declared dependencies?"""

import posixpath
from collections.abc import Iterator

from wheelfix.model.closure import reachable
from wheelfix.model.fixes import Diagnosis
from wheelfix.model.graph import Loaded, Origin
from wheelfix.names import normalise_project, requirement_name
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.scene import Scene
from wheelfix.rules.base import error_if


def undeclared_dependencies(analysis: Analysis) -> Iterator[Diagnosis]:
    scene = analysis.scene
    conda = scene.contents.conda
    if conda and not conda.declares_dependencies:
        return
    declared = {*map(requirement_name, scene.requirements)}
    indirect = _closure(scene, declared)
    seen = set()
    for link in analysis.graph.links:
        target = link.target
        if not link.module.shipped or not target or not link.provider or link.opened:
            continue
        if target.origin is not Origin.COMPANION and not target.owner:
            continue
        owners = {normalise_project(owner) for owner in _owners(scene, link.provider)}
        if owners & declared or target.owner in seen:
            continue
        seen.add(target.owner)
        problem = f"needs {link.name} from {target.owner or 'a file that no package owns'}, which "
        if not conda:
            problem, remedy = f"{problem}is not in Requires-Dist", "Add it to the dependencies."
        else:
            problem += (
                "is only an indirect dependency" if owners & indirect else "is not in depends"
            )
            remedy = "Add it to the run requirements."
        yield error_if(conda and not owners & indirect)(
            "undeclared-dependency", link.module, problem, remedy, subject=target.owner
        )


def _owners(scene: Scene, provider: Loaded) -> list[str]:
    """One package may own the SONAME link and another the file, as with libblas."""
    environment = scene.contents.conda and scene.contents.conda.environment
    directory = scene.files.tree.resolve(provider.directory) or ""
    name = f"{directory}/{posixpath.basename(provider.path)}".removeprefix(
        f"{scene.contents.root}/"
    )
    return [provider.module.owner, environment.owners.get(name, "") if environment else ""]


def _closure(scene: Scene, declared: set[str]) -> set[str]:
    environment = scene.contents.conda and scene.contents.conda.environment
    depends = (
        {normalise_project(k): v for k, v in environment.depends.items()} if environment else {}
    )
    return reachable(declared, lambda name: map(requirement_name, depends.get(name, ())))
