"""Libraries that are nowhere to be found, and those that could not be looked for."""

import os
import posixpath
from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, Location
from wheelfix.model.report import Route, Severity
from wheelfix.names import listing, normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.dlopen.python_calls import python_as_caller
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.resolving.site.optional_parts import recorded_as_lacking
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.developer_libraries import why_users_lack
from wheelfix.rules.shared.library_swaps import kept_libraries
from wheelfix.rules.shared.rule import Rule, error_if
from wheelfix.rules.shared.unmet_needs import needs_or_opens, repair_command
from wheelfix.settings.policy import Outside

RULE = Rule(
    name="missing-library",
    summary="A needed library that is nowhere to be found",
    scope=(
        "A warning for a wheel's optional part or back end. Unverified where a required project "
        "that is not at hand should have the library."
    ),
    symptom="cannot open shared object file; on macOS, Library not loaded; DLL load failed.",
    cause=(
        "The library is not in the package or in any directory that wheelfix searched, and no "
        "required project is known to have it."
    ),
    fix=(
        "Name its directory with --lib-path to copy it in, or with --add-rpath to leave it there. "
        "If another wheel holds it, require that project, and pass --with if wheelfix does not "
        "know the project. Use --exclude if the user's machine has it."
    ),
    rank=20,
)

_MOST_LISTED_APART = 3
_REMEDIES = {
    Outside.COPY: (
        "Pass --lib-path DIR to copy it in, --add-rpath DIR to use it where it is, "
        "or --exclude if the user's machine provides it."
    ),
    Outside.REACH: "Load its module, or pass --lib-path DIR or --add-rpath DIR.",
    Outside.DECLARE: (
        "Add the package that provides it to the run requirements, or pass "
        "--add-rpath DIR or --exclude if the user's machine provides it."
    ),
}
_WITHOUT_SEARCH_PATHS = {
    Outside.COPY: (
        "Pass --lib-path DIR to copy it in, --with if another wheel holds it, or --exclude if the "
        "user's machine provides it."
    ),
    Outside.REACH: "Put it beside the binary, or pass --exclude if the user's machine provides it.",
    Outside.DECLARE: (
        "Add the package that provides it to the run requirements, or pass --exclude if the "
        "user's machine provides it."
    ),
}


@RULE.check_each(topics.NEEDS)
def nowhere(context: Context, link: Link) -> Iterator[Proposal]:
    """Report a needed library that is neither in the package nor in any searched directory.

    Three cases are left to other checks: a file of that name exists but is for another CPU, the
    package works without the binary that needs the library, or only developers have the library.
    """
    if link.route is not Route.MISSING or link.unfit or link.optional:
        return
    if why_users_lack(context, link):
        return
    if project := _needed_by_an_earlier_import(context, link):
        problem = f"needs {link.name} from the user's machine, as {project} itself does"
        remedy = "To copy it in, pass --lib-path DIR."
        yield RULE.warning(link.user, problem, remedy, subject=link.name)
        return
    problem = f"needs {link.name}, which is nowhere to be found"
    remedy = _REMEDIES[context.policy.outside]
    if not context.loader.has_search_paths:
        remedy = _WITHOUT_SEARCH_PATHS[context.policy.outside]
    if context.traits.has_tags and context.projects.holders(posixpath.basename(link.name)):
        from wheelfix.rules.shared.project_libraries import requirement_advice

        remedy = f"{requirement_advice(context, link.name)} {remedy}".lstrip()
    if unreadable_path := Lookup(context, link.name, link.requester).unreadable_path():
        problem = f"needs {link.name}, and {unreadable_path} cannot be read: permission denied"
        remedy = "Make it readable, or name the directory of another copy with --lib-path."
    severity = error_if(not context.options.ignore_missing_dependencies)
    yield RULE.found(severity, link.user, problem, remedy, subject=link.name)


@RULE.check_each(topics.NEEDS)
def only_developers_have_it(context: Context, link: Link) -> Iterator[Proposal]:
    """Say why users lack a library such as a debug runtime, and how to build without it.

    It is a warning where a package that is not at hand could have it, unlikely as that is.
    """
    if link.route in (Route.MISSING, Route.UNVERIFIED) and (said := why_users_lack(context, link)):
        is_accepted = link.optional or context.options.ignore_missing_dependencies
        severity = error_if(link.route is Route.MISSING and not is_accepted)
        yield RULE.found(severity, link.user, *said, subject=link.name)


def _needed_by_an_earlier_import(context: Context, link: Link) -> str:
    """Return a project that the wheel imports first and that fails without the library, or ""."""
    families = context.policy.libraries.families_of([link.name]) if context.traits.has_tags else ()
    for project in (project for family in families for project in family.needed_by):
        from wheelfix.rules.shared.project_libraries import is_imported_first

        packages = context.projects.packages_of(project)
        is_itself = normalise_project(context.contents.project) == project
        if not is_itself and is_imported_first(context, link.requester.root.binary, packages):
            return project
    return ""


@RULE.check(topics.NEEDS)
def optional_parts(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary that the wheel works without, and that lacks a library on this machine.

    It is a warning, or a note if wheelfix.json already lists those libraries as lacking.
    """
    parts = graph.optional_parts
    cause = ""
    if len(set(parts.values())) > _MOST_LISTED_APART:
        every = listing(sorted({name for lacks in parts.values() for name in lacks}), 8)
        cause = f"is an optional part that will not load, for lack of one or more of {every}"
    for entry, lacks in parts.items():
        problem = f"is an optional part that will not load, for lack of {listing(lacks, 8)}"
        remedy = "If your users need it, load the module that has that, or pass --lib-path DIR."
        if not context.sees_this_machine:
            loads = "is an optional back end, which loads only where the user has"
            problem = f"{loads} {listing(lacks, 8)}"
            cause = f"{loads} the libraries that it needs, such as {next(iter(parts.values()))[0]}"
            remedy = "Tell users what to install. To copy a library in, pass --lib-path DIR."
        is_recorded = set(lacks) <= set(recorded_as_lacking(context, entry))
        severity = Severity.NOTE if is_recorded else Severity.WARNING
        yield RULE.found(severity, entry, problem, remedy, subject=lacks[0], cause=cause)


@RULE.check(topics.NEEDS)
def unparsed_sources(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note each Python file that could not be parsed to see if the wheel works without a binary.

    That binary is then treated as required, so a library that it lacks is an error.
    """
    for file, needed in graph.unread_sources.items():
        problem = f"could not be parsed, so it is taken to need {needed}"
        remedy = "If the package works without that, --exclude the library that it lacks."
        yield RULE.unverified(file, problem, remedy, subject=needed)


@RULE.check(topics.DLOPEN)
def nothing_to_include(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each --include that names no library that can be found and read."""
    for name, found in graph.included.items():
        if found is None and "/" in name and os.path.isdir(name):
            problem = f"is to include {name}, which is a folder and not a library"
            remedy = f"For plugins or data, pass {option('--ship', name)}."
            yield RULE.error(None, problem, remedy, subject=name)
        elif found is None:
            problem = f"is to include {name}, which is nowhere to be found"
            if denied := Lookup(context, name, python_as_caller(context)).unreadable_path():
                problem = f"is to include {name}, and {denied} cannot be read: permission denied"
            yield RULE.error(None, problem, "Name its directory with --lib-path.", subject=name)


@RULE.check_each(topics.OUTSIDE_NEEDS)
def needed_by_an_outside_library(context: Context, link: Link) -> Iterator[Proposal]:
    """Report a missing or unverifiable dependency of a library that is outside the package."""
    needs = f"{needs_or_opens(link)} {link.name}"
    if link.route is Route.UNVERIFIED:
        problem = f"{needs} from a package that is not at hand, so that is unverified"
        yield RULE.unverified(link.user, problem, subject=link.name)
    elif link.route.fails and not link.provider:
        problem = f"{needs}, which is nowhere to be found"
        remedy = f"Install it, then run: {repair_command(link.user, 'DIR')}"
        yield RULE.error(link.user, problem, remedy, subject=link.name)


@RULE.check(topics.SITE)
def nothing_to_swap_for(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a bundled library that --use-system names, and that this machine has no build of."""
    if not context.options.use_system:
        return
    for bundled in kept_libraries(context, graph):
        if bundled.was_chosen:
            problem = f"is to be swapped, but the site has no {' or '.join(bundled.names)}"
            remedy = "Load the module that provides it, or pass --lib-path."
            yield RULE.error(bundled.library, problem, remedy, subject=bundled.names[-1])


@RULE.check_each(topics.LEFT_OUTSIDE)
def not_at_hand(context: Context, link: Link) -> Iterator[Proposal]:
    """Note a needed library that cannot be checked, as it is only expected on the user's machine.

    For example, it is in a required package that was not passed with --with.
    """
    library, traits = link.library, context.traits
    if link.route is Route.UNVERIFIED:
        problem = f"needs {link.name} from outside the {traits.noun}, so that is unverified"
        remedy = f"Pass {traits.companion_option} to verify it."
        yield RULE.unverified(link.user, problem, remedy, subject=link.name)
    elif _is_promised(link) and library and not library.owner:
        where = context.display(library.directory)
        problem = f"needs {link.name} from {where}, which is not at hand, so that is unverified"
        yield RULE.unverified(link.user, problem, subject=link.name)


def _is_promised(link: Link) -> bool:
    return link.leads_to(Location.PROMISED) and link.route is not Route.EXCLUDED


@RULE.check(topics.LEFT_OUTSIDE)
def projects_not_at_hand(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note, once, the libraries that other projects are known to have, but that were not read."""
    links = [k for k in graph.shipped_links if _is_promised(k) and k.library and k.library.owner]
    if links:
        owners = list(dict.fromkeys(link.library.owner for link in links if link.library))
        names = listing((posixpath.basename(link.name) for link in links), 2)
        problem = (
            f"needs {names} from {listing(owners, 2)}, which {'are' if owners[1:] else 'is'} not "
            "at hand, so the symbols are unverified"
        )
        remedy = "`wheelfix check --deps` verifies them."
        yield RULE.unverified(None, problem, remedy, subject=links[0].name)


@RULE.check(topics.PACKAGE)
def lost_with_a_cache(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report the installed files that are symlinks into an installer's cache that is gone."""
    if lost := [each for each in context.contents.unread if each.is_lost]:
        others = listing((each.name for each in lost[1:]), 2)
        more = f". The same goes for {others}" if others else ""
        remedy = "The installer's cache has been cleaned or moved. Install the packages again."
        yield RULE.error(lost[0].name, lost[0].why + more, remedy)
