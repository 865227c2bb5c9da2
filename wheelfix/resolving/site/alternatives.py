"""Find the back ends of which a wheel loads whichever suits the libraries that its user has."""

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from wheelfix.grouping import grouped
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.model.group_query import from_links
from wheelfix.model.report import Route
from wheelfix.model.sources import FailureEffect
from wheelfix.names import is_hashed
from wheelfix.resolving.context.context import Context

if TYPE_CHECKING:
    from wheelfix.resolving.site.failure_effects import FailureEffects

_OUTSIDE = (Route.MISSING, Route.EXTERNAL)
_Need = tuple[SharedObject, str]


def without_numbers(name: str) -> str:
    """Return a path or a library's name with each version in it replaced by "#"."""
    return re.sub(r"\d+([._]\d+)*", "#", name)


def variants_among(binaries: Iterable[SharedObject]) -> list[list[SharedObject]]:
    """Return the sets of a package's files whose paths differ only in numbers.

    Such files are usually builds of one thing, as core4.so and core5.so are.
    """
    own = {binary.path: binary for binary in binaries if binary.in_package}.values()
    alike = grouped(own, lambda binary: without_numbers(binary.path))
    return [variants for variants in alike.values() if len(variants) > 1]


def has_variants(binaries: Collection[SharedObject]) -> bool:
    """Return whether the binaries are, for the most part, several builds of the same things."""
    count = sum(map(len, variants_among(binaries)))
    return 2 * count > len({binary.path for binary in binaries})


def with_alternatives(context: Context, graph: Graph) -> Graph | None:
    """Return the graph, with the wheel's alternative back ends as its `optional_parts`, if any.

    Those are builds of one binary that each need another major version of an outside library. No
    machine is expected to have them all. In such a wheel, a library that Python code opens only on
    demand is taken for one more back end.
    """
    if not context.traits.has_tags or context.platform.is_for_one_site(context.contents.platforms):
        return None
    if not any(map(_is_left_out, graph.shipped_links)):
        return None
    outside = [k for k in graph.shipped_links if _is_left_out(k) or k.leads_to(Location.PROMISED)]
    if not (alternatives := _alternatives(context, outside)):
        return None
    return _with_back_ends(context, graph, alternatives)


def _with_back_ends(context: Context, graph: Graph, alternatives: set[SharedObject]) -> Graph:
    from wheelfix.resolving.site.failure_effects import FailureEffects

    names = {each: context.contents.module_name(each.path) for each in alternatives}
    python = FailureEffects(context, set(names.values()))
    failing = from_links(lambda link: link if link.route.fails else None)
    spared, essential = set[_Need](), _lacked_by_all(context, graph, alternatives)
    parts = {}
    for group in graph.groups:
        links, entry = list(failing.of(group)), group.entry
        lacking = list(filter(_is_left_out, links))
        is_optional = bool(lacking) and _is_optional(python, entry, lacking, names)
        (spared if is_optional else essential).update((link.user, link.name) for link in links)
        if is_optional and (missing := [k.name for k in lacking if k.route is Route.MISSING]):
            parts[entry] = tuple(dict.fromkeys(missing))
    spared -= essential
    marked = tuple(link._replace(optional=(link.user, link.name) in spared) for link in graph.links)
    return replace(graph, links=marked, optional_parts=parts)


def _is_optional(
    python: "FailureEffects",
    entry: SharedObject,
    lacking: Collection[Link],
    alternatives: Mapping[SharedObject, str],
) -> bool:
    """Can the wheel do without an entry point? `alternatives` gives each one's name as a module."""
    if entry.is_module and entry in alternatives:
        return python.on_module(alternatives[entry]) is not FailureEffect.REQUIRED
    if any(link.user in alternatives for link in lacking):
        return True
    on_demand = FailureEffect.DEFERRED, FailureEffect.GUARDED
    return entry.is_library and python.on_file(entry) in on_demand


def _lacked_by_all(context: Context, graph: Graph, alternatives: set[SharedObject]) -> set[_Need]:
    """Return the needs for a library that every alternative lacks, so that none of them loads.

    A library that users can install with pip does not count.
    """
    links = (k for k in graph.shipped_links if k.user in alternatives and _is_left_out(k))
    return {
        (link.user, name)
        for name, alike in grouped(links, lambda link: link.name).items()
        if {link.user for link in alike} == alternatives and not _is_on_pypi(context, name)
        for link in alike
    }


def _is_on_pypi(context: Context, name: str) -> bool:
    name = posixpath.basename(name)
    families = context.policy.libraries.families_of([name])
    return bool(context.projects.holders(name)) or any(family.projects for family in families)


def _is_left_out(link: Link) -> bool:
    is_outside = link.route in _OUTSIDE and link.user.in_package and not link.opened
    return is_outside and not link.unfit and not is_hashed(link.name)


def _version_in(context: Context, name: str) -> tuple[str, ...]:
    """Return the numbers in a library's name that are its version: libmesh2d.so.5 has only the 5.

    The first one counts too in a known project's library, such as Qt6Core.dll.
    """
    first = re.findall(r"\d+", name)[:1] if _is_on_pypi(context, name) else []
    return (*first, *re.findall(r"(?<=[._-])\d+", name))


def _alternatives(context: Context, unmet: Collection[Link]) -> set[SharedObject]:
    """Return the builds of one binary that need different versions of one outside library."""
    needs = grouped(unmet, lambda link: link.user)
    found = set()
    for variants in variants_among(needs):
        links = [link for variant in variants for link in needs[variant]]
        for alike in grouped(links, lambda link: without_numbers(link.name)).values():
            users = [link.user for link in alike]
            versions = {_version_in(context, link.name) for link in alike}
            if len(versions) > 1 and len(set(users)) == len(users):
                found.update(users)
    return found
