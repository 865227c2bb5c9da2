"""Which GPUs a target serves, and how objects and files for different GPUs are judged."""

import random
import time
from collections import Counter

import pytest

from tests.support.made_up import elf, wheel
from wheelfix.model.binary import GpuCode
from wheelfix.model.gpu_targets import serves

WIDE = "sm_75 sm_80 sm_90 sm_100"


@pytest.mark.parametrize(
    ("target", "served", "unserved"),
    [
        ("sm_80", "sm_80 sm_86 sm_89", "sm_75 sm_87 sm_90 gfx90a"),
        ("sm_86", "sm_86 sm_89", "sm_80"),
        ("sm_87", "sm_87", "sm_89"),
        ("compute_80", "sm_80 sm_87 sm_120", "sm_75"),
        ("sm_100a", "sm_100 sm_100a", "sm_103"),
        ("compute_90a", "sm_90", "sm_100"),
        ("sm_100f", "sm_100 sm_103", "sm_101 sm_110 sm_120"),
        ("compute_103f", "sm_103", "sm_100 sm_120"),
        ("compute_120f", "sm_121", "sm_130"),
        ("gfx90a", "gfx90a gfx90a:xnack+", "gfx908 gfx942 sm_90"),
        ("gfx90a:xnack-", "gfx90a gfx90a:sramecc+", "gfx90a:xnack+"),
        ("gfx90a:sramecc+:xnack+", "gfx90a:xnack+", "gfx90a gfx90a:sramecc-:xnack+"),
        ("gfx11-generic", "gfx1100 gfx1151", "gfx1030 gfx1200"),
        ("gfx11-7-generic", "gfx1170 gfx1172", "gfx1100"),
        ("gfx12-5-generic", "gfx1250 gfx1251", "gfx1201"),
        ("gfx13-generic", "gfx1310", "gfx1250"),
        ("gfx9-generic:xnack-", "gfx906", "gfx908 gfx90a gfx906:xnack+"),
        ("amdgcnspirv", "gfx942 gfx1201", "sm_90"),
    ],
)
def test_the_gpus_that_a_target_serves(target, served, unserved):
    assert [
        gpu for gpu in f"{served} {unserved}".split() if serves([target], gpu)
    ] == served.split()


def binary(name, *objects):
    return elf(f"demo/{name}", gpu_code=GpuCode(Counter(frozenset(o.split()) for o in objects)))


def weights(machine, binaries, *gpus):
    verdict = machine.judge(wheel(*binaries), gpu_archs=gpus)
    found = (proposal.finding for proposal in verdict.proposals)
    return [each.severity for each in found if each.rule == "gpu-code"]


@pytest.mark.parametrize(
    ("objects", "by_default", "gpu", "if_stated"),
    [
        ([WIDE, "sm_80"], ["warning"], "sm_90", ["error"]),
        ([WIDE, "sm_90"], ["warning"], "sm_80", ["error"]),
        ([WIDE, "sm_80"], ["warning"], "sm_86", []),
        ([WIDE, "sm_75 sm_80"], [], "sm_90", ["error"]),
        (["sm_80", "sm_90"], ["warning"], "sm_90", ["error"]),
        ([WIDE, "sm_90a"], [], "sm_80", ["error"]),
        ([WIDE, "sm_100f"], [], "sm_103", []),
        ([WIDE, "sm_100f"], [], "sm_90", ["error"]),
        ([WIDE, "sm_80", "sm_90"], [], "sm_90", ["error"]),
        ([WIDE, "sm_80", "sm_90"], [], "sm_100", ["error"]),
        ([WIDE, "sm_80 sm_90 sm_100"], [], "sm_75", ["error"]),
        (["compute_75", "compute_80"], [], "sm_75", ["error"]),
        (["sm_90a compute_90a"], ["warning"], "sm_100", ["error"]),
        (["gfx90a:xnack- gfx90a:xnack+"], ["warning"], "gfx942", ["error"]),
        (["gfx11-generic"], [], "gfx1101", []),
        ([WIDE], [], "gfx942", ["error"]),
    ],
)
def test_objects_for_different_gpus(machine, objects, by_default, gpu, if_stated):
    binaries = [binary("core.so", *objects)]
    assert weights(machine, binaries) == by_default
    assert weights(machine, binaries, gpu) == if_stated


@pytest.mark.parametrize(
    ("old", "new", "is_chosen"),
    [
        ("sm80/ops.so", "sm90/ops.so", True),
        ("libops_cuda118.so", "libops_cuda128.so", True),
        ("ops_sm_80.so", "core.so", True),
        ("ops-sm80a1.so", "core.so", False),
        ("ops2.so", "ops3.so", False),
        ("cuda/ops.so", "cuda/core.so", False),
        ("a_cuda12.so", "b_cuda12.so", False),
    ],
)
def test_builds_side_by_side(machine, old, new, is_chosen):
    binaries = [binary(old, "sm_80"), binary(new, "sm_90 compute_90")]
    assert weights(machine, binaries) == ([] if is_chosen else ["warning"])
    assert weights(machine, binaries, "sm_90") == ["note" if is_chosen else "error"]
    assert weights(machine, binaries, "sm_75") == ["error", "error"]


@pytest.mark.parametrize(
    "name", ["libcudnn_cnn.so.9", "libcusparse-1a2b.so.12", "libtorch_cuda.so"]
)
def test_a_library_that_is_known_to_choose_its_kernels(machine, name):
    binaries = [binary(name, WIDE, "sm_75")]
    assert weights(machine, binaries) == []
    assert weights(machine, binaries, "sm_90") == ["note"]
    assert weights(machine, binaries, "sm_120") == ["error"]


def test_such_a_library_does_not_stand_in_for_the_packages_own_kernels(machine):
    binaries = [binary("ops_sm80.so", "sm_80"), binary("libcusparse.so.12", WIDE)]
    assert weights(machine, binaries) == ["warning"]
    assert weights(machine, binaries, "sm_90") == ["error"]


def test_the_most_targets_that_are_read_are_judged_quickly(machine):
    chance, names = random.Random(0), [f"sm_{number}0" for number in range(1, 100)]
    objects = [" ".join(chance.sample(names, chance.choice([2, 8, 60]))) for _ in range(128)]
    start = time.process_time()
    assert weights(machine, [binary("core.so", *objects)], *names)
    assert time.process_time() - start < 5
