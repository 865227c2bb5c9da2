"""The flaws in an ELF file's relocations."""

from collections.abc import Iterator

from wheelfix.formats.elf.cpus import CPUS
from wheelfix.formats.elf.flaws import Flaw
from wheelfix.formats.elf.layout import DT, PF_W, Layout

_DF_TEXTREL = 0x4
_FOREIGN = (DT.ANDROID_REL, DT.ANDROID_RELA, DT.ANDROID_RELR, DT.CREL)
# The relocation types that glibc applies, from its source. Other CPUs' types are not checked.
_KNOWN_TYPES = {
    "x86_64": {0, 1, 2, 5, 6, 7, 8, 10, 16, 17, 18, 32, 33, 36, 37, 38},
    "aarch64": {0, 257, 258, *range(1024, 1033)},
}


def relocation_flaws(layout: Layout, arch: str) -> Iterator[Flaw]:
    """Yield the defects in a file's relocations that break loading, such as an unknown type.

    The caller must have checked that the relocation tables lie within the file's segments.
    """
    tags = layout.tags
    if any(tag in tags for tag in _FOREIGN):
        yield Flaw.FOREIGN_RELOCATIONS
    if not _has_usual_entries(layout):
        yield Flaw.ENTRY_SIZE
        return
    lowest, types = _scan(layout)
    if arch in _KNOWN_TYPES and types - _KNOWN_TYPES[arch]:
        yield Flaw.RELOCATION_TYPE
    if arch in CPUS and CPUS[arch].ifunc in types:
        yield Flaw.GLIBC_RELOCATION
    may_write_to_text = DT.TEXTREL in tags or tags.get(DT.FLAGS, 0) & _DF_TEXTREL
    targets = (layout.load_at(address) for address in lowest)
    if not may_write_to_text and not all(load and load.flags & PF_W for load in targets):
        yield Flaw.TEXT_RELOCATION


def _has_usual_entries(layout: Layout) -> bool:
    """Do the relocation tables state the entry sizes and kinds that glibc requires?"""
    tags, word = layout.tags, layout.codec.word_size
    sizes = ((DT.RELA, DT.RELAENT, 3), (DT.REL, DT.RELENT, 2), (DT.RELR, DT.RELRENT, 1))
    is_sized = all(tags.get(size) == words * word for at, size, words in sizes if tags.get(at))
    return is_sized and tags.get(DT.PLTREL, DT.RELA) in (DT.REL, DT.RELA)


def _scan(layout: Layout) -> tuple[list[int], set[int]]:
    """Return (the lowest address that each relocation table writes to, the relocation types).

    Of the relative relocations that start a table, only the last is read.
    """
    tags, mask = layout.tags, 0xFFFFFFFF if layout.codec.wide else 0xFF
    codec, lowest, types = layout.codec, [], set[int]()
    for table, size, relative, words in (
        (DT.RELA, DT.RELASZ, tags.get(DT.RELACOUNT, 0), 3),
        (DT.REL, DT.RELSZ, tags.get(DT.RELCOUNT, 0), 2),
        (DT.JMPREL, DT.PLTRELSZ, 0, 2 if tags.get(DT.PLTREL) == DT.REL else 3),
    ):
        # Relative relocations come first and are most of the table, so only their last is read.
        row, skipped = words * layout.codec.word_size, max(0, relative - 1)
        count = tags.get(size, 0) // row - skipped
        if table not in tags or count <= 0:
            continue
        data = layout.read_mapped(tags[table] + skipped * row, count * row)
        values = codec.numbers("Q" if codec.wide else "I", data)
        types.update(map(mask.__and__, values[1::words]))
        # Skip address 0, which linkers give to relocations of type NONE.
        if address := min(filter(None, values[::words]), default=0):
            lowest.append(address)
    return lowest, types
