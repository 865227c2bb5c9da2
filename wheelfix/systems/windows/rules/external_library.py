"""DLLs left to Windows though the package has its own, or to Python though a program needs them."""

from collections.abc import Iterator

from wheelfix.grouping import grouped
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link
from wheelfix.model.group_query import from_links
from wheelfix.model.report import Route
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.rules.external_library import RULE
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.systems.windows.provided import is_in_no_folder


@RULE.check_each(topics.LEFT_OUTSIDE)
def named_like_a_system_dll(context: Context, link: Link) -> Iterator[Proposal]:
    """Warn if a binary gets Windows' own DLL, though the package or --lib-path has one so named.

    Windows has DLLs with names as plain as query.dll.
    """
    name = link.name
    if link.route is not Route.SYSTEM or not context.platform.is_listed(name):
        return
    if is_in_no_folder(context.policy.libraries, name):
        return
    lookup = Lookup(context, name, link.requester)
    found = lookup.installed() or next(lookup.found_in(context.search_order.asked), None)
    if found and found.binary.shipped and context.copies_libraries:
        problem = f"gets Windows' own {name}, and not the one in {context.display(found.directory)}"
        remedy = f"If it was built for that one, pass {option('--include', name)}."
        yield RULE.warning(link.user, problem, remedy, subject=name)


@RULE.check(topics.LEFT_OUTSIDE)
def pythons_dlls_in_programs(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note each DLL that a program needs and only Python provides, so that it may not be found."""
    programs = (group for group in graph.groups if group.root.is_program)

    def left_to_python(link: Link) -> str | None:
        is_left = link.route is Route.SYSTEM and not context.platform.is_listed(link.name)
        return link.name if is_left else None

    names = from_links(left_to_python)
    needs = [(name, group.root.label) for group in programs for name in names.of(group)]
    for name, users in grouped(needs, lambda need: need[0]).items():
        problem = (
            f"leaves {name} to Python, so {listing((label for _, label in users), 2)} can start "
            "only where Python's folder is on PATH, or where Windows has that DLL"
        )
        yield RULE.unverified(None, problem, subject=name)
