"""Replace strings in a binary, such as environment variables' names, and verify the result."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from wheelfix.host.source import open_source, same_bytes
from wheelfix.model.resources import Overwrite


def overwrite(original: Path, target: Path, overwrites: Sequence[Overwrite]) -> None:
    """Copy `original` to `target`, and write each replacement string at its offset in the copy."""
    shutil.copyfile(original, target)
    with target.open("r+b") as file:
        for each in overwrites:
            file.seek(each.offset)
            file.write(each.new.encode(each.encoding))


def overwrite_fault(original: Path, edited: Path, overwrites: Sequence[Overwrite]) -> str | None:
    """Return None if `edited` is `original` with exactly these strings replaced.

    Otherwise return what is wrong, such as "more than FOO_DATA changed".
    """
    with open_source(original) as before, open_source(edited) as after:
        if before.size != after.size:
            return "its size changed when a variable was renamed"
        position = 0
        for each in sorted(overwrites):
            old, new = (f"{name}\0".encode(each.encoding) for name in (each.old, each.new))
            found = before.read(each.offset, len(old)), after.read(each.offset, len(old))
            if found != (old, new):
                return f"{each.old} did not become {each.new}"
            if not same_bytes(before, position, after, position, each.offset - position):
                return f"more than {each.old} changed"
            position = each.offset + len(old)
        if not same_bytes(before, position, after, position, before.size - position):
            return "more than the names of variables changed"
    return None
