"""A program whose dynamic loader and libc come from two different builds of glibc."""

from collections.abc import Iterator

from wheelfix.formats.elf.image import GLIBC_SONAME
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.soname_clash import RULE
from wheelfix.systems.linux.programs import Program, programs


@RULE.check(topics.SITE)
def libcs_of_another_loader(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each program whose loader and libc come from different builds of glibc."""
    for program in programs(context, graph):
        if not program.is_changed and not program.loader_will_be_absent:
            yield from _found_by_a_search_path(program)
        libc = program.libc
        if libc and program.site_loader and not program.loader_belongs_to(libc):
            start = f"is to be started by {program.interpreter}"
            problem = f"{start}, which does not belong to {libc.label}"
            remedy = "Name the top of that loader's own tree with --sysroot."
            yield RULE.error(program.binary, problem, remedy, subject=GLIBC_SONAME)


def _found_by_a_search_path(program: Program) -> Iterator[Proposal]:
    """Report a libc that a search path finds, if it does not match the program's loader.

    A directory that is searched for one library may hold another system's libc too.
    """
    for libc, route in program.libcs:
        if libc and route is Route.OWN and not program.loader_belongs_to(libc):
            problem = f"would load {libc.label}, which does not belong to {program.current}"
            remedy = "Keep that libc out of the directories that hold its other libraries."
            yield RULE.error(program.binary, problem, remedy, subject=GLIBC_SONAME)
            return
