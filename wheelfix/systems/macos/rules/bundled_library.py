"""Copies of Mach-O libraries that have been rebuilt since. Each has a UUID to tell by."""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.resolving.context.context import Context
from wheelfix.rules.bundled_library import RULE, outdated_copies
from wheelfix.rules.shared import topics


@RULE.check_each(topics.EARLIER_REPAIR)
def rebuilt(context: Context, _: None) -> Iterator[Proposal]:
    return outdated_copies(context, other_names=_other_names)


def _other_names(name: str) -> Iterator[str]:
    """A copy has the name of the real file: libz.1.3.dylib for libz.1.dylib, or a framework's."""
    if "." not in name:
        yield from (f"{name}.framework/{way}{name}" for way in ("", "Versions/A/"))
    *words, suffix = name.split(".")
    while len(words) > 2 and words.pop().isdigit() and words[-1].isdigit():
        yield ".".join([*words, suffix])
