"""Turn a new linkage into ELF dynamic entries and strings. Kept strings keep their offsets."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from wheelfix.formats.elf import references
from wheelfix.formats.elf.image import ElfLinkage, SearchKind
from wheelfix.formats.elf.layout import DT
from wheelfix.formats.elf.references import LINKAGE_TAGS, text_at
from wheelfix.formats.elf.section_map import SectionMap
from wheelfix.formats.spans import Span

# A string for .dynstr: its offset if the table has it already, or else the text to add.
_String = int | str


class Renaming(NamedTuple):
    """The dynamic entries and string patches that set a new SONAME, DT_NEEDED or search path."""

    entries: list[tuple[int, int]]  # the dynamic section, with the tables at their old addresses
    strings_size: int
    string_patches: list[tuple[int, bytes]]  # by offset in the table, to be made in this order
    version_files: dict[int, int]  # the new values for `references.version_files`
    interpreter: bytes  # the new path, with its NUL, or empty if it does not change


def plan_renaming(
    section_map: SectionMap, old: ElfLinkage, new: ElfLinkage, renames: Mapping[str, str]
) -> Renaming:
    """Work out the dynamic entries and string patches that turn the old linkage into the new."""
    dynamic, old_files = section_map.layout.dynamic, references.version_files(section_map)
    linkage = _linkage_entries(section_map, old, new)
    files = {at: renames.get(text_at(section_map, name), name) for at, name in old_files.items()}
    strings = [*(string for _, string in linkage), *files.values()]
    kept = {string for string in strings if isinstance(string, int)}
    retired = references.linkage_strings(section_map) - kept
    table = _StringTable(section_map.strings.size, _holes(section_map, retired, kept))
    entries = [(tag, table.offset_of(string)) for tag, string in linkage]
    entries += [entry for entry in dynamic if entry[0] not in LINKAGE_TAGS]
    new_files = {at: table.offset_of(string) for at, string in files.items()}
    interpreter = f"{new.interpreter}\0" if new.interpreter != old.interpreter else ""
    path = interpreter.encode("utf-8", "surrogateescape")
    return Renaming(entries, table.size, table.patches, new_files, path)


def _linkage_entries(
    section_map: SectionMap, old: ElfLinkage, new: ElfLinkage
) -> list[tuple[int, _String]]:
    """Return (tag, string) for each DT_NEEDED, SONAME and RPATH or RUNPATH of the new linkage.

    The string is its offset in .dynstr if the old entry is kept, and otherwise the text to add.
    """

    def present(*tags: DT) -> list[tuple[int, int]]:
        return [entry for entry in section_map.layout.dynamic if entry[0] in tags]

    offsets = {text_at(section_map, offset): offset for _, offset in present(DT.NEEDED)}
    entries: list[tuple[int, _String]] = [(DT.NEEDED, offsets.get(n, n)) for n in new.needed]
    if new.name == old.name:
        entries += present(DT.SONAME)
    elif new.name:
        entries.append((DT.SONAME, new.name))
    if (new.search_paths, new.search_kind) == (old.search_paths, old.search_kind):
        entries += present(DT.RPATH, DT.RUNPATH)
    elif new.search_paths:
        kind = DT.RPATH if new.search_kind is SearchKind.RPATH else DT.RUNPATH
        entries.append((kind, ":".join(new.search_paths)))
    return entries


def _holes(section_map: SectionMap, retired: Iterable[int], kept: set[int]) -> list[Span]:
    """Return the spans of .dynstr that become free once the strings at `retired` are dropped.

    The tail of such a string is not free if a symbol's name, or a string at `kept`, starts in it.
    """
    spans, holes = references.whole_strings(section_map, retired), list[Span]()
    in_use = kept | references.names_within(section_map, spans)
    for span in spans:
        end = min(filter(span.holds, in_use), default=span.end)
        if holes and holes[-1].end == span.start:
            holes[-1] = Span(holes[-1].start, end)
        elif end > span.start:
            holes.append(Span(span.start, end))
    return holes


class _StringTable:
    """Allocates new dynamic strings, in the holes that old ones left or else at the end.

    The holes are zeroed first, so that no build path is left in the file.
    """

    def __init__(self, size: int, holes: list[Span]) -> None:
        self.size = size
        self.patches = [(hole.start, bytes(hole.size)) for hole in holes]
        self._end = holes.pop().start if holes and holes[-1].end == size else size
        self._holes = holes
        self._added: dict[str, int] = {}

    def offset_of(self, string: _String) -> int:
        if isinstance(string, int):
            return string
        if string not in self._added:
            data = string.encode("utf-8", "surrogateescape") + b"\0"
            self._added[string] = self._take(len(data))
            self.patches.append((self._added[string], data))
        return self._added[string]

    def _take(self, size: int) -> int:
        for number, hole in enumerate(self._holes):
            if size <= hole.size:
                self._holes[number] = Span(hole.start + size, hole.end)
                return hole.start
        self._end += size
        self.size = max(self.size, self._end)
        return self._end - size
