"""Libraries that change their whole process when they load."""

from collections.abc import Iterator

from wheelfix.formats.elf.image import elf
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule
from wheelfix.systems.linux.processes import in_host_process

RULE = Rule(
    name="process-wide",
    summary="A library that turns on flush-to-zero for its whole process when it loads",
    scope="A warning.",
    symptom=(
        "Other packages compute 0 for numbers below 1e-308, fail to converge, or warn that the "
        "smallest subnormal is zero."
    ),
    cause="With -ffast-math or -Ofast, GCC before 13 and older clangs link in such a constructor.",
    fix="Link it without -ffast-math, -Ofast and -funsafe-math-optimizations.",
    rank=135,
)


@RULE.check(topics.FILES)
def flush_to_zero(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of each library that turns on flush-to-zero on load, and so affects others' code.

    That is one that Python, or another program from outside the package, may load. One that only
    the package's own programs load is not reported.
    """
    flushing = [binary for binary in graph.shipped if elf(binary).flushes_to_zero]
    for binary in in_host_process(context, graph, flushing):
        problem = (
            "turns on flush-to-zero when it loads, as -ffast-math makes a library do, so all other "
            "code in the process takes very small numbers for 0"
        )
        remedy = (
            "Link it without -ffast-math, -Ofast and -funsafe-math-optimizations. "
            "Its sources may still be compiled with them."
        )
        yield RULE.warning(binary, problem, remedy)
