"""Libraries that are opened by name at run time."""

import posixpath
import re
from collections.abc import Iterator

from wheelfix.model.binary import Role
from wheelfix.model.fixes import Bind, Diagnosis, Ship
from wheelfix.model.graph import Link, Loaded, Module, Origin
from wheelfix.model.mentions import Form
from wheelfix.model.report import Route
from wheelfix.names import is_used_by_python, listing, matches_any
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.scene import Scene
from wheelfix.resolving.supply import Supply
from wheelfix.resolving.tree import is_under
from wheelfix.rules.base import error, error_if, note, unverified, warning
from wheelfix.rules.libraries import ADDS_A_PATH, reach_fixes

_RULE = "dlopen-library"
# With these, a bare name may well be joined to a directory before it is opened.
_BUILDS_PATHS = re.compile("dladdr|s.?printf|str.?cat|FromFormat|basic_string")


def opened_libraries(analysis: Analysis) -> Iterator[Diagnosis]:
    scene, links = analysis.scene, analysis.graph.links
    linked = {(link.module, link.name) for link in links if not link.opened}
    pythons = {name for _, name in linked if is_used_by_python(name)}
    for link in links:
        if not (link.opened and link.module.shipped and link.provider):
            continue
        copied = link.provider.module.origin is Origin.COPY
        # Under its own name, a copy of OpenSSL would meet Python's.
        if hashed := copied and link.name in pythons and link.name not in scene.options.include:
            problem = f"may open {link.name} by name, and get Python's or none instead of the copy"
            remedy = f"If it must get the copy, pass --include {link.name}."
            yield unverified(_RULE, link.module, problem, remedy, subject=link.name)
        if scene.loader.dlopen_uses_callers_paths:
            if link.route.fails or link.route is Route.INHERITED:
                yield _out_of_reach(scene, link)
        elif (link.module, link.name) in linked or link.target is link.module:
            if copied and not hashed:
                yield _out_of_reach(scene, link)
        elif link.route.fails:
            problem = (
                f"may open {link.name} at run time, and musl's dlopen ignores its search paths"
            )
            remedy = f"Pass --add-needed {link.name}, so that it is loaded beforehand."
            yield error_if(_is_sure(link))(_RULE, link.module, problem, remedy, subject=link.name)


def _is_sure(link: Link) -> bool:
    """A string is only a hint. A sibling's name, or an exact one in an extension, is more."""
    module, image = link.module, link.module.image
    builds_paths = any(map(_BUILDS_PATHS.search, image.import_names))
    if module.is_sibling_of(link.name) and module.may_name(link.name):
        # Plugins have a directory of their own, and the way there is worked out at run time.
        below = link.target and link.target.path.startswith(f"{posixpath.dirname(module.path)}/")
        beside = link.provider and link.provider.directory == link.requester.directory
        return not (builds_paths and below and not beside)
    return image.role is Role.EXTENSION and module.names_exactly(link.name) and not builds_paths


def _out_of_reach(scene: Scene, link: Link) -> Diagnosis:
    assert link.provider
    target, place = link.provider.module, scene.files.display(link.provider.directory)
    sure = _is_sure(link)
    opens = f"{'opens' if sure else 'may open'} {link.name} at run time"
    requested = link.name in scene.options.include
    if target.origin is Origin.COPY:
        problem = f"{opens}, which is not in the {scene.contents.kind}"
        remedy = f"`wheelfix repair` copies it from {place}, to be found by that name."
        return error(
            _RULE, link.module, problem, remedy, Bind(link), subject=link.name, requested=requested
        )
    return error_if(link.route.fails and sure)(
        _RULE,
        link.module,
        f"{opens}, and has no search path of its own that leads to {target.label}",
        ADDS_A_PATH,
        *reach_fixes(scene, link),
        subject=link.name,
        requested=requested,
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
            yield error(_RULE, None, problem, remedy, Ship(found), subject=name, requested=True)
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
        if link.opened or not matches_any(link.name, scene.policy.desktop_libraries):
            asked_for.setdefault(link.module, []).extend((link.name, *link.aliases))
    for module in graph.shipped:
        known = (*graph.included, *asked_for.get(module, ()))
        names = [name for name in graph.unopened.get(module, ()) if name not in known]
        for name in [name for name in names if _found_only_as_built(scene, module, name)]:
            names.remove(name)
            problem = (
                f"may open {name} at run time, which its search path finds only on this machine"
            )
            yield warning(
                _RULE, module, problem, f"Pass --include {name} to ship it.", subject=name
            )
        # In conda the siblings may be in another package, and %s may stand for any back end.
        siblings = [n for n in names if module.is_sibling_of(n) and "%s" not in n]
        siblings = [] if scene.contents.conda else siblings
        if siblings:
            problem = (
                f"may open {listing(siblings, 3)} at run time, which the package does not hold"
            )
            remedy = "Unless that is optional, name its directory with --lib-path or --include it."
            yield warning(_RULE, module, problem, remedy, subject=siblings[0])
        if others := [name for name in names if name not in siblings]:
            problem = f"may open {listing(others)} from the user's machine at run time"
            yield note(_RULE, module, problem, "--include ships one.", subject=others[0])


def _found_only_as_built(scene: Scene, module: Module, name: str) -> bool:
    if scene.on_site or "%" in name:
        return False
    found = Supply(scene, name, Loaded(module, module.path), opened=True).as_built()
    return (
        found is not None
        and found.module.origin is Origin.COPY
        and not scene.asked_for(found.directory)
    )


def literal_paths(analysis: Analysis) -> Iterator[Diagnosis]:
    """No search path helps a library that is opened by a whole path."""
    scene, tree = analysis.scene, analysis.scene.files.tree
    for module in analysis.graph.shipped:
        for mention in (m for m in module.mentions if m.form is Form.WHOLE_PATH):
            name, path = mention.name, f"{mention.directory}/{mention.name}"
            home = posixpath.dirname(module.path)
            there = tree.resolve(scene.relocated(scene.loader.expand(path, home)))
            if module.origin is Origin.COPY:
                sibling = module.is_sibling_of(name)
                lost = (
                    there
                    and (sibling or path[0] == "$")
                    and not (sibling and path == f"$ORIGIN/{name}")
                )
                # One into another directory may be for any of the machine's optional plugins.
                near = path[0] == "$" or posixpath.dirname(there or "") == home
                # With no other spelling of the name, the path is more than a fallback.
                only = sum(m.name == name for m in module.mentions) == 1
                say = error_if(sibling and only and near)
                remedy = (
                    f"If it is optional, pass --exclude {name}. If not, leave {module.file_name} "
                    "where it is with --add-rpath."
                )
            else:
                lost = name in scene.files.by_file_name and not (
                    there and (scene.on_site or is_under(there, scene.contents.root))
                )
                say, remedy = warning, "Open it by its name, or by a path that starts with $ORIGIN."
            if lost and not scene.is_excluded(name):
                problem = f"may open {path} by that very path, which will not lead to the library"
                yield say(_RULE, module, problem, remedy, subject=path)
