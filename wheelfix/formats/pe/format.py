"""The PE format, as the rest of wheelfix reads it."""

from wheelfix.formats.base import Format
from wheelfix.formats.pe.gpu_code import gpu_code_ranges
from wheelfix.formats.pe.layout import Layout
from wheelfix.formats.pe.reader import read_pe
from wheelfix.formats.pe.strings import data_sections, references_into
from wheelfix.host.source import Source
from wheelfix.model.binary import Binary, Part


class PeFormat(Format):
    """Parses Windows DLLs and programs, and finds their strings and what refers to them."""

    def read(self, source: Source, label: str, *, with_code: bool) -> Binary | None:
        return read_pe(source, label, with_code=with_code)

    def gpu_code_ranges(self, first_block: bytes) -> list[tuple[int, int]]:
        return gpu_code_ranges(first_block)

    def unedited_parts(self, source: Source) -> list[Part]:
        from wheelfix.formats.pe.parts import unedited_sections

        return unedited_sections(source)

    def string_ranges(self, source: Source, arch: str) -> list[tuple[int, int]]:
        return [(section.offset, section.file_size) for section in data_sections(Layout(source))]

    def string_references(self, source: Source, arch: str, offset: int, size: int) -> list[int]:
        return references_into(Layout(source), offset, size)


FORMAT = PeFormat()
