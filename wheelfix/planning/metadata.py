"""The wanted version, requirements and record of a wheel."""

import os
import posixpath
import re
from collections.abc import Sequence

from wheelfix.model.graph import Origin
from wheelfix.model.package import Contents, Kind, Promises
from wheelfix.model.plan import Edit
from wheelfix.resolving.analysis import Analysis
from wheelfix.settings.options import Options
from wheelfix.settings.requirements import edited_requirements


def wanted_version(contents: Contents, options: Options) -> str | None:
    if not options.local_version or contents.kind is not Kind.WHEEL:
        return None
    if contents.platforms == ("any",) and wanted_requirements(contents, options) is None:
        return None  # the same for every site
    label = re.sub(r"[-_]", ".", options.local_version).lower()
    local = contents.version.partition("+")[2]
    if f".{local}".endswith(f".{label}"):
        return None
    return f"{contents.version}{'.' if local else '+'}{label}"


def wanted_requirements(contents: Contents, options: Options) -> tuple[str, ...] | None:
    if contents.kind is not Kind.WHEEL:
        return None
    wanted = edited_requirements(contents.requirements, options)
    return None if sorted(wanted) == sorted(contents.requirements) else wanted


def wanted_promises(
    analysis: Analysis, edits: Sequence[Edit], platforms: Sequence[str]
) -> Promises | None:
    scene, graph = analysis.scene, analysis.graph
    old = scene.promises
    if scene.contents.kind is not Kind.WHEEL:
        return None
    libraries = dict(old.libraries)
    for link in graph.links:
        if not link.provider or not (link.module.shipped or link.route.fails):
            continue
        target, path = link.provider.module, posixpath.normpath(link.provider.path)
        outside = target.origin in (Origin.COMPANION, Origin.PROMISED)
        if outside or (target.origin is Origin.SITE and link.module.shipped and not scene.on_site):
            libraries[path] = target.owner
    linkages = [m.image.linkage for m in graph.shipped]
    linkages += [linkage for edit in edits for linkage in edit.wanted.values()]
    written = {entry.rstrip("/") for linkage in linkages for entry in linkage.search_paths}
    for_site = scene.on_site and any(tag.startswith("linux") for tag in platforms)
    for_site |= scene.on_site and any(entry.startswith("/") for entry in written)
    sysroot, interpreter = scene.options.sysroot, scene.options.interpreter
    promises = Promises(
        excluded=tuple(sorted({*old.excluded, *analysis.excluded_names})),
        libraries=libraries,
        search_paths=tuple(sorted({*old.search_paths, *written.intersection(scene.added_paths)})),
        policy="local" if for_site else None,
        sysroot=os.path.abspath(sysroot) if for_site and sysroot else old.sysroot,
        interpreter=interpreter
        if any(k.interpreter == interpreter for k in linkages) and interpreter
        else old.interpreter,
    )
    return None if promises == scene.contents.promises else promises
