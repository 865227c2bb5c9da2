"""GPUs that a package's CUDA or HIP kernels do not run on."""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule

RULE = Rule(
    name="gpu-code",
    summary="A GPU that the package's kernels do not serve",
    scope=(
        "An error for a GPU in --gpu-archs. Without that option, a warning for kernels that serve "
        "one generation and have no PTX."
    ),
    symptom='"no kernel image is available for execution on the device", at the first launch.',
    cause="The build compiled for its own machine's GPU, as -arch=native does, or for too few.",
    fix="Build for each GPU, and add PTX for later ones. State them with --gpu-archs.",
    rank=145,
)


@RULE.check(topics.CPUS)
def gpus_served(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report the GPUs that the shipped binaries do not serve, and GPU code that cannot be read."""
    binaries = [binary for binary in graph.shipped if binary.image.gpu_code]
    if binaries:
        from wheelfix.rules.shared.gpu_findings import gpu_findings

        yield from gpu_findings(RULE, context, binaries)
