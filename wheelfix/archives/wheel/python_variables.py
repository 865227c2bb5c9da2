"""Find and rename an environment variable where Python source reads it as one."""

import re
from collections.abc import Mapping
from enum import Enum, auto

from wheelfix.archives.wheel.python_text import STRING, find_in_code

_READ = rb"""
    \b (?: environb? \s* (?: \[ | \.(?:get|setdefault)\s*\( ) | getenvb? \s*\( )
    \s* [bu]?['"] %(name)b ['"] (?= \s*[,)] | \s*\] (?!\s*=[^=]) )
    | ['"] %(name)b ['"] (?= \s+ (?:not\s+)? in \s+ (?:\w+\.)? environb? \b )
"""
# Writes need no renaming: the import hook copies a value set under the public name to the private
# one.
_WRITE = rb"""
    \[ \s* ['"] %(name)b ['"] \s* \] \s* = | \.pop \s*\(\s* ['"] %(name)b ['"]
    | ['"] %(name)b ['"] \s* :
"""
# The name as a whole string, or any f-string or t-string, since code in one may read it.
_OTHER_MENTION = rb"""['"] %(name)b ['"] | \b (?i:r?[ft]r?) (?P<text> %(string)b )"""


class Usage(Enum):
    """Whether a Python file reads an environment variable, and whether its reads can be renamed."""

    NONE = auto()
    PLAIN = auto()  # always in a way that can be renamed
    UNCLEAR = auto()


def usage_of(variable: str, source: bytes) -> Usage:
    """Return how Python source uses an environment variable: NONE, PLAIN or UNCLEAR.

    NONE means that it is never read, though it may be written. PLAIN means that every read is
    direct, like os.getenv("X"), and can be renamed. Any other string "X" makes the whole file
    UNCLEAR, since one read may guard another and so all must be renamed or none.
    """
    name = variable.encode()
    if name not in source:
        return Usage.NONE
    parts = {b"name": re.escape(name), b"string": STRING}
    pattern = rb"(?P<read>%b) | (?P<write>%b) | %b" % (_READ, _WRITE, _OTHER_MENTION)
    usage = Usage.NONE
    for found in find_in_code(pattern % parts, source):
        if found["read"]:
            usage = Usage.PLAIN
        elif found["write"]:
            continue
        elif not found["text"] or re.search(rb"""{[^{}]*['"]%(name)b['"]""" % parts, found["text"]):
            return Usage.UNCLEAR
    return usage


def with_variables_renamed(source: bytes, names: Mapping[str, str]) -> bytes:
    """Return the source with each direct read of a variable, like os.getenv("X"), renamed.

    `names` maps old names to new ones, each as long as the old. Writes are left as they are.
    """
    renamed = bytearray(source)
    for old, new in names.items():
        for read in find_in_code(_READ % {b"name": re.escape(old.encode())}, source):
            renamed[read.start() : read.end()] = read[0].replace(old.encode(), new.encode())
    return bytes(renamed)
