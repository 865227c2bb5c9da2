"""Find the sections of a PE file that hold CUDA or HIP code."""

from wheelfix.formats.pe.layout import Layout, Section, is_pe_file, read_sections
from wheelfix.formats.spans import Span
from wheelfix.host.source import BytesSource
from wheelfix.model.binary import GpuCode

# These are ELF's names, cut to the eight bytes that a section header has room for.
_SECTIONS, _RELOCATABLE = (b".nv_fatb", b".hip_fat"), b"__nv_rel"


def gpu_code(layout: Layout) -> GpuCode | None:
    """Return the file's kernels, or None if it has none."""
    if not (sections := _spans(layout.sections, *_SECTIONS)):
        return None
    from wheelfix.formats.gpu.sections import read_gpu_code

    return read_gpu_code(layout.source, sections, _spans(layout.sections, _RELOCATABLE))


def gpu_code_ranges(first_block: bytes) -> list[tuple[int, int]]:
    """Return the (offset, size) of each section of GPU code, from a file's first bytes."""
    source = BytesSource(first_block)
    sections = read_sections(source) if is_pe_file(source) else []
    return [(span.start, span.size) for span in _spans(sections, *_SECTIONS, _RELOCATABLE)]


def _spans(sections: list[Section], *names: bytes) -> list[Span]:
    return [
        Span.sized(
            section.offset, min(section.file_size, section.virtual_size or section.file_size)
        )
        for section in sections
        if section.name in names
    ]
