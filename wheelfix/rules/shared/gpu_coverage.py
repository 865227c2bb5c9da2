"""Decide which of a package's object files have no code for a GPU, and whether that is meant."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model.gpu_targets import (
    gpu_of,
    in_order,
    is_cuda,
    is_one_generation,
    is_specific,
    serves,
)
from wheelfix.model.graph import SharedObject
from wheelfix.resolving.context.context import Context
from wheelfix.settings.libraries import LibraryRole

Targets = frozenset[str]  # of one object file
_FUTURE_GPU = "sm_990"
# A GPU or a toolkit's version in a path, as in sm90/ops.so and libops_cuda128.so.
_BUILD_LABEL = r"(?i)(?<![a-z])(sm|gfx|cuda|cu|rocm|hip)[_-]?\d[\da-f]*(\.\d+)*"


class Gap(NamedTuple):
    """The object files of one binary that have no code for one GPU."""

    objects: tuple[Targets, ...]
    substitute: str  # what the package is taken to choose on that GPU; empty if there is nothing


def objects_of(binary: SharedObject) -> dict[Targets, int]:
    """Return how many of the binary's object files have each combination of targets."""
    return binary.image.gpu_code.objects if binary.image.gpu_code else {}


def targets_of(*binaries: SharedObject) -> tuple[str, ...]:
    """Return every target that any kernel of these binaries is compiled for."""
    return in_order(t for b in binaries for each in objects_of(b) for t in each)


class Coverage:
    """The GPU code of the binaries that are shipped together."""

    def __init__(self, context: Context, binaries: Iterable[SharedObject]) -> None:
        self._targets = {binary: targets_of(binary) for binary in binaries if objects_of(binary)}
        self.binaries = list(self._targets)
        self._tuned = {b for b in self.binaries if context.has_role(b.file_name, LibraryRole.TUNED)}
        self._builds = grouped(self.binaries, _without_label)

    def gap(self, binary: SharedObject, gpu: str) -> Gap | None:
        """Return the binary's objects that lack code for a GPU, or None if none of them does.

        Code for the other vendor's GPUs is not counted.
        """
        objects = [each for each in objects_of(binary) if is_cuda(min(each)) == is_cuda(gpu)]
        lacking = tuple(targets for targets in objects if not serves(targets, gpu))
        if not lacking:
            return None
        if len(lacking) < len(objects):
            return Gap(lacking, "other kernels" if binary in self._tuned else "")
        fitting = (b.label for b in self._other_builds(binary) if serves(self._targets[b], gpu))
        return Gap(lacking, next(fitting, ""))

    def partly_served(self, *binaries: SharedObject) -> tuple[str, ...]:
        """Return those of the binaries' targets whose GPU may meet a kernel that lacks it."""

        def is_partial(target: str) -> bool:
            serves_any_later = serves([target], _FUTURE_GPU)
            gpus = (target, _FUTURE_GPU) if serves_any_later else (target,)
            gaps = (self.gap(binary, gpu) for binary in binaries for gpu in gpus)
            return any(gap and not gap.substitute for gap in gaps)

        return tuple(filter(is_partial, targets_of(*binaries)))

    def narrow_objects(self, binary: SharedObject) -> list[Targets]:
        """Return the binary's objects that serve one generation, with no sign that it is meant."""
        own, objects = self._targets[binary], objects_of(binary)
        if is_one_generation(own):
            every_build = {t for b in self._other_builds(binary) for t in self._targets[b]}
            return list(objects) if is_one_generation({*own, *every_build}) else []
        if binary in self._tuned:
            return []
        narrow = (t for t in objects if is_one_generation(t) and not all(map(is_specific, t)))
        return [targets for targets in narrow if not _has_a_counterpart(targets, objects)]

    def _other_builds(self, binary: SharedObject) -> list[SharedObject]:
        """Return the binaries that the package may load instead, itself included.

        Their paths differ only in a GPU or a toolkit. If the path has the binary's own target, as
        ops_90a.so has, the binary is an extra for that GPU, and any but a tuned one may stand in.
        """
        names = (target.removeprefix("sm_") for target in self._targets[binary])
        labels = (f"sm_?{name}" if name.isdecimal() else re.escape(name) for name in names)
        if re.search(rf"(?<![a-z0-9])(sm)?({'|'.join(labels)})(?![a-z0-9])", binary.label):
            return [other for other in self.binaries if other not in self._tuned]
        return self._builds[_without_label(binary)]


def _without_label(binary: SharedObject) -> str:
    return re.sub(_BUILD_LABEL, "#", binary.path)


def _has_a_counterpart(targets: Targets, objects: Collection[Targets]) -> bool:
    """Is another of a binary's objects for wholly other GPUs, so that it may be chosen instead?

    The widest object, which is taken for the binary's common code, must have GPUs of both.
    """
    mine, others = set(map(gpu_of, targets)), [set(map(gpu_of, each)) for each in objects]
    widest = max(others, key=len)
    return bool(mine & widest) and any(other & widest and not other & mine for other in others)
