"""Prove that an edit left alone the notes and tables that the file's own code reads by address.

A linker resolves such an address for good, so it cannot follow what an editor moves.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import compress, count
from pathlib import Path

from wheelfix.formats.elf.addressing import FINDERS, REACH, Use
from wheelfix.formats.elf.code import uses
from wheelfix.formats.elf.got import leads_to_dynamic
from wheelfix.formats.elf.layout import (
    ET_EXEC,
    HINT_TAGS,
    PF_W,
    PT,
    SHF_EXECINSTR,
    SHF_WRITE,
    SHT,
    Layout,
    Section,
)
from wheelfix.formats.elf.notes import MOST_NOTE_BYTES, has_only_plain_notes
from wheelfix.formats.elf.pointers import (
    places_of_pointers,
    pointers_at,
    pointers_into,
    relocated_symbols,
    words_at,
)
from wheelfix.formats.elf.references import symbols_in
from wheelfix.formats.elf.section_map import Span, in_memory
from wheelfix.host.source import CHUNK_BYTES, open_source, same_bytes

_HEADER = "ELF header"
_START_UP_BYTES, _LOOP_BYTES = 32, 256
_PAIR_WORDS = 2  # how far apart the pointers to the two ends of an array are looked for
_LINKERS_TABLES = (".got", ".got.plt", ".toc")  # where neighbours have nothing in common


def disturbed(original: Path, edited: Path, arch: str) -> dict[int, str]:
    """What code reads and would no longer find: the name of each, by its old address."""
    if arch not in FINDERS:
        return {}
    with open_source(original) as before, open_source(edited) as after:
        old, new = Layout(before), Layout(after)
        moved = dict(_moved(old, new))
        found = {s.address: name for s, name in moved.items() if _is_tied_down(old, s)}
        lost = {s: name for s, name in moved.items() if not _is_still_there(old, new, s)}
        names = {section.address: name for section, name in lost.items()}
        leads = {at: s.address for s in lost for at in _ways_into(old, s)}
        start = old.headers_start
        if start is not None and start != new.headers_start:
            names[start] = _HEADER
            leads.update(dict.fromkeys(range(start, start + old.codec.header.size), start))
        if leads:
            # A doubt is worth a second edit, but not a refusal.
            used = _used(old, arch, leads, even_in_doubt=_could_stay(old, new))
            found.update((leads[at], names[leads[at]]) for at in used)
            found.update((section.address, lost[section]) for section in _exported(old, lost))
        return found


def references_into(layout: Layout, arch: str, offset: int, size: int) -> list[int]:
    """The offsets in a range of the file that the data points at, or the code forms."""
    for load in layout.loads if arch in FINDERS else ():
        if load.offset <= offset < load.offset + load.file_size:
            skew = load.address - load.offset
            offsets = {at + skew: at for at in range(offset, offset + size)}
            return [offsets[at] for at in _used(layout, arch, offsets, even_in_doubt=True)]
    return []


def _moved(old: Layout, new: Layout) -> Iterator[tuple[Section, str]]:
    """`proof.py` holds the code and data to their places, so these are the rest."""
    staying = {(name, section.address) for name, section in new.loaded_sections}
    staying.update((name, section.address) for name, section in old.program_sections)
    for name, section in old.loaded_sections:
        if (name, section.address) not in staying and section.type != SHT.NOBITS:
            yield section, name


def _is_tied_down(layout: Layout, section: Section) -> bool:
    """Is it a note that may be relocated, or hold its own distance from some code or data?"""
    if section.type != SHT.NOTE or has_only_plain_notes(layout, section):
        return False
    data = layout.read_at_most(section.address, min(section.size, MOST_NOTE_BYTES))
    distances = layout.codec.numbers("i", data[: len(data) & ~3])
    ends = [section.address + 4 * number + distance for number, distance in enumerate(distances)]
    spans = [in_memory(other) for _, other in layout.program_sections]
    leads_out = any(span.start <= end <= span.end for end in ends for span in spans)
    return leads_out or bool(section.flags & SHF_WRITE)


def _is_still_there(old: Layout, new: Layout, section: Section) -> bool:
    """A loader writes only to the new dynamic section, and strip wipes the old copy of a note."""
    spans = (Span(load.address, load.address + load.file_size) for load in new.loads)
    is_mapped = any(span.covers(in_memory(section)) for span in spans)
    if section.type in (SHT.DYNAMIC, SHT.NOTE) or not is_mapped:
        return False
    offset = new.file_range(section.address)[0]
    return same_bytes(old.source, section.offset, new.source, offset, section.size)


def _ways_into(layout: Layout, section: Section) -> Iterator[int]:
    """The addresses that code which reads the section may start from."""
    step, start = layout.codec.word_size, section.address
    if section.type == SHT.DYNAMIC:
        yield from range(start, start + min(section.size, 8 * step), step)
    elif section.type in (SHT.NOTE, SHT.PROGBITS):
        yield from range(start, start + min(section.size, MOST_NOTE_BYTES))
    else:
        yield start  # only a linker script can give it a symbol


def _exported(layout: Layout, sections: Mapping[Section, str]) -> Iterator[Section]:
    """Older linkers export _DYNAMIC unasked, so that counts only where a relocation names it."""
    size = layout.codec.symbol.size
    for _, table in layout.loaded_sections:
        if table.type != SHT.DYNSYM or table.size % size:
            continue
        for offset, _, section in symbols_in(layout, table, sections):
            number = (offset - table.offset) // size
            if section.type != SHT.DYNAMIC or number in relocated_symbols(layout):
                yield section


def _used(layout: Layout, arch: str, leads: Mapping[int, int], *, even_in_doubt: bool) -> set[int]:
    """Those of the addresses that the data points at, or the code forms."""
    found = pointers_into(layout, arch, leads)
    if layout.header.type == ET_EXEC:
        found.update(target for _, target in _fixed_pointers(layout, leads))
    if not even_in_doubt:
        found = {at for at in found if not _only_end_pointers_lead_to(layout, arch, at)}
    end = _end_of_linked(layout)
    for use in uses(layout, arch, _clusters(at for at in leads if at < end)):
        if use.target not in leads or _is_start_up_code(layout, use):
            continue
        if even_in_doubt or not _ends_an_array(layout, arch, use):
            found.add(use.target)
    return found


def _fixed_pointers(layout: Layout, targets: Collection[int]) -> Iterator[tuple[int, int]]:
    """The place and target of each. A program at a fixed address has no relocations for them."""
    step = layout.codec.word_size
    for name, section in layout.program_sections:
        if section.flags & SHF_EXECINSTR or section.type == SHT.NOBITS or section.align < step:
            continue
        start, end = in_memory(section)
        if leads_to_dynamic(layout, name, section):
            start += step  # that word follows the dynamic section
        for at in range(start, end, CHUNK_BYTES):
            words = words_at(layout, at, min(CHUNK_BYTES, end - at) // step)
            for number in compress(count(), map(targets.__contains__, words)):
                yield at + number * step, words[number]


def _end_of_linked(layout: Layout) -> int:
    """Where the segments that patchelf added begin. No code was linked with an address there.

    They come after all code and data, and are writable even where nothing in them is.
    """
    top = max((in_memory(section).end for _, section in layout.program_sections), default=0)
    for load in layout.loads:
        if load.address >= top and load.flags & PF_W:
            held = (s for _, s in layout.loaded_sections if in_memory(s).meets(in_memory(load)))
            if not any(section.flags & SHF_WRITE for section in held):
                return load.address
    return 1 << 64


def _clusters(addresses: Iterable[int]) -> list[Span]:
    """Each takes one search of the code."""
    spans: list[Span] = []
    for address in sorted(addresses):
        start = spans.pop().start if spans and address - spans[-1].end < REACH else address
        spans.append(Span(start, address + 1))
    return spans


def _could_stay(old: Layout, new: Layout) -> bool:
    """Would the new entries fit the old dynamic section, with any hints left out?"""
    dynamic = old.program(PT.DYNAMIC)
    entries = 1 + sum(tag not in HINT_TAGS for tag, _ in new.dynamic)
    return dynamic is not None and entries * old.codec.dynamic.size <= dynamic.file_size


def _is_at_dynamic(layout: Layout, address: int) -> bool:
    dynamic = layout.program(PT.DYNAMIC)
    return dynamic is not None and address == dynamic.address


def _is_start_up_code(layout: Layout, use: Use) -> bool:
    """musl's passes the address of the dynamic section to a function that ignores it."""
    is_at_the_entry = 0 <= use.place - layout.header.entry < _START_UP_BYTES
    is_a_program = bool(layout.program(PT.INTERP))
    return is_at_the_entry and is_a_program and _is_at_dynamic(layout, use.target)


def _ends_an_array(layout: Layout, arch: str, use: Use) -> bool:
    """A loop over the last array before the dynamic section forms that one's address as its end."""
    if not (before := _data_that_ends_at(layout, use.target)):
        return False
    array = Span(max(before.start, use.target - REACH), use.target)
    return any(abs(place - use.place) < _LOOP_BYTES for place in _forming(layout, arch, array))


def _only_end_pointers_lead_to(layout: Layout, arch: str, address: int) -> bool:
    """Is each pointer to it stored beside one into the array before it, or used beside one?"""
    if not (before := _data_that_ends_at(layout, address)):
        return False
    places = list(places_of_pointers(layout, arch, address))
    if layout.header.type == ET_EXEC:
        places += (place for place, _ in _fixed_pointers(layout, {address}))
    step = layout.codec.word_size
    tables = [in_memory(each) for name, each in layout.loaded_sections if name in _LINKERS_TABLES]

    def is_an_end(place: int) -> bool:
        if any(table.holds(place) for table in tables):
            return False
        first = max(place - _PAIR_WORDS * step, _segment_start(layout, place))
        near = pointers_at(layout, arch, first, (place - first) // step + 1 + _PAIR_WORDS)
        if any(map(before.holds, near)):
            return True
        readers = list(_forming(layout, arch, Span(place, place + 1)))
        return bool(readers) and all(
            _ends_an_array(layout, arch, Use(reader, address)) for reader in readers
        )

    return all(map(is_an_end, places))


def _data_that_ends_at(layout: Layout, address: int) -> Span | None:
    """The section right before the dynamic section, if the address is where they meet."""
    for _, section in layout.program_sections if _is_at_dynamic(layout, address) else ():
        if section.size and in_memory(section).end == address and section.type != SHT.NOBITS:
            return in_memory(section)
    return None


def _segment_start(layout: Layout, address: int) -> int:
    return max(load.address for load in layout.loads if load.address <= address)


def _forming(layout: Layout, arch: str, span: Span) -> Iterator[int]:
    """The places in the code that form an address in the span."""
    return (use.place for use in uses(layout, arch, [span]) if span.holds(use.target))
