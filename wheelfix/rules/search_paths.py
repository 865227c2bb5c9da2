"""Search paths that should not be there."""

from collections import Counter
from collections.abc import Iterator

from wheelfix.model.binary import Format
from wheelfix.model.fixes import Diagnosis, DropSearchPath, Rewrite
from wheelfix.model.graph import Module, Origin
from wheelfix.model.report import Route
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.places import is_stub_directory
from wheelfix.resolving.scene import Scene
from wheelfix.resolving.supply import BAZEL_FARM, Supply
from wheelfix.resolving.tree import is_under
from wheelfix.rules.base import error, error_if, warning

_REMOVES_IT = "`wheelfix repair` removes it."


def search_paths(analysis: Analysis) -> Iterator[Diagnosis]:
    scene = analysis.scene
    for module in analysis.graph.shipped:
        for entry, count in Counter(module.image.linkage.search_paths).items():
            if count > 1 and scene.target.format is Format.MACHO:
                problem = f"has the LC_RPATH {entry} twice, which macOS 15.4 and later refuse"
                remedy = "`wheelfix repair` keeps the first."
                yield error(
                    "duplicate-rpath", module, problem, remedy, Rewrite(module), subject=entry
                )
            yield from _judge(scene, module, entry)


def repeated_libraries(analysis: Analysis) -> Iterator[Diagnosis]:
    for module in analysis.graph.shipped if analysis.scene.target.format is Format.MACHO else ():
        for name, count in Counter(module.image.linkage.needed).items():
            if count > 1:
                problem = f"links {name} twice, which dyld refuses from the SDK of macOS 15 on"
                remedy = "Name it once on the link line."
                yield warning("duplicate-rpath", module, problem, remedy, subject=name)


def paths_to_excluded_libraries(analysis: Analysis) -> Iterator[Diagnosis]:
    """A build directory goes even if it is the only way to a library that stays outside."""
    scene = analysis.scene
    for link in analysis.graph.links if scene.options.sanitize_rpaths else ():
        if link.route is Route.EXCLUDED and link.module.shipped and not scene.on_site:
            found = Supply(scene, link.name, link.requester).as_built()
            entries = [entry.rstrip("/") for entry in link.module.image.linkage.search_paths]
            if (
                found
                and found.directory.rstrip("/") in entries
                and not scene.asked_for(found.directory)
            ):
                problem = (
                    f"finds the excluded {link.name} only in {found.directory}, and a repair "
                    "removes that search path"
                )
                remedy = f"If your users have it there, pass --add-rpath {found.directory}."
                yield warning("external-library", link.module, problem, remedy, subject=link.name)


def _judge(scene: Scene, module: Module, entry: str) -> Iterator[Diagnosis]:
    drop = DropSearchPath(module, entry)
    if is_stub_directory(entry):
        problem = f"searches {entry}, whose link-time stubs would hide the real driver"
        yield error("driver-library", module, problem, _REMOVES_IT, drop, subject=entry)
    elif not scene.options.sanitize_rpaths or scene.asked_for(entry):
        return
    elif not scene.loader.expand(entry, "/").startswith(("/", "@executable_path")):
        what = f"the relative search path {entry}" if entry else "an empty search path entry"
        problem = f"has {what}, which makes the loader search the working directory"
        ignored = not entry and scene.target.libc != "glibc"
        yield error_if(not ignored)(
            "unsafe-search-path", module, problem, _REMOVES_IT, drop, subject=entry
        )
    elif _is_left_by_the_build(scene, module, entry):
        problem = f"searches {entry}, a directory of the build machine"
        yield warning("unsafe-search-path", module, problem, _REMOVES_IT, drop, subject=entry)


def _is_left_by_the_build(scene: Scene, module: Module, entry: str) -> bool:
    tree, conda = scene.files.tree, scene.contents.conda
    if not entry.startswith("/"):
        directory = scene.loader.expand(entry, module.path.rpartition("/")[0])
        followed = module.origin is Origin.PACKAGE and tree.is_directory(directory)
        return bool(BAZEL_FARM.search(entry)) and not followed
    if is_under(scene.relocated(entry), scene.contents.root):
        return False
    if conda and any(is_under(entry, directory) for directory in conda.build_directories):
        return True
    if scene.target.format is Format.MACHO and scene.is_system(f"{entry.rstrip('/')}/"):
        return False
    roots = ("", scene.options.sysroot or "")
    stem = entry.partition("/$")[0]  # $LIB and $PLATFORM are for the loader to fill in
    return not (scene.on_site and any(tree.is_directory(root + stem) for root in roots))
