"""A module that is linked to the DLL of another Python than those which may import it."""

import re
from collections.abc import Iterator

from wheelfix.formats.pe.names import python_tag_of
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.model.group_query import from_links
from wheelfix.model.pythons import CPYTHON, Python, admitted_by
from wheelfix.model.report import Route
from wheelfix.model.sources import FailureEffect
from wheelfix.resolving.context.context import Context
from wheelfix.rules.python_abi import RULE
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.admitted_pythons import (
    installable,
    is_meant,
    narrowed_to,
    spelt_out,
    tagged_pythons,
)
from wheelfix.rules.shared.module_files import Importers, finds
from wheelfix.rules.shared.rule import error_if
from wheelfix.settings.libraries import LibraryRole

_ONE_VERSION = r"\D+(3\d+t?|3t)[._]"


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
                yield from _for_others(context, link, f"cp{version[1]}", pythons)


def _for_others(
    context: Context, link: Link, abi: str, pythons: list[Python]
) -> Iterator[Proposal]:
    """Report a link to the DLL of the Python with this ABI, if any of `pythons` is another."""
    served = [python for python in pythons if _has_the_dll(python, abi)]
    if not (others := installable(context.contents, (p for p in pythons if p not in served))):
        return
    problem = f"needs {link.name}, which {spelt_out(others)} would not have"
    remedy = "Link it with the Python that it is for, or with the stable ABI's library."
    effect = context.projects.import_order.effect_of_importing(link.requester.root.binary.path)
    is_needed = effect is not FailureEffect.GUARDED or not served
    is_hit = is_needed and any(is_meant(context.contents, python) for python in others)
    tagged = (python for python in tagged_pythons(context.contents) if python in served)
    if fixes := narrowed_to(context, tagged) if is_hit else ():
        remedy += f" `wheelfix repair` tags the wheel for {spelt_out(served)} alone."
    yield RULE.found(error_if(is_hit), link.user, problem, remedy, *fixes, subject=link.name)


def _has_the_dll(python: Python, abi: str) -> bool:
    if abi == "cp3t":  # the stable ABI's library for free threading
        return python.knows_abi3t or "t" in python.flags
    return python.abi.rstrip("dm") == abi


def _cpythons(context: Context, importers: Importers, module: SharedObject) -> list[Python]:
    """Return the CPython in a module's name, and those that would load the module too."""
    own, pythons = python_tag_of(module.file_name), importers.of(module)
    finders = [python for python in pythons if finds(context, python, module)]
    if finders != pythons and not context.projects.import_order.opens_by_path(module.path):
        pythons = finders  # python-module reports those that do not find it
    named = admitted_by(f"{own.removesuffix('t')}-{own}")
    return sorted(python for python in {*pythons, *named} if python.implementation == CPYTHON)
