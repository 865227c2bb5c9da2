"""Copies of Mach-O libraries that have been rebuilt since the last repair."""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.resolving.context.context import Context
from wheelfix.rules.bundled_library import RULE, outdated_copies
from wheelfix.rules.shared import topics


@RULE.check_each(topics.EARLIER_REPAIR)
def rebuilt(context: Context, _: None) -> Iterator[Proposal]:
    """Report each library that an earlier repair copied and that has since been rebuilt.

    The builds are told apart by their UUIDs.
    """
    return outdated_copies(context, other_names=_other_names)


def _other_names(name: str) -> Iterator[str]:
    """Yield the other names that the original of a copied library may be found under.

    A copy has the name of the real file: libz.1.3.dylib for libz.1.dylib, or a framework's binary.
    """
    if "." not in name:
        yield from (f"{name}.framework/{way}{name}" for way in ("", "Versions/A/"))
    *words, suffix = name.split(".")
    while len(words) > 2 and words.pop().isdigit() and words[-1].isdigit():
        yield ".".join([*words, suffix])
