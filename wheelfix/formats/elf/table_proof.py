"""Verify that the built-in editor kept the loader's tables intact, wherever it put them.

`proof.py` checks the linkage, code and data after any editor. These checks are stricter, and
patchelf could not pass them: it renumbers sections, rewrites symbols and splits notes.
"""

from collections.abc import Mapping

from wheelfix.formats.elf import references
from wheelfix.formats.elf.layout import DT, HINT_TAGS, PF_R, PT, Layout, ProgramHeader, Section
from wheelfix.formats.elf.references import LINKAGE_TAGS, text_at
from wheelfix.formats.elf.section_map import SectionMap, in_file, in_memory
from wheelfix.formats.spans import Span
from wheelfix.host.source import same_bytes


def table_difference(old: SectionMap, edited: Layout, renames: Mapping[str, str]) -> str | None:
    """Check that an edit changed no header or table beyond the linkage and where tables lie.

    Return a phrase for the first fault, such as "a dynamic entry changed", or None. Some faults
    raise DeclinedError instead. `renames` maps old DT_NEEDED names to new ones, which DT_VERNEED
    must now use.
    """
    # SectionMap raises unless each table is a section that is mapped and overlaps no other.
    new = SectionMap(edited)
    count, offset = edited.header.program_count, edited.header.program_offset
    if old.layout.header._replace(program_count=count, program_offset=offset) != edited.header:
        return "its header changed"
    dropped = HINT_TAGS - edited.tags.keys()
    if [entry for entry in _other_entries(old) if entry[0] not in dropped] != _other_entries(new):
        return "a dynamic entry changed"
    return (
        _section_difference(old, new)
        or _segment_difference(old, new)
        or _header_difference(old, new)
        or _version_difference(old, new, renames)
        or _string_difference(old, new)
    )


def _other_entries(section_map: SectionMap) -> list[tuple[int, int]]:
    """Return the dynamic entries other than DT_NEEDED, SONAME, RPATH and RUNPATH, to compare.

    So that they are equal across an edit, a table's address is replaced by its section's index, and
    DT_STRSZ by 0.
    """
    layout = section_map.layout
    values = {tag: layout.sections.index(section) for tag, section in section_map.tables.items()}
    values[DT.STRSZ] = 0
    return [(t, values.get(t, value)) for t, value in layout.dynamic if t not in LINKAGE_TAGS]


def _section_difference(old: SectionMap, new: SectionMap) -> str | None:
    resizable = (old.strings, old.dynamic, old.interpreter)  # `proof.py` reads the interpreter
    rewritten = (*resizable, old.tables.get(DT.VERNEED))
    tables = set(old.tables.values())
    for before, after in zip(old.layout.sections, new.layout.sections, strict=True):
        if before != after:
            size = after.size if before in resizable else before.size
            if after != before._replace(address=after.address, offset=after.offset, size=size):
                return "a section header changed"
            if before != old.strings and (after.address - before.address) % (before.align or 1):
                return "a table is no longer aligned"
            new.require_mapped(after)
        elif before not in tables:
            continue
        if before not in rewritten and not _same_section(old, new, before, after, []):
            return "one of its tables changed"
    return None


def _segment_difference(old: SectionMap, new: SectionMap) -> str | None:
    added = [load for load in new.layout.loads if load not in old.layout.loads]
    if len(added) > 1 or not all(load.flags & PF_R for load in added):
        return "its segments changed"
    for load in old.layout.loads:
        is_gone = load not in new.layout.loads
        if is_gone and any(in_file(load).meets(in_file(s)) for s in {*old.loaded} & {*new.loaded}):
            return "a segment is gone"
    return None


def _header_difference(old: SectionMap, new: SectionMap) -> str | None:
    before, after = ([p for p in side.layout.programs if p.type != PT.LOAD] for side in (old, new))
    if [(p.type, p.flags, p.align) for p in before] != [(p.type, p.flags, p.align) for p in after]:
        return "its program headers changed"
    for pair in zip(before, after, strict=True):
        if not _leads_to_the_same(old, new, *pair):
            return f"its program header of type {pair[0].type:#x} no longer leads to the same"
    return None


def _leads_to_the_same(
    old: SectionMap, new: SectionMap, before: ProgramHeader, after: ProgramHeader
) -> bool:
    """Does a program header describe the same contents after the edit as before it?"""
    if before.type == PT.PHDR:
        is_as_far = after.address - before.address == after.offset - before.offset
        return in_file(after) == new.program_table and is_as_far
    if before.type == PT.DYNAMIC:
        return after.offset == new.dynamic.offset
    if before.type == PT.INTERP and before != after:
        return new.interpreter is not None and new.interpreter.address == after.address
    if before.type not in (PT.NOTE, PT.GNU_PROPERTY, PT.INTERP):
        return before == after
    if before != after:
        is_mapped = new.layout.file_range(after.address)[0] == after.offset
        if not is_mapped or in_memory(before).size != in_memory(after).size:
            return False
    elif in_file(before).meets(old.program_table):
        return True  # an old patchelf left this header stale, so it has no contents to compare
    return before.file_size == after.file_size and same_bytes(
        old.layout.source, before.offset, new.layout.source, after.offset, before.file_size
    )


def _version_difference(old: SectionMap, new: SectionMap, renames: Mapping[str, str]) -> str | None:
    if DT.VERNEED not in old.tables:
        return None
    before, after = references.version_files(old), references.version_files(new)
    fields = [Span(at, at + 4) for at in before]
    if not _same_section(old, new, old.tables[DT.VERNEED], new.tables[DT.VERNEED], fields):
        return "the symbol versions that it needs changed"
    for at, offset in before.items():
        name = text_at(old, offset)
        if text_at(new, after[at]) != renames.get(name, name):
            return "it asks for symbol versions from the wrong library"
    return None


def _string_difference(old: SectionMap, new: SectionMap) -> str | None:
    """Return a phrase that says how .dynstr was wrongly changed by an edit, or None if it was not.

    Only the old library names and search paths in it may be overwritten.
    """
    free = references.whole_strings(old, references.linkage_strings(old))
    has_shrunk = new.strings.size < old.strings.size
    if has_shrunk or not _same_section(old, new, old.strings, new.strings, free):
        return "its strings changed"
    if any(text_at(old, name) != text_at(new, name) for name in references.names_within(old, free)):
        return "the name of a symbol or a version changed"
    return None


def _same_section(
    old: SectionMap, new: SectionMap, before: Section, after: Section, skipped: list[Span]
) -> bool:
    """Does a section have the same bytes in both files, apart from the `skipped` ranges of it?"""
    sources = old.layout.source, new.layout.source
    return all(
        same_bytes(sources[0], before.offset + at, sources[1], after.offset + at, end - at)
        for at, end in Span(0, before.size).without(skipped)
    )
