"""Prove that an edit to an ELF file changed what was meant, and nothing else."""

from dataclasses import replace
from pathlib import Path

from wheelfix.formats.elf.flaws import Flaw
from wheelfix.formats.elf.got import leads_to_dynamic
from wheelfix.formats.elf.image import ElfImage, ElfLinkage
from wheelfix.formats.elf.layout import DT, PT, RELOCATION_SIZES, SHT, Layout, Section
from wheelfix.formats.elf.pages import Damage, worst_damage
from wheelfix.formats.elf.section_map import in_memory
from wheelfix.host.source import open_source, same_bytes


def elf_difference(
    original: Path, edited: Path, before: ElfImage, after: ElfImage, wanted: ElfLinkage, page: int
) -> str | None:
    """Verify an edited file against its original. Return what is wrong with it, or None.

    `before` and `after` are the two files' images. The edited one must have the `wanted` linkage,
    the same symbols, code and data, and no new flaw. Its segments must be aligned for the page size
    `page`, unless the original was linked for smaller pages.
    """
    if _unordered(after.linkage) != _unordered(wanted):
        return "it does not have the names and search paths that were asked for"
    if _symbols(before) != _symbols(after):
        return "its symbols changed"
    for name in sorted(after.versions_needed.keys() - set(wanted.needed)):
        if name not in before.versions_needed:
            return "it asks for symbol versions from a library that it does not load"
        if name in before.linkage.needed:
            return "it still asks for symbol versions from a library under its old name"
    damage = worst_damage(after.segments, page)
    linked_so = damage is worst_damage(before.segments, page) is Damage.LINKED_FOR_SMALL_PAGES
    if damage is not Damage.NONE and not linked_so:
        return f"a segment is not aligned for {page // 1024}K pages"
    with open_source(original) as old, open_source(edited) as new:
        return _code_difference(Layout(old), Layout(new)) or _new_flaw(before, after)


def _new_flaw(before: ElfImage, after: ElfImage) -> str | None:
    # Flaw.PROGRAM depends on the file's name, and a copy is read back under a new one.
    new = after.flaws - before.flaws - {Flaw.PROGRAM}
    return min((f"it {flaw.value}" for flaw in new), default=None)


def _symbols(image: ElfImage) -> object:
    """Return an image's imports and exports in a form that an edit must leave equal.

    The library that each version is asked of is left out, since an edit may rename it.
    """
    return [(symbol.name, symbol.version) for symbol in image.imports], image.exports, image.hidden


def _unordered(linkage: ElfLinkage) -> ElfLinkage:
    """Return the linkage with its DT_NEEDED sorted, as patchelf may put an added one anywhere."""
    return replace(linkage, needed=tuple(sorted(set(linkage.needed))))


def _code_difference(old: Layout, new: Layout) -> str | None:
    if _entry_points(old) != _entry_points(new):
        return "its entry points moved"
    if difference := _section_difference(old, new):
        return difference
    if _thread_local_sizes(old) != _thread_local_sizes(new):
        return "its thread-local data changed"
    for tag, size_tag in RELOCATION_SIZES.items():
        size = old.tags.get(size_tag, 0) if tag in old.tags else 0
        if size and not _maps_the_same(old, old.tags[tag], new, new.tags.get(tag, 0), size):
            return "its relocations changed"
    return None


def _section_difference(old: Layout, new: Layout) -> str | None:
    placed = {(name, section.address, section.size) for name, section in new.program_sections}
    for name, section in old.program_sections:
        if section.type == SHT.NOBITS:
            if _is_zero_filled(old, section) and not _is_zero_filled(new, section):
                return f"its section {name} is no longer filled with zeros"
            continue
        if (name, section.address, section.size) not in placed:
            return f"its section {name} moved"
        start, end = in_memory(section)
        if leads_to_dynamic(old, name, section) and leads_to_dynamic(new, name, section):
            start += old.codec.word_size
        # Find the bytes through the segments and not the section headers, as the loader does.
        if start < end and not _maps_the_same(old, start, new, start, end - start):
            return f"its section {name} changed"
    return None


def _is_zero_filled(layout: Layout, section: Section) -> bool:
    """Does the section lie in the part of a segment that the loader fills with zeros?

    Section headers cannot tell: patchelf misnumbers such sections in a program that mold linked.
    """
    return any(
        load.address + load.file_size <= section.address
        and section.address + section.size <= load.address + load.memory_size
        for load in layout.loads
    )


def _entry_points(layout: Layout) -> tuple[int | None, ...]:
    return layout.header.entry, layout.tags.get(DT.INIT), layout.tags.get(DT.FINI)


def _thread_local_sizes(layout: Layout) -> list[tuple[int, int]]:
    return [(p.file_size, p.memory_size) for p in layout.programs if p.type == PT.TLS]


def _maps_the_same(old: Layout, address: int, new: Layout, new_address: int, size: int) -> bool:
    before, after = old.file_range(address)[0], new.file_range(new_address)[0]
    return same_bytes(old.source, before, new.source, after, size)
