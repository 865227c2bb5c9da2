"""An instruction set that is too new, and a --plat for another CPU."""

from collections.abc import Iterator

from wheelfix.formats.elf.image import elf
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.names import version_key
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.wrong_architecture import RULE
from wheelfix.systems.linux.platform import linux
from wheelfix.systems.linux.tags import Tags


@RULE.check(topics.FILES)
def instruction_sets(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary that is marked as needing x86-64-v2 or higher.

    A binary in a glibc-hwcaps folder is reported only if it needs a higher level than the folder is
    named for. --disable-isa-ext-check turns the check off.
    """
    if context.options.disable_isa_ext_check:
        return
    for binary in graph.shipped:
        # glibc takes a variant only on a CPU that has the level in its folder's name.
        folder = context.loader.variant_folder(binary.path)
        assured = max(version_key(folder.partition("x86-64-v")[2]), default=1)
        if elf(binary).isa_level > assured:
            level = f"x86-64-v{elf(binary).isa_level}"
            problem = f"needs the {level} instruction set (ISA), which older CPUs do not have"
            remedy = "Build with -march=x86-64, or pass --disable-isa-ext-check."
            yield RULE.error(binary, problem, remedy, subject=level)


@RULE.check(topics.TAGS)
def plat_for_another_cpu(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a --plat that is for another CPU than the package's, or for another system."""
    tags = Tags(context, graph)
    if tags.plat_is_for_another_cpu:
        problem = f"is for Linux on {linux(context).arch}, and --plat asks for {tags.plat}"
        yield RULE.error(None, problem, "Correct --plat or AUDITWHEEL_PLAT.")
