"""Work out the repair record, wheelfix.json, which lists what stays outside a wheel on purpose."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace

from wheelfix.model.cpu_levels import levels_for, one_of_each
from wheelfix.model.graph import Graph, Link, Location
from wheelfix.model.package import RepairRecord
from wheelfix.model.plan import Edit
from wheelfix.model.report import Route
from wheelfix.names import normalise_project
from wheelfix.resolving.context.context import Context


def wanted_record(
    context: Context, graph: Graph, edits: Sequence[Edit], platforms: Sequence[str]
) -> RepairRecord | None:
    """Return the repaired wheel's wheelfix.json record; None if it needs no change.

    The record lets a later run accept what this one left outside, as by --exclude, without being
    given the options again. `platforms` are the wheel's tags after the repair.
    """
    if not context.target:
        return None
    old, options = context.installation.record, context.options
    linkages = [binary.image.linkage for binary in graph.shipped]
    for edit in edits:
        linkages += edit.wanted.values()
    written = {entry.rstrip("/") for linkage in linkages for entry in linkage.search_paths}
    record = replace(
        old,
        excluded=tuple(sorted({*old.excluded, *context.excluded_names(graph)})),
        libraries={**old.libraries, **dict(_libraries_left_outside(context, graph))},
        search_paths=tuple(sorted({*old.search_paths, *written.intersection(context.added_paths)})),
        policy=None,
    )
    owners = set(map(normalise_project, record.libraries.values()))
    record = replace(record, indirect=tuple(sorted(owners & context.indirect_projects)))
    if context.sees_this_machine:
        record = _with_unmet_needs(context, graph, record)
    if _is_tied_to_this_site(context, platforms, written):
        sysroot = os.path.abspath(options.sysroot) if options.sysroot else old.sysroot
        record = replace(record, policy="local", sysroot=sysroot)
    if options.interpreter and any(k.interpreter == options.interpreter for k in linkages):
        record = replace(record, interpreter=options.interpreter)
    if options.cpu_baseline in levels_for(binary.image.arch for binary in graph.shipped):
        record = replace(
            record, cpu_baselines=one_of_each(options.cpu_baseline, *old.cpu_baselines)
        )
    return None if record == context.contents.record else record


def _with_unmet_needs(context: Context, graph: Graph, record: RepairRecord) -> RepairRecord:
    """Return the wheelfix.json record, updated with the needed libraries that were not found.

    `optional` maps each binary that the wheel works without to the libraries that it lacks. For a
    portable wheel, `unverified` lists the names that are expected from packages not at hand.
    """
    top, parts = f"{context.contents.site_packages}/", graph.optional_parts.items()
    optional = {entry.path.removeprefix(top): tuple(sorted(lacks)) for entry, lacks in parts}
    if not context.platform.is_portable():
        return replace(record, optional=optional)
    names = {link.name for link in graph.shipped_links if link.route is Route.UNVERIFIED}
    return replace(record, optional=optional, unverified=tuple(sorted(names)))


def _is_tied_to_this_site(context: Context, platforms: Sequence[str], written: set[str]) -> bool:
    """Is the wheel repaired for this machine, with a linux_* tag or an absolute search path?

    `written` holds the search paths of its binaries, before and after their edits.
    """
    if not context.sees_this_machine:
        return False
    return context.platform.is_for_one_site(platforms) or any(e.startswith("/") for e in written)


def _libraries_left_outside(context: Context, graph: Graph) -> Iterator[tuple[str, str]]:
    """Yield (path, owning project) for each outside library that goes in wheelfix.json.

    These are the ones that a later run could not find without this run's --with or --add-rpath.
    """
    for link in graph.links:
        if link.provider and _must_be_recorded(context, link):
            yield posixpath.normpath(link.provider.path), link.provider.binary.owner


def _must_be_recorded(context: Context, link: Link) -> bool:
    """Is the needed library outside the package, and visible only through this run's options?

    Examples are a library of a --with wheel, and one in an --add-rpath directory.
    """
    library = link.library
    assert library
    if library.path in context.contents.record.libraries and link.leads_to(Location.COMPANION):
        return True  # a second repair changes nothing, however it came by the project
    is_unnamed = context.installation.is_of_a_linked_project(library)
    if (is_unnamed or link.leads_to(Location.PROMISED)) and context.projects.is_tabled(library):
        return False  # a later run finds it in the table of providers
    if link.leads_to(Location.COMPANION) or link.leads_to(Location.PROMISED):
        return link.user.shipped or link.route.fails
    return link.leads_to(Location.SITE) and link.user.shipped and not context.sees_this_machine
