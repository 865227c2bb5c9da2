"""Libraries that are not the one they should be: namesakes, copies and stand-ins for a driver."""

import posixpath
from collections.abc import Iterator

from wheelfix.model.binary import Format, Role
from wheelfix.model.fixes import Diagnosis, Rename, Symlink
from wheelfix.model.graph import Link, Module, Origin
from wheelfix.model.package import Kind
from wheelfix.model.report import Route
from wheelfix.names import is_used_by_python, listing, without_hashes
from wheelfix.platforms.symbols import beyond_the_systems
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.places import is_stub_directory
from wheelfix.resolving.supply import Supply
from wheelfix.rules.base import error, error_if, grouped, note, warning
from wheelfix.settings.policy import Outside

# The real libcuda has tens of megabytes, and its stub under a hundred kilobytes.
_STUB_BYTES = 1 << 20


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
        paths = (f"{directory}/{link.name}" for directory in scene.places.system)
        found = (scene.files.find(path, link.module.image.arch) for path in paths)
        old = next((module for module in found if isinstance(module, Module)), None)
        if old and (lacking := link.lacking_versions(old)):
            problem = (
                f"needs {listing(lacking, 2)}, and so fails if Python has loaded {old.label} first"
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


def duplicate_libraries(analysis: Analysis) -> Iterator[Diagnosis]:
    scene = analysis.scene
    members = {m.path: m.member for m in scene.files.own if m.image.role is Role.LIBRARY}
    files = [member for member in members.values() if member.sha256 and not member.hard_link_to]
    for copies in grouped(files, lambda member: member.sha256).values():
        original = max(copies, key=lambda member: len(posixpath.basename(member.path)))
        others = [member for member in copies if member is not original]
        if not others:
            continue
        remedy, links = "Ship only the name that is needed.", []
        if scene.contents.kind is not Kind.WHEEL:
            remedy = "Pass --link-duplicates to make them symlinks."
            # dyld takes a library's directory from the end of a symlink, and glibc from its start.
            links = [
                Symlink(member.path, original.path)
                for member in others
                if scene.options.link_duplicates
                and (
                    scene.target.format is Format.ELF
                    or posixpath.dirname(member.path) == posixpath.dirname(original.path)
                )
            ]
        problem = f"has identical copies: {listing((member.name for member in others), 3)}"
        yield warning("duplicate-library", original.name, problem, remedy, *links, requested=True)


def driver_libraries(analysis: Analysis) -> Iterator[Diagnosis]:
    scene, graph = analysis.scene, analysis.graph
    used = {link.target for link in graph.links if link.module.shipped}
    for module in scene.files.own:
        names = (module.file_name, module.image.linkage.name or "")
        if not any(scene.is_driver(without_hashes(name)) for name in names):
            continue
        is_stub = is_stub_directory(posixpath.dirname(module.path))
        problem = "is a GPU driver library or a stub of one, and would hide the user's own"
        remedy = "Leave it out of the package, and link to the driver by its own name."
        if is_stub and module not in used:
            yield note("driver-library", module, "is a link-time stub, which nothing here loads")
        else:
            hit = module in used or scene.contents.kind is Kind.WHEEL
            yield error_if(hit)("driver-library", module, problem, remedy)
    for link in graph.links:
        target = link.target
        if not target or target.origin is not Origin.SITE or not link.module.shipped:
            continue
        if link.name.startswith("libcuda.") and target.member.size < _STUB_BYTES:
            problem = f"finds the link-time stub {target.label} before the real driver"
            remedy = "Move the stub out of that directory."
            yield error("driver-library", link.module, problem, remedy, subject=link.name)
