"""Two different libraries that the loader would know by one name."""

import posixpath
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model.dlopen_names import DlopenNameIndex
from wheelfix.model.fixes import Proposal, Rename
from wheelfix.model.footprint import ImportFootprint
from wheelfix.model.graph import (
    Graph,
    Link,
    Loaded,
    LoadGroup,
    Location,
    SharedObject,
    last_links_of,
    links_of,
)
from wheelfix.model.plan import Expectation
from wheelfix.model.report import Route
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.resolving.walk.unique_names import (
    can_be_needed_by_path,
    newly_reached,
    why_it_keeps_its_name,
)
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.library_swaps import kept_libraries
from wheelfix.rules.shared.package_clashes import cross_package_clashes, owner_label
from wheelfix.rules.shared.rule import Rule, error_if
from wheelfix.rules.shared.topics import Result
from wheelfix.settings.libraries import LibraryRole

RULE = Rule(
    name="soname-clash",
    summary="Two different libraries that would be loaded under one name",
    scope=(
        "A warning where the other is the system's, or another package's that has every symbol in "
        "use. Also a libc that does not belong to the program's loader."
    ),
    symptom="Wrong results, crashes or undefined symbols that depend on the order of imports.",
    cause="The loader reuses the first library that it loaded under a name.",
    fix="In a wheel, repair gives each a name of its own.",
    rank=90,
)


_MOST_COUNTED = 20
_REPAIR_ITS_WHEEL = "Repair its wheel, which gives the library a name of its own, and install that."


class _Clash(NamedTuple):
    """A dependency, the library that should meet it, and another that may take the name first."""

    link: Link
    intended: SharedObject
    other: SharedObject
    always_loses: bool  # `other` is always loaded first; if False, only for some orders of imports


@RULE.check(topics.SITE)
def bundled_beside_the_sites(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of a bundled library that is loaded together with this machine's build of it."""
    for bundled in kept_libraries(context, graph):
        if bundled.beside and not bundled.was_chosen:
            problem = f"is loaded beside the site's {bundled.beside}, and their symbols will mix"
            remedy = f"Swap it too, with {bundled.option}."
            yield RULE.warning(bundled.library, problem, remedy, subject=bundled.beside)


@RULE.check(topics.SAME_NAMES)
def one_file_on_disk(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report two different binaries whose paths differ only in case, if the disk ignores case."""
    members = {binary.path: binary.member for binary in context.files.own}.values()
    for first, *others in grouped(members, lambda m: context.naming.on_disk(m.path)).values():
        for other in others:
            if (other.size, other.sha256) != (first.size, first.sha256):
                problem = f"differs from {first.name} only in case, so one overwrites the other"
                yield RULE.error(other.name, problem, "Rename one of them.", subject=first.name)


@RULE.check(topics.SAME_NAMES)
def clashes(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report two different libraries that the package itself loads under one name.

    Where separate imports load several builds, each is reported against only one other, since the
    number of pairs grows quadratically.
    """
    reported: set[frozenset[str]] = set()
    dlopen_names = context.dlopen_names.of_all(graph.shipped)

    def is_new(clash: _Clash) -> bool:
        pair = frozenset((clash.intended.path, clash.other.path))
        if pair in reported or any(map(context.loader.variant_folder, pair)):
            return False
        if context.platform.serves_as_well(clash.link, clash.other):
            return False
        if _is_one_library(clash.intended, clash.other):
            return False
        reported.add(pair)
        return True

    for clash in filter(is_new, _within_one_import(graph)):
        yield _describe(context, dlopen_names, clash)
    covered = set()
    for link, library, same_name in _between_imports(context, graph):
        if (library, link.name) in covered:
            continue
        others = (other for other in same_name if other is not library)
        possible = (_Clash(link, library, other, always_loses=False) for other in others)
        if first := next(filter(is_new, possible), None):
            covered.add((library, link.name))
            yield _describe(context, dlopen_names, first)


def _is_one_library(intended: SharedObject, other: SharedObject) -> bool:
    """Are the two the same code, or is the first only a stub that forwards to the other?"""
    image = intended.image
    only_forwards = not image.exports and image.linkage.needed == (other.file_name,)
    return only_forwards or intended.same_code(other)


def _within_one_import(graph: Graph) -> Iterator[_Clash]:
    """Yield a clash for each needed library that another, loaded earlier, always hides by name."""
    for link in graph.shipped_links:
        if link.shadowed and link.library:
            yield _Clash(link, link.shadowed, link.library, always_loses=True)


def _between_imports(
    context: Context, graph: Graph
) -> Iterator[tuple[Link, SharedObject, list[SharedObject]]]:
    """Yield (dependency, its library, all builds loaded under that name) for extension modules.

    A package's extension modules share one process, so any of those builds may be loaded first.
    """
    needs: dict[tuple[SharedObject, str], tuple[Link, SharedObject]] = {}
    imports = _imports(graph)
    for link in (*links_of(imports), *last_links_of(imports)):
        # Copies get hashed names, and so cannot clash.
        library = link.library
        if library and not library.is_copy and link.route is not Route.SYSTEM:
            needs[link.user, link.name] = link, library
    libraries_by_name: dict[tuple[str, str], dict[SharedObject, None]] = {}
    for link, library in needs.values():
        for name in context.loader.names_for(library, link.name):
            libraries_by_name.setdefault((name, library.image.arch), {})[library] = None
    same_name = {
        key: _one_of_each_build(context, found) for key, found in libraries_by_name.items()
    }
    for link, library in needs.values():
        if link.user.shipped:
            yield link, library, same_name.get((link.name, link.user.image.arch), [])


def _one_of_each_build(context: Context, libraries: Iterable[SharedObject]) -> list[SharedObject]:
    """Return the libraries with duplicates by build ID or hash removed, the package's own first.

    Builds for particular CPUs, as in glibc-hwcaps, are left out.
    """
    builds: dict[object, SharedObject] = {}
    for library in sorted(libraries, key=lambda each: not each.in_package):
        if not context.loader.variant_folder(library.path):
            code = library.image.build_id or library.member.sha256 or library.path
            builds.setdefault(code, library)
    return list(builds.values())


def _imports(graph: Graph) -> list[LoadGroup]:
    """Return, for each extension module, the groups of binaries that importing it loads."""
    return [group for group in graph.groups if group.root.is_module]


def _describe(context: Context, dlopen_names: DlopenNameIndex, clash: _Clash) -> Proposal:
    link, intended, other, always_loses = clash
    ours = [library for library in (intended, other) if library.in_package]
    are_private = context.traits.may_rename_libraries
    # A library that may be opened by name cannot be renamed: dlopen would ask for the old name.
    is_opened = dlopen_names.may_name(link.name)
    fixes = [Rename(library) for library in ours] if are_private and not is_opened else []
    what = "SONAME" if context.loader.has_search_paths else "name"
    order = "is loaded first" if always_loses else "may be imported first"
    problem = (
        f"needs {intended.label} as {link.name}, but the different {other.label} {order} "
        "under that name"
    )
    remedy = "`wheelfix repair` renames them." if fixes else f"Give one of them another {what}."
    severity = error_if(bool(ours) and (always_loses or are_private))
    return RULE.found(severity, link.user, problem, remedy, *fixes, subject=link.name)


@RULE.check(topics.SAME_NAMES)
def between_packages(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a needed library for which another package loads a different one under that name.

    Whichever package is imported first decides which library both get.
    """
    dlopen_names = context.dlopen_names.of_all(graph.shipped)
    for link, intended, other, loaded_by, lacking in cross_package_clashes(context, graph):
        first, project = loaded_by[0], context.contents.project
        who = listing((each.project for each in loaded_by), 2).replace(" and ", " or ")
        when = "Python has loaded" if first.is_always_first else f"importing {who} first loads"
        problem = (
            f"needs {owner_label(intended, project)} {intended.label} as {link.name}, but {when} "
            f"{owner_label(other, first.project)} different {other.label} under that name"
        )
        if lacking:
            problem += f", and that lacks {listing(lacking, 2)}"
        remedy, *fixes = _remedy_and_fix(context, dlopen_names, intended, first)
        severity = error_if(bool(lacking))
        yield RULE.found(severity, link.user, problem, remedy, *fixes, subject=link.name)


def _remedy_and_fix(
    context: Context, dlopen_names: DlopenNameIndex, intended: SharedObject, other: ImportFootprint
) -> tuple[str] | tuple[str, Rename]:
    """Return (remedy,) for a name clash with another package, or (remedy, Rename) if fixable."""
    project = context.contents.project
    by_order = "" if other.is_always_first else f" Until then, import {project} first."
    if not intended.in_package or context.traits.libraries_are_public:
        return (f"Use builds of {project} and {other.project} that share one library.{by_order}",)
    is_opened = dlopen_names.may_name(intended.file_name)
    if is_opened or why_it_keeps_its_name(context, intended):
        return (f"Build {project} with another name for its library.{by_order}",)
    if context.traits.is_installed:
        beside = option("--with", context.contents.root)
        return (f"Repair {project}'s wheel with {beside}, which renames its library.{by_order}",)
    return "`wheelfix repair` renames it, given the same options.", Rename(intended)


@RULE.check(topics.SAME_NAMES)
def same_name_as_the_systems(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of a library of the package that the system's library of that name may replace.

    Python, or another package, may have loaded the system's already.
    """
    if context.traits.libraries_are_public:
        return
    for link in graph.shipped_links:
        own = link.library
        if not own or not own.in_package:
            continue
        if lacking := context.platform.lacks(link.name, link.user.image, own.image):
            problem = (
                f"uses {listing(sorted(lacking), 2)} from {own.label}, but the system's "
                f"{link.name} may be loaded first"
            )
            if context.traits.may_rename_libraries:
                remedy = "`wheelfix repair` renames it."
                yield RULE.warning(link.user, problem, remedy, Rename(own), subject=link.name)
            else:
                yield RULE.warning(link.user, problem, _REPAIR_ITS_WHEEL, subject=link.name)
        elif context.include_replacing_system(link.name) and not context.traits.is_installed:
            problem = f"is to use {own.label}, but the system's {link.name} may be loaded first"
            remedy, fix = "`wheelfix repair` renames it.", Rename(own)
            yield RULE.warning(link.user, problem, remedy, fix, subject=link.name, requested=True)


@RULE.check(topics.SAME_NAMES)
def reached_under_a_plain_name(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of a library that gets a search path from the repair, but cannot get a hashed name.

    Another package's library of the same name may then be loaded instead.
    """
    for library in newly_reached(context, graph, graph.shipped_links):
        reason = why_it_keeps_its_name(context, library)
        if reason and not can_be_needed_by_path(context, library):
            problem = f"keeps its plain name, since {reason}. So a namesake may stand in for it"
            remedy = "Give it a name that only this project uses."
            yield RULE.warning(library, problem, remedy, subject=library.file_name)


@RULE.check_each(topics.NEEDS)
def several_builds(context: Context, link: Link) -> Iterator[Proposal]:
    """Report a needed library of which the package holds several different builds.

    No search path leads to any of them, so a repair takes the one nearest to the binary, with a
    warning. A tie for nearest is an error, except in a package whose libraries are public, as
    conda's are, on a system with search paths.
    """
    if link.route is not Route.UNREACHABLE or not link.leads_to(Location.PACKAGE):
        return
    lookup = Lookup(context, link.name, link.requester)
    if len(builds := _different_builds(lookup, link)) < 2:
        return
    is_a_tie = lookup.distance(builds[1]) == lookup.distance(builds[0])
    names = [found.binary.label for found in builds]
    labels = listing(names if len(builds) <= _MOST_COUNTED else [*names[:3], "many more"], 3)
    problem = f"needs {link.name}, and nothing says which of {labels} it was built for"
    way = posixpath.relpath(builds[1].directory, link.requester.directory)
    naming_it = option("--add-rpath", f"{context.loader.origin}/{way}")
    if not context.loader.has_search_paths:
        remedy = "Put the right one beside it, or leave the others out."
        yield RULE.found(error_if(is_a_tie), link.user, problem, remedy, subject=link.name)
    elif not is_a_tie or context.traits.libraries_are_public:
        remedy = f"`wheelfix repair` takes the first. For another, pass {naming_it} or its like."
        yield RULE.warning(link.user, problem, remedy, subject=link.name)
    else:
        remedy = f"Name the folder, as in {naming_it}."
        yield RULE.error(link.user, problem, remedy, subject=link.name)


def _different_builds(lookup: Lookup, link: Link) -> list[Loaded]:
    """Return the package's library of the needed name nearest to `link.user`, then other builds.

    Fewer than two results mean that there is nothing to choose between.
    """
    installed = lookup.installed_builds()
    if len(installed.builds) < 2 or installed.are_all_alike:
        return []
    builds = (b for b in installed.nearest_first(link.requester.directory) if b.binary.shipped)
    if not (nearest := next(builds, None)):
        return []
    different = (found for found in builds if not found.binary.same_code(nearest.binary))
    return [nearest, *islice(different, _MOST_COUNTED)]


@RULE.check(topics.SAME_NAMES)
def same_name_as_pythons(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn where a binary needs a newer build of a library than the one Python may have loaded.

    For example, `import ssl` loads the system's libssl, and the loader then reuses that in place of
    a newer one elsewhere on this machine. Only a package that is to run here is checked.
    """
    if not context.sees_this_machine:
        return
    for link in links_of(_imports(graph)):
        is_pythons = context.has_role(link.name, LibraryRole.USED_BY_PYTHON)
        if not is_pythons or link.route is Route.SYSTEM:
            continue
        old = context.in_system_directories(link.name, link.user.image.arch)
        if old and (lacking := link.lacking_versions(old.binary)):
            needs = f"needs {listing(lacking, 2)}"
            problem = f"{needs}, and so fails if Python has loaded {old.path} first"
            remedy = f"Use a Python that is built on the site's {link.name}."
            yield RULE.warning(link.user, problem, remedy, subject=link.name)


@RULE.check(topics.SAME_NAMES)
def other_builds(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn where the package and this machine hold different builds of a needed library.

    Only a library that the binary does not find by itself is checked, since a repair must then
    choose one.
    """
    if not context.copies_libraries:
        return
    for link in graph.shipped_links:
        if link.opened or not link.route.fails or not (given := link.library):
            continue
        if unused := _other_build(context, link, given):
            problem = f"is given {given.label}, and {unused.label} is a different build of it"
            remedy = "If that is the one it was built for, take the other away."
            yield RULE.warning(link.user, problem, remedy, subject=link.name)


def _other_build(context: Context, link: Link, given: SharedObject) -> SharedObject | None:
    """Return a build of the needed library, in the package or here, that differs from `given`.

    Return None if there is none, or if the package has no library of that name.
    """
    lookup = Lookup(context, link.name, link.requester)
    own = lookup.installed()
    if not own or not own.binary.in_package:
        return None
    for other in filter(None, (own, lookup.as_built(), lookup.offered())):
        if other.binary is not given and context.build_comparer.differ(other.binary, given):
            return other.binary
    return None


@RULE.check(topics.SAME_NAMES)
def second_instances(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn where a library outside the package loads the original of one that is copied in."""
    copied = {link.name for link in graph.links if link.leads_to(Location.COPY)}
    for link in graph.links:
        if link.name in copied and link.user.location is Location.SITE:
            problem = f"needs {link.name}, which would be loaded beside the package's copy of it"
            remedy = "Leave that outside too, with --add-rpath or --exclude."
            yield RULE.warning(link.user, problem, remedy, subject=link.name)


@RULE.check_each(topics.RESULT)
def misdirected_links(context: Context, result: Result) -> Iterator[Proposal]:
    """Refuse a repair after which a binary would load a same-name library, not the planned one.

    A new search path can put such a library first. No setting silences this check, since no later
    one could tell that the result loads the wrong library.
    """
    met = set()
    for link in result.graph.links:
        for library in filter(None, (link.library, link.shadowed)):
            met.add(Expectation(link.user.path, link.user.image.arch, library.path))
    for missed in sorted(result.plan.expectations - met):
        problem = f"would load a namesake instead of {context.display(missed.provider)}"
        remedy = "Give the two libraries different names, or keep them in separate directories."
        yield RULE.refusal(context.display(missed.requester), problem, remedy)
