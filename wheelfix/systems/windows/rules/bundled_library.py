"""Copies of DLLs that have been rebuilt since the last repair."""

from collections.abc import Iterator

from wheelfix.formats.pe.layout import DISCARDABLE, EXECUTABLE, Layout, Table
from wheelfix.host.source import Source
from wheelfix.model.binary import Part
from wheelfix.model.fixes import Proposal
from wheelfix.resolving.context.context import Context
from wheelfix.rules.bundled_library import RULE, outdated_copies
from wheelfix.rules.shared import topics

_EDITED = (Table.IMPORTS, Table.DELAY_IMPORTS, Table.LOAD_CONFIG, Table.DEBUG)


@RULE.check_each(topics.EARLIER_REPAIR)
def rebuilt(context: Context, _: None) -> Iterator[Proposal]:
    """Report each DLL that an earlier repair copied and that has since been rebuilt."""
    return outdated_copies(context, parts=_parts)


def _parts(source: Source) -> list[Part]:
    """Return the sections of a PE file that no edit changes, by which two builds are compared."""
    layout, parts = Layout(source), []
    tables = [layout.table(table).start for table in _EDITED]
    for section in layout.sections:
        size = min(section.virtual_size, section.file_size)
        if size and not section.flags & DISCARDABLE and not any(map(section.memory.holds, tables)):
            is_code = bool(section.flags & EXECUTABLE)
            parts.append(Part(section.address, section.offset, size, is_code))
    return parts
