"""Libraries that ask for an executable stack."""

from collections.abc import Iterator

from wheelfix.formats.elf.image import elf
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule
from wheelfix.systems.elf.fixes import ClearStack
from wheelfix.systems.linux.platform import linux

RULE = Rule(
    name="executable-stack",
    summary="A library that glibc 2.41 and later refuse to dlopen",
    scope="A warning.",
    symptom="cannot enable executable stack as shared object requires: Invalid argument.",
    cause="Usually an assembly file without a .note.GNU-stack section.",
    fix="Link with -Wl,-z,noexecstack, or pass --clear-execstack if no code runs on the stack.",
    rank=120,
)


@RULE.check(topics.FILES)
def executable_stacks(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of each library that asks for an executable stack, which new glibc refuses to dlopen.

    A package for musl gets no warning.
    """
    if linux(context).libc != "glibc":
        return
    for binary in graph.shipped:
        if elf(binary).linkage.executable_stack and not binary.is_program:
            problem = "asks for an executable stack, so glibc 2.41 and later refuse to dlopen it"
            remedy = (
                "Link with -Wl,-z,noexecstack, or pass --clear-execstack if no code runs there."
            )
            fixes = [ClearStack(binary)] if context.options.clear_execstack else []
            yield RULE.warning(binary, problem, remedy, *fixes, requested=True)
