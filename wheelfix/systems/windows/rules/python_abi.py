"""A module that is linked to the DLL of another Python than those which may import it."""

import re
from collections.abc import Iterator

from wheelfix.formats.pe.names import python_tag_of
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.model.group_query import from_links
from wheelfix.model.pythons import CPYTHON, Python, admitted_by
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.rules.python_abi import RULE
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.admitted_pythons import installable, is_meant, spelt_out
from wheelfix.rules.shared.module_files import Importers
from wheelfix.rules.shared.rule import error_if
from wheelfix.settings.libraries import LibraryRole

_ONE_VERSION = r"\D+(3\d+t?)[._]"


@RULE.check(topics.SYMBOLS)
def another_pythons_dll(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each module that needs the DLL of one Python version, but is tagged for another."""

    def to_python(link: Link) -> Link | None:
        is_linked = link.route is Route.SYSTEM and link.name not in link.user.image.deferred
        return link if is_linked and context.has_role(link.name, LibraryRole.PYTHON) else None

    links = from_links(to_python)
    importers = Importers(context, graph)
    for group in graph.groups:
        if not group.entry.is_module:
            continue
        for link in links.of(group):
            if version := re.match(_ONE_VERSION, link.name):
                pythons = _cpythons(context, importers, group.entry)
                others = [p for p in pythons if p.abi.rstrip("dm") != f"cp{version[1]}"]
                if others := installable(context.contents, others):
                    problem = f"needs {link.name}, which {spelt_out(others)} would not have"
                    remedy = (
                        "Link it with the Python that it is for, or with the stable ABI's library."
                    )
                    severity = error_if(any(is_meant(context.contents, p) for p in others))
                    yield RULE.found(severity, link.user, problem, remedy, subject=link.name)


def _cpythons(context: Context, importers: Importers, module: SharedObject) -> list[Python]:
    """Return the CPythons that have only this file for a module, or else the one in its name."""
    own = python_tag_of(module.file_name)
    pythons = importers.of(module) or admitted_by(f"{own.removesuffix('t')}-{own}")
    return [python for python in pythons if python.implementation == CPYTHON]
