"""DLLs that Windows may confuse with a different DLL of the same name."""

import posixpath
from collections.abc import Iterator

from wheelfix.formats.pe.names import original_name
from wheelfix.model.fixes import Proposal, Rename
from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.model.plan import Plan
from wheelfix.model.report import Route
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.soname_clash import RULE
from wheelfix.settings.libraries import LibraryRole


@RULE.check(topics.SAME_NAMES)
def in_two_added_folders(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each needed DLL that has different builds in two folders that import hooks add.

    Windows searches the added folders in no stated order.
    """
    folders = {f for hook in context.contents.hooks().values() for f in hook.folders}
    for link in graph.shipped_links:
        library = link.library
        if link.route is not Route.OWN or not library or library.directory not in folders:
            continue
        if library.directory == link.requester.root.directory:
            continue  # the module's own folder comes first
        if other := next(_other_builds(context, link, library, folders), None):
            problem = (
                f"needs {link.name}, and may get {library.label} or the different {other.label}"
            )
            if link.opened or not library.in_package:
                yield RULE.error(link.user, problem, "Rename one of them.", subject=link.name)
            else:
                remedy = "`wheelfix repair` renames the first."
                yield RULE.error(link.user, problem, remedy, Rename(library), subject=link.name)


def _other_builds(
    context: Context, link: Link, library: SharedObject, folders: set[str]
) -> Iterator[SharedObject]:
    for path in context.files.by_file_name.get(link.name, ()):
        if posixpath.dirname(path) not in folders:
            continue
        found = context.files.find(path, library.image.arch)
        if not isinstance(found, SharedObject) or found.same_code(library):
            continue
        if not context.platform.serves_as_well(link, found):
            yield found


@RULE.check_each(topics.PLAN)
def copies_under_plain_names(context: Context, plan: Plan) -> Iterator[Proposal]:
    """Report the DLLs that the repair copies with no hash in their names, which may clash."""
    files = (e.member.path for e in plan.edits if e.source.is_copy)
    names = sorted({posixpath.basename(path).lower() for path in files})
    plain = [name for name in names if original_name(name) == name]
    if pythons := [name for name in plain if context.has_role(name, LibraryRole.USED_BY_PYTHON)]:
        problem = f"gets {listing(pythons)} with no hash, and Python may load its own first"
        yield RULE.warning(None, problem, "Let it be renamed, if it can be.", subject=pythons[0])
    if others := [name for name in plain if name not in pythons]:
        problem = f"gets {listing(others)} with no hash, so another wheel's may be loaded instead"
        yield RULE.note(None, problem, subject=others[0])
