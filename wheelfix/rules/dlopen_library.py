"""Libraries that are opened by name at run time."""

import posixpath
from collections.abc import Iterator

from wheelfix.archives.wheel.python_source import LARGEST_SOURCE, is_too_large
from wheelfix.model.dlopen_names import DlopenName, Form
from wheelfix.model.fixes import Bind, Fix, Preload, Proposal, Ship
from wheelfix.model.graph import Graph, Link, Loaded, Location, SharedObject
from wheelfix.model.report import Route, Severity
from wheelfix.model.sources import Hook
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.dlopen_names import is_sibling, reportable_name
from wheelfix.resolving.dlopen.added_paths import in_added_paths
from wheelfix.resolving.dlopen.python_calls import Opening, openings
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.ctypes_added_paths import AddedCall, added_calls
from wheelfix.rules.shared.ctypes_fixes import (
    is_hooked,
    opening_fixes,
    preloaded_openings,
    why_not_redirected,
)
from wheelfix.rules.shared.ctypes_unmet_calls import unmet_calls
from wheelfix.rules.shared.dlopen_strings import (
    builds_paths,
    is_found_only_here,
    is_surely_opened,
    literal_path_fault,
)
from wheelfix.rules.shared.hook_sites import site_for_source
from wheelfix.rules.shared.reachability import reach_fixes, reach_remedy
from wheelfix.rules.shared.rule import Rule, error_if
from wheelfix.rules.shared.second_instances import advice_to_load, why_not_copied
from wheelfix.rules.shared.unmet_needs import unmet_need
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


@RULE.check(topics.DLOPEN)
def opened_libraries(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each library that a binary opens with dlopen, and may not find once installed.

    The package's binaries and the copied libraries are checked. A name for which no library was
    found anywhere is left to `unshipped_names`.
    """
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
    """Yield the finding, if any, on a library that one binary dlopens and may not find.

    `is_loaded` says that the binary also links to the library, or is that library. `loses_its_name`
    says that the library is copied in under a hashed name, so dlopen will not find it.
    """
    if context.loader.dlopen_uses_callers_paths:
        if link.route.fails or link.route is Route.INHERITED:
            yield _out_of_reach(context, link)
    elif is_loaded:
        # dlopen reuses the loaded library without a search, so a copy only has to keep its name.
        if link.leads_to(Location.COPY) and not loses_its_name:
            yield _out_of_reach(context, link)
    elif link.route.fails and not context.loader.has_search_paths:
        yield _not_loaded_first(context, link)
    elif link.route.fails:
        yield _beyond_any_search_path(context, link)


def _must_be_hashed(context: Context, link: Link) -> bool:
    """Must the copied library get a hashed name, since Python uses a library of the same name?

    False if --include names it.
    """
    is_pythons = context.has_role(link.name, LibraryRole.USED_BY_PYTHON)
    return is_pythons and link.leads_to(Location.COPY) and link.name not in context.options.include


def _out_of_reach(context: Context, link: Link) -> Proposal:
    """Report a dlopened library that must be copied in, or is on no search path of its caller."""
    assert link.provider
    is_sure = is_surely_opened(context, link)
    opens = f"{'opens' if is_sure else 'may open'} {link.name} at run time"
    if link.leads_to(Location.COPY):
        folder = context.display(link.provider.directory)
        problem = f"{opens}, which is not in the {context.traits.noun}"
        remedy = f"`wheelfix repair` copies it from {folder}, to be found by that name."
        severity = Severity.ERROR
        fixes: tuple[Fix, ...] = (Bind(link),)
        if refusal := why_not_copied(context, link):
            fixes, (problem, remedy) = (), refusal
    else:
        # Python code often loads such a library first, or users have a build of their own.
        is_sure = is_sure and not link.leads_to(Location.PROMISED)
        label = link.provider.binary.label
        problem = f"{opens}, and has no search path of its own that leads to {label}"
        severity, fixes = error_if(link.route.fails and is_sure), reach_fixes(context, link)
        remedy = reach_remedy(context, fixes)
    requested = link.name in context.options.include or bool(link.via)
    return RULE.found(
        severity, link.user, problem, remedy, *fixes, subject=link.name, requested=requested
    )


def _not_loaded_first(context: Context, link: Link) -> Proposal:
    """Report a library that a Windows binary opens by name, from a folder that is not searched.

    For a library that needs no copying, that is an error if --include names it or the binary surely
    opens it by the bare name. It is a note if the binary may build a path to the library, or may
    never open it.
    """
    library, user = link.library, link.user
    assert library
    if library.is_copy:
        return _out_of_reach(context, link)
    is_included = link.name in context.options.include
    if not is_included and (builds_paths(user) or not is_surely_opened(context, link)):
        problem = f"may open {link.name} at run time, and gets {library.label} only by its path"
        remedy = f"If it uses the bare name, pass {option('--include', link.name)}."
        return RULE.unverified(user, problem, remedy, subject=link.name)
    fixes = reach_fixes(context, link)
    problem = (
        f"opens {link.name} at run time, and the loader does not look where {library.label} is"
    )
    remedy = reach_remedy(context, fixes)
    return RULE.error(user, problem, remedy, *fixes, subject=link.name, requested=is_included)


def _beyond_any_search_path(context: Context, link: Link) -> Proposal:
    """Report an opened library where dlopen ignores the caller's search paths, as musl's does."""
    loader, severity = context.loader.name, error_if(is_surely_opened(context, link))
    problem = f"may open {link.name} at run time, and {loader}'s dlopen ignores its search paths"
    remedy = f"Pass {option('--add-needed', link.name)}, so that it is loaded beforehand."
    return RULE.found(severity, link.user, problem, remedy, subject=link.name)


@RULE.check(topics.DLOPEN)
def included_libraries(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each library of --include that is not in the package yet.

    One that cannot be found at all is left to missing-library.
    """
    for name, found in graph.included.items():
        if found is None:
            continue
        if found.binary.is_copy:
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
    """Report each ctypes or cffi call that names an --include library and would not find it.

    The fix is an import hook. A call that already has one is skipped.
    """
    if not context.loader.has_search_paths:
        return  # Windows has a check of its own
    for opening in openings(context, graph.included):
        if is_hooked(context, opening):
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
    """Warn of each library that an existing import hook preloads for ctypes under its usual name.

    Any other package in the process that asks for that name then gets the same library.
    """
    for opening in preloaded_openings(context, graph):
        yield _shared_name(context, graph, opening)


def _shared_name(context: Context, graph: Graph, opening: Opening) -> Proposal:
    """Warn that a ctypes or cffi call gets its library by a plain name, preloaded process-wide.

    Another package's library of that name may be loaded instead, or be displaced by this one. Where
    the import hook can redirect the call instead, the warning carries that fix.
    """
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
    """Report the libraries that Python source opens with ctypes or cffi, and may not find."""
    added = list(added_calls(context))
    yield from _added_for_python(context, added)
    reported = {(call.source.name, call.name) for call in added}
    for source, (severity, name, problem, remedy) in unmet_calls(context, graph):
        if (source.name, name) not in reported:
            yield RULE.found(severity, source.name, problem, remedy, subject=name)


def _added_for_python(context: Context, calls: list[AddedCall]) -> Iterator[Proposal]:
    """Warn of each ctypes or cffi call that will not find its library in an --add-rpath folder.

    Where it can, the fix has the import hook preload the library. A call whose library the hook
    already preloads is skipped.
    """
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
    """Note a library of this machine that ctypes or cffi finds only after a module has loaded it.

    A package may probe for a back end's library before it imports the module that links it.
    """
    if not context.sees_this_machine or not context.contents.sources:
        return
    directories = {
        link.name: context.tree.tidy(link.provider.directory)
        for link in graph.shipped_links
        if link.provider and link.leads_to(Location.SITE) and link.route is not Route.SYSTEM
    }
    for source, call in context.contents.calls():
        folder = directories.get(call.name)
        if not folder or folder in (*context.added_paths, *context.search_order.system):
            continue
        if context.preloader_path(call.name) not in context.contents.members:
            problem = f"may open {call.name} with ctypes or cffi, which do not look in {folder}"
            remedy = (
                f"If that comes before any module links it, pass {option('--add-rpath', folder)}."
            )
            yield RULE.note(source.name, problem, remedy, subject=call.name)


@RULE.check(topics.DLOPEN)
def literal_paths(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each library path among a binary's strings that will fail once it is installed.

    An example is "/build/lib/libfoo.so", which may be passed to dlopen as it stands.
    """
    for binary in graph.shipped:
        for string in context.dlopen_names.of(binary):
            if string.form is not Form.WHOLE_PATH or context.is_excluded(string.name):
                continue
            if fault := literal_path_fault(context, binary, string):
                (severity, remedy), path = fault, string.path
                problem = f"may open {path} by that very path, which will not lead to the library"
                yield RULE.found(severity, binary, problem, remedy, subject=path)


@RULE.check_each(topics.OUTSIDE_NEEDS)
def opened_by_an_outside_library(context: Context, link: Link) -> Iterator[Proposal]:
    """Report a library outside the package that dlopens one on none of its search paths."""
    if link.opened and (need := unmet_need(context, link)):
        yield RULE.found(need.severity, link.user, need.problem, need.remedy, subject=link.name)


@RULE.check(topics.LEFT_OUTSIDE)
def unshipped_names(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report library names in binaries' strings that the repaired package has no file for.

    A binary may pass such a name to dlopen. Names given to --include are left out, and so are the
    libraries that the binary links to, other than desktop libraries.
    """
    accounted_for: set[tuple[SharedObject, str]] = set()
    for link in graph.shipped_links:
        if link.opened or not context.has_role(link.name, LibraryRole.DESKTOP):
            accounted_for.update((link.user, name) for name in (link.name, *link.aliases))
    for binary in graph.shipped:
        names = (name for name in graph.unopened.get(binary, ()) if name not in graph.included)
        unaccounted = [name for name in names if (binary, name) not in accounted_for]
        provided = [name for name in unaccounted if advice_to_load(context, name)]
        if provided:
            problem = f"may open {listing(provided)} from another wheel at run time"
            remedy = advice_to_load(context, provided[0])
            yield RULE.note(binary, problem, remedy, subject=provided[0])
        yield from _unshipped(context, binary, [n for n in unaccounted if n not in provided])


def _unshipped(context: Context, binary: SharedObject, names: list[str]) -> Iterator[Proposal]:
    """Report the library names in one binary's strings for which the package has no file.

    A name gets a warning if its library is in an --add-rpath directory or is found only on the
    build machine. So, normally, does a name with the binary's own stem, as libcudnn_ops has for
    libcudnn. The other names share one note.
    """
    siblings, others = [], []
    for name in names:
        if added := in_added_paths(context, Loaded(binary), DlopenName(name)):
            problem = (
                f"may open {name} through another library, which does not search {added.entry}"
            )
            file_name = posixpath.basename(added.libraries[0].path)
            remedy = f"If that one is in the package, pass {option('--include', file_name)} too."
            yield RULE.warning(binary, problem, remedy, subject=name)
        elif is_found_only_here(context, binary, name):
            finder = "its search path" if context.loader.has_search_paths else "--lib-path"
            problem = f"may open {name} at run time, which {finder} finds only on this machine"
            remedy = f"Pass {option('--include', name)} to ship it."
            yield RULE.warning(binary, problem, remedy, subject=name)
        elif not (plain := reportable_name(context.platform, context.naming, name)):
            continue
        # A name with the binary's own stem is probably needed, with two exceptions: in a shared
        # prefix another package may hold it, and a name with %s may be any optional back end.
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
    """Note each Python file that is too large to be searched for ctypes and cffi calls."""
    for path, member in context.contents.members.items() if context.contents.site_packages else ():
        if is_too_large(path, member.size):
            problem = (
                f"is over {LARGEST_SOURCE >> 20} MiB, so the libraries that it opens went unread"
            )
            yield RULE.unverified(member.name, problem, "If it opens any, --include them.")
