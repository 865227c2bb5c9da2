"""The built-in ELF editor, which patches a file and appends at most one segment."""

import shutil
import struct
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.elf.image import ElfLinkage
from wheelfix.formats.elf.layout import DT, HINT_TAGS, PT, SHT, Layout, Section
from wheelfix.formats.elf.placing import Placement, place
from wheelfix.formats.elf.references import symbols_in
from wheelfix.formats.elf.renaming import Renaming, plan_renaming
from wheelfix.formats.elf.section_map import DeclinedError, SectionMap
from wheelfix.formats.elf.table_proof import table_difference
from wheelfix.host.os_calls import write_at
from wheelfix.host.source import CHUNK_BYTES, chunks, open_source

_Patches = Iterator[tuple[int, bytes]]  # offsets in the new file, and the bytes to write there


def relink_library(
    original: Path,
    target: Path,
    old: ElfLinkage,
    new: ElfLinkage,
    renames: Mapping[str, str],
    page: int,
    pinned: Collection[int] = (),
) -> None:
    """Write `original` to `target`, changing its linkage from `old` to `new`.

    `renames` maps old DT_NEEDED names to new ones, and an added segment is aligned for `page`.
    `pinned` has the addresses of the sections that the file's own code reads. Those keep their
    addresses and bytes. If the edit cannot be made safely, raise DeclinedError and leave no file.
    """
    try:
        with open_source(original) as source:
            section_map = SectionMap(Layout(source))
            renaming = plan_renaming(section_map, old, new, renames)
            if section_map.dynamic.address in pinned:
                renaming = _fit_in_place(section_map, renaming)
            placement = place(section_map, _resized(section_map, renaming), page, pinned)
            shutil.copyfile(original, target)
            _write(target, section_map, renaming, placement, pinned)
            with open_source(target) as result:
                if fault := table_difference(section_map, Layout(result), renames):
                    raise DeclinedError(f"failed verification: {fault}")
    except (DeclinedError, DamagedBinaryError, struct.error) as error:
        target.unlink(missing_ok=True)
        if isinstance(error, DeclinedError):
            raise
        raise DeclinedError("has a damaged table") from error


def _entries_fit(section_map: SectionMap, renaming: Renaming) -> bool:
    """Do the new dynamic entries fit in the old dynamic section?"""
    stated = next(program for program in section_map.layout.programs if program.type == PT.DYNAMIC)
    return _dynamic_size(section_map, renaming) <= min(section_map.dynamic.size, stated.file_size)


def _dynamic_size(section_map: SectionMap, renaming: Renaming) -> int:
    return (len(renaming.entries) + 1) * section_map.layout.codec.dynamic.size


def _fit_in_place(section_map: SectionMap, renaming: Renaming) -> Renaming:
    """Return `renaming` with dynamic entries that fit the old dynamic section.

    lld leaves no spare entry there. So if the entries do not fit, drop DT_RELACOUNT and
    DT_RELCOUNT, which are only hints. Raise DeclinedError if they still do not fit.
    """
    if not _entries_fit(section_map, renaming):
        renaming = renaming._replace(entries=[e for e in renaming.entries if e[0] not in HINT_TAGS])
    if not _entries_fit(section_map, renaming):
        raise DeclinedError("has no room there for another entry")
    return renaming


def _resized(section_map: SectionMap, renaming: Renaming) -> dict[Section, int]:
    """Map each section that the edit must move to its new size.

    Those are .dynstr and .dynamic if they outgrow their places, and .interp if its path changes.
    """
    sizes = {}
    if renaming.strings_size != section_map.strings.size:
        sizes[section_map.strings] = renaming.strings_size
    if renaming.interpreter:
        if not (section := section_map.interpreter):
            raise DeclinedError("has no section for its interpreter")
        sizes[section] = max(len(renaming.interpreter), section.size)
    if not _entries_fit(section_map, renaming):
        dynamic = section_map.dynamic
        sizes[dynamic] = max(_dynamic_size(section_map, renaming), dynamic.size)
    return sizes


def _write(
    target: Path,
    section_map: SectionMap,
    renaming: Renaming,
    placement: Placement,
    pinned: Collection[int],
) -> None:
    with open(target, "r+b", buffering=0) as file:
        if placement.kept_bytes < section_map.layout.source.size:
            file.truncate(placement.kept_bytes)
        for patches in (
            _copy_patches(section_map, placement, pinned),
            _linkage_patches(section_map, renaming, placement.moved),
            _symbol_patches(section_map, placement.moved),
            _header_patches(section_map, placement),
        ):
            for offset, data in patches:
                write_at(file, offset, data)


def _copy_patches(
    section_map: SectionMap, placement: Placement, pinned: Collection[int]
) -> _Patches:
    """Yield (file offset, bytes) to copy each moved section to its new place, and zero the old.

    The old bytes stay for notes, .interp and the sections whose addresses are in `pinned`.
    """
    for old, new in placement.moved.items():
        # Zeros compress better than a second copy of a table. Notes and .interp are kept, since
        # the file's code may read them at their old addresses.
        if old.type not in (SHT.NOTE, SHT.PROGBITS) and old.address not in pinned:
            end = min(old.offset + old.size, placement.kept_bytes)
            for start in range(old.offset, end, CHUNK_BYTES):
                yield start, bytes(min(CHUNK_BYTES, end - start))
        position = new.offset
        for chunk in chunks(section_map.layout.source, old.offset, old.size):
            yield position, chunk
            position += len(chunk)


def _linkage_patches(
    section_map: SectionMap, renaming: Renaming, moved: Mapping[Section, Section]
) -> _Patches:
    """Yield (file offset, bytes) for the new strings, DT_VERNEED names, .interp and .dynamic."""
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
    dynamic = moved.get(section_map.dynamic, section_map.dynamic)
    yield dynamic.offset, b"".join(rows).ljust(length, b"\0")


def _symbol_patches(section_map: SectionMap, moved: Mapping[Section, Section]) -> _Patches:
    """Yield (file offset, bytes) to update the .symtab symbols that point into a moved section.

    Examples are _DYNAMIC, and the symbol that older linkers give each section.
    """
    layout = section_map.layout
    table = next((section for section in section_map.stored if section.type == SHT.SYMTAB), None)
    if moved and table:
        for offset, value, old in symbols_in(layout, table, moved):
            yield offset, layout.codec.word.pack(value - old.address + moved[old].address)


def _header_patches(section_map: SectionMap, placement: Placement) -> _Patches:
    """Yield (file offset, bytes) for the new ELF header, program headers and section headers."""
    layout, codec = section_map.layout, section_map.layout.codec
    count, offset = len(placement.programs), placement.program_offset
    yield 0, codec.header.pack(*layout.header._replace(program_count=count, program_offset=offset))
    programs = b"".join(map(codec.pack_program, placement.programs))
    yield offset, programs.ljust(section_map.program_table.size, b"\0")
    for old, new in placement.moved.items():
        index = layout.sections.index(old)
        yield section_map.section_table.start + index * codec.section.size, codec.section.pack(*new)
