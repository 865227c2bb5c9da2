"""The dynamic loader that starts each executable, and the libc that must belong to it."""

import os
import posixpath
from collections.abc import Iterator

from wheelfix.model.binary import ElfImage, Role
from wheelfix.model.fixes import AddSearchPath, Diagnosis, SetInterpreter
from wheelfix.model.graph import Load, Miss, Module
from wheelfix.model.report import Route
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.places import was_built_for
from wheelfix.resolving.scene import Scene
from wheelfix.resolving.tree import is_under
from wheelfix.rules.base import error, unverified, warning
from wheelfix.rules.libraries import ADDS_A_PATH

_GLIBC = "libc.so.6"


def interpreters(analysis: Analysis) -> Iterator[Diagnosis]:
    scene = analysis.scene
    wanted = scene.options.interpreter
    for load in analysis.graph.loads:
        module, current = load.entry, load.entry.image.linkage.interpreter
        if not current or module.image.role is not Role.EXECUTABLE or not module.shipped:
            continue
        if wanted and wanted != current:
            yield from _new_interpreter(scene, load, wanted)
        elif not wanted and not _will_have(scene, module, current):
            problem = f"is started by {current}, which will not be on the user's machine"
            remedy = "Link it for the standard dynamic loader, or pass --interpreter."
            yield error("external-library", module, problem, remedy, subject=current)
        else:
            yield from _foreign_libc(scene, load, current)
        yield from _layers_loader(scene, load, wanted or current)


def _find(scene: Scene, module: Module, path: str) -> Module | Miss:
    roots = ("", scene.options.sysroot or "")
    outcomes = [scene.files.find(root + scene.relocated(path), module.image.arch) for root in roots]
    return next((outcome for outcome in outcomes if outcome is not Miss.ABSENT), Miss.ABSENT)


def _new_interpreter(scene: Scene, load: Load, wanted: str) -> Iterator[Diagnosis]:
    module = load.entry
    loader = _find(scene, module, wanted)
    if loader is Miss.ABSENT and not scene.on_site:
        problem = f"is to be started by {wanted}, which is {loader}"
        yield unverified("missing-library", module, problem, subject=wanted)
    elif isinstance(loader, Miss) or _libc_of_loader(loader) != scene.target.libc:
        fault = loader if isinstance(loader, Miss) else f"no dynamic loader of {scene.target.libc}"
        problem = f"is to be started by {wanted}, which is {fault}"
        yield error("missing-library", module, problem, "Check --interpreter.", subject=wanted)
        return
    problem = f"is started by {module.image.linkage.interpreter}, not by {wanted}"
    remedy, fix = "`wheelfix repair` sets it.", SetInterpreter(module, wanted)
    yield warning("external-library", module, problem, remedy, fix, subject=wanted, requested=True)


def _libc_of_loader(loader: Module) -> str | None:
    image = loader.image
    if not isinstance(image, ElfImage) or image.linkage.needed or image.linkage.interpreter:
        return None
    return "glibc" if "_rtld_global" in image.exports else "musl" * ("dlopen" in image.exports)


def _layers_loader(scene: Scene, load: Load, path: str) -> Iterator[Diagnosis]:
    """A loader searches the directories that it was built for, wherever it has been put since."""
    module, sysroot = load.entry, scene.options.sysroot
    meant = scene.options.interpreter or (sysroot and is_under(path, os.path.abspath(sysroot)))
    if not (meant and scene.on_site):
        return
    loader = _find(scene, module, path)
    if not isinstance(loader, Module) or _libc_of_loader(loader) != "glibc":
        return
    libc = next((link.target for link in load.links if link.name == _GLIBC and link.target), None)
    if libc and not _belong_together(scene, loader, libc):
        problem = f"is to be started by {path}, which does not belong to {libc.label}"
        remedy = "Name the top of that loader's own tree with --sysroot."
        yield error("soname-clash", module, problem, remedy, subject=_GLIBC)
    elif sysroot and not was_built_for(loader.path, sysroot):
        in_sysroot = (k.provider for k in load.links if k.route is Route.SYSTEM and k.provider)
        directories = dict.fromkeys(found.directory for found in in_sysroot)
        for directory in (d for d in directories if d not in module.image.linkage.search_paths):
            problem = f"needs libraries from {directory}, which {path} does not search by itself"
            fix = AddSearchPath(module, directory)
            yield error("external-library", module, problem, ADDS_A_PATH, fix, requested=True)


def _belong_together(scene: Scene, loader: Module, libc: Module) -> bool:
    """glibc's two halves share private structures, and are installed side by side."""
    name, arch = loader.image.linkage.name, loader.image.arch
    homes = [posixpath.dirname(half.path) for half in (loader, libc)]
    pairs = ((f"{homes[0]}/{_GLIBC}", libc), (f"{homes[1]}/{name}", loader))
    found = ((scene.files.find(path, arch), half) for path, half in pairs)
    others = [(beside, half) for beside, half in found if isinstance(beside, Module)]
    return not others or any(beside.same_code(half) for beside, half in others)


def _foreign_libc(scene: Scene, load: Load, interpreter: str) -> Iterator[Diagnosis]:
    """A directory that is searched for one library may hold another system's libc too."""
    for link in load.links:
        if link.name != _GLIBC or link.route is not Route.OWN or not link.target:
            continue
        loader = _find(scene, load.entry, interpreter)
        if isinstance(loader, Module) and not _belong_together(scene, loader, link.target):
            problem = f"would load {link.target.label}, which does not belong to {interpreter}"
            remedy = "Keep that libc out of the directories that hold its other libraries."
            yield error("soname-clash", load.entry, problem, remedy, subject=_GLIBC)
            return


def _will_have(scene: Scene, module: Module, interpreter: str) -> bool:
    directory, name = posixpath.split(interpreter)
    return (
        (directory.removeprefix("/usr") in ("/lib", "/lib64") and name.startswith("ld"))
        or interpreter == scene.contents.promises.interpreter
        or is_under(scene.relocated(interpreter), scene.contents.root)
        or (scene.on_site and isinstance(_find(scene, module, interpreter), Module))
    )
