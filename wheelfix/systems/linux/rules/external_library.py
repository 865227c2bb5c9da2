"""A program's dynamic loader that is not the requested one, or that users will not have."""

from collections.abc import Iterator

from wheelfix.model.fixes import AddSearchPaths, Proposal
from wheelfix.model.graph import Graph, Loaded
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.rules.external_library import RULE
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.reachability import ADDS_A_PATH
from wheelfix.systems.elf.fixes import SetInterpreter
from wheelfix.systems.linux.programs import Program, programs, was_built_for


@RULE.check(topics.SITE)
def interpreters(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each program whose PT_INTERP differs from --interpreter, or is one that users lack.

    Also report the folders of --sysroot that it needs, and that its loader does not search.
    """
    for program in programs(context, graph):
        binary, current, wanted = program.binary, program.current, program.interpreter
        if program.is_changed and not program.loader_fault:
            problem = f"is started by {current}, not by {wanted}"
            remedy, fix = "`wheelfix repair` sets it.", SetInterpreter(binary, wanted)
            yield RULE.warning(binary, problem, remedy, fix, subject=wanted, requested=True)
        elif program.loader_will_be_absent:
            problem = f"is started by {current}, which will not be on the user's machine"
            remedy = "Link it for the standard dynamic loader, or pass --interpreter."
            yield RULE.error(binary, problem, remedy, subject=current)
        yield from _unsearched_sysroot_dirs(context, program)


def _unsearched_sysroot_dirs(context: Context, program: Program) -> Iterator[Proposal]:
    """Report the sysroot's directories that a program needs and its loader does not search.

    A loader searches the directories that it was built for, wherever it has been put since.
    """
    binary, loader, sysroot = program.binary, program.site_loader, context.options.sysroot
    if not loader or not sysroot or was_built_for(loader, sysroot):
        return
    if not program.loader_belongs_to(program.libc):
        return  # the soname-clash rule reports this, and no search path would fix it
    from_sysroot = (link.provider for link in program.group.links if link.route is Route.SYSTEM)
    directories = dict.fromkeys(found.directory for found in filter(None, from_sysroot))
    lacking = tuple(d for d in directories if d not in binary.image.linkage.search_paths)
    fix = AddSearchPaths(Loaded(binary), lacking, relative=False)
    for directory in lacking:
        needs = f"needs libraries from {directory}"
        problem = f"{needs}, which {program.interpreter} does not search by itself"
        yield RULE.error(binary, problem, ADDS_A_PATH, fix, requested=True)
