"""Search Python source for code, and pass over its strings and comments.

Nothing else of the syntax is read, so the source may be for any Python.
"""

import re
from collections.abc import Iterator

STRING = rb"""
    '''(?:[^'\\]++|\\.|'(?!''))*+''' | \"\"\"(?:[^"\\]++|\\.|"(?!""))*+\"\"\"
    | '(?:[^'\\\n]++|\\.)*+' | "(?:[^"\\\n]++|\\.)*+"
"""
LINE_START, LINE_END = rb"(?<![^\r\n])", rb"(?:\r\n|\r|\n|\Z)"


def find_in_code(pattern: bytes, source: bytes) -> Iterator[re.Match[bytes]]:
    """Yield the matches of a verbose pattern that do not start inside a string or a comment."""
    pieces = re.finditer(rb"(?sx) (?P<wanted>%b) | \#[^\r\n]* | %b" % (pattern, STRING), source)
    return (piece for piece in pieces if piece["wanted"] is not None)
