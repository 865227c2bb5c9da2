"""Does each shipped binary find each library that it is linked to?"""

import posixpath
from collections.abc import Iterator

from wheelfix.loaders.dyld import RPATH
from wheelfix.model.binary import Format
from wheelfix.model.fixes import Bind, Diagnosis, Fix, Reach, Symlink, Unlink
from wheelfix.model.graph import Attempt, Link, Loaded, Origin
from wheelfix.model.package import Kind
from wheelfix.model.report import Route
from wheelfix.names import is_libpython, listing
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.scene import Scene
from wheelfix.resolving.tree import is_under
from wheelfix.resolving.unmet import into_required_projects
from wheelfix.rules.base import error, error_if, grouped, warning
from wheelfix.settings.policy import Outside

ADDS_A_PATH = "`wheelfix repair` adds the search path."


def needed_libraries(analysis: Analysis) -> Iterator[Diagnosis]:
    scene = analysis.scene
    for link in analysis.graph.links:
        if link.module.shipped and not link.opened:
            if link.route is Route.MISSING:
                yield _missing(scene, link)
            elif link.route is Route.PYTHON:
                yield _libpython(scene, link)
            elif link.added:
                continue
            elif link.route is Route.EXTERNAL:
                yield _external(scene, link)
            elif link.route is Route.UNREACHABLE:
                yield _unreachable(scene, link)
            elif link.route.by_luck and not link.shadowed and not _through_condas_python(link):
                yield _by_luck(scene, link)


def reach_fixes(scene: Scene, link: Link) -> tuple[Fix, ...]:
    """How a binary comes to reach a library that is already installed."""
    provider, contents = link.provider, scene.contents
    assert provider
    if contents.in_site_packages(provider.path) and _is_data_file(scene, link):
        return ()
    by_name = f"{provider.directory}/{link.name}"
    if (
        contents.kind in (Kind.CONDA, Kind.DIRECTORY)
        and provider.module.origin is Origin.PACKAGE
        and "/" not in link.name
        and scene.files.tree.resolve(by_name) is None
        and by_name not in contents.members
    ):
        directory = scene.files.tree.resolve(provider.directory)
        named = Loaded(provider.module, f"{directory}/{link.name}")
        return Symlink(named.path, provider.module.path), Bind(link._replace(provider=named))
    return (Bind(link),)


def _is_data_file(scene: Scene, link: Link) -> bool:
    """The way from .data/data to site-packages differs between installations."""
    module = link.module
    outside = module.origin is Origin.PACKAGE and not scene.contents.in_site_packages(module.path)
    return outside and ".data/scripts/" not in module.label


def _missing(scene: Scene, link: Link) -> Diagnosis:
    if link.unfit:
        return error(
            "wrong-architecture",
            link.module,
            f"needs {link.name} for {link.module.image.arch}, but {listing(link.unfit, 2)} is "
            "built for another CPU or libc",
            "Point --lib-path or --sysroot at a build for the target.",
            subject=link.name,
        )
    remedy = {
        Outside.COPY: "Pass --lib-path DIR to copy it in, --add-rpath DIR to use it where it is, "
        "or --exclude if the user's machine provides it.",
        Outside.REACH: "Load its module, or pass --lib-path DIR or --add-rpath DIR.",
        Outside.DECLARE: "Add the package that provides it to the run requirements, or pass "
        "--add-rpath DIR or --exclude if the user's machine provides it.",
    }[scene.policy.outside]
    return error_if(not scene.options.ignore_missing_dependencies)(
        "missing-library",
        link.module,
        f"needs {link.name}, which is nowhere to be found",
        remedy,
        subject=link.name,
    )


def _libpython(scene: Scene, link: Link) -> Diagnosis:
    problem = f"links to {link.name}, which many Python installations do not have"
    if scene.target.format is Format.MACHO:
        remedy = "Link with -undefined dynamic_lookup instead."
        return error("external-library", link.module, problem, remedy, subject=link.name)
    remedy, fix = "`wheelfix repair` removes the link.", Unlink(link.module, link.name)
    return error("external-library", link.module, problem, remedy, fix, subject=link.name)


def _external(scene: Scene, link: Link) -> Diagnosis:
    assert link.provider
    place = scene.files.display(link.provider.directory)
    hit = not link.weak
    problem = f"needs {link.name}, which is not in the {scene.contents.kind}"
    fixes: tuple[Fix, ...] = (Bind(link),)
    remedy = ADDS_A_PATH
    if link.replaced:
        lacking = link.lacking_versions(link.replaced)
        hit = bool(lacking)
        problem = f"would load {link.replaced.label} instead of the {link.name} in {place}"
        problem += f", and that lacks {listing(lacking, 2)}" if lacking else ""
    elif link.via or scene.on_site:
        problem = f"needs {link.name}, which is in {place} but on none of its search paths"
    elif is_libpython(link.name):
        fixes, remedy = (), "libpython is never copied. Pass --exclude if your users have it."
    elif scene.policy.outside is Outside.DECLARE:
        problem = f"needs {link.name}, which is in {place} but in no conda package"
        fixes, remedy = (), "Add a package that provides it to the host and run requirements."
    else:
        remedy = f"`wheelfix repair` copies it from {place}."
    return error_if(hit)(
        "external-library",
        link.module,
        problem,
        remedy,
        *fixes,
        subject=link.name,
        requested=link.via,
    )


def _unreachable(scene: Scene, link: Link) -> Diagnosis:
    assert link.target
    fixes = reach_fixes(scene, link)
    where = " ".join(
        filter(None, [link.target.owner and f"{link.target.owner}'s", link.target.label])
    )
    problem = f"needs {link.name}, and has no search path that leads to {where}"
    remedy = ADDS_A_PATH if fixes else "Install both in the package, or both as data files."
    if any(isinstance(fix, Symlink) for fix in fixes):
        problem = f"needs {link.name}, which is the SONAME of {where} but the name of no file"
        remedy = "`wheelfix repair` makes the link."
    # With the system's library of that name it loads, though not as it was built.
    # Java's own libraries are only ever loaded by the virtual machine that they link to.
    return error_if(not link.replaced and link.name != "libjvm.so")(
        "unreachable-library", link.module, problem, remedy, *fixes, subject=link.name
    )


def _through_condas_python(link: Link) -> bool:
    return link.route is Route.INHERITED and link.attempts[-1][0].holder.origin is Origin.PROMISED


def _by_luck(scene: Scene, link: Link) -> Diagnosis:
    assert link.target
    if link.route is Route.LOADED:
        how = "because something else loads it first"
    elif (attempt := link.attempts[-1][0]).certain:
        how = f"through the search path of {attempt.holder.label}"
    else:
        how = f"where {attempt.entry} happens to lead there"
    outside = link.target.origin is Origin.SITE
    return warning(
        "external-library" if outside else "unreachable-library",
        link.module,
        f"finds {link.name} only {how}",
        ADDS_A_PATH,
        *reach_fixes(scene, link),
        subject=link.name,
    )


def required_project_directories(analysis: Analysis) -> Iterator[Diagnosis]:
    """A library in another wheel cannot be seen, but the search path to it can."""
    scene = analysis.scene
    for link in analysis.graph.links:
        if link.route is Route.UNVERIFIED and link.module.shipped and not link.opened:
            attempts = into_required_projects(scene, link)
            if attempts and all(attempt.holder is not link.module for attempt in attempts):
                holder = attempts[0].holder.label
                problem = (
                    f"looks for {link.name} in another wheel only by the search path of {holder}"
                )
                below = link.name.removeprefix(RPATH)
                directories = (posixpath.normpath(a.path.removesuffix(below)) for a in attempts)
                fixes = (Reach(link.requester, directory) for directory in directories)
                yield warning(
                    "unreachable-library",
                    link.module,
                    problem,
                    ADDS_A_PATH,
                    *fixes,
                    subject=link.name,
                )


def conda_library_directory(analysis: Analysis) -> Iterator[Diagnosis]:
    """Whichever package holds a library, the binary needs a path into the prefix to find it."""
    scene = analysis.scene
    if scene.policy.outside is not Outside.DECLARE:
        return
    lib = f"{scene.contents.root}/lib"
    unknown = (
        link
        for link in analysis.graph.links
        if link.route is Route.UNVERIFIED
        and link.module.shipped
        and ("/" not in link.name or link.name.startswith(RPATH))
    )
    for (module, _), links in grouped(unknown, lambda k: (k.module, k.requester.directory)).items():
        if not any(_reaches_other_packages(scene, attempt) for attempt, _ in links[0].attempts):
            yield warning(
                "unreachable-library",
                module,
                f"needs {listing((link.name for link in links), 3)} from another package, and has "
                "no search path that leads to lib/",
                ADDS_A_PATH,
                Reach(links[0].requester, lib),
                subject="lib",
            )


def _reaches_other_packages(scene: Scene, attempt: Attempt) -> bool:
    """Could another package's library be there? Packages share lib/ and what is named for it."""
    path, root = posixpath.normpath(scene.relocated(attempt.path)), scene.contents.root
    directory = posixpath.dirname(path)
    private = directory == posixpath.dirname(attempt.holder.path) and not directory.endswith("/lib")
    return is_under(path, root) and not private
