"""Libraries that will be installed, and that a binary has no way of its own to find."""

import posixpath
from collections.abc import Iterator

from wheelfix.grouping import grouped
from wheelfix.model.fixes import AddSearchPaths, DropSearchPath, FindInProject, Proposal, Symlink
from wheelfix.model.graph import Attempt, Graph, Link, Location
from wheelfix.model.package import Member
from wheelfix.model.report import Route, Severity
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.search.sources import into_required_projects
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.import_order import is_loaded_by_an_earlier_import
from wheelfix.rules.shared.reachability import (
    ADDS_A_PATH,
    FOR_EVERY_PYTHON,
    is_from_a_project,
    lucky_find,
    reach_fixes,
    reach_remedy,
)
from wheelfix.rules.shared.rule import Rule, error_if
from wheelfix.rules.shared.unmet_needs import unmet_need
from wheelfix.settings.policy import Outside

RULE = Rule(
    name="unreachable-library",
    summary="A library that is in the package, but on no search path of a binary that needs it",
    scope=(
        "Also a library of a project that the wheel requires. A warning where it may load all the "
        "same, and a note where the wheel imports that project first."
    ),
    symptom="cannot open shared object file, perhaps only for some orders of imports.",
    cause=(
        "The binary has no search path to it. It is a warning where the search path of whatever "
        "loads the binary makes up for that."
    ),
    fix=(
        "repair adds a relative search path or the missing SONAME link, and makes no second copy. "
        "On Windows an import hook adds the folder, and a program gets a copy beside it. For "
        "another project's library, an import hook also finds that project on sys.path."
    ),
    rank=30,
)


@RULE.check_each(topics.NEEDS)
def on_no_search_path(context: Context, link: Link) -> Iterator[Proposal]:
    """Report a needed library that will be installed, but that the loader will not find."""
    if link.route is not Route.UNREACHABLE or link.added or is_from_a_project(context, link):
        return
    library, fixes = link.library, reach_fixes(context, link)
    assert library
    where = f"{library.owner}'s {library.label}" if library.owner else library.label
    problem = f"needs {link.name}, and has no search path that leads to {where}"
    if not context.loader.has_search_paths:
        problem = f"needs {link.name}, and the loader does not look where {where} is"
        if context.naming.as_needed(library.file_name) != link.name:
            problem = f"needs {link.name}, which has been renamed to {where}"
    problem += context.loader.why_unseen(link)
    remedy = reach_remedy(context, fixes)
    if any(isinstance(fix, Symlink) for fix in fixes):
        problem = f"needs {link.name}, which is the SONAME of {where} but the name of no file"
        remedy = "`wheelfix repair` makes the link."
    if context.traits.is_in_use and is_loaded_first(context, link):
        yield RULE.note(link.user, f"needs {link.name}, which is always loaded before it")
        return
    cause = "has no search path to a library of the package" if link.optional else ""
    severity = error_if(not link.optional and not _loads_anyway(context, link))
    yield RULE.found(severity, link.user, problem, remedy, *fixes, subject=link.name, cause=cause)


def _loads_anyway(context: Context, link: Link) -> bool:
    """Does the binary get the system's library of that name, or one that is loaded already?"""
    if link.replaced or context.platform.falls_back(link) or is_loaded_first(context, link):
        return True
    is_preloaded = context.platform.may_be_loaded_already(link)
    return is_preloaded or is_loaded_by_an_earlier_import(context, link)


@RULE.check(topics.NEEDS)
def in_another_project(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a library of another project that no search path of a wheel's binary leads to."""
    links = [
        link
        for link in (graph.shipped_links if context.loader.has_search_paths else ())
        if link.route is Route.UNREACHABLE or lucky_find(context, link)
        if not link.added and not link.opened and is_from_a_project(context, link)
    ]
    owners = list(dict.fromkeys(link.library.owner for link in links if link.library))
    for link in links:
        yield from _out_of_reach(context, graph, link, owners)


@RULE.check(topics.NEEDS)
def in_one_site_packages_only(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note a search path into another project, in a wheel that is yet to be made portable.

    The fix makes the wheel work where that project is installed in another folder.
    """
    if not context.copies_libraries or not context.platform.is_for_one_site(
        context.contents.platforms
    ):
        return
    for link in graph.shipped_links:
        if link.route is Route.OWN and not link.opened and is_from_a_project(context, link):
            from wheelfix.rules.shared.project_libraries import reach

            fixes = judged.fixes if (judged := reach(context, graph, link)) else ()
            if hooks := [fix for fix in fixes if isinstance(fix, FindInProject)]:
                problem = f"finds {link.name} only if that is installed in the same site-packages"
                remedy = "`wheelfix repair` adds an import hook that looks elsewhere too."
                yield RULE.note(link.user, problem, remedy, *hooks, subject=link.name)


def _out_of_reach(
    context: Context, graph: Graph, link: Link, owners: list[str]
) -> Iterator[Proposal]:
    """`owners` are the projects of all such links. If they are many, a report says it once."""
    from wheelfix.rules.shared.project_libraries import reach

    library = link.library
    assert library
    if not (judged := reach(context, graph, link)):
        return
    severity, fixes, imported, is_unverified = judged
    where = f"{library.owner}'s {library.label}"
    problem = f"needs {link.name}, and has no search path that leads to {where}"
    cause = f"has no search path to the libraries of {library.owner}"
    if len(owners) > 2:
        cause = f"has no search path to the libraries that it needs from {listing(owners, 2)}"
    remedy = reach_remedy(context, fixes)
    if fixes and all(isinstance(fix, FindInProject) for fix in fixes):
        remedy = "`wheelfix repair` adds an import hook that loads it."
    if is_unverified and not fixes:
        problem = f"needs {link.name}, which loads only if {where} has that install name"
        remedy = "`wheelfix check --deps` verifies that."
        yield RULE.unverified(link.user, problem, remedy, subject=link.name)
        return
    if imported:
        cause = f"relies on an earlier import of {imported} to load the libraries that it needs"
        problem = f"relies on an earlier import of {imported} to load {link.name}"
        remedy = remedy if fixes else ""
    elif link.route.by_luck:
        severity, problem = Severity.WARNING, lucky_find(context, link)
    elif link.replaced or context.platform.falls_back(link):
        severity = Severity.WARNING
    yield RULE.found(severity, link.user, problem, remedy, *fixes, subject=link.name, cause=cause)


def is_loaded_first(context: Context, link: Link) -> bool:
    """Is the library one that a host program always loads first, as Java's launcher does libjvm?

    Only an entry point that is a plain library can have such a host. The result is False if the
    entry point is an extension module or a program.
    """
    is_for_the_launcher = link.requester.root.binary.is_library
    name = posixpath.basename(link.name)
    return is_for_the_launcher and context.policy.libraries.is_preloaded_by_host(name)


@RULE.check_each(topics.NEEDS)
def found_by_luck(context: Context, link: Link) -> Iterator[Proposal]:
    """Warn of a library that a binary finds only by another's search path or earlier load.

    This covers the libraries of the package and of those installed with it. external-library
    reports this machine's other libraries.
    """
    is_another_checks = link.leads_to(Location.SITE) or is_from_a_project(context, link)
    if not is_another_checks and (problem := lucky_find(context, link)):
        fixes = reach_fixes(context, link)
        remedy = reach_remedy(context, fixes)
        yield RULE.warning(link.user, problem, remedy, *fixes, subject=link.name)


@RULE.check(topics.NEEDS)
def found_with_only_one_python(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a library found only by a path like lib/python3.11/, in a package for several Pythons.

    The environment at hand happens to have that very Python.
    """
    if not context.contents.layout.varies:
        return
    for link in graph.shipped_links:
        if link.route is not Route.OWN or not _depends_on_one_python(context, link):
            continue
        entry = link.last_attempt.entry
        way = f"the search path {entry}" if entry else "that path"
        problem = f"finds {link.name} only by {way}, and the package is for other Pythons too"
        fixes = reach_fixes(context, link)
        if fixes and entry:
            fixes = (DropSearchPath(link.user, entry), *fixes)
        remedy = reach_remedy(context, fixes)
        yield RULE.error(link.user, problem, remedy, *fixes, subject=link.name)


def _depends_on_one_python(context: Context, link: Link) -> bool:
    """Is the library found only by a path with one Python's version, like lib/python3.11/?

    False if the binary has another search path, without a version, that leads to the same file.
    """
    layout, loader = context.contents.layout, context.loader
    if not link.attempts or not link.library:
        return False
    attempt = link.last_attempt
    if layout.after_versioned_site_packages(attempt.entry or link.name) is None:
        return False
    entries = link.user.image.linkage.search_paths if attempt.is_search else ()
    for entry in (e for e in entries if layout.after_versioned_site_packages(e) is None):
        directory = context.relocated(loader.expand(entry, link.requester.directory))
        path = f"{directory}/{loader.below_search_path(link.name)}"
        if context.tree.resolve(path) == link.library.path:
            return False
    return True


@RULE.check(topics.CONTENTS)
def symlinks_that_the_installer_breaks(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a symlink to a binary that dangles once the package is installed.

    The installer moves site-packages, and leaves the text of each link as it is.
    """
    contents, layout = context.contents, context.contents.layout
    links = [m for m in contents.members.values() if m.link] if layout.moves else []
    for link in links:
        target = _meant_binary(context, link)
        if not target:
            continue
        problem = f"is a symlink to {link.link}, which misses {target.name} once installed"
        if layout.after_versioned_site_packages(link.link or "") is not None:
            problem += " with another Python"
        if layout.has_stable_relative_path(link.path, target.path):
            fix = Symlink(link.path, target.path)
            yield RULE.error(link.name, problem, "`wheelfix repair` corrects the link.", fix)
        else:
            yield RULE.error(link.name, problem, FOR_EVERY_PYTHON)


def _meant_binary(context: Context, link: Member) -> Member | None:
    """Return the binary that a symlink is meant for, if the link may dangle once installed.

    Such a link works only in the archive's layout, or names one Python's site-packages. Return None
    for any other link.
    """
    contents, layout, text = context.contents, context.contents.layout, link.link or ""
    if (below := layout.after_versioned_site_packages(text)) is not None:
        name = f"{layout.site_packages}/{below}"
    elif context.tree.resolve(link.path) is None:
        folder = posixpath.dirname(layout.packaged_name(link.name))
        name = layout.installed_name(posixpath.normpath(posixpath.join(folder, text)))
    else:
        return None
    path = f"{contents.root}/{name}"
    beside = posixpath.normpath(posixpath.join(posixpath.dirname(link.path), text))
    if below is None and path == beside:
        return None  # this symlink is right, and one that it leads to dangles
    target = contents.members.get(context.tree.resolve(path) or "")
    return target if target and target.binary else None


@RULE.check_each(topics.OUTSIDE_NEEDS)
def needed_by_an_outside_library(context: Context, link: Link) -> Iterator[Proposal]:
    """Report a library outside the package that links to one on none of its search paths."""
    if not link.opened and (need := unmet_need(context, link)):
        if need.ancestor and not context.loader.has_search_paths:
            return  # this package's hook leads there, and the other wheel is not at fault
        yield RULE.found(need.severity, link.user, need.problem, need.remedy, subject=link.name)


@RULE.check(topics.NEEDS)
def paths_into_required_projects(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of a binary whose only search path into a required wheel is inherited from another.

    That wheel is not at hand, so only the path is judged. The fix gives the binary a search path of
    its own to the same directories.
    """
    for link in graph.shipped_links:
        if link.route is not Route.UNVERIFIED or link.opened:
            continue
        attempts = into_required_projects(context, link)
        if not attempts or any(attempt.holder is link.user for attempt in attempts):
            continue
        holder, below = attempts[0].holder.label, context.loader.below_search_path(link.name)
        problem = f"looks for {link.name} in another wheel only by the search path of {holder}"
        directories = tuple(posixpath.normpath(a.path.removesuffix(below)) for a in attempts)
        fix = AddSearchPaths(link.requester, directories, relative=True)
        yield RULE.warning(link.user, problem, ADDS_A_PATH, fix, subject=link.name)


@RULE.check(topics.NEEDS)
def paths_into_the_prefix(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of a conda binary that needs another package's library and has no search path to it.

    That package is not at hand, so the fix adds a search path to the prefix's lib/.
    """
    if context.policy.outside is not Outside.DECLARE or not context.loader.has_search_paths:
        return
    unverified = (link for link in graph.shipped_links if link.route is Route.UNVERIFIED)
    searched = (link for link in unverified if context.loader.is_searched_for(link.name))
    for links in grouped(searched, lambda link: (link.user, link.requester.directory)).values():
        first = links[0]
        if any(_reaches_other_packages(context, attempt) for attempt, _ in first.attempts):
            continue
        names = listing((link.name for link in links), 3)
        problem = f"needs {names} from another package, and has no search path that leads to lib/"
        fix = AddSearchPaths(first.requester, (f"{context.contents.root}/lib",), relative=True)
        yield RULE.warning(first.user, problem, ADDS_A_PATH, fix, subject="lib")


def _reaches_other_packages(context: Context, attempt: Attempt) -> bool:
    """Could another package's library be at the path that the loader tried?

    Any folder of the prefix could hold one, since packages share them. The binary's own directory
    is taken to be private, unless it is a lib/.
    """
    path = posixpath.normpath(context.relocated(attempt.path))
    directory = posixpath.dirname(path)
    is_private = directory == attempt.holder.directory and not directory.endswith("/lib")
    return is_under(path, context.contents.root) and not is_private
