"""DLLs that are found only if Python code, or a plugin's host, sees to that."""

from collections.abc import Iterator

from wheelfix.formats.pe.image import pe
from wheelfix.grouping import grouped
from wheelfix.model.fixes import Bind, Proposal
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.model.group_query import from_links
from wheelfix.model.report import Route, Severity
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.reachability import is_from_a_project
from wheelfix.rules.shared.rule import error_if
from wheelfix.rules.shared.topics import Result
from wheelfix.rules.unreachable_library import RULE
from wheelfix.settings.libraries import LibraryRole
from wheelfix.systems.windows.fixes import ClearLoadFlags, LoadFirst
from wheelfix.systems.windows.loader import (
    WindowsLoader,
    is_guessed,
    is_searched_late,
    skips_pythons_folder,
)


@RULE.check(topics.NEEDS)
def in_another_project(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a DLL of another project that a wheel's binary does not find by itself.

    The import hook leads there, but not from an entry point that can load before any hook has run.
    """

    def unreached(link: Link) -> Link | None:
        is_unreached = link.route is Route.UNREACHABLE and not link.added and not link.opened
        is_the_wheels = is_unreached and link.user.shipped
        return link if is_the_wheels and is_from_a_project(context, link) else None

    if not any(map(unreached, graph.shipped_links)):
        return
    links = from_links(unreached)
    needs = [(link, group.root) for group in graph.groups for link in links.of(group)]
    for alike in grouped(needs, lambda need: (need[0].user, need[0].name)).values():
        # The worst finding that a repair cures, and the worst that it does not.
        proposals = (_out_of_reach(context, link, entry) for link, entry in alike)
        for same in grouped(proposals, lambda proposal: bool(proposal.fixes)).values():
            yield min(same, key=lambda proposal: list(Severity).index(proposal.finding.severity))


def _out_of_reach(context: Context, link: Link, entry: SharedObject) -> Proposal:
    from wheelfix.rules.shared import project_libraries

    library, user, name = link.library, link.user, link.name
    assert library
    packages = project_libraries.packages_loading(context, link)
    comes_first = project_libraries.is_imported_first(context, entry, packages)
    needs_no_hook = comes_first and project_libraries.is_of_a_framework(context, library)
    fixes = [Bind(link)] if not needs_no_hook and context.platform.can_reach_projects(entry) else []
    remedy = "`wheelfix repair` adds an import hook that leads there." if fixes else ""
    if comes_first:
        relies = f"relies on an earlier import of {packages[0]} to load"
        cause = f"{relies} the libraries that it needs"
        return RULE.note(user, f"{relies} {name}", remedy, *fixes, subject=name, cause=cause)
    is_unread, is_set_up = link.leads_to(Location.PROMISED), _is_set_up_by_the_wheel(context, link)
    if is_unread and is_set_up:
        relies = "relies on the package's own code to lead to"
        cause = f"{relies} the libraries of its requirements"
        return RULE.note(user, f"{relies} {name}", remedy, *fixes, subject=name, cause=cause)
    may_load = is_unread or is_set_up or project_libraries.may_load_anyway(context, link, packages)
    where = f"{library.owner}'s {library.label}"
    problem = f"needs {name}, and the loader does not look where {where} is"
    problem += context.loader.why_unseen(link)
    cause = f"needs libraries of {library.owner}, where the loader does not look"
    if not fixes:
        packages += (project_libraries.package_around(context, library),)
        package = "" if entry.is_program else packages[0]
        may_load, remedy, cause = may_load or bool(package), _by_hand(entry, name, package), ""
    severity = error_if(not may_load)
    return RULE.found(severity, user, problem, remedy, *fixes, subject=name, cause=cause)


def _is_set_up_by_the_wheel(context: Context, link: Link) -> bool:
    """Does the wheel's Python code add folders or set PATH in a way that may help the link?"""
    assert isinstance(context.loader, WindowsLoader)
    is_late = is_searched_late(link.name, link.requester)
    setups = context.loader.guesses.dll_setup_for(link.requester.root, is_late)
    return any(setup.adds_folders or setup.sets_path for _, setup in setups)


def _by_hand(entry: SharedObject, name: str, package: str) -> str:
    """Return the remedy for an entry point that no import hook can lead to the DLL `name`."""
    if entry.is_program:
        return (
            f"{entry.label} starts only with that folder on PATH. If it will be, pass "
            f"{option('--exclude', name)}. If not, {option('--include', name)} gives it a copy."
        )
    move = f"Move {entry.label} into a package, where a repair can add an import hook"
    if package:
        return f"Users must import {package} first. {move}."
    return f"{move}, or pass {option('--include', name)} for a copy."


@RULE.check(topics.NEEDS)
def out_of_the_hooks_reach(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each DLL that an import hook preloads, if the hook omits a folder that the DLL needs.

    The hook loads the DLL before any module, so no module's folder is searched. Each of the DLL's
    dependencies in the package must lie beside it, or in a folder that the hook adds.
    """
    own = {binary.path: binary for binary in context.files.own}

    def loads_at_once(link: Link) -> bool:
        return not link.opened and not is_searched_late(link.name, link.requester)

    for site, hook in context.contents.hooks().items():
        for first in filter(None, map(own.get, hook.loads)):
            folders = (first.directory, *hook.folders)
            below = sorted(graph.reached_from([first], loads_at_once), key=lambda each: each.path)
            for library in below:
                if library.in_package and library.directory not in folders:
                    problem = (
                        f"is loaded by the import hook, which does not lead to {library.label}"
                    )
                    remedy, fix = context.loader.how_a_repair_reaches, LoadFirst(first, site)
                    yield RULE.error(first, problem, remedy, fix, subject=library.file_name)


@RULE.check(topics.NEEDS)
def hidden_by_load_flags(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of a DLL beside python.exe that a binary's DependentLoadFlags keep it from finding.

    The binary still loads if System32 has the DLL too, or if an earlier import has loaded it.
    """
    for link in graph.shipped_links:
        if skips_pythons_folder(link.user) and _is_only_in_pythons_folder(context, link):
            problem = f"needs {link.name}, and the loader does not look in Python's folder"
            problem += context.loader.why_unseen(link)
            remedy, fixes = "`wheelfix repair` clears them.", [ClearLoadFlags(link.user)]
            is_own_dll = link.user.in_package and link.user.is_library
            if pe(link.user).is_hybrid or (is_own_dll and context.options.ignore_existing):
                remedy, fixes = "Link it without /DEPENDENTLOADFLAG.", []
            yield RULE.warning(link.user, problem, remedy, *fixes, subject=link.name)


def _is_only_in_pythons_folder(context: Context, link: Link) -> bool:
    """Does the loader have to search the folder of python.exe for a DLL, when a binary loads?"""
    name = link.name
    if link.route is not Route.SYSTEM or not context.has_role(name, LibraryRole.WITH_PYTHON):
        return False
    if link.opened or link.requester.root.binary.is_program or name in link.user.image.deferred:
        return False
    is_loaded = any(family.always_loaded for family in context.policy.libraries.families_of([name]))
    if is_loaded or context.platform.is_listed(name):
        return False
    return not Lookup(context, name, link.requester).installed()


@RULE.check(topics.LEFT_OUTSIDE)
def left_to_its_own_code(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note the needed DLLs that lie outside the folders that Windows is known to search.

    Only those are noted that the package's code may make findable, as by changing PATH, or that a
    plugin's host may have loaded. wheelfix cannot verify either.
    """
    guessed = [link for link in graph.every_link if is_guessed(link) and link.user.shipped]
    if guessed:
        users = listing(sorted(link.user.label for link in guessed), 1)
        libraries = listing(sorted(link.library.label for link in guessed if link.library), 2)
        problem = (
            f"has {libraries} where the loader does not look for {users}. Its own code, or a "
            "plugin's host, may lead there, so that is unverified"
        )
        yield RULE.unverified(None, problem, subject=guessed[0].name)


@RULE.check_each(topics.RESULT)
def copies_out_of_reach(context: Context, result: Result) -> Iterator[Proposal]:
    """Refuse a repair if a module or program would find a copied DLL only by a guess.

    A guess is, for example, that the package's code adds the DLL's folder to PATH. A DLL that the
    repair itself placed must be found by the normal search.
    """
    copies = {e.member.path for e in result.plan.edits if e.source.is_copy}
    guessed = from_links(lambda link: link.library if is_guessed(link) else None)
    for group in result.graph.groups:
        if group.opener or group.entry.is_library:
            continue
        for library in guessed.of(group):
            if library.path in copies:
                problem = f"would not find {library.label}"
                yield RULE.refusal(group.entry, problem, "Report this as a bug.")
