"""Copies of ELF libraries that have been rebuilt since the last repair."""

from collections.abc import Iterator

from wheelfix.formats.elf.parts import elf_parts
from wheelfix.model.fixes import Proposal
from wheelfix.resolving.context.context import Context
from wheelfix.rules.bundled_library import RULE, outdated_copies
from wheelfix.rules.shared import topics


@RULE.check_each(topics.EARLIER_REPAIR)
def rebuilt(context: Context, _: None) -> Iterator[Proposal]:
    """Report each library that an earlier repair copied and that has since been rebuilt."""
    return outdated_copies(context, parts=elf_parts)
