"""DLLs that are found only if the package's own code, or a plugin's host, sees to that."""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link
from wheelfix.model.group_query import from_links
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.topics import Result
from wheelfix.rules.unreachable_library import RULE
from wheelfix.systems.windows.fixes import LoadFirst
from wheelfix.systems.windows.loader import is_guessed, is_searched_late


@RULE.check(topics.NEEDS)
def out_of_the_hooks_reach(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each DLL that an import hook preloads, if the hook omits a folder that the DLL needs.

    The hook loads the DLL before any module, so no module's folder is searched. Each of the DLL's
    dependencies in the package must lie beside it, or in a folder that the hook adds.
    """
    own = {binary.path: binary for binary in context.files.own}

    def loads_at_once(link: Link) -> bool:
        return not link.opened and not is_searched_late(link.name, link.requester)

    for site, hook in context.contents.hooks().items():
        for first in filter(None, map(own.get, hook.loads)):
            folders = (first.directory, *hook.folders)
            below = sorted(graph.reached_from([first], loads_at_once), key=lambda each: each.path)
            for library in below:
                if library.in_package and library.directory not in folders:
                    problem = (
                        f"is loaded by the import hook, which does not lead to {library.label}"
                    )
                    remedy, fix = context.loader.how_a_repair_reaches, LoadFirst(first, site)
                    yield RULE.error(first, problem, remedy, fix, subject=library.file_name)


@RULE.check(topics.LEFT_OUTSIDE)
def left_to_its_own_code(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note the needed DLLs that lie outside the folders that Windows is known to search.

    Only those are noted that the package's code may make findable, as by changing PATH, or that a
    plugin's host may have loaded. wheelfix cannot verify either.
    """
    guessed = [link for link in graph.every_link if is_guessed(link) and link.user.shipped]
    if guessed:
        users = listing(sorted(link.user.label for link in guessed), 1)
        libraries = listing(sorted(link.library.label for link in guessed if link.library), 2)
        problem = (
            f"has {libraries} where the loader does not look for {users}. Its own code, or a "
            "plugin's host, may lead there, so that is unverified"
        )
        yield RULE.unverified(None, problem, subject=guessed[0].name)


@RULE.check_each(topics.RESULT)
def copies_out_of_reach(context: Context, result: Result) -> Iterator[Proposal]:
    """Refuse a repair if a module or program would find a copied DLL only by a guess.

    A guess is, for example, that the package's code adds the DLL's folder to PATH. A DLL that the
    repair itself placed must be found by the normal search.
    """
    copies = {e.member.path for e in result.plan.edits if e.source.is_copy}
    guessed = from_links(lambda link: link.library if is_guessed(link) else None)
    for group in result.graph.groups:
        if group.opener or group.entry.is_library:
            continue
        for library in guessed.of(group):
            if library.path in copies:
                problem = f"would not find {library.label}"
                yield RULE.refusal(group.entry, problem, "Report this as a bug.")
