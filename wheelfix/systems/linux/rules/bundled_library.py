"""Copies of ELF libraries that have been rebuilt since."""

from collections.abc import Iterator

from wheelfix.host.source import Source
from wheelfix.judging import topics
from wheelfix.model.binary import Part
from wheelfix.model.fixes import Proposal
from wheelfix.resolving.context import Context
from wheelfix.rules.bundled_library import RULE, outdated_copies
from wheelfix.systems.linux.elf.layout import Layout

_KEPT = (".text", ".rodata", ".lrodata", ".data", ".tdata")


@RULE.check_each(topics.EARLIER_REPAIR)
def rebuilt(context: Context, _: None) -> Iterator[Proposal]:
    return outdated_copies(context, parts=_parts)


def _parts(source: Source) -> list[Part]:
    sections = Layout(source).program_sections
    return [
        Part(section.address, section.offset, section.size, is_code=name.startswith(".text"))
        for name, section in sections
        if name.startswith(_KEPT)
    ]
