"""Find the notes and tables that an ELF file's own code reads by address, and an edit moved.

The linker fixed those addresses in the code, so the code would still read the old place.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import compress, count
from pathlib import Path

from wheelfix.formats.addressing import FINDERS, REACH, Use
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
from wheelfix.formats.elf.section_map import in_memory
from wheelfix.formats.spans import Span
from wheelfix.host.source import CHUNK_BYTES, open_source, same_bytes

_HEADER = "ELF header"
_START_UP_BYTES, _LOOP_BYTES = 32, 256
_PAIR_WORDS = 2  # how far apart the pointers to the two ends of an array are looked for
_LINKERS_TABLES = (".got", ".got.plt", ".toc")  # in these, two adjacent pointers are unrelated


def displaced_sections(original: Path, edited: Path, arch: str) -> dict[int, str]:
    """Return {old address: name} for each section whose move by the edit may break the file.

    That is a section that the file's code, data or exported symbols refer to, unless it can still
    be read at its old address. An example is .dynamic, read through `_DYNAMIC`. Also listed, if
    moved, are the ELF header when the file refers to it, and a note that may depend on its own
    address. The result is empty for a CPU that is not in FINDERS.
    """
    if arch not in FINDERS:
        return {}
    with open_source(original) as before, open_source(edited) as after:
        old, new = Layout(before), Layout(after)
        moved = dict(_moved(old, new))
        found = {s.address: name for s, name in moved.items() if _is_position_dependent(old, s)}
        lost = {s: name for s, name in moved.items() if not _is_still_there(old, new, s)}
        names = {section.address: name for section, name in lost.items()}
        targets = {at: s.address for s in lost for at in _starting_addresses(old, s)}
        start = old.headers_start
        if start is not None and start != new.headers_start:
            names[start] = _HEADER
            targets.update(dict.fromkeys(range(start, start + old.codec.header.size), start))
        if targets:
            # A use of the dynamic section's address may only mark the end of the array before it.
            # Count such a use only if the edit can be redone with that section left in place.
            used = _referenced(old, arch, targets, even_in_doubt=_entries_would_fit(old, new))
            found.update((targets[at], names[targets[at]]) for at in used)
            found.update((section.address, lost[section]) for section in _exported(old, lost))
        return found


def references_into(layout: Layout, arch: str, offset: int, size: int) -> list[int]:
    """Return the offsets in a range of the file that a pointer or an instruction refers to.

    The list is empty if the range is not loaded, or the CPU is not in FINDERS.
    """
    if arch not in FINDERS or (address := layout.address_of(offset)) is None:
        return []
    offsets = {address + step: offset + step for step in range(size)}
    return [offsets[at] for at in _referenced(layout, arch, offsets, even_in_doubt=True)]


def _moved(old: Layout, new: Layout) -> Iterator[tuple[Section, str]]:
    """Yield the header and name of each note or table that has a new address.

    Code and data are not looked at, since `proof.py` verifies that they did not move.
    """
    staying = {(name, section.address) for name, section in new.loaded_sections}
    staying.update((name, section.address) for name, section in old.program_sections)
    for name, section in old.loaded_sections:
        if (name, section.address) not in staying and section.type != SHT.NOBITS:
            yield section, name


def _is_position_dependent(layout: Layout, section: Section) -> bool:
    """Is the section a note that may stop being right if it is moved to another address?

    It is if `has_only_plain_notes` rejects it, and it also either is writable or seems to hold a
    relative offset to code or data.
    """
    if section.type != SHT.NOTE or has_only_plain_notes(layout, section):
        return False
    data = layout.read_at_most(section.address, min(section.size, MOST_NOTE_BYTES))
    distances = layout.codec.numbers("i", data)
    ends = [section.address + 4 * number + distance for number, distance in enumerate(distances)]
    spans = [in_memory(other) for _, other in layout.program_sections]
    leads_out = any(span.start <= end <= span.end for end in ends for span in spans)
    return leads_out or bool(section.flags & SHF_WRITE)


def _is_still_there(old: Layout, new: Layout, section: Section) -> bool:
    """Can code still read the section's old contents at its old address?

    Never for the dynamic section, as a loader writes only to the new one, and never for a note, as
    strip wipes the old copy.
    """
    spans = (Span(load.address, load.address + load.file_size) for load in new.loads)
    is_mapped = any(span.covers(in_memory(section)) for span in spans)
    if section.type in (SHT.DYNAMIC, SHT.NOTE) or not is_mapped:
        return False
    offset = new.file_range(section.address)[0]
    return same_bytes(old.source, section.offset, new.source, offset, section.size)


def _starting_addresses(layout: Layout, section: Section) -> Iterator[int]:
    """Yield the addresses in a section that code which reads it might refer to.

    That is any byte in the first 64 KiB of a note or .interp, the first eight words of .dynamic, or
    a table's start.
    """
    step, start = layout.codec.word_size, section.address
    if section.type == SHT.DYNAMIC:
        yield from range(start, start + min(section.size, 8 * step), step)
    elif section.type in (SHT.NOTE, SHT.PROGBITS):
        yield from range(start, start + min(section.size, MOST_NOTE_BYTES))
    else:
        yield start  # code can name a table only by a linker script's symbol for its start


def _exported(layout: Layout, sections: Mapping[Section, str]) -> Iterator[Section]:
    """Yield those of the sections that a dynamic symbol points into.

    The dynamic section counts only if a relocation names its symbol, since older linkers export
    _DYNAMIC from every file.
    """
    size = layout.codec.symbol.size
    for _, table in layout.loaded_sections:
        if table.type != SHT.DYNSYM or table.size % size:
            continue
        for offset, _, section in symbols_in(layout, table, sections):
            number = (offset - table.offset) // size
            if section.type != SHT.DYNAMIC or number in relocated_symbols(layout):
                yield section


def _referenced(
    layout: Layout, arch: str, targets: Mapping[int, int], *, even_in_doubt: bool
) -> set[int]:
    """Return those keys of `targets`, which are addresses, that a pointer or instruction uses.

    Unless `even_in_doubt`, ignore a use of the dynamic section's address that seems only to mark
    the end of the array before it.
    """
    found = pointers_into(layout, arch, targets)
    if layout.header.type == ET_EXEC:
        found.update(target for _, target in _fixed_pointers(layout, targets))
    if not even_in_doubt:
        found = {at for at in found if not _only_end_pointers_lead_to(layout, arch, at)}
    end = _end_of_linked(layout)
    for use in uses(layout, arch, _clusters(at for at in targets if at < end)):
        if use.target not in targets or _is_start_up_code(layout, use):
            continue
        if even_in_doubt or not _ends_an_array(layout, arch, use):
            found.add(use.target)
    return found


def _fixed_pointers(layout: Layout, targets: Collection[int]) -> Iterator[tuple[int, int]]:
    """Yield (address, value) for each word in the data sections whose value is one of `targets`.

    This finds the pointers of a non-PIE program, which have no relocations.
    """
    step = layout.codec.word_size
    for name, section in layout.program_sections:
        if section.flags & SHF_EXECINSTR or section.type == SHT.NOBITS or section.align < step:
            continue
        start, end = in_memory(section)
        if leads_to_dynamic(layout, name, section):
            start += step  # an edit keeps that word pointing at the dynamic section
        for at in range(start, end, CHUNK_BYTES):
            words = words_at(layout, at, min(CHUNK_BYTES, end - at) // step)
            for number in compress(count(), map(targets.__contains__, words)):
                yield at + number * step, words[number]


def _end_of_linked(layout: Layout) -> int:
    """Return the address at which the segments that patchelf added begin, or 2**64 if none.

    Those did not exist at link time, so no instruction refers to them. Such a segment is recognised
    by lying after all code and data, and being writable with no writable section.
    """
    top = max((in_memory(section).end for _, section in layout.program_sections), default=0)
    for load in layout.loads:
        if load.address >= top and load.flags & PF_W:
            held = (s for _, s in layout.loaded_sections if in_memory(s).meets(in_memory(load)))
            if not any(section.flags & SHF_WRITE for section in held):
                return load.address
    return 1 << 64


def _clusters(addresses: Iterable[int]) -> list[Span]:
    """Group nearby addresses into spans, so that each group takes one search of the code."""
    spans: list[Span] = []
    for address in sorted(addresses):
        start = spans.pop().start if spans and address - spans[-1].end < REACH else address
        spans.append(Span(start, address + 1))
    return spans


def _entries_would_fit(old: Layout, new: Layout) -> bool:
    """Would the edited file's dynamic entries fit in the original's dynamic section?

    DT_RELACOUNT and DT_RELCOUNT are not counted, since an edit may drop them.
    """
    dynamic = old.program(PT.DYNAMIC)
    entries = 1 + sum(tag not in HINT_TAGS for tag, _ in new.dynamic)
    return dynamic is not None and entries * old.codec.dynamic.size <= dynamic.file_size


def _is_at_dynamic(layout: Layout, address: int) -> bool:
    dynamic = layout.program(PT.DYNAMIC)
    return dynamic is not None and address == dynamic.address


def _is_start_up_code(layout: Layout, use: Use) -> bool:
    """Does the instruction take the dynamic section's address in a program's first 32 code bytes?

    musl's entry code takes that address, but never reads from it.
    """
    is_at_the_entry = 0 <= use.place - layout.header.entry < _START_UP_BYTES
    is_a_program = bool(layout.program(PT.INTERP))
    return is_at_the_entry and is_a_program and _is_at_dynamic(layout, use.target)


def _ends_an_array(layout: Layout, arch: str, use: Use) -> bool:
    """Does the instruction seem to use the dynamic section's address only as an array's end?

    An array that lies just before the dynamic section ends at that address. The answer is True if
    nearby code also forms an address in the preceding section, as a loop over the array would.
    """
    if not (before := _data_that_ends_at(layout, use.target)):
        return False
    array = Span(max(before.start, use.target - REACH), use.target)
    return any(
        abs(place - use.place) < _LOOP_BYTES for place in _places_forming(layout, arch, array)
    )


def _only_end_pointers_lead_to(layout: Layout, arch: str, address: int) -> bool:
    """Is this the dynamic section's address, with each pointer to it seeming to end an array?

    The array would be in the section just before. A pointer seems to end it if it is stored beside
    a pointer into that section, or is read only by code that also forms an address there. A GOT
    entry never counts as such a pointer.
    """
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
        readers = list(_places_forming(layout, arch, Span(place, place + 1)))
        return bool(readers) and all(
            _ends_an_array(layout, arch, Use(reader, address)) for reader in readers
        )

    return all(map(is_an_end, places))


def _data_that_ends_at(layout: Layout, address: int) -> Span | None:
    """Return the addresses of the section that ends just where the dynamic section starts.

    Return None if there is none, or if `address` is not the dynamic section's start.
    """
    for _, section in layout.program_sections if _is_at_dynamic(layout, address) else ():
        if in_memory(section).end == address and section.type != SHT.NOBITS:
            return in_memory(section)
    return None


def _segment_start(layout: Layout, address: int) -> int:
    return max(load.address for load in layout.loads if load.address <= address)


def _places_forming(layout: Layout, arch: str, span: Span) -> Iterator[int]:
    """Yield the address of each instruction that computes an address in the span."""
    return (use.place for use in uses(layout, arch, [span]) if span.holds(use.target))
