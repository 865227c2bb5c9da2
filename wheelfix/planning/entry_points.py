"""Add to a wheel's entry_points.txt, and leave the rest of its text as it is."""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from wheelfix.model.package import Contents
from wheelfix.model.plan import GeneratedFile

# A name may occur only once in a group, so the project's entry of the same name gets this prefix.
DISPLACED = "own-"


class EntryPoint(NamedTuple):
    """A `name = module:function` line of entry_points.txt, and the [group] that it is under."""

    group: str
    name: str
    function: str


def entry_points_file(contents: Contents, entries: Sequence[EntryPoint]) -> GeneratedFile:
    """Return the wheel's entry_points.txt, amended to have these entries too."""
    path = f"{contents.site_packages}/{contents.info_directory}/entry_points.txt"
    member = contents.existing_or_new_member(path)
    return GeneratedFile(member, partial(_with_entries, entries), amends=True)


def _with_entries(entries: Sequence[EntryPoint], text: bytes) -> bytes:
    """Return the text of entry_points.txt with each missing entry put first in its group.

    An existing entry of the same name is kept, and its name gets the prefix DISPLACED.
    """
    for group, name, function in entries:
        header, line = f"[{group}]".encode(), f"{name} = {function}\n".encode()
        section = re.search(rb"(?ms)^%b[ \t\r]*$\n?(.*?)(?=^\[|\Z)" % re.escape(header), text)
        if not section:
            text = (text + b"\n" if text else b"") + header + b"\n" + line
        elif line not in section[1].splitlines(keepends=True):
            same_name = rb"(?m)^[ \t]*(?=%b\s*=)" % re.escape(name.encode())
            others = re.sub(same_name, DISPLACED.encode(), section[1])
            start = text[: section.start(1)].removesuffix(b"\n") + b"\n"
            text = start + line + others + text[section.end(1) :]
    return text
