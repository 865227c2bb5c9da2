"""The built-in editor: a few patches, and at most one appended segment."""

import shutil
import struct
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.elf.image import ElfLinkage
from wheelfix.formats.elf.layout import DT, HINT_TAGS, PT, SHT, Layout, Section
from wheelfix.formats.elf.placing import Placement, place
from wheelfix.formats.elf.references import symbols_in
from wheelfix.formats.elf.renaming import Renaming, rename
from wheelfix.formats.elf.section_map import DeclinedError, SectionMap
from wheelfix.formats.elf.table_proof import table_difference
from wheelfix.host.os_calls import write_at
from wheelfix.host.source import CHUNK_BYTES, chunks, open_source

_Patches = Iterator[tuple[int, bytes]]  # each by its offset in the new file


def relink_library(
    original: Path,
    target: Path,
    old: ElfLinkage,
    new: ElfLinkage,
    renames: Mapping[str, str],
    page: int,
    read: Collection[int] = (),
) -> None:
    """Write it with the new names and search paths, or raise DeclinedError and leave no file.

    `read` has the addresses of the sections that its code reads. They keep their places and bytes.
    """
    try:
        with open_source(original) as source:
            section_map = SectionMap(Layout(source))
            renaming = rename(section_map, old, new, renames)
            if section_map.dynamic.address in read:
                renaming = _squeezed(section_map, renaming)
            placement = place(section_map, _resized(section_map, renaming), page, read)
            shutil.copyfile(original, target)
            _write(target, section_map, renaming, placement, read)
            with open_source(target) as result:
                if fault := table_difference(section_map, Layout(result), renames):
                    raise DeclinedError(f"failed verification: {fault}")
    except (DeclinedError, DamagedBinaryError, struct.error) as error:
        target.unlink(missing_ok=True)
        if isinstance(error, DeclinedError):
            raise
        raise DeclinedError("has a damaged table") from error


def _entries_fit(section_map: SectionMap, renaming: Renaming) -> bool:
    stated = next(program for program in section_map.layout.programs if program.type == PT.DYNAMIC)
    return _dynamic_size(section_map, renaming) <= min(section_map.dynamic.size, stated.file_size)


def _dynamic_size(section_map: SectionMap, renaming: Renaming) -> int:
    return (len(renaming.entries) + 1) * section_map.layout.codec.dynamic.size


def _squeezed(section_map: SectionMap, renaming: Renaming) -> Renaming:
    """lld leaves no spare entry, but no loader needs the count of the relative relocations."""
    if not _entries_fit(section_map, renaming):
        renaming = renaming._replace(entries=[e for e in renaming.entries if e[0] not in HINT_TAGS])
    if not _entries_fit(section_map, renaming):
        raise DeclinedError("has no room there for another entry")
    return renaming


def _resized(section_map: SectionMap, renaming: Renaming) -> dict[Section, int]:
    """The sections that must move, with their new sizes."""
    sizes = {}
    if renaming.strings_size != section_map.strings.size:
        sizes[section_map.strings] = renaming.strings_size
    if renaming.interpreter:
        if not (section := section_map.interpreter):
            raise DeclinedError("has no section for its interpreter")
        sizes[section] = max(len(renaming.interpreter), section.size)
    if not _entries_fit(section_map, renaming):
        sizes[section_map.dynamic] = max(
            _dynamic_size(section_map, renaming), section_map.dynamic.size
        )
    return sizes


def _write(
    target: Path,
    section_map: SectionMap,
    renaming: Renaming,
    placement: Placement,
    read: Collection[int],
) -> None:
    with open(target, "r+b", buffering=0) as file:
        if placement.kept_bytes < section_map.layout.source.size:
            file.truncate(placement.kept_bytes)
        for patches in (
            _moves(section_map, placement, read),
            _names(section_map, renaming, placement.moved),
            _debug_symbols(section_map, placement.moved),
            _headers(section_map, placement),
        ):
            for offset, data in patches:
                write_at(file, offset, data)


def _moves(section_map: SectionMap, placement: Placement, read: Collection[int]) -> _Patches:
    for old, new in placement.moved.items():
        # A second copy of a table would swell the archive. But code may know where a note was.
        if old.type not in (SHT.NOTE, SHT.PROGBITS) and old.address not in read:
            end = min(old.offset + old.size, placement.kept_bytes)
            for start in range(old.offset, end, CHUNK_BYTES):
                yield start, bytes(min(CHUNK_BYTES, end - start))
        position = new.offset
        for chunk in chunks(section_map.layout.source, old.offset, old.size):
            yield position, chunk
            position += len(chunk)


def _names(
    section_map: SectionMap, renaming: Renaming, moved: Mapping[Section, Section]
) -> _Patches:
    codec = section_map.layout.codec
    tables = {tag: moved.get(section, section) for tag, section in section_map.tables.items()}
    for offset, data in renaming.string_patches:
        yield tables[DT.STRTAB].offset + offset, data
    for offset, name in renaming.version_files.items():
        yield tables[DT.VERNEED].offset + offset, struct.pack(f"{codec.order}I", name)
    if renaming.interpreter and section_map.interpreter:
        section = moved[section_map.interpreter]
        yield section.offset, renaming.interpreter.ljust(section.size, b"\0")
    values = {tag: section.address for tag, section in tables.items()}
    values[DT.STRSZ] = renaming.strings_size
    rows = [codec.dynamic.pack(tag, values.get(tag, value)) for tag, value in renaming.entries]
    length = (max(len(rows), len(section_map.layout.dynamic)) + 1) * codec.dynamic.size
    yield (
        moved.get(section_map.dynamic, section_map.dynamic).offset,
        b"".join(rows).ljust(length, b"\0"),
    )


def _debug_symbols(section_map: SectionMap, moved: Mapping[Section, Section]) -> _Patches:
    """Such as _DYNAMIC, and the symbol that older linkers give each section."""
    layout = section_map.layout
    table = next((section for section in section_map.stored if section.type == SHT.SYMTAB), None)
    if moved and table:
        for offset, value, old in symbols_in(layout, table, moved):
            yield offset, layout.codec.word.pack(value - old.address + moved[old].address)


def _headers(section_map: SectionMap, placement: Placement) -> _Patches:
    layout, codec = section_map.layout, section_map.layout.codec
    count, offset = len(placement.programs), placement.program_offset
    yield 0, codec.header.pack(*layout.header._replace(program_count=count, program_offset=offset))
    programs = b"".join(map(codec.pack_program, placement.programs))
    yield offset, programs.ljust(section_map.program_table.size, b"\0")
    for old, new in placement.moved.items():
        index = layout.sections.index(old)
        yield section_map.section_table.start + index * codec.section.size, codec.section.pack(*new)
