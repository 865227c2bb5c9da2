"""The findings of the rule gpu-code. Only a package that has GPU code imports this."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from wheelfix.grouping import grouped
from wheelfix.model.fixes import Proposal
from wheelfix.model.gpu_targets import described, is_cuda
from wheelfix.model.graph import SharedObject
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.gpu_coverage import Coverage, Gap, Targets, objects_of, targets_of
from wheelfix.rules.shared.rule import Rule

_CUDA_SETTINGS = "-arch=native, -gencode, CMAKE_CUDA_ARCHITECTURES, CUDAARCHS or *_ARCH_LIST"
_HIP_SETTINGS = "--offload-arch, CMAKE_HIP_ARCHITECTURES, GPU_TARGETS or *_ROCM_ARCH"


def gpu_findings(
    rule: Rule, context: Context, binaries: Collection[SharedObject]
) -> Iterator[Proposal]:
    """Judge the binaries that have GPU code."""
    coverage, gpus = Coverage(context, binaries), context.options.gpus
    unread = {b: code.unread for b in binaries if (code := b.image.gpu_code) and code.unread}
    for binary, reason in unread.items():
        problem = f"has GPU code that cannot be read, so it may not serve every GPU: {reason}"
        yield rule.unverified(binary, problem, "Run its kernels on each GPU.")
    targets = targets_of(*binaries)
    absent = [gpu for gpu in gpus if is_cuda(gpu) not in map(is_cuda, targets)]
    if absent and not unread:
        problem = f"has no code for {listing(absent)}: its kernels are for {described(targets)}"
        yield rule.error(None, problem, _remedy(absent[0]), subject=",".join(absent))
    stated_vendors = set(map(is_cuda, gpus))
    for binary in coverage.binaries:
        for gap, unserved in grouped(gpus, partial(coverage.gap, binary)).items():
            if gap:
                yield _unserved(rule, binary, gap, unserved)
        is_stated = is_cuda(targets_of(binary)[0]) in stated_vendors
        if not is_stated and (narrow := coverage.narrow_objects(binary)):
            yield _one_generation(rule, binary, narrow)


def _unserved(rule: Rule, binary: SharedObject, gap: Gap, gpus: Sequence[str]) -> Proposal:
    problem = f"has no code for {listing(gpus)}{_share(binary, gap.objects)}"
    problem += f": the kernels are for {_built_for(gap.objects)}"
    subject = ",".join(gpus)
    if gap.substitute:
        problem += f". The package is taken to choose {gap.substitute} at run time"
        return rule.note(binary, problem, subject=subject)
    remedy = f"{_remedy(gpus[0])} If those kernels are never launched there, --ignore this file."
    return rule.error(binary, problem, remedy, subject=subject)


def _one_generation(rule: Rule, binary: SharedObject, objects: Sequence[Targets]) -> Proposal:
    target = min(objects[0])
    problem = f"has code only for {_built_for(objects)}{_share(binary, objects)}"
    if is_cuda(target):
        problem += ", and no PTX for later GPUs"
    problem += ", so its kernels cannot start on another generation"
    remedy = f"{_remedy(target)} If that is meant, state it with --gpu-archs."
    return rule.warning(binary, problem, remedy)


def _built_for(objects: Collection[Targets]) -> str:
    return described(target for targets in objects for target in targets)


def _share(binary: SharedObject, objects: Collection[Targets]) -> str:
    """Return " in 2 of its 9 object files", or "" if these are all of the binary's objects."""
    counts = objects_of(binary)
    count, total = sum(counts[targets] for targets in objects), sum(counts.values())
    return f" in {count} of its {total} object files" if count < total else ""


def _remedy(gpu: str) -> str:
    return f"Build for more GPUs: look for {_CUDA_SETTINGS if is_cuda(gpu) else _HIP_SETTINGS}."
