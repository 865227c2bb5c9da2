"""Match an ELF file's sections with what the loader reads, as the built-in editor needs."""

from wheelfix.formats.elf.layout import DT, PT, SHF_ALLOC, SHT, Layout, ProgramHeader, Section
from wheelfix.formats.spans import Span
from wheelfix.host.source import chunks, require_range

# The tables that are found only through their dynamic entries, and so can be moved.
TABLE_TYPES: dict[int, int] = {
    DT.STRTAB: SHT.STRTAB,
    DT.SYMTAB: SHT.DYNSYM,
    DT.HASH: SHT.HASH,
    DT.GNU_HASH: SHT.GNU_HASH,
    DT.VERSYM: SHT.VERSYM,
    DT.VERDEF: SHT.VERDEF,
    DT.VERNEED: SHT.VERNEED,
}
_FILLER = b"\0XZ"  # patchelf fills the place of what it moves with one of these letters


class DeclinedError(Exception):
    """The built-in editor cannot safely edit this file.

    The message continues a sentence that starts with the file's name.
    """


def in_file(part: Section | ProgramHeader) -> Span:
    """Return the range of file offsets that a section or segment takes."""
    size = part.size if isinstance(part, Section) else part.file_size
    return Span(part.offset, part.offset + size)


def in_memory(part: Section | ProgramHeader) -> Span:
    """Return the range of addresses that a section or segment takes."""
    if isinstance(part, Section):
        return Span(part.address, part.address + part.size)
    # The zero-filled part of PT_TLS (.tbss) is allocated for each thread, not at these addresses.
    size = part.file_size if part.type == PT.TLS else part.memory_size
    return Span(part.address, part.address + size)


class SectionMap:
    """An ELF file's sections, with the one for each dynamic table, for the built-in editor.

    Raises DeclinedError if the layout is too unusual to edit safely, such as when sections are
    missing, overlap, or disagree with the program headers or dynamic entries.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout, header = layout, layout.header
        if not layout.sections:
            raise DeclinedError("has no section headers")
        self.program_table = Span.sized(
            header.program_offset, header.program_count * header.program_size
        )
        self.section_table = Span.sized(
            header.section_offset, len(layout.sections) * header.section_size
        )
        self.headers = [Span(0, layout.codec.header.size), self.program_table, self.section_table]
        # The sections that have bytes in the file, and those of them that are loaded.
        empty_types = (0, SHT.NOBITS)
        self.stored = [s for s in layout.sections if s.size and s.type not in empty_types]
        self.loaded = [section for section in self.stored if section.flags & SHF_ALLOC]
        self._spans = [*self.headers, *map(in_file, self.stored)]
        require_range(layout.source, 0, max(span.end for span in self._spans))
        self._require_plain_segments()
        for span in self.headers:
            self._require_alone(span)
        self.dynamic = self._dynamic_section()
        self.tables = {
            tag: self._section_at(address, TABLE_TYPES[tag])
            for tag, address in layout.dynamic
            if tag in TABLE_TYPES
        }
        if DT.STRTAB not in self.tables or DT.SYMTAB not in self.tables:
            raise DeclinedError("has no dynamic symbol table or string table")
        self.strings = self.tables[DT.STRTAB]
        self._require_plain_strings()
        self.require_whole(self.tables[DT.SYMTAB])

    @property
    def interpreter(self) -> Section | None:
        """The section that holds the path of PT_INTERP, or None."""
        program = self.layout.program(PT.INTERP)
        return next((s for s in self.loaded if program and in_file(s) == in_file(program)), None)

    def is_unused(self, span: Span) -> bool:
        """Is all of this file range that no section or header covers just padding?

        Zeros count as padding, and so do the filler and old section headers that patchelf leaves.
        """
        for gap in span.without(self._spans):
            position = gap.start
            while (stray := self._first_stray_byte(position, gap.end)) is not None:
                # A table of section headers starts with a row of zeros.
                start = stray // 8 * 8 - self.layout.codec.section.size
                position = start + self.section_table.size
                if not gap.covers(Span(start, position)) or not self._is_old_section_table(start):
                    return False
        return True

    def require_whole(self, section: Section) -> None:
        """Raise DeclinedError if the gap after the section holds anything but padding.

        The section may then be longer than its header says, and moving it would lose the rest. A
        loader takes no size from a section header, so such a file still works.
        """
        end = section.offset + section.size
        segment_end = section.offset + self.layout.file_range(section.address)[1]
        following = min([segment_end, *(span.start for span in self._spans if span.start >= end)])
        if not self.is_unused(Span(end, following)):
            raise DeclinedError("has data that belongs to no section")

    def require_mapped(self, section: Section) -> None:
        """Raise DeclinedError if the section's offset and address disagree with its segment's.

        Also raise it if the section runs past its segment, or overlaps another section or a header.
        """
        offset, available = self.layout.file_range(section.address)
        if offset != section.offset or available < section.size:
            raise DeclinedError("has a section that is not where its segment is")
        self._require_alone(in_file(section))

    def _first_stray_byte(self, start: int, end: int) -> int | None:
        for chunk in chunks(self.layout.source, start, end - start):
            if rest := chunk.lstrip(_FILLER):
                return start + len(chunk) - len(rest)
            start += len(chunk)
        return None

    def _is_old_section_table(self, offset: int) -> bool:
        """Does an outdated copy of the section headers start at this offset?

        Each run of patchelf writes a new table into its segment, and leaves the one before.
        """
        layout = self.layout
        rows = layout.codec.section.iter_unpack(layout.source.read(offset, self.section_table.size))
        return sorted(row[:2] for row in rows) == sorted((s.name, s.type) for s in layout.sections)

    def _require_alone(self, span: Span) -> None:
        first, last = span
        if len([start for start, end in self._spans if start < last and first < end]) > 1:
            raise DeclinedError("has sections or headers that overlap")

    def _require_plain_segments(self) -> None:
        end = 0
        for load in self.layout.loads:
            is_plain = load.physical == load.address and load.file_size <= load.memory_size
            if load.address < end or not is_plain:
                raise DeclinedError("has segments that overlap or are out of order")
            end = load.address + load.memory_size

    def _dynamic_section(self) -> Section:
        programs = [program for program in self.layout.programs if program.type == PT.DYNAMIC]
        if len(programs) != 1:
            raise DeclinedError("has no dynamic section, or several")
        section = self._section_at(programs[0].address, SHT.DYNAMIC)
        used = (len(self.layout.dynamic) + 1) * self.layout.codec.dynamic.size
        if used > min(section.size, programs[0].file_size):
            raise DeclinedError("has a dynamic section with no end")
        return section

    def _section_at(self, address: int, kind: int) -> Section:
        for section in self.loaded:
            if section.address == address and section.type == kind:
                self.require_mapped(section)
                return section
        raise DeclinedError("has a table that no section header describes")

    def _require_plain_strings(self) -> None:
        layout, strings = self.layout, self.strings
        last = layout.source.read(strings.offset + strings.size - 1, 1)
        if layout.tags.get(DT.STRSZ) != strings.size or last != b"\0":
            raise DeclinedError("has a string table of uncertain size")
        index = layout.sections.index(strings)
        users = {section for section in self.stored if section.link == index}
        if index == layout.names_index or users - {self.dynamic, *self.tables.values()}:
            raise DeclinedError("has an unknown section that uses the dynamic strings")
