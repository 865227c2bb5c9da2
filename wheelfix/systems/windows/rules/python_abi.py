"""A module that is linked to the DLL of another Python than those which may import it."""

import re
from collections.abc import Iterator

from wheelfix.formats.pe.names import python_tag_of
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.model.group_query import from_links
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.rules.python_abi import RULE
from wheelfix.rules.shared import topics
from wheelfix.settings.libraries import LibraryRole

_ONE_VERSION = r"\D+(3\d+t?)[._]"


@RULE.check(topics.SYMBOLS)
def another_pythons_dll(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each module that needs the DLL of one Python version, but is tagged for another."""

    def to_python(link: Link) -> Link | None:
        is_linked = link.route is Route.SYSTEM and link.name not in link.user.image.deferred
        return link if is_linked and context.has_role(link.name, LibraryRole.PYTHON) else None

    links = from_links(to_python)
    for group in graph.groups:
        if not group.entry.is_module:
            continue
        abis = _abis(context, group.entry)
        for link in links.of(group):
            version = re.match(_ONE_VERSION, link.name)
            if version and (others := [a for a in abis if a.rstrip("dm") != f"cp{version[1]}"]):
                problem = f"needs {link.name}, which not every Python for {others[0]} has"
                remedy = "Link it with the Python that it is for, or with the stable ABI's library."
                yield RULE.error(link.user, problem, remedy, subject=link.name)


def _abis(context: Context, module: SharedObject) -> list[str]:
    """Return the CPython ABIs that may import a module, by its file name or the wheel's tags."""
    own = python_tag_of(module.file_name)
    abis = [own] if own else [tag.partition("-")[2] for tag in context.contents.interpreters]
    return [abi for abi in abis if abi.startswith(("cp3", "abi3"))]
