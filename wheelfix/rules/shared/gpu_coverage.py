"""Decide how well a package's binaries serve a GPU, where their object files differ.

Each object file needs an entry for the GPU. But a tuned library holds objects for single GPUs and
chooses among them at run time, and a package may hold a build for each GPU or toolkit.
"""

import re
from collections.abc import Iterable
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model import gpu_targets
from wheelfix.model.gpu_targets import gpu_of, is_cuda, is_one_generation, is_specific, serves
from wheelfix.model.graph import SharedObject

Targets = frozenset[str]  # of one object file
_FUTURE_GPU = "sm_990"
_MOST_COMPARED = 256
# A GPU or a toolkit's version in a path, as in sm90/ops.so and libops_cuda128.so.
_BUILD_LABEL = r"(?i)(?<![a-z])(sm|gfx|cuda|cu|rocm|hip)[_-]?\d[\da-f]*(\.\d+)*"


class Doubt(IntEnum):
    """How likely it is that a user of a GPU launches a kernel which has no code for it."""

    CHOSEN = 1  # other code seems to be chosen for that GPU
    POSSIBLE = 2
    LIKELY = 3


class Gap(NamedTuple):
    """The object files of one binary that have no code for one GPU."""

    doubt: Doubt
    objects: tuple[Targets, ...]
    substitute: SharedObject | None = None  # another build that does serve the GPU


def objects_of(binary: SharedObject) -> dict[Targets, int]:
    """Return how many of the binary's object files have each combination of targets."""
    return binary.image.gpu_code.objects if binary.image.gpu_code else {}


def targets_of(*binaries: SharedObject) -> tuple[str, ...]:
    """Return every target that any kernel of these binaries is compiled for."""
    return gpu_targets.in_order(t for b in binaries for each in objects_of(b) for t in each)


class Coverage:
    """The GPU code of the binaries that are shipped together."""

    def __init__(self, binaries: Iterable[SharedObject]) -> None:
        self.binaries = [binary for binary in binaries if objects_of(binary)]
        self._targets = {binary: targets_of(binary) for binary in self.binaries}
        self._builds = grouped(self.binaries, _without_label)
        self._families = {
            name: list({each: None for b in family for each in objects_of(b)})[:_MOST_COMPARED]
            for name, family in grouped(self.binaries, _family).items()
        }
        # Without these, the work would grow with the cube of a binary's kinds of object.
        self._serves, self._gpus = cache(serves), cache(_gpus)
        self._counterparts = cache(self._find_counterparts)

    def gap(self, binary: SharedObject, gpu: str) -> Gap | None:
        """Return the most doubtful of the binary's objects that lack code for a GPU, if any do.

        Code for the other vendor's GPUs is not counted.
        """
        objects = [each for each in objects_of(binary) if is_cuda(min(each)) == is_cuda(gpu)]
        lacking = [targets for targets in objects if not self._serves(targets, gpu)]
        if not lacking:
            return None
        if len(lacking) == len(objects):
            fitting = (b for b in self._other_builds(binary) if serves(self._targets[b], gpu))
            substitute = next(fitting, None)
            return Gap(Doubt.CHOSEN if substitute else Doubt.LIKELY, tuple(lacking), substitute)
        by_doubt = grouped(lacking, lambda targets: self._doubt(binary, targets, gpu))
        return Gap(max(by_doubt), tuple(by_doubt[max(by_doubt)]))

    def partly_served(self, *binaries: SharedObject) -> tuple[str, ...]:
        """Return those of the binaries' targets whose GPU may meet a kernel that lacks it."""

        def is_partial(target: str) -> bool:
            serves_any_later = serves([target], _FUTURE_GPU)
            gpus = (target, _FUTURE_GPU) if serves_any_later else (target,)
            gaps = (self.gap(binary, gpu) for binary in binaries for gpu in gpus)
            return any(gap and gap.doubt > Doubt.CHOSEN for gap in gaps)

        return tuple(filter(is_partial, targets_of(*binaries)))

    def narrow_objects(self, binary: SharedObject) -> list[Targets]:
        """Return the binary's objects that serve one generation, with no sign that it is meant."""
        own = self._targets[binary]
        if is_one_generation(own):
            every_build = {t for b in self._other_builds(binary) for t in self._targets[b]}
            return list(objects_of(binary)) if is_one_generation({*own, *every_build}) else []
        return [
            targets
            for targets in objects_of(binary)
            if is_one_generation(targets)
            and not all(map(is_specific, targets))
            and not self._counterparts(binary, targets)
        ]

    def _doubt(self, binary: SharedObject, targets: Targets, gpu: str) -> Doubt:
        """Judge an object that has no code for a GPU, in a binary whose other objects have."""
        counterparts = self._counterparts(binary, targets)
        if all(map(is_specific, targets)) or any(self._serves(c, gpu) for c in counterparts):
            return Doubt.CHOSEN
        if counterparts or _needs_a_newer_gpu(targets, gpu):
            return Doubt.POSSIBLE
        return Doubt.LIKELY

    def _find_counterparts(self, binary: SharedObject, targets: Targets) -> list[Targets]:
        """Return the objects that the library may choose instead of one with these targets.

        They are in the same family of libraries, and for wholly other GPUs. The binary's widest
        object, which is taken for its common code, must have GPUs of both.
        """
        mine, widest = self._gpus(targets), max(map(self._gpus, objects_of(binary)), key=len)
        others = self._families[_family(binary)] if mine & widest else []
        return [o for o in others if self._gpus(o) & widest and self._gpus(o).isdisjoint(mine)]

    def _other_builds(self, binary: SharedObject) -> list[SharedObject]:
        """Return the binaries that the package may load instead, itself included.

        Their paths differ only in a GPU or a toolkit. If the path has the binary's own target, as
        ops_90a.so has, the binary is an extra for that GPU, and any other may stand in.
        """
        names = (target.removeprefix("sm_") for target in self._targets[binary])
        labels = (f"sm_?{name}" if name.isdecimal() else re.escape(name) for name in names)
        if re.search(rf"(?<![a-z0-9])(sm)?({'|'.join(labels)})(?![a-z0-9])", binary.label):
            return self.binaries
        return self._builds[_without_label(binary)]


def _without_label(binary: SharedObject) -> str:
    return re.sub(_BUILD_LABEL, "#", binary.path)


def _family(binary: SharedObject) -> str:
    return binary.image.family_of(binary.file_name)


def _gpus(targets: Targets) -> frozenset[str]:
    return frozenset(map(gpu_of, targets))


def _needs_a_newer_gpu(targets: Targets, gpu: str) -> bool:
    """Are the targets all newer than the GPU, as for kernels that use instructions it lacks?"""
    if not is_cuda(gpu) or is_one_generation(targets):
        return False
    return all(gpu_targets.number(t) > gpu_targets.number(gpu) for t in targets if is_cuda(t))
