"""Keep data that was appended to an ELF file, such as a zip archive, at the file's end.

Programs that read such data find it by seeking back from the end.
"""

from pathlib import Path

from wheelfix.formats.elf.layout import SHT, Layout
from wheelfix.formats.spans import has_data_after
from wheelfix.host.source import chunks, open_source, same_bytes


def displaced_data(original: Path, edited: Path) -> range:
    """Return the offsets in `original` of data appended to it, if an edit moved or buried it.

    An example is a zip archive behind the ELF contents. The range is empty if there is no such
    data, or if `edited` has it at the same offsets and nothing after it.
    """
    with open_source(original) as old, open_source(edited) as new:
        layout = Layout(old)
        header = layout.header
        end = max(
            header.section_offset + len(layout.sections) * header.section_size,
            *(program.offset + program.file_size for program in layout.programs),
            *(s.offset + s.size for s in layout.sections if s.type not in (0, SHT.NOBITS)),
        )
        if not has_data_after(old, end):
            return range(0)
        if old.size == new.size and same_bytes(old, end, new, end, old.size - end):
            return range(0)
        return range(end, old.size)


def append_again(original: Path, data: range, edited: Path) -> None:
    """Append the bytes of `original` at the offsets `data` to the file `edited`.

    This puts a trailing archive back at the end. The earlier copy stays where the editor left it,
    for readers that know its offset.
    """
    with open_source(original) as source, open(edited, "ab") as file:
        file.writelines(chunks(source, data.start, len(data)))
