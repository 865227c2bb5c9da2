"""Data behind the ELF part of a file, such as an archive. Its readers find it by the end."""

from pathlib import Path

from wheelfix.formats.elf.layout import SHT, Layout
from wheelfix.host.source import chunks, open_source, same_bytes


def displaced_data(original: Path, edited: Path) -> range:
    """Where the original has appended data that no longer ends the edited file. Else empty."""
    with open_source(original) as old, open_source(edited) as new:
        layout = Layout(old)
        header = layout.header
        end = max(
            header.section_offset + len(layout.sections) * header.section_size,
            *(program.offset + program.file_size for program in layout.programs),
            *(s.offset + s.size for s in layout.sections if s.type not in (0, SHT.NOBITS)),
        )
        size = old.size - end
        if not any(chunk.strip(b"\0") for chunk in chunks(old, end, size)):
            return range(0)
        if old.size == new.size and same_bytes(old, end, new, end, size):
            return range(0)
        return range(end, old.size)


def append_again(original: Path, data: range, edited: Path) -> None:
    """The first copy stays where an editor left it, for readers that know its offset."""
    with open_source(original) as source, open(edited, "ab") as file:
        file.writelines(chunks(source, data.start, len(data)))
