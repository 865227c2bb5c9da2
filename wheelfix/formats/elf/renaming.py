"""Spell a linkage as dynamic entries and strings. Every string that stays keeps its offset."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from wheelfix.formats.elf.image import ElfLinkage, SearchKind
from wheelfix.formats.elf.layout import DT
from wheelfix.formats.elf.references import (
    LINKAGE_TAGS,
    names_within,
    string_at,
    version_files,
    whole_strings,
)
from wheelfix.formats.elf.section_map import SectionMap, Span

# The offset of a string that is there already, or the text of one that is not.
_String = int | str


class Renaming(NamedTuple):
    entries: list[tuple[int, int]]  # the dynamic section, with the tables at their old addresses
    strings_size: int
    string_patches: list[tuple[int, bytes]]  # by offset in the table, to be made in this order
    version_files: dict[int, int]  # as references.version_files has them
    interpreter: bytes  # with its NUL; empty where it stays


def rename(
    section_map: SectionMap, old: ElfLinkage, new: ElfLinkage, renames: Mapping[str, str]
) -> Renaming:
    dynamic, old_files = section_map.layout.dynamic, version_files(section_map)
    linkage = _linkage_entries(section_map, old, new)
    files = {at: renames.get(_text(section_map, name), name) for at, name in old_files.items()}
    strings = [*(string for _, string in linkage), *files.values()]
    kept = {string for string in strings if isinstance(string, int)}
    used = {value for tag, value in dynamic if tag in LINKAGE_TAGS}.union(old_files.values())
    table = _StringTable(section_map.strings.size, _holes(section_map, used - kept, kept))
    entries = [(tag, table.offset_of(string)) for tag, string in linkage]
    entries += [entry for entry in dynamic if entry[0] not in LINKAGE_TAGS]
    new_files = {at: table.offset_of(string) for at, string in files.items()}
    interpreter = f"{new.interpreter}\0" if new.interpreter != old.interpreter else ""
    path = interpreter.encode("utf-8", "surrogateescape")
    return Renaming(entries, table.size, table.patches, new_files, path)


def _text(section_map: SectionMap, offset: int) -> str:
    return string_at(section_map.layout, section_map.strings, offset).decode(
        "utf-8", "surrogateescape"
    )


def _linkage_entries(
    section_map: SectionMap, old: ElfLinkage, new: ElfLinkage
) -> list[tuple[int, _String]]:
    def present(*tags: DT) -> list[tuple[int, int]]:
        return [entry for entry in section_map.layout.dynamic if entry[0] in tags]

    offsets = {_text(section_map, offset): offset for _, offset in present(DT.NEEDED)}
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
    """The bytes of the retired strings, each up to the first tail of it that is still in use."""
    spans, holes = whole_strings(section_map, retired), list[Span]()
    in_use = kept | names_within(section_map, spans)
    for span in spans:
        end = min(filter(span.holds, in_use), default=span.end)
        if holes and holes[-1].end == span.start:
            holes[-1] = Span(holes[-1].start, end)
        elif end > span.start:
            holes.append(Span(span.start, end))
    return holes


class _StringTable:
    """Blanks the holes, so that no build path is left, and puts new strings in them or last."""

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
