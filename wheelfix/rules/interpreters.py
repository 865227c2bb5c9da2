"""The dynamic loader that starts each executable."""

import posixpath
from collections.abc import Iterator

from wheelfix.model.binary import Role
from wheelfix.model.fixes import Diagnosis, SetInterpreter
from wheelfix.model.graph import Miss, Module
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.scene import Scene
from wheelfix.resolving.tree import is_under
from wheelfix.rules.base import error, unverified, warning


def interpreters(analysis: Analysis) -> Iterator[Diagnosis]:
    scene = analysis.scene
    wanted = scene.options.interpreter
    for module in analysis.graph.shipped:
        current = module.image.linkage.interpreter
        if not current or module.image.role is not Role.EXECUTABLE:
            continue
        if wanted and wanted != current:
            yield from _new_interpreter(scene, module, wanted)
        elif not wanted and not _will_have(scene, module, current):
            problem = f"is started by {current}, which will not be on the user's machine"
            remedy = "Link it for the standard dynamic loader, or pass --interpreter."
            yield error("external-library", module, problem, remedy, subject=current)


def _find_interpreter(scene: Scene, module: Module, path: str) -> Module | Miss:
    roots = ("", scene.options.sysroot or "")
    outcomes = [scene.files.find(root + path, module.image.arch) for root in roots]
    return next((outcome for outcome in outcomes if outcome is not Miss.ABSENT), Miss.ABSENT)


def _new_interpreter(scene: Scene, module: Module, wanted: str) -> Iterator[Diagnosis]:
    outcome = _find_interpreter(scene, module, wanted)
    if isinstance(outcome, Miss):
        problem = f"is to be started by {wanted}, which is {outcome}"
        if scene.on_site or outcome is not Miss.ABSENT:
            yield error("missing-library", module, problem, "Check --interpreter.", subject=wanted)
            return
        yield unverified("missing-library", module, problem, subject=wanted)
    problem = f"is started by {module.image.linkage.interpreter}, not by {wanted}"
    fix = SetInterpreter(module, wanted)
    yield warning(
        "external-library", module, problem, "`wheelfix repair` sets it.", fix, subject=wanted
    )


def _will_have(scene: Scene, module: Module, interpreter: str) -> bool:
    directory, name = posixpath.split(interpreter)
    return (
        (directory.removeprefix("/usr") in ("/lib", "/lib64") and name.startswith("ld"))
        or interpreter == scene.contents.promises.interpreter
        or is_under(scene.relocated(interpreter), scene.contents.root)
        or (scene.on_site and isinstance(_find_interpreter(scene, module, interpreter), Module))
    )
