"""Libraries that are on this machine, and that the user's is not known to have."""

import os
from collections.abc import Iterator, Mapping

from wheelfix.host.paths import real_path
from wheelfix.model.fixes import Bind, Fix, Proposal, Unlink
from wheelfix.model.graph import Graph, Link, Location
from wheelfix.model.package import RepairRecord
from wheelfix.model.plan import Plan
from wheelfix.model.report import Route, Severity
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.resolving.search.sources import into_required_projects
from wheelfix.rules import host_library
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.reachability import ADDS_A_PATH, lucky_find, reach_fixes
from wheelfix.rules.shared.rule import Rule, error_if
from wheelfix.rules.shared.second_instances import project_of_a_forced_copy, why_not_copied
from wheelfix.rules.shared.unmet_needs import needs_or_opens, unmet_need
from wheelfix.settings.libraries import LibraryRole
from wheelfix.settings.policy import Outside

RULE = Rule(
    name="external-library",
    summary="A needed library that is on this machine but will not be on the user's",
    scope=(
        "Also a link to libpython, a program with an unusual dynamic loader, and a copy of another "
        "project's library that --include asks for."
    ),
    symptom=(
        "ImportError: libfoo.so.1: cannot open shared object file; on macOS, Library not loaded; "
        "on Windows, DLL load failed."
    ),
    cause="The build found the library through its environment or a build directory.",
    fix=(
        "repair copies it into a wheel, or under the local policy writes its directory into the "
        "binary. --exclude, --with and --add-rpath leave it outside on purpose. For a library of "
        "an installed project, require that project, as with --add-requirement. A link to "
        "libpython is removed on Linux."
    ),
    rank=10,
)


@RULE.check_each(topics.NEEDS)
def link_to_python(context: Context, link: Link) -> Iterator[Proposal]:
    """Report a binary that links to libpython, which many installations of Python lack."""
    if link.route is not Route.PYTHON:
        return
    problem = f"links to {link.name}, which many Python installations do not have"
    if advice := context.loader.linking_without_python:
        yield RULE.error(link.user, problem, advice, subject=link.name)
    else:
        remedy, fix = "`wheelfix repair` removes the link.", Unlink(link.user, link.name)
        yield RULE.error(link.user, problem, remedy, fix, subject=link.name)


@RULE.check_each(topics.NEEDS)
def only_on_this_machine(context: Context, link: Link) -> Iterator[Proposal]:
    """Report a needed library that this machine has, and that is not in the package."""
    if link.route is not Route.EXTERNAL or link.added:
        return
    assert link.provider
    folder = context.display(link.provider.directory)
    severity, remedy = error_if(_fails_without_it(context, link)), ADDS_A_PATH
    problem = f"needs {link.name}, which is not in the {context.traits.noun}"
    fixes: tuple[Fix, ...] = (Bind(link),)
    if link.replaced:
        problem = f"would load {link.replaced.label} instead of the {link.name} in {folder}"
        if lacking := link.lacking_versions(link.replaced):
            problem += f", and that lacks {listing(lacking, 2)}"
        severity = error_if(bool(lacking))
    elif context.sees_this_machine and not context.loader.has_search_paths:
        copying = option("--policy", context.system.policy)
        fixes, remedy = (), f"To copy it from {folder}, pass {copying}."
    elif link.via or context.sees_this_machine:
        problem = f"needs {link.name}, which is in {folder} but on none of its search paths"
    elif context.has_role(link.name, LibraryRole.PYTHON):
        fixes, remedy = (), "libpython is never copied. Pass --exclude if your users have it."
    elif context.policy.outside is Outside.DECLARE:
        problem = f"needs {link.name}, which is in {folder} but in no conda package"
        fixes, remedy = (), "Add a package that provides it to the host and run requirements."
        if _loads_in_this_environment(context, link):
            severity = Severity.WARNING
            remedy = "It loads on this machine. For any other, install a package that provides it."
    else:
        remedy = f"`wheelfix repair` copies it from {folder}."
    if not link.via and (top := context.build_environment_of(link.provider.path)):
        problem = f"needs {link.name} from the build's environment, {top}, which users will lack"
        fixes, remedy = (), _build_environment_remedy(link.provider.directory)
    elif refusal := why_not_copied(context, link):
        severity, fixes, (problem, remedy) = Severity.ERROR, (), refusal
    yield RULE.found(
        severity, link.user, problem, remedy, *fixes, subject=link.name, requested=bool(link.via)
    )


def _fails_without_it(context: Context, link: Link) -> bool:
    """Would the package fail on a machine that lacks the library that `link` needs?

    False if the link is weak, if the package works without the binary that needs the library, or if
    the loader falls back on the system's library.
    """
    loads_anyway = link.weak or context.platform.falls_back(link)
    return not loads_anyway and not link.optional


def _loads_in_this_environment(context: Context, link: Link) -> bool:
    """Is the package checked where it is installed, and the needed library on the system there?

    False for a conda package that --package names, which must declare what it needs.
    """
    return context.traits.is_in_use and context.is_met_by_the_system(link)


def _build_environment_remedy(directory: str) -> str:
    return (
        "Add the project that holds it to the wheel's requirements, as with --add-requirement. "
        f"If that environment is there to stay, pass {option('--add-rpath', directory)}."
    )


@RULE.check_each(topics.LEFT_OUTSIDE)
def forced_copy(context: Context, link: Link) -> Iterator[Proposal]:
    """Warn of another project's library that is copied because --include names it."""
    if project := project_of_a_forced_copy(context, link):
        problem = f"gets a copy of {project}'s {link.name}, since --include names it"
        remedy = f"A process that loads {project} too will have two, which may abort it."
        # It is not on a file, so that it can be ignored without the finding that makes the copy.
        yield RULE.warning(None, problem, remedy, subject=link.name)


@RULE.check_each(topics.LEFT_OUTSIDE)
def path_into_a_site_packages(context: Context, link: Link) -> Iterator[Proposal]:
    """Warn of a search path that a repair for this machine writes to another project's folder."""
    is_written = link.route is Route.EXTERNAL and context.sees_this_machine and not link.via
    if not is_written or not link.provider or context.build_environment_of(link.provider.path):
        return
    if owner := context.installed_project_with(link.provider):
        site, project = owner
        problem = f"takes {link.name} from {project} in {site.folder}, and does not require it"
        remedy = f"To use it wherever it is installed, pass {option('--add-requirement', project)}."
        yield RULE.warning(link.user, problem, remedy, subject=link.name)


@RULE.check_each(topics.NEEDS)
def unreadable_library_skipped(context: Context, link: Link) -> Iterator[Proposal]:
    """Warn where a library was chosen only because an earlier candidate could not be read."""
    if link.route is not Route.EXTERNAL or not link.provider or link.via:
        return
    lookup = Lookup(context, link.name, link.requester)
    if denied := lookup.unreadable_path(before=link.provider.path):
        problem = f"is given {link.provider.path}, since {denied} cannot be read: permission denied"
        remedy = "If it was built for that one, make it readable."
        yield RULE.warning(link.user, problem, remedy, subject=link.name)


@RULE.check_each(topics.NEEDS)
def found_by_luck(context: Context, link: Link) -> Iterator[Proposal]:
    """Warn of a library of this machine that a binary finds only thanks to another binary.

    For example, it inherits the other's search path, or the other has loaded the library first.
    """
    if link.leads_to(Location.SITE) and (problem := lucky_find(context, link)):
        fixes = reach_fixes(context, link)
        yield RULE.warning(link.user, problem, ADDS_A_PATH, *fixes, subject=link.name)


@RULE.check_each(topics.OUTSIDE_NEEDS)
def search_path_to_inherit(context: Context, link: Link) -> Iterator[Proposal]:
    """Propose a search path on a binary of the package, for an outside library to inherit.

    The outside library, `link.user`, cannot find one of its own dependencies, and a repair cannot
    edit it. So the path goes on the package's binary that loads it.
    """
    need = unmet_need(context, link)
    if need and need.ancestor:
        verb = needs_or_opens(link)
        problem = f"loads {link.user.file_name}, which {verb} {link.name} from {need.directory}"
        remedy = "`wheelfix repair` adds a search path that it inherits."
        if not context.loader.has_search_paths:
            remedy = context.loader.how_a_repair_reaches
        severity, fix = error_if(not need.loads_anyway), Bind(link, need.ancestor)
        yield RULE.found(severity, need.ancestor.binary, problem, remedy, fix, subject=link.name)


@RULE.check(topics.SEARCH_PATHS)
def paths_to_excluded_libraries(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn where a repair removes a build directory that is the only way to an excluded library."""
    if not context.options.sanitize_rpaths or context.sees_this_machine:
        return
    for link in graph.shipped_links:
        if link.route is not Route.EXCLUDED:
            continue
        found = Lookup(context, link.name, link.requester).as_built()
        if not found or context.asked_for(found.directory):
            continue
        entries = [entry.rstrip("/") for entry in link.user.image.linkage.search_paths]
        if found.directory.rstrip("/") in entries:
            problem = (
                f"finds the excluded {link.name} only in {found.directory}, and a repair "
                "removes that search path"
            )
            remedy = f"If your users have it there, pass {option('--add-rpath', found.directory)}."
            yield RULE.warning(link.user, problem, remedy, subject=link.name)


@RULE.check(topics.DECLARATIONS)
def earlier_record(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note the options, such as --exclude, that wheelfix.json keeps from an earlier repair."""
    record = context.installation.record
    if record == RepairRecord():
        return
    parts = [f"the {record.policy} policy"] if record.policy else []
    parts += [option("--exclude", name) for name in record.excluded]
    parts += [f"libraries from {project}" for project in record.libraries.values() if project]
    parts += [option("--add-rpath", p) for p in record.search_paths if context.asked_for(p)]
    if record.interpreter:
        parts.append(option("--interpreter", record.interpreter))
    if parts:
        yield RULE.note(None, f"honours the record of an earlier repair: {listing(parts)}")


@RULE.check_each(topics.LEFT_OUTSIDE)
def excluded(context: Context, link: Link) -> Iterator[Proposal]:
    """Note each needed library that is excluded, and so left to the user's machine."""
    if link.route is Route.EXCLUDED and not host_library.is_left_unasked(context, link):
        problem = f"needs {link.name}, which is excluded: the user's machine must provide it"
        yield RULE.note(link.user, problem, subject=link.name)


@RULE.check_each(topics.LEFT_OUTSIDE)
def taken_despite_a_required_project(context: Context, link: Link) -> Iterator[Proposal]:
    """Note a library taken from this machine although a search path leads into a required wheel."""
    if link.route is not Route.EXTERNAL or link.leads_to(Location.PROMISED):
        return
    if attempts := into_required_projects(context, link):
        problem = f"gets {link.name} from this machine, not by its search path {attempts[0].entry}"
        remedy = "If a required wheel has it there, pass --with or --exclude."
        yield RULE.note(link.user, problem, remedy, subject=link.name)


@RULE.check(topics.LEFT_OUTSIDE)
def not_on_a_slim_image(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note the system libraries that the tag allows but a slim container image may lack."""
    if not context.traits.has_tags or context.sees_this_machine:
        return
    needed = {k.name for k in graph.shipped_links if k.route is Route.SYSTEM and not k.opened}
    if names := sorted(name for name in needed if context.has_role(name, LibraryRole.NOT_SLIM)):
        problem = (
            f"takes {listing(names, 12)} from the user's machine. The tag allows that, but a slim "
            "container image may lack " + ("it" if len(names) == 1 else "them")
        )
        yield RULE.note(None, problem, "Tell users what to install.", subject=names[0])


@RULE.check(topics.FILES)
def copies_from_elsewhere(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each library or data file to be copied from outside the --only-from directories."""
    if not context.options.only_from:
        return
    copies = {copy.label: copy.path for copy in graph.copies}
    for shipment in graph.resources.shipments:
        copies.update((path, path) for path in shipment.data.values())
    for label, problem, remedy in _not_to_be_copied(context, copies):
        yield RULE.error(label, problem, remedy)


@RULE.check_each(topics.PLAN)
def planned_copies_from_elsewhere(context: Context, plan: Plan) -> Iterator[Proposal]:
    """Refuse a plan that copies from outside --only-from, even if this rule is switched off."""
    if context.options.only_from:
        for details in _not_to_be_copied(context, {path: path for path in plan.copies.values()}):
            yield RULE.refusal(*details)


def _not_to_be_copied(context: Context, paths: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """Yield the label, the problem and the remedy for each path that --only-from rules out.

    `paths` maps the label to report a file under to that file's path on this machine.
    """
    allowed = list(map(real_path, context.options.only_from))
    for label, path in paths.items():
        real = real_path(path)
        if not any(is_under(real, directory) for directory in allowed):
            folder = os.path.dirname(real)
            problem = f"would be copied from {folder}, which is outside --only-from"
            remedy = (
                f"If it belongs in the package, add {option('--only-from', folder)}. If not, name "
                "the directory of the right one with --lib-path."
            )
            yield label, problem, remedy


@RULE.check_each(topics.PLAN)
def copies_without_a_licence(context: Context, plan: Plan) -> Iterator[Proposal]:
    """Note the copied libraries for which no licence text was found."""
    if plan.unlicensed:
        problem = f"gets no licence text for {listing(plan.unlicensed)}: none was found"
        yield RULE.note(None, problem, "Add what their licences ask for before you publish.")


@RULE.check_each(topics.PLAN)
def new_outside_directories(context: Context, plan: Plan) -> Iterator[Proposal]:
    """Warn of each --add-rpath directory that the repair makes the package depend on."""
    if not context.target:
        return
    old_record = context.contents.record
    new = set((plan.revision.record or old_record).search_paths) - set(old_record.search_paths)
    for edit in plan.edits:
        for image in edit.images:
            new |= set(edit.wanted[image.arch].search_paths) - set(image.linkage.search_paths)
    for entry in context.added_paths:
        if entry in new:
            problem = (
                f"now depends on the directory {entry}, and loads only where its libraries are"
            )
            yield RULE.warning(None, problem, subject=entry)
