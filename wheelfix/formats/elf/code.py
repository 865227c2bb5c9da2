"""Read an ELF file's machine code in chunks, and find where it computes an address."""

from collections.abc import Iterator, Sequence

from wheelfix.formats.addressing import FINDERS, REACH, Code, Use
from wheelfix.formats.elf.layout import DT, ET_EXEC, SHF_EXECINSTR, SHT, Layout
from wheelfix.formats.spans import Span
from wheelfix.host.source import CHUNK_BYTES


def code_pieces(layout: Layout, arch: str) -> Iterator[Code]:
    """Yield the machine code of all executable sections, in chunks of about 1 MB.

    The chunks overlap, so that an instruction at the edge of one is whole in another.
    """
    tables = {name: section.address for name, section in layout.loaded_sections}
    got = tables.get(".got", layout.tags.get(DT.PLTGOT, 0))
    if not arch.startswith("ppc"):
        got = tables.get(".got.plt", layout.tags.get(DT.PLTGOT, got))
    is_fixed = layout.header.type == ET_EXEC
    for _, section in layout.program_sections:
        if section.flags & SHF_EXECINSTR and section.type != SHT.NOBITS:
            for start in range(0, section.size, CHUNK_BYTES):
                size = min(CHUNK_BYTES + 2 * REACH, section.size - start)
                data = layout.read_at_most(section.address + start, size)
                yield Code(data, section.address + start, layout.codec.byte_order, got, is_fixed)


def uses(layout: Layout, arch: str, spans: Sequence[Span]) -> Iterator[Use]:
    """Yield each instruction that computes an address in the spans, and perhaps some near them.

    Each comes as (its own address, the address that it computes). `arch` must be in FINDERS.
    """
    for code in code_pieces(layout, arch) if spans else ():
        for span in spans:
            yield from FINDERS[arch](code, span)
