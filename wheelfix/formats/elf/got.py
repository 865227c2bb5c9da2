"""Keep the GOT's first word up to date. Linkers put the dynamic section's address there."""

from pathlib import Path

from wheelfix.formats.elf.layout import PT, SHT, Layout, Section
from wheelfix.formats.elf.pointers import words_at
from wheelfix.host.os_calls import write_at
from wheelfix.host.source import open_source


def leads_to_dynamic(layout: Layout, name: str, section: Section) -> bool:
    """Is the section a GOT whose first word is the address of the dynamic section?"""
    dynamic = layout.program(PT.DYNAMIC)
    if not dynamic or name not in (".got", ".got.plt") or section.type == SHT.NOBITS:
        return False
    return dynamic.address in words_at(layout, section.address, 1)


def follow_dynamic(original: Path, edited: Path) -> None:
    """Update the first word of the edited file's GOT, if the edit moved the dynamic section."""
    with open_source(original) as before, open_source(edited) as after:
        old, new = Layout(before), Layout(after)
        was, now = old.program(PT.DYNAMIC), new.program(PT.DYNAMIC)
        if not was or not now or was.address == now.address:
            return
        tables = (s for name, s in old.program_sections if leads_to_dynamic(old, name, s))
        offsets = [new.file_range(table.address)[0] for table in tables]
    with open(edited, "r+b", buffering=0) as file:
        for offset in offsets:
            write_at(file, offset, new.codec.word.pack(now.address))
