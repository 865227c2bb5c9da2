"""Libraries that are opened by name at run time."""

import posixpath
from collections.abc import Iterator
from functools import lru_cache

from wheelfix.archives.wheel.python_source import LARGEST_SOURCE, is_too_large
from wheelfix.model.binary import Role
from wheelfix.model.dlopen_names import DlopenName, Form
from wheelfix.model.fixes import (
    Bind,
    Fix,
    Preload,
    Proposal,
    Ship,
)
from wheelfix.model.graph import Graph, Link, Location, Mapped, SharedObject
from wheelfix.model.report import Route, Severity
from wheelfix.model.sources import Hook
from wheelfix.names import listing
from wheelfix.patterns import lazy_pattern
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.dlopen_names import as_a_library, is_sibling, names_exactly
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.dlopen.added_paths import in_added_paths
from wheelfix.resolving.dlopen.python_calls import Opening, openings
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.added_calls import AddedCall, added_calls
from wheelfix.rules.shared.advice import glob_option, option
from wheelfix.rules.shared.hook_sites import site_for_source
from wheelfix.rules.shared.outsiders import stranded
from wheelfix.rules.shared.python_gaps import unmet_calls
from wheelfix.rules.shared.python_openings import (
    is_served,
    opening_fixes,
    preloaded_openings,
    why_not_redirected,
)
from wheelfix.rules.shared.reaching import reach_fixes, reach_remedy
from wheelfix.rules.shared.rule import Rule, error_if
from wheelfix.settings.libraries import LibraryRole

RULE = Rule(
    name="dlopen-library",
    summary="A library that is loaded by name at run time and is not shipped or not reachable",
    scope="Also one that Python source opens with ctypes or cffi.",
    symptom=(
        "The import works, and a later call fails or aborts: Unable to load any of libcudnn_adv."
    ),
    cause="No header lists a library that is opened with dlopen, so other tools leave it behind.",
    fix=(
        "repair ships the siblings of each library that it ships, under their own names. "
        "--include adds others, also for ctypes and cffi. On musl, use --add-needed."
    ),
    rank=40,
)

# With these, a bare name may well be joined to a directory before it is opened.
_BUILDS_PATHS = lazy_pattern(
    "dladdr|s.?printf|str.?cat|FromFormat|basic_string|GetModuleFileName|wcs.?cat"
)


@RULE.check(topics.DLOPEN)
def opened_libraries(context: Context, graph: Graph) -> Iterator[Proposal]:
    linked = {(link.user, link.name) for link in graph.links if not link.opened}
    linked_names = {name for _, name in linked}
    for link in graph.shipped_links:
        if not link.opened or not link.provider:
            continue
        loses_its_name = link.name in linked_names and _must_be_hashed(context, link)
        if loses_its_name:
            problem = f"may open {link.name} by name, and get Python's or none instead of the copy"
            remedy = f"If it must get the copy, pass {option('--include', link.name)}."
            yield RULE.unverified(link.user, problem, remedy, subject=link.name)
        is_loaded = (link.user, link.name) in linked or link.library is link.user
        yield from _opened_library(context, link, is_loaded, loses_its_name)


def _opened_library(
    context: Context, link: Link, is_loaded: bool, loses_its_name: bool
) -> Iterator[Proposal]:
    if context.loader.dlopen_uses_callers_paths:
        if link.route.fails or link.route is Route.INHERITED:
            yield _out_of_reach(context, link)
    elif is_loaded:
        # No search is made, so a copy only has to keep its name.
        if link.leads_to(Location.COPY) and not loses_its_name:
            yield _out_of_reach(context, link)
    elif link.route.fails and not context.loader.has_search_paths:
        yield _not_loaded_first(context, link)
    elif link.route.fails:
        yield _beyond_any_search_path(context, link)


def _must_be_hashed(context: Context, link: Link) -> bool:
    """Under its own name, a copy of a library that Python uses would meet Python's."""
    is_pythons = context.has_role(link.name, LibraryRole.USED_BY_PYTHON)
    return is_pythons and link.leads_to(Location.COPY) and link.name not in context.options.include


@lru_cache(maxsize=1)  # a binary's links come one after the other
def _builds_paths(user: SharedObject) -> bool:
    return any(map(_BUILDS_PATHS.search, user.image.import_names))


def _is_sure(context: Context, link: Link) -> bool:
    """A string is only a hint. A sibling's name, or an exact one in an extension, is more."""
    user, provider = link.user, link.provider
    assert provider
    builds_paths = _builds_paths(user)
    if is_sibling(user, link.name) and context.dlopen_names.may_name(user, link.name):
        # Plugins have a directory of their own, and the way there is worked out at run time.
        is_below = provider.binary.path.startswith(f"{user.directory}/")
        is_plugin = is_below and provider.directory != link.requester.directory
        return not (is_plugin and builds_paths)
    return user.image.role is Role.EXTENSION and names_exactly(user, link.name) and not builds_paths


def _out_of_reach(context: Context, link: Link) -> Proposal:
    assert link.provider
    is_sure = _is_sure(context, link)
    opens = f"{'opens' if is_sure else 'may open'} {link.name} at run time"
    if link.leads_to(Location.COPY):
        place = context.display(link.provider.directory)
        problem = f"{opens}, which is not in the {context.traits.noun}"
        remedy = f"`wheelfix repair` copies it from {place}, to be found by that name."
        severity = Severity.ERROR
        fixes: tuple[Fix, ...] = (Bind(link),)
    else:
        label = link.provider.binary.label
        problem = f"{opens}, and has no search path of its own that leads to {label}"
        severity, fixes = error_if(link.route.fails and is_sure), reach_fixes(context, link)
        remedy = context.loader.how_a_repair_reaches
    requested = link.name in context.options.include or bool(link.via)
    return RULE.found(
        severity, link.user, problem, remedy, *fixes, subject=link.name, requested=requested
    )


def _not_loaded_first(context: Context, link: Link) -> Proposal:
    """Opened by its bare name, a library is found only if it is loaded already."""
    library, user = link.library, link.user
    assert library
    if library.location is Location.COPY:
        return _out_of_reach(context, link)
    builds_paths = _builds_paths(user)
    is_stated = link.name in context.options.include
    if not is_stated and (builds_paths or not _is_sure(context, link)):
        problem = f"may open {link.name} at run time, and gets {library.label} only by its path"
        remedy = f"If it uses the bare name, pass {option('--include', link.name)}."
        return RULE.unverified(user, problem, remedy, subject=link.name)
    fixes = reach_fixes(context, link)
    problem = (
        f"opens {link.name} at run time, and the loader does not look where {library.label} is"
    )
    remedy = reach_remedy(context, fixes)
    return RULE.error(user, problem, remedy, *fixes, subject=link.name, requested=is_stated)


def _beyond_any_search_path(context: Context, link: Link) -> Proposal:
    loader = context.loader.name
    return RULE.found(
        error_if(_is_sure(context, link)),
        link.user,
        f"may open {link.name} at run time, and {loader}'s dlopen ignores its search paths",
        f"Pass {option('--add-needed', link.name)}, so that it is loaded beforehand.",
        subject=link.name,
    )


@RULE.check(topics.DLOPEN)
def included_libraries(context: Context, graph: Graph) -> Iterator[Proposal]:
    for name, found in graph.included.items():
        if found is None:
            continue
        if found.binary.location is Location.COPY:
            problem = f"is to include {posixpath.basename(name)}, and does not"
            remedy = f"`wheelfix repair` copies it from {found.directory}."
            yield RULE.error(None, problem, remedy, Ship(found), subject=name, requested=True)
        elif found.binary.location is Location.SITE and not context.asked_for(found.directory):
            severity = Severity.NOTE if context.sees_this_machine else Severity.ERROR
            problem = (
                f"is to include {name}, and the {context.policy.name} policy copies nothing in"
            )
            remedy = 'Install it into the package, or set outside-libraries = "copy" in a policy.'
            yield RULE.found(severity, None, problem, remedy, subject=name)


@RULE.check(topics.DLOPEN)
def included_for_python(context: Context, graph: Graph) -> Iterator[Proposal]:
    if not context.loader.has_search_paths:
        return  # its system has a check of its own
    for opening in openings(context, graph.included):
        if is_served(context, opening):
            continue
        source, name, _ = opening
        problem = f"opens {name} by a name that does not lead into the wheel"
        if fixes := opening_fixes(context, graph, opening):
            remedy = "`wheelfix repair` leads the call to the wheel's."
            yield RULE.error(source.name, problem, remedy, *fixes, subject=name, requested=True)
            if isinstance(fixes[0], Preload):
                yield _shared_name(context, graph, opening)
        else:
            yield RULE.warning(source.name, problem, _by_its_path(context), subject=name)


@RULE.check(topics.DLOPEN)
def preloaded_for_python(context: Context, graph: Graph) -> Iterator[Proposal]:
    for opening in preloaded_openings(context, graph):
        yield _shared_name(context, graph, opening)


def _shared_name(context: Context, graph: Graph, opening: Opening) -> Proposal:
    source, name, _ = opening
    problem = f"opens {name} by a name that it shares with every other package in the process"
    if reason := why_not_redirected(context, graph, opening):
        problem += f", since {reason}"
        return RULE.warning(source.name, problem, _by_its_path(context), subject=name)
    remedy = "`wheelfix repair` gives the library to this wheel's calls alone."
    fixes = opening_fixes(context, graph, opening)
    return RULE.warning(source.name, problem, remedy, *fixes, subject=name)


def _by_its_path(context: Context) -> str:
    return f"Open it by its path in {context.display(context.copies_directory(True))}."


@RULE.check(topics.PACKAGE)
def opened_by_python(context: Context, graph: Graph) -> Iterator[Proposal]:
    added = list(added_calls(context))
    yield from _added_for_python(context, added)
    told = {(call.source.name, call.name) for call in added}
    for source, gap in unmet_calls(context, graph):
        if (source.name, gap.name) not in told:
            yield RULE.found(gap.severity, source.name, gap.problem, gap.remedy, subject=gap.name)


def _added_for_python(context: Context, calls: list[AddedCall]) -> Iterator[Proposal]:
    contents = context.contents
    for source, name, entry, library, obstacle, remedy in calls:
        problem = f"may open {name} with ctypes or cffi, and will not find it in {entry}"
        if obstacle:
            yield RULE.warning(source.name, f"{problem}: {obstacle}", remedy, subject=name)
            continue
        site = site_for_source(contents, source)
        if context.preloader_path(name) not in contents.hooks().get(site, Hook()).loads:
            remedy = "`wheelfix repair` loads it first."
            fix = Preload(name, library.binary, (site,), search_path=entry)
            yield RULE.warning(source.name, problem, remedy, fix, subject=name, requested=True)


@RULE.check(topics.DLOPEN)
def linked_from_the_site_for_python(context: Context, graph: Graph) -> Iterator[Proposal]:
    """A package may probe for a back end's library before it imports the module that links it."""
    if not context.sees_this_machine or not context.contents.sources:
        return
    places = {
        link.name: context.tree.tidy(link.provider.directory)
        for link in graph.shipped_links
        if link.provider and link.leads_to(Location.SITE) and link.route is not Route.SYSTEM
    }
    for source, call in context.contents.calls():
        place = places.get(call.name)
        if not place or place in (*context.added_paths, *context.search_order.system):
            continue
        if context.preloader_path(call.name) not in context.contents.members:
            problem = f"may open {call.name} with ctypes or cffi, which do not look in {place}"
            remedy = (
                f"If that comes before any module links it, pass {option('--add-rpath', place)}."
            )
            yield RULE.note(source.name, problem, remedy, subject=call.name)


@RULE.check(topics.DLOPEN)
def literal_paths(context: Context, graph: Graph) -> Iterator[Proposal]:
    """No search path helps a library that is opened by a whole path."""
    for binary in graph.shipped:
        for dlopen_name in context.dlopen_names.of(binary):
            if dlopen_name.form is not Form.WHOLE_PATH or context.is_excluded(dlopen_name.name):
                continue
            if binary.location is Location.COPY:
                yield from _path_in_a_copy(context, binary, dlopen_name)
            else:
                yield from _path_in_the_package(context, binary, dlopen_name)


def _leads_to(context: Context, binary: SharedObject, dlopen_name: DlopenName) -> str | None:
    path = context.loader.expand(dlopen_name.path, binary.directory)
    return context.tree.resolve(context.relocated(path))


def _lost(
    severity: Severity, binary: SharedObject, dlopen_name: DlopenName, remedy: str
) -> Proposal:
    problem = f"may open {dlopen_name.path} by that very path, which will not lead to the library"
    return RULE.found(severity, binary, problem, remedy, subject=dlopen_name.path)


def _path_in_a_copy(
    context: Context, copy: SharedObject, dlopen_name: DlopenName
) -> Iterator[Proposal]:
    """It works on this machine, and will not once the library has been copied away."""
    there, origin = _leads_to(context, copy, dlopen_name), context.loader.origin
    is_relative, to_sibling = (
        dlopen_name.path.startswith(origin),
        is_sibling(copy, dlopen_name.name),
    )
    goes_along = to_sibling and dlopen_name.directory == origin
    if not there or goes_along or not (to_sibling or is_relative):
        return
    # One into another directory may be for any of the machine's optional plugins.
    is_near = is_relative or posixpath.dirname(there) == copy.directory
    # With no other spelling of the name, the path is more than a fallback.
    is_only_spelling = [m.name for m in context.dlopen_names.of(copy)].count(dlopen_name.name) == 1
    remedy = (
        f"If it is optional, pass {glob_option('--exclude', dlopen_name.name)}. If not, leave "
        f"{copy.file_name} where it is with --add-rpath."
    )
    yield _lost(error_if(to_sibling and is_near and is_only_spelling), copy, dlopen_name, remedy)


def _path_in_the_package(
    context: Context, binary: SharedObject, dlopen_name: DlopenName
) -> Iterator[Proposal]:
    """The library is installed, and the path leads elsewhere."""
    if dlopen_name.name not in context.files.by_file_name:
        return
    there = _leads_to(context, binary, dlopen_name)
    if there and (context.sees_this_machine or is_under(there, context.contents.root)):
        return
    remedy = f"Open it by its name, or by a path that starts with {context.loader.origin}."
    yield _lost(Severity.WARNING, binary, dlopen_name, remedy)


@RULE.check_each(topics.OUTSIDERS)
def out_of_an_outsiders_reach(context: Context, link: Link) -> Iterator[Proposal]:
    if link.opened and (outsider := stranded(context, link)):
        yield RULE.found(
            outsider.severity, link.user, outsider.problem, outsider.remedy, subject=link.name
        )


@RULE.check(topics.LEFT_OUTSIDE)
def unshipped_names(context: Context, graph: Graph) -> Iterator[Proposal]:
    accounted_for: set[tuple[SharedObject, str]] = set()
    for link in graph.shipped_links:
        if link.opened or not context.has_role(link.name, LibraryRole.DESKTOP):
            accounted_for.update((link.user, name) for name in (link.name, *link.aliases))
    for binary in graph.shipped:
        names = (name for name in graph.unopened.get(binary, ()) if name not in graph.included)
        yield from _unshipped(
            context, binary, [n for n in names if (binary, n) not in accounted_for]
        )


def _unshipped(context: Context, binary: SharedObject, names: list[str]) -> Iterator[Proposal]:
    siblings, others = [], []
    for name in names:
        if added := in_added_paths(context, Mapped(binary), DlopenName(name)):
            problem = (
                f"may open {name} through another library, which does not search {added.entry}"
            )
            file_name = posixpath.basename(added.libraries[0].path)
            remedy = f"If that one is in the package, pass {option('--include', file_name)} too."
            yield RULE.warning(binary, problem, remedy, subject=name)
        elif _found_only_as_built(context, binary, name):
            finder = "its search path" if context.loader.has_search_paths else "--lib-path"
            problem = f"may open {name} at run time, which {finder} finds only on this machine"
            remedy = f"Pass {option('--include', name)} to ship it."
            yield RULE.warning(binary, problem, remedy, subject=name)
        elif not (plain := as_a_library(context.platform, context.naming, name)):
            continue
        # In a shared prefix a sibling may be in another package, and %s may be any back end.
        elif is_sibling(binary, name) and "%s" not in name and not context.traits.shares_prefix:
            siblings.append(plain)
        else:
            others.append(plain)
    if siblings:
        problem = f"may open {listing(siblings, 3)} at run time, which the package does not hold"
        remedy = "Unless that is optional, name its directory with --lib-path or --include it."
        yield RULE.warning(binary, problem, remedy, subject=siblings[0])
    if others:
        problem = f"may open {listing(others)} from the user's machine at run time"
        yield RULE.note(binary, problem, "--include ships one.", subject=others[0])


@RULE.check(topics.PACKAGE)
def unread_source(context: Context, graph: Graph) -> Iterator[Proposal]:
    for path, member in context.contents.members.items() if context.contents.site_packages else ():
        if is_too_large(path, member.size):
            problem = (
                f"is over {LARGEST_SOURCE >> 20} MiB, so the libraries that it opens went unread"
            )
            yield RULE.unverified(member.name, problem, "If it opens any, --include them.")


def _found_only_as_built(context: Context, binary: SharedObject, name: str) -> bool:
    if context.sees_this_machine or "%" in name:
        return False
    lookup = Lookup(context, name, Mapped(binary), opened=True)
    found = lookup.as_built()
    if not context.loader.has_search_paths:
        found = next(lookup.found_in(context.search_order.asked), None)
    if found is None:
        return False
    return found.binary.location is Location.COPY and not context.asked_for(found.directory)
