"""The sections by which two ELF files are compared where a build ID is lacking."""

from wheelfix.formats.elf.layout import Layout
from wheelfix.host.source import Source
from wheelfix.model.binary import Part

_KEPT = (".text", ".rodata", ".lrodata", ".data", ".tdata")


def elf_parts(source: Source) -> list[Part]:
    """Return the sections of code and data that neither strip nor a new RPATH alters."""
    return [
        Part(section.address, section.offset, section.size, is_code=name.startswith(".text"))
        for name, section in Layout(source).program_sections
        if name.startswith(_KEPT)
    ]
