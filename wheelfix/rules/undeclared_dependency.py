"""Libraries that come from a package which is not among the declared dependencies."""

import posixpath
from collections.abc import Iterator

from wheelfix.grouping import grouped
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, Loaded, Location, SharedObject
from wheelfix.model.report import Route, Severity
from wheelfix.names import normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.reachability import is_from_a_project
from wheelfix.rules.shared.rule import Rule, error_if

RULE = Rule(
    name="undeclared-dependency",
    summary="A library from a package that is not in depends or Requires-Dist",
    scope=(
        "A warning for a conda package's indirect dependency, and for a --with wheel. For a wheel "
        "that links and imports a known project such as torch, a warning in check and an error in "
        "repair."
    ),
    symptom="It loads where the other package happens to be installed, and nowhere else.",
    cause="The package that owns the library is needed at run time, and is not declared.",
    fix=(
        "Add it to the recipe's run requirements, or to the project's dependencies. For a wheel, "
        "--add-requirement does that in a repair. Ignore the rule if users are to install the "
        "project themselves."
    ),
    rank=190,
)


@RULE.check(topics.DECLARATIONS)
def undeclared_owners(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each package that provides a linked library and is not a declared dependency."""
    if not context.traits.declares_requirements:
        return
    declared = context.installation.required_projects()
    reported = set()
    for link in graph.shipped_links:
        provider = link.provider
        if link.opened or not provider or not _is_another_packages(provider.binary):
            continue
        owners = _owners(context, provider)
        if context.traits.has_tags and _is_provided_by_a_requirement(context, provider.binary):
            continue
        if not owners & declared and provider.binary.owner not in reported:
            reported.add(provider.binary.owner)
            yield _describe(context, link, provider.binary.owner, owners)


@RULE.check(topics.DECLARATIONS)
def held_by_an_unrequired_project(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn that a missing library is installed, but in a project that the package does not require.

    A repair adds no search path into such a project.
    """
    missing = (link for link in graph.shipped_links if link.route is Route.MISSING)
    for name, (link, *_) in grouped(missing, lambda link: link.name).items():
        for path in context.files.by_file_name.get(posixpath.basename(name), ()):
            found = context.files.find(path, link.user.image.arch)
            if isinstance(found, SharedObject) and not context.installation.may_rely_on(found):
                problem = (
                    f"is given no way to {found.owner}'s {name}, since {context.contents.project} "
                    f"does not require {found.owner}, which may change or go at any time"
                )
                remedy = "To use it all the same, name its folder with --add-rpath."
                yield RULE.warning(link.user, problem, remedy, subject=found.owner)
                break


@RULE.check(topics.DECLARATIONS)
def linked_and_not_required(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each project that a wheel needs for its libraries, and does not require.

    It is a warning if the wheel imports the project, since its users then know to install that.
    """
    for project in _unrequired(context):
        is_expected = project in _accepted(context) or context.projects.is_imported(project)
        yield _not_required(project, error_if(not is_expected))


@RULE.check_each(topics.BEFORE_REPAIR)
def repair_without_the_requirement(context: Context, _: None) -> Iterator[Proposal]:
    """Refuse to repair a wheel that needs a project's libraries, and does not require the project.

    A site that converts a published wheel has no say in its requirements. Nor is a project refused
    that an earlier repair was given with --with.
    """
    if context.target and not (context.sees_this_machine and context.platform.is_portable()):
        for project in _unrequired(context):
            if project not in _accepted(context):
                yield _not_required(project, Severity.ERROR)


def _unrequired(context: Context) -> list[str]:
    return [each.project for each in context.projects.unrequired] if context.traits.has_tags else []


def _accepted(context: Context) -> set[str]:
    return set(map(normalise_project, context.installation.record.libraries.values()))


def _not_required(project: str, severity: Severity) -> Proposal:
    problem = f"links to the libraries of {project}, which is not in Requires-Dist"
    remedy = (
        f"A copy would be a second {project} in the process. Add it to the dependencies, or pass "
        f"{option('--add-requirement', project)} to `wheelfix repair`. If users are to install it "
        f"themselves, pass --ignore {RULE.name}. For a process that never imports {project}, "
        "--include copies a library."
    )
    return RULE.found(severity, None, problem, remedy, subject=project)


@RULE.check(topics.DECLARATIONS)
def only_in_an_extra(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note the binaries whose libraries come only with one of the wheel's extras."""
    links = [k for k in graph.shipped_links if not k.opened and is_from_a_project(context, k)]
    for (project, name), alike in grouped(links, lambda k: (_owner_of(k), k.name)).items():
        projects = context.projects
        direct = projects.requirements_on(project)
        bringing = [*direct, *(way.required for way in projects.ways_to(name))]
        if bringing and all(required.extras for required in bringing):
            extra = bringing[0].extras[0]
            problem = f"loads only where its libraries are installed, as by the extra {extra}"
            yield from (RULE.note(link.user, problem, subject=extra) for link in alike)


def _owner_of(link: Link) -> str:
    return normalise_project(link.library.owner if link.library else "")


def _is_provided_by_a_requirement(context: Context, library: SharedObject) -> bool:
    """Is the library's project known to be pulled in by a wheel, or left to another check?"""
    owner = normalise_project(library.owner)
    ways = context.projects.ways_to(library.path)
    return owner in context.indirect_projects or any(way.project == owner for way in ways)


def _is_another_packages(library: SharedObject) -> bool:
    return library.location is Location.COMPANION or bool(library.owner)


def _owners(context: Context, provider: Loaded) -> set[str]:
    """Return the projects that own a library: one may own the file, another its SONAME symlink."""
    directory = context.tree.resolve(provider.directory) or ""
    of_link = context.installation.owner_of(f"{directory}/{posixpath.basename(provider.path)}")
    return {normalise_project(provider.binary.owner), normalise_project(of_link)}


def _describe(context: Context, link: Link, owner: str, owners: set[str]) -> Proposal:
    traits = context.traits
    is_indirect = bool(owners & context.installation.indirectly_required_projects)
    status = "only an indirect dependency" if is_indirect else f"not in {traits.requirements_field}"
    problem = f"needs {link.name} from {owner or 'a file that no package owns'}, which is {status}"
    # This is an error only if all the installed packages are known. Otherwise, one that is not at
    # hand may require the owner.
    severity = error_if(context.installation.is_complete and not is_indirect)
    return RULE.found(severity, link.user, problem, traits.how_to_require, subject=owner)
