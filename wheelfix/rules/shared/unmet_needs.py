"""Describe a library that no repair can edit, and that cannot find one of its own dependencies.

Such a library belongs to this machine or to another wheel.
"""

import posixpath
import shlex
from typing import NamedTuple

from wheelfix.model.graph import Link, Loaded, Location, SharedObject
from wheelfix.model.report import Severity
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.rule import error_if


class UnmetNeed(NamedTuple):
    """The finding on a library outside the package that cannot find a dependency which exists."""

    severity: Severity
    problem: str
    remedy: str
    directory: str  # the directory that holds the dependency, as messages show it
    ancestor: Loaded | None  # a shipped binary whose search path the library would inherit
    loads_anyway: bool  # another library of that name will do, or Python code may load it first


def needs_or_opens(link: Link) -> str:
    """Return the verb that messages use for a dependency: "opens" for dlopen, or else "needs"."""
    return "opens" if link.opened else "needs"


def unmet_need(context: Context, link: Link) -> UnmetNeed | None:
    """Return the finding for a library outside the package that cannot find a dependency alone.

    That includes one that finds it only thanks to another binary. Return None if the library needs
    no help, or if the dependency is nowhere to be found.
    """
    provider, fails = link.provider, link.route.fails
    if not provider or not (fails or _is_found_only_by_luck(context, link)):
        return None
    directory = context.tree.tidy(provider.directory)
    shown = context.display(directory)
    problem = f"{needs_or_opens(link)} {link.name}, and cannot find it in {shown} by itself"
    if link.user.location is Location.COMPANION:
        remedy = f"Repair the {link.user.owner} wheel."
    else:
        remedy = f"To cure it, run: {repair_command(link.user, directory)}"
    ancestor = _shipped_ancestor(context, link, provider) if fails else None
    loads_anyway = link.replaced is not None and not link.lacking_versions(link.replaced)
    loads_anyway = loads_anyway or context.platform.may_be_loaded_already(link)
    severity = error_if(fails and not ancestor and not loads_anyway)
    return UnmetNeed(severity, problem, remedy, shown, ancestor, loads_anyway)


def _is_found_only_by_luck(context: Context, link: Link) -> bool:
    """Is the library found only thanks to another binary, and in no system directory?"""
    if not link.route.by_luck or link.opened or link.shadowed:
        return False
    if not context.loader.has_search_paths:
        return False
    return not any(context.tree.resolve(f"{d}/{link.name}") for d in context.search_order.system)


def _shipped_ancestor(context: Context, link: Link, provider: Loaded) -> Loaded | None:
    """Return the nearest binary of the package that loads `link.user` and can pass it an RPATH.

    A copied library counts as the package's. Return None if no search path there would help, as
    when `link.user` has a RUNPATH and so inherits none.
    """
    location = provider.binary.location
    if location is Location.SITE and not link.via and not context.sees_this_machine:
        return None  # a portable package must not get a search path into the build machine
    if context.loader.has_search_paths:
        can_help = _would_inherit_a_path(context, link, provider)
    else:  # the hook can add another wheel's folder for the whole process
        is_in_a_wheel = location is Location.COMPANION and not link.opened
        can_help = is_in_a_wheel and bool(context.contents.site_packages)
    if not can_help:
        return None
    return next((each for each in link.requester.ancestry() if each.binary.shipped), None)


def _would_inherit_a_path(context: Context, link: Link, provider: Loaded) -> bool:
    """Would `link.user` find the library `provider` by an RPATH added to a binary that loads it?"""
    loader = context.loader
    if not loader.inherits(link.user) or not context.policy.writes_inherited_paths:
        return False
    if link.opened and not loader.dlopen_uses_callers_paths:
        return False
    return posixpath.basename(provider.path) == loader.below_search_path(link.name)


def repair_command(library: SharedObject, directory: str) -> str:
    """Return the wheelfix command that lets an outside library find its dependency in `directory`.

    If that is the library's own directory, the command repairs all of it, since the libraries there
    need each other.
    """
    if directory in (library.directory, posixpath.dirname(library.label)):
        return shlex.join(["wheelfix", "repair", "--in-place", directory])
    return shlex.join(["wheelfix", "repair", "--in-place", library.label, "--lib-path", directory])
