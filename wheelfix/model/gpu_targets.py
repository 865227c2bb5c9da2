"""The targets that GPU code is compiled for, and the GPUs on which each one runs.

A target is spelt as its compiler spells it: sm_90a for CUDA machine code, compute_90 for PTX, and
gfx90a:xnack- for HIP. A GPU is named by the target of its machine code.
"""

import re
from collections.abc import Collection, Iterable

SPIRV = "amdgcnspirv"  # AMD's counterpart of PTX
# Machine code is not compatible among Tegra GPUs, or between them and others, says NVIDIA's guide.
_TEGRA = (32, 53, 62, 72, 87, 101)
# The GPUs of each of LLVM's generic processors.
_GENERIC = {
    "gfx9-generic": r"gfx90[02469c]",
    "gfx9-4-generic": r"gfx9(42|50)",
    "gfx10-1-generic": r"gfx101\d",
    "gfx10-3-generic": r"gfx103\d",
    "gfx11-generic": r"gfx11[05]\d",
    "gfx11-7-generic": r"gfx117\d",
    "gfx12-generic": r"gfx120\d",
    "gfx12-5-generic": r"gfx125\d",
    "gfx13-generic": r"gfx131\d",
    SPIRV: r"gfx\w+",
}


def is_cuda(target: str) -> bool:
    """Is it a target of NVIDIA's, and not of AMD's?"""
    return target.startswith(("sm_", "compute_"))


def is_ptx(target: str) -> bool:
    """Is it PTX, which the driver compiles for the GPU that it finds?"""
    return target.startswith("compute_")


def is_specific(target: str) -> bool:
    """Does it have the suffix a or f, which asks for instructions that later GPUs lack?"""
    return is_cuda(target) and target.endswith(("a", "f"))


def number(target: str) -> int:
    """Return a CUDA target's compute capability, such as 90 for sm_90a."""
    return int(target.partition("_")[2].rstrip("af"))


def gpu_of(target: str) -> str:
    """Return the GPU that a target is named after: sm_90 for compute_90a, gfx90a for its kinds."""
    return f"sm_{number(target)}" if is_cuda(target) else target.partition(":")[0]


def serves(targets: Iterable[str], gpu: str) -> bool:
    """Does code for any of these targets run on the GPU?"""
    runs = _cuda_runs if is_cuda(gpu) else _hip_runs
    return any(runs(target, gpu) for target in targets if is_cuda(target) == is_cuda(gpu))


def _cuda_runs(target: str, gpu: str) -> bool:
    built, found = number(target), number(gpu)
    if built >= found or target.endswith("a"):
        return built == found
    if is_ptx(target) and not is_specific(target):
        return True
    return built // 10 == found // 10 and built not in _TEGRA and found not in _TEGRA


def _hip_runs(target: str, gpu: str) -> bool:
    (built, *needs), (found, *modes) = target.split(":"), gpu.split(":")
    if built != found and not re.fullmatch(_GENERIC.get(built, ""), found):
        return False
    # XNACK is off unless the user turns it on. Any other mode that is not stated may be either.
    stated = {"xnack": "-"} | {mode[:-1]: mode[-1] for mode in modes}
    return all(stated.get(need[:-1], need[-1]) == need[-1] for need in needs)


def is_one_generation(targets: Collection[str]) -> bool:
    """Do the targets serve only one major version of NVIDIA's GPUs, or only one GPU of AMD's?"""
    if any(gpu_of(t) in _GENERIC or (is_ptx(t) and not is_specific(t)) for t in targets):
        return False
    return len({number(t) // 10 if is_cuda(t) else gpu_of(t) for t in targets}) == 1


def in_order(targets: Iterable[str]) -> tuple[str, ...]:
    """Sort targets without repeats: CUDA machine code, then PTX, then HIP, each oldest first."""

    def place(target: str) -> tuple[bool, bool, int, str]:
        age = number(target) if is_cuda(target) else len(gpu_of(target))
        return not is_cuda(target), is_ptx(target), age, target

    return tuple(sorted(set(targets), key=place))


def described(targets: Iterable[str]) -> str:
    """List targets for a message, as in "sm_80, sm_90, PTX compute_90"."""
    return ", ".join(f"PTX {t}" if is_ptx(t) else t for t in in_order(targets))
