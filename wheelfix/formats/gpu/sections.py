"""Read which targets a binary's kernels are compiled for, from its sections of GPU code."""

from collections import Counter
from collections.abc import Iterable

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.gpu.walk import RationedSource, containers
from wheelfix.formats.spans import Span
from wheelfix.host.source import Source
from wheelfix.model.binary import GpuCode
from wheelfix.model.gpu_targets import gpu_of, is_ptx

_Objects = Counter[frozenset[str]]
_MOST_TARGETS = _MOST_COMBINATIONS = 128


def read_gpu_code(
    source: Source, sections: Iterable[Span], relocatable: Iterable[Span] = ()
) -> GpuCode | None:
    """Return the kernels in these sections, or None if they have none. A fault is not raised.

    `relocatable` are the sections in which `nvcc -rdc` keeps the inputs of its device link. The
    driver links those again for a GPU that the link left out, so they count instead of its result.
    """
    rationed = RationedSource(source)
    inputs, fault = _objects_in(rationed, relocatable)
    objects, unread = _objects_in(rationed, sections)
    if inputs and not fault:
        objects = _without_the_link(objects, inputs) + inputs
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


def _without_the_link(objects: _Objects, inputs: _Objects) -> _Objects:
    """Leave out the result of a device link, which no header marks, if it can be told."""
    results = [each for each in objects if any(_is_linked_from(each, one) for one in inputs)]
    return objects - Counter(results[:1])


def _is_linked_from(result: frozenset[str], source: frozenset[str]) -> bool:
    """Has `result` the machine code of `source`, and besides only code from the latter's PTX?"""
    machine_code = {target for target in source if not is_ptx(target)}
    return machine_code <= result <= machine_code | set(map(gpu_of, source))
