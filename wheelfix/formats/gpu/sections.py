"""Read which targets a binary's kernels are compiled for, from its sections of GPU code."""

from collections import Counter
from collections.abc import Iterable

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.gpu.walk import RationedSource, containers
from wheelfix.formats.spans import Span
from wheelfix.host.source import Source
from wheelfix.model.binary import GpuCode
from wheelfix.model.gpu_targets import is_ptx, serves

_Objects = Counter[frozenset[str]]
_MOST_TARGETS = _MOST_COMBINATIONS = 128


def read_gpu_code(
    source: Source, sections: Iterable[Span], relocatable: Iterable[Span] = ()
) -> GpuCode | None:
    """Return the kernels in these sections, or None if they have none. A fault is not raised.

    `relocatable` are the sections in which `nvcc -rdc` keeps the inputs of its device link.
    """
    rationed = RationedSource(source)
    inputs, fault = _objects_in(rationed, relocatable)
    objects, unread = _objects_in(rationed, sections)
    if inputs and not fault:
        _add_relinkable_ptx(objects, inputs)
    return GpuCode(dict(objects), unread) if objects or unread else None


def _objects_in(source: RationedSource, sections: Iterable[Span]) -> tuple[_Objects, str]:
    """Count the object files that have kernels by their targets, and say why any is left out."""
    objects, unread = _Objects(), ""
    targets: set[str] = set()
    try:
        for section in sections:
            container = None
            for container in containers(source, *section):
                unread = unread or container.unread
                if container.has_kernels and not container.unread:
                    targets.update(container.targets)
                    if len(targets) > _MOST_TARGETS or len(objects) > _MOST_COMBINATIONS:
                        return objects, "it names too many targets"
                    objects[frozenset(container.targets)] += 1
            if container is None:
                unread = "its section is blank, as when the code is kept in another file"
    except DamagedBinaryError as error:
        unread = error.problem
    return objects, unread


def _add_relinkable_ptx(objects: _Objects, inputs: _Objects) -> None:
    """Give the result of a device link the PTX of its inputs, which the driver can link again.

    That result has only machine code. It is taken to be the widest object that is so.
    """
    without_ptx = [targets for targets in objects if not any(map(is_ptx, targets))]
    ptx = {target for targets in inputs for target in targets if is_ptx(target)}
    usable = {target for target in ptx if all(serves(targets, target) for targets in inputs)}
    if without_ptx and usable:
        linked = max(without_ptx, key=len)
        objects -= Counter([linked])
        objects[linked | usable] += 1
