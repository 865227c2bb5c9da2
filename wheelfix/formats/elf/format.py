"""The ELF format, as the rest of wheelfix reads it."""

from collections.abc import Sequence

from wheelfix.formats.base import Format
from wheelfix.formats.elf.gpu_code import constant_ranges
from wheelfix.formats.elf.layout import Layout
from wheelfix.formats.elf.reader import read_elf, table_ranges
from wheelfix.formats.elf.strings import data_ranges
from wheelfix.host.source import Source
from wheelfix.model.binary import Binary, Part

# Two files that have no build ID are compared by these sections.
_COMPARED = (".text", ".rodata", ".lrodata", ".data", ".tdata")


class ElfFormat(Format):
    """Parses Linux binaries, and finds their code, strings and dlopen calls."""

    def read(self, source: Source, label: str, *, with_code: bool) -> Binary | None:
        return read_elf(source, label, with_code=with_code)

    def likely_ranges(self, first_block: bytes) -> list[tuple[int, int]]:
        return table_ranges(first_block)

    def gpu_code_ranges(self, first_block: bytes) -> list[tuple[int, int]]:
        return constant_ranges(first_block)

    def parts(self, source: Source) -> list[Part]:
        """Return the sections of code and data that neither strip nor a new RPATH alters."""
        return [
            Part(section.address, section.offset, section.size, is_code=name.startswith(".text"))
            for name, section in Layout(source).program_sections
            if name.startswith(_COMPARED)
        ]

    def string_ranges(self, source: Source, arch: str) -> list[tuple[int, int]]:
        return data_ranges(Layout(source))

    def string_references(self, source: Source, arch: str, offset: int, size: int) -> list[int]:
        from wheelfix.formats.elf.self_reading import references_into

        return references_into(Layout(source), arch, offset, size)

    def only_goes_to_dlopen(
        self, source: Source, arch: str, offset: int, *, tail_calls: bool
    ) -> bool:
        from wheelfix.formats.elf.dlopen_calls import only_goes_to_dlopen

        return only_goes_to_dlopen(Layout(source), arch, offset, tail_calls=tail_calls)

    def dlopen_only_gets(self, source: Source, arch: str, offsets: Sequence[int]) -> bool:
        from wheelfix.formats.elf.dlopen_calls import dlopen_only_gets

        return dlopen_only_gets(Layout(source), arch, offsets)


FORMAT = ElfFormat()
