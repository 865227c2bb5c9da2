"""Two libraries that answer to one name."""

from collections.abc import Iterator

from wheelfix.model.binary import Role
from wheelfix.model.fixes import Diagnosis, Rename
from wheelfix.model.graph import Link, Module, Origin
from wheelfix.model.package import Kind
from wheelfix.model.report import Route
from wheelfix.names import is_used_by_python, listing
from wheelfix.platforms.symbols import beyond_the_systems
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.supply import Supply
from wheelfix.rules.base import error_if, warning
from wheelfix.settings.policy import Outside


def soname_clashes(analysis: Analysis) -> Iterator[Diagnosis]:
    in_wheel = analysis.scene.contents.kind is Kind.WHEEL
    reported = set()
    for link, wanted, other, certain in _clashes(analysis):
        pair = frozenset((wanted.path, other.path))
        if wanted.same_code(other) or _forwards(wanted, other) or pair in reported:
            continue
        reported.add(pair)
        ours = [module for module in (wanted, other) if module.origin is Origin.PACKAGE]
        # dlopen would go on asking for the old name.
        opened = any(module.may_name(link.name) for module in analysis.graph.shipped)
        fixes = [Rename(module) for module in ours if in_wheel and not opened]
        order = "is loaded first" if certain else "may be imported first"
        yield error_if(ours and (certain or in_wheel))(
            "soname-clash",
            link.module,
            f"needs {wanted.label} as {link.name}, but the different {other.label} {order} "
            "under that name",
            "`wheelfix repair` renames them." if fixes else "Give one of them another SONAME.",
            *fixes,
            subject=link.name,
        )


def _forwards(forwarder: Module, library: Module) -> bool:
    return not forwarder.image.exports and forwarder.image.linkage.needed == (library.file_name,)


def _clashes(analysis: Analysis) -> Iterator[tuple[Link, Module, Module, bool]]:
    """A link, the library that it means, a namesake, and whether the namesake always wins."""
    scene, graph = analysis.scene, analysis.graph
    for link in graph.links:
        if link.shadowed and link.target and link.module.shipped:
            yield link, link.shadowed, link.target, True
    # A wheel's extension modules share a process. Copies get hashed names, and so cannot clash.
    by_module = {
        (link.module, link.name): link
        for load in graph.loads
        if load.root.image.role is Role.EXTENSION
        for link in load.links
        if link.target and link.target.origin is not Origin.COPY and link.route is not Route.SYSTEM
    }
    holders: dict[tuple[str, str], dict[Module, None]] = {}
    for link in by_module.values():
        assert link.target
        for name in scene.loader.names_for(link.target, link.name):
            holders.setdefault((name, link.target.image.arch), {})[link.target] = None
    for link in by_module.values():
        for other in holders.get((link.name, link.module.image.arch), ()):
            if link.target and other is not link.target and link.module.shipped:
                yield link, link.target, other, False


def system_namesakes(analysis: Analysis) -> Iterator[Diagnosis]:
    """Python, or another package, may have loaded the system's library of the name already."""
    scene = analysis.scene
    for link in analysis.graph.links if scene.contents.kind is Kind.WHEEL else ():
        own = link.target
        if not own or own.origin is not Origin.PACKAGE or not link.module.shipped:
            continue
        if lacking := beyond_the_systems(link.name, link.module.image, own.image):
            problem = (
                f"uses {listing(sorted(lacking), 2)} from {own.label}, but the system's "
                f"{link.name} may be loaded first"
            )
            remedy = "`wheelfix repair` renames it."
            yield warning(
                "soname-clash", link.module, problem, remedy, Rename(own), subject=link.name
            )


def pythons_namesakes(analysis: Analysis) -> Iterator[Diagnosis]:
    """`import ssl` loads the system's OpenSSL, and a site library then has to make do with it."""
    scene = analysis.scene
    imports = (k for k in analysis.graph.loads if k.root.image.role is Role.EXTENSION)
    for link in (link for load in imports for link in load.links) if scene.on_site else ():
        if not is_used_by_python(link.name) or link.route is Route.SYSTEM:
            continue
        old = scene.in_system_directories(link.name, link.module.image.arch)
        if old and (lacking := link.lacking_versions(old.module)):
            problem = (
                f"needs {listing(lacking, 2)}, and so fails if Python has loaded {old.path} first"
            )
            remedy = f"Use a Python that is built on the site's {link.name}."
            yield warning("soname-clash", link.module, problem, remedy, subject=link.name)


def other_builds(analysis: Analysis) -> Iterator[Diagnosis]:
    """The package holds a library of the needed name, and this machine a different one."""
    scene = analysis.scene
    for link in analysis.graph.links:
        at_stake = link.route.fails and link.module.shipped and not link.opened
        if not at_stake or not link.target or scene.policy.outside is not Outside.COPY:
            continue
        supply = Supply(scene, link.name, link.requester)
        if not (own := supply.installed()) or own.module.origin is not Origin.PACKAGE:
            continue
        rivals = filter(None, (own, supply.as_built(), next(supply.offered(), None)))
        if unused := next(
            (r.module for r in rivals if r.module.is_other_build_of(link.target)), None
        ):
            problem = f"is given {link.target.label}, and {unused.label} is a different build of it"
            remedy = "If that is the one it was built for, take the other away."
            yield warning("soname-clash", link.module, problem, remedy, subject=link.name)


def second_instances(analysis: Analysis) -> Iterator[Diagnosis]:
    """A library that stays outside goes on asking for the original of one that is copied in."""
    links = analysis.graph.links
    copied = {link.name for link in links if link.target and link.target.origin is Origin.COPY}
    for link in links:
        if link.name in copied and link.module.origin is Origin.SITE:
            problem = f"needs {link.name}, which would be loaded beside the package's copy of it"
            remedy = "Leave that outside too, with --add-rpath or --exclude."
            yield warning("soname-clash", link.module, problem, remedy, subject=link.name)
