"""Find the sections of an ELF file that hold CUDA or HIP code."""

from collections.abc import Set

from wheelfix.formats.elf.layout import PF_R, PF_W, SHT, Layout
from wheelfix.formats.spans import Span
from wheelfix.host.source import BytesSource
from wheelfix.model.binary import GpuCode

_SECTIONS, _RELOCATABLE = (".nv_fatbin", ".hip_fatbin"), "__nv_relfatbin"
_REGISTERING = ("__cudaRegisterFatBinary", "__hipRegisterFatBinary")


def gpu_code(layout: Layout, imports: Set[str]) -> GpuCode | None:
    """Return the file's kernels, or None if it has none."""
    if not layout.sections and not imports.isdisjoint(_REGISTERING):
        return GpuCode({}, "the file has no section headers")
    if not (sections := _spans(layout, *_SECTIONS)):
        return None
    from wheelfix.formats.gpu.sections import read_gpu_code

    return read_gpu_code(layout.source, sections, _spans(layout, _RELOCATABLE))


def _spans(layout: Layout, *names: str) -> list[Span]:
    return [
        Span.sized(section.offset, 0 if section.type == SHT.NOBITS else section.size)
        for name, section in layout.loaded_sections
        if name in names
    ]


def constant_ranges(first_block: bytes) -> list[tuple[int, int]]:
    """Return the (offset, size) of each segment that holds constants, such as GPU code.

    A linker that makes no segment for them alone puts them with the machine code.
    """
    loads = [load for load in Layout(BytesSource(first_block)).loads if not load.flags & PF_W]
    # patchelf and wheelfix may add a read-only segment for tables, at the end of the file.
    has_its_own = any(load.flags == PF_R for load in loads[:1])
    return [(p.offset, p.file_size) for p in loads if p.flags == PF_R or not has_its_own]
