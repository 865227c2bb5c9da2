"""Add to a binary's image the instruction set that its code needs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from wheelfix.formats.encodings import AVX, SSE4
from wheelfix.formats.machine_code import MachineCode
from wheelfix.model.binary import Image
from wheelfix.model.cpu_levels import InstructionSet, rank

AnyImage = TypeVar("AnyImage", bound=Image)


def with_cpu_need(
    image: AnyImage, code: MachineCode | None, assumed: Sequence[InstructionSet] = ()
) -> AnyImage:
    """Return the image with what its code needs of the CPU, if that is more than its headers say.

    `assumed` has the instruction sets that every CPU of the binary's system has.
    """
    if code is None or _is_plain(code):
        return image
    from wheelfix.formats.cpu_study import Study

    need = Study(code, image).newest_need(assumed)
    if need is None or (image.cpu_need and rank(image.cpu_need.level) > rank(need.level)):
        return image
    return replace(image, cpu_need=need)


def _is_plain(code: MachineCode) -> bool:
    """Is it a little x86-64 code with no sign of a newer instruction, as most modules are?"""
    if code.family != "x86_64" or code.is_sampled:
        return False
    return not any(encoding.new.is_in(code.sample[0].code) for encoding in (AVX, SSE4))
