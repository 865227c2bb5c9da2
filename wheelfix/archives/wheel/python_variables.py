"""Find and rename an environment variable where Python source uses it as one."""

import re
from collections.abc import Mapping

from wheelfix.archives.wheel.python_text import find_in_code

_USE = rb"""
    (?: environb? \s* (?: \[ | \.(?:get|setdefault|pop)\s*\( ) | (?:getenvb?|putenv) \s*\( )
    \s* [bu]? ['"] (?P<key>%(name)b) ['"] (?=\s*[],)])
    | ['"] (?P<sought>%(name)b) ['"] (?= \s+ (?:not\s+)? in \s+ (?:\w+\.)? environb? \b )
"""


def uses_of(variable: str, source: bytes) -> list[int]:
    """The offsets at which the name is a key of os.environ, or is given to os.getenv."""
    name = variable.encode()
    if name not in source:
        return []
    uses = find_in_code(_USE % {b"name": re.escape(name)}, source)
    return [use.start("key" if use["key"] else "sought") for use in uses]


def may_use(variable: str, source: bytes) -> bool:
    """Whether the source holds the name as a string, and looks at the environment."""
    name = variable.encode()
    if name not in source or not (b"environ" in source or b"getenv" in source):
        return False
    return any(find_in_code(rb"""['"]%b['"]""" % re.escape(name), source))


def with_variables_renamed(source: bytes, names: Mapping[str, str]) -> bytes:
    """The source with each use of a variable under its new name, which is as long as the old."""
    renamed = bytearray(source)
    for old, new in names.items():
        for offset in uses_of(old, source):
            renamed[offset : offset + len(old)] = new.encode()
    return bytes(renamed)
