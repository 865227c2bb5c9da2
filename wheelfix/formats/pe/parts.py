"""Find the sections by which a copied DLL is compared with its original."""

from wheelfix.formats.pe.layout import DISCARDABLE, EXECUTABLE, Layout, Table
from wheelfix.host.source import Source
from wheelfix.model.binary import Part

_EDITED = (Table.IMPORTS, Table.DELAY_IMPORTS, Table.LOAD_CONFIG, Table.DEBUG)


def unedited_sections(source: Source) -> list[Part]:
    """Return a PE file's sections that a repair never changes, to compare a copy with its source.

    Those with the imports, load configuration or debug directory are left out, as are discardable
    ones.
    """
    layout, parts = Layout(source), []
    tables = [layout.table(table).start for table in _EDITED]
    for section in layout.sections:
        size = min(section.virtual_size, section.file_size)
        if size and not section.flags & DISCARDABLE and not any(map(section.memory.holds, tables)):
            is_code = bool(section.flags & EXECUTABLE)
            parts.append(Part(section.address, section.offset, size, is_code))
    return parts
