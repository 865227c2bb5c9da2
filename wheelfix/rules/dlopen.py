"""Libraries that are opened by name at run time."""

import posixpath
from collections.abc import Iterator

from wheelfix.model.binary import Role
from wheelfix.model.fixes import Bind, Diagnosis, Ship
from wheelfix.model.graph import Link, Module, Origin
from wheelfix.model.report import Route
from wheelfix.names import listing
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.dlopen import is_sibling, named_by, names_it
from wheelfix.resolving.scene import Scene
from wheelfix.rules.base import error, error_if, note, warning
from wheelfix.rules.libraries import ADDS_A_PATH, reach_fixes

_RULE = "dlopen-library"


def opened_libraries(analysis: Analysis) -> Iterator[Diagnosis]:
    scene, links = analysis.scene, analysis.graph.links
    linked = {(link.module, link.name) for link in links if not link.opened}
    for link in links:
        if not (link.opened and link.module.shipped and link.provider):
            continue
        if scene.loader.dlopen_uses_callers_paths:
            if link.route.fails or link.route is Route.INHERITED:
                yield _out_of_reach(scene, link)
        elif (link.module, link.name) in linked or link.target is link.module:
            if link.provider.module.origin is Origin.COPY:
                yield _out_of_reach(scene, link)
        elif link.route.fails:
            problem = (
                f"may open {link.name} at run time, and musl's dlopen ignores its search paths"
            )
            remedy = f"Pass --add-needed {link.name}, so that it is loaded beforehand."
            yield error_if(_is_sure(link))(_RULE, link.module, problem, remedy, subject=link.name)


def _is_sure(link: Link) -> bool:
    """A string is only a hint. A sibling's name, or an exact one in an extension, is more."""
    module = link.module
    exact = module.image.role is Role.EXTENSION and link.name in named_by(module)
    return exact or (is_sibling(module, link.name) and names_it(module, link.name))


def _out_of_reach(scene: Scene, link: Link) -> Diagnosis:
    assert link.provider
    target, place = link.provider.module, scene.files.display(link.provider.directory)
    opens = f"{'opens' if _is_sure(link) else 'may open'} {link.name} at run time"
    if target.origin is Origin.COPY:
        problem = f"{opens}, which is not in the {scene.contents.kind}"
        remedy = f"`wheelfix repair` copies it from {place}, under its own name."
        return error(_RULE, link.module, problem, remedy, Bind(link), subject=link.name)
    return error_if(link.route.fails and _is_sure(link))(
        _RULE,
        link.module,
        f"{opens}, and has no search path of its own that leads to {target.label}",
        ADDS_A_PATH,
        *reach_fixes(scene, link),
        subject=link.name,
    )


def included_libraries(analysis: Analysis) -> Iterator[Diagnosis]:
    for name, found in analysis.graph.included.items():
        if found is None:
            problem = f"is to include {name}, which is nowhere to be found"
            remedy = "Name its directory with --lib-path."
            yield error("missing-library", None, problem, remedy, subject=name)
        elif found.module.origin is Origin.COPY:
            problem = f"is to include {posixpath.basename(name)}, and does not"
            remedy = f"`wheelfix repair` copies it from {found.directory}."
            yield error(_RULE, None, problem, remedy, Ship(found), subject=name)
        elif found.module.origin is Origin.SITE and not analysis.scene.asked_for(found.directory):
            policy = analysis.scene.policy
            problem = f"is to include {name}, and the {policy.name} policy copies nothing in"
            remedy = 'Install it into the package, or set outside-libraries = "copy" in a policy.'
            say = note if analysis.scene.on_site else error
            yield say(_RULE, None, problem, remedy, subject=name)


def unshipped_names(analysis: Analysis) -> Iterator[Diagnosis]:
    scene, graph = analysis.scene, analysis.graph
    asked_for: dict[Module, list[str]] = {}
    for link in graph.links:
        asked_for.setdefault(link.module, []).append(link.name)
    for module in graph.shipped:
        known = (*graph.included, *asked_for.get(module, ()))
        names = [name for name in graph.unopened.get(module, ()) if name not in known]
        for path in (text for text in named_by(module) if text.count("/") > 1):
            if module.origin is Origin.COPY and is_sibling(module, path):
                problem = f"may open {path} by that very path, for which no copy can stand in"
                # With no other spelling of the name, the path is more than a fallback.
                only = (
                    sum(text.endswith(posixpath.basename(path)) for text in named_by(module)) == 1
                )
                say = error_if(only and scene.files.tree.resolve(path))
                yield say(
                    _RULE, module, problem, "Use --add-rpath to leave it there.", subject=path
                )
        # In conda the siblings may be in another package; for a copy, the vendor has none either.
        suspect = module.origin is Origin.PACKAGE and not scene.contents.conda
        siblings = [name for name in names if suspect and is_sibling(module, name)]
        if siblings:
            problem = (
                f"may open {listing(siblings, 3)} at run time, which the package does not hold"
            )
            remedy = "Unless that is optional, name its directory with --lib-path."
            yield warning(_RULE, module, problem, remedy, subject=siblings[0])
        if others := [name for name in names if name not in siblings]:
            problem = f"may open {listing(others)} from the user's machine at run time"
            yield note(_RULE, module, problem, "--include ships one.", subject=others[0])
