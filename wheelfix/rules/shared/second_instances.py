"""Tell when a copy of a library would be a second instance beside another project's."""

import posixpath

from wheelfix.model.graph import Link, Location
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.developer_libraries import why_users_lack
from wheelfix.rules.shared.unmet_needs import needs_or_opens
from wheelfix.settings.libraries import LibraryRole


def why_not_copied(context: Context, link: Link) -> tuple[str, str] | None:
    """Return the problem and the remedy if a library to be copied is an unrequired project's.

    The same goes for a debug runtime. Return None if the library may be copied, as when --include
    names it.
    """
    name = posixpath.basename(link.name)
    if context.projects.is_included(name):
        return None
    if context.has_role(name, LibraryRole.DEBUG_RUNTIME):
        return why_users_lack(context, link)
    if not (project := _installed_owner(context, link) or _imported_owner(context, link)):
        return None
    needs = f"{needs_or_opens(link)} {name} from {project}"
    if context.projects.requirements_on(project):
        problem = f"{needs}, whose installation on this machine is damaged or does not fit"
        return problem, f"Install {project} again, or name its wheel with --with."
    problem = f"{needs}, which the wheel does not require"
    remedy = (
        f"Add it to the dependencies, or pass {option('--add-requirement', project)} to `wheelfix "
        f"repair`. If no process will load {project} too, {option('--include', name)} copies it."
    )
    return problem, remedy


def advice_to_load(context: Context, name: str) -> str:
    """Return advice on a library that is opened by name, if a required project has it, or "".

    It replaces the usual advice to --include the library.
    """
    for way in context.projects.ways_to(name):
        if way.is_preferred or context.projects.has_changing_abi(way.project):
            return f"Have the package load {way.project}'s {context.display(way.path)} first."
    return ""


def project_of_a_forced_copy(context: Context, link: Link) -> str:
    """Return the project whose library is copied only because --include names it, or ""."""
    projects, name = context.projects, posixpath.basename(link.name)
    if not link.leads_to(Location.COPY) or not projects.is_included(name):
        return ""
    for holder in projects.holders(name):
        is_a_framework = projects.is_a_framework(holder.project)
        if is_a_framework and projects.is_worth_requiring(holder.project, name):
            return holder.project
        if _will_be_in_the_process(context, holder.project):
            return holder.project
    return _installed_owner(context, link)


def _imported_owner(context: Context, link: Link) -> str:
    """Return the framework that has a library to be copied, if the wheel only imports it."""
    projects, name = context.projects, posixpath.basename(link.name)
    holders = projects.holders(name) if link.leads_to(Location.COPY) else ()
    unrequired = (h.project for h in holders if projects.is_worth_requiring(h.project, name))
    return next(filter(projects.is_an_imported_framework, unrequired), "")


def _installed_owner(context: Context, link: Link) -> str:
    """Return the project whose RECORD lists a library to be copied, if the copy may do harm.

    It does none if the wheel does not import that project, and only the build depends on it. A
    library that another copy from the same project needs is not reported again.
    """
    if not link.provider or not link.leads_to(Location.COPY):
        return ""
    owner = context.installed_project_with(link.provider)
    if not owner or (link.user.is_copy and owner == context.installed_project_with(link.requester)):
        return ""
    site, project = owner
    if context.projects.merely_bundles(project, posixpath.basename(link.name)):
        return ""
    top = posixpath.relpath(link.provider.path, site.folder).partition("/")[0]
    known = context.projects.known(project)
    is_for_the_build = (
        not site.is_an_environments
        or top == ".."  # it is in the environment's lib/, as a system's libraries are
        or project in context.unrequired_companions
        or (known is not None and known.for_bundling)
    )
    may_be_copied = is_for_the_build and not _will_be_in_the_process(context, project, top)
    return "" if may_be_copied else project


def _will_be_in_the_process(context: Context, project: str, top: str = "") -> bool:
    """Does the wheel require or import a project? `top` is its package, if the table lacks it."""
    projects = context.projects
    packages = projects.packages_of(project) if projects.known(project) else (top,)
    is_imported = any(packages) and projects.import_order.imports(packages)
    is_needed = any(required.project == project for required in projects.unrequired)
    return is_imported or is_needed or projects.requires(project)
