"""For several rules: a library of the site, or of another wheel, that cannot find its own."""

import posixpath
import shlex
from typing import NamedTuple

from wheelfix.model.graph import Link, Location, Mapped, SharedObject
from wheelfix.model.report import Severity
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.rule import error_if


class UnmetNeed(NamedTuple):
    severity: Severity
    problem: str
    remedy: str
    place: str  # where its library is
    heir: Mapped | None  # a binary of ours whose search path would make up for it
    loads_anyway: bool  # with the system's library of that name


def verb(link: Link) -> str:
    return "opens" if link.opened else "needs"


def stranded(context: Context, link: Link) -> UnmetNeed | None:
    """None unless the library is at hand, and its user has no way of its own to it."""
    provider, fails = link.provider, link.route.fails
    if not provider or not (fails or _is_only_lucky(context, link)):
        return None
    directory = context.tree.tidy(provider.directory)
    place = context.display(directory)
    problem = f"{verb(link)} {link.name}, and cannot find it in {place} by itself"
    if link.user.location is Location.COMPANION:
        remedy = f"Repair the {link.user.owner} wheel."
    else:
        remedy = f"To cure it, run: {cure(link.user, directory)}"
    heir = _heir(context, link, provider) if fails else None
    loads_anyway = link.replaced is not None and not link.lacking_versions(link.replaced)
    loads_anyway = loads_anyway or context.platform.may_be_loaded_already(link)
    severity = error_if(fails and not heir and not loads_anyway)
    return UnmetNeed(severity, problem, remedy, place, heir, loads_anyway)


def _is_only_lucky(context: Context, link: Link) -> bool:
    if not link.route.by_luck or link.opened or link.shadowed:
        return False
    if not context.loader.has_search_paths:
        return False
    return not any(context.tree.resolve(f"{d}/{link.name}") for d in context.search_order.system)


def _heir(context: Context, link: Link, provider: Mapped) -> Mapped | None:
    """The nearest binary of ours whose search path the library would inherit."""
    loader = context.loader
    is_on_build_machine = provider.binary.location is Location.SITE and not link.via
    if is_on_build_machine and not context.sees_this_machine:
        return None
    if not loader.has_search_paths:
        # Its folder can be added for the whole process.
        is_in_a_wheel = provider.binary.location is Location.COMPANION and not link.opened
        ours = (mapped for mapped in link.requester.ancestry() if mapped.binary.shipped)
        return next(ours, None) if is_in_a_wheel and context.contents.site_packages else None
    if not loader.inherits(link.user) or not context.policy.writes_inherited_paths:
        return None
    if link.opened and not loader.dlopen_uses_callers_paths:
        return None
    if posixpath.basename(provider.path) != loader.below_search_path(link.name):
        return None
    return next((mapped for mapped in link.requester.ancestry() if mapped.binary.shipped), None)


def cure(library: SharedObject, directory: str) -> str:
    """For a library's own siblings the whole directory is repaired, since they need each other."""
    if directory in (library.directory, posixpath.dirname(library.label)):
        return shlex.join(["wheelfix", "repair", "--in-place", directory])
    return shlex.join(["wheelfix", "repair", "--in-place", library.label, "--lib-path", directory])
