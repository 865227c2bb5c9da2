"""Find the back ends of which a wheel loads whichever suits the libraries that its user has."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from wheelfix.grouping import grouped
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.model.group_query import from_links
from wheelfix.model.report import Route
from wheelfix.model.sources import FailureEffect
from wheelfix.names import is_hashed
from wheelfix.resolving.context.context import Context

_OUTSIDE = (Route.MISSING, Route.EXTERNAL)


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
    if not (alternatives := _alternatives(outside)):
        return None
    return _with_back_ends(context, graph, alternatives)


def _with_back_ends(context: Context, graph: Graph, alternatives: set[SharedObject]) -> Graph:
    from wheelfix.resolving.site.failure_effects import FailureEffects

    python = FailureEffects(context, ())
    failing = from_links(lambda link: link if link.route.fails else None)
    spared, essential = set[tuple[SharedObject, str]](), set[tuple[SharedObject, str]]()
    parts = {}
    for group in graph.groups:
        links, entry = list(failing.of(group)), group.entry
        lacking = list(filter(_is_left_out, links))
        is_optional = any(link.user in alternatives for link in lacking)
        if lacking and not is_optional and entry.is_library:
            is_optional = python.on_file(entry) in (FailureEffect.DEFERRED, FailureEffect.GUARDED)
        (spared if is_optional else essential).update((link.user, link.name) for link in links)
        if is_optional and (missing := [k.name for k in lacking if k.route is Route.MISSING]):
            parts[entry] = tuple(dict.fromkeys(missing))
    spared -= essential
    marked = tuple(link._replace(optional=(link.user, link.name) in spared) for link in graph.links)
    return replace(graph, links=marked, optional_parts=parts)


def _is_left_out(link: Link) -> bool:
    is_outside = link.route in _OUTSIDE and link.user.in_package and not link.opened
    return is_outside and not link.unfit and not is_hashed(link.name)


def _alternatives(unmet: Collection[Link]) -> set[SharedObject]:
    """Return the builds of one binary that need different versions of one outside library."""
    needs = grouped(unmet, lambda link: link.user)
    found = set()
    for variants in variants_among(needs):
        links = [link for variant in variants for link in needs[variant]]
        for alike in grouped(links, lambda link: without_numbers(link.name)).values():
            users = [link.user for link in alike]
            if len({link.name for link in alike}) > 1 and len(set(users)) == len(users):
                found.update(users)
    return found
