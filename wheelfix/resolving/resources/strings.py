"""The strings of a library on this machine that bear on its plugins and data."""

import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from wheelfix.formats.reading import format_of
from wheelfix.host.source import CHUNK_BYTES, open_source
from wheelfix.model.graph import SharedObject

_LONGEST, _LONGEST_NAME = 4096, 255
# A path is matched from its first slash, since a search for a literal is many times faster. `_LEAD`
# then finds the word before that slash.
_FROM_A_SLASH = rb"/[\w.\x80-\xff][^\0-\x1f]{1,%d}+\0" % _LONGEST
_LEAD = rb"(?:\$\{?\w+\}?|[\w.%-]+)?\Z"


class PathText(NamedTuple):
    """A string of a library that looks like a path, split before its first slash."""

    lead: str  # the word before its first slash, as in share/x, ../x or ${prefix}/x
    rest: str


def path_texts(library: SharedObject) -> list[PathText]:
    """Return the strings of a library that look like paths, without repeats."""
    found, lead_pattern = [], re.compile(_LEAD)
    for block in _blocks(library):
        for match in re.finditer(_FROM_A_SLASH, block):
            lead = lead_pattern.search(block[max(0, match.start() - 20) : match.start()])
            assert lead
            found.append(PathText(lead[0].decode(), os.fsdecode(match[0][:-1])))
    return list(dict.fromkeys(found))


def whole_strings(library: SharedObject, words: Collection[str]) -> set[str]:
    """Return the words that a library holds as whole strings, or as the last part of a path."""
    wanted = {os.fsencode(word): word for word in words}
    if not wanted:
        return set()
    # Search for the words' first three bytes, so that one pass serves any number of words. The
    # pattern stays small, since the names in a folder have few different starts.
    starts = b"|".join(map(re.escape, sorted({text[:3] for text in wanted})))
    candidates = re.compile(rb"(?:%b)[^/\0]{0,%d}+\0" % (starts, _LONGEST_NAME))
    found = set()
    for block in _blocks(library):
        for match in candidates.finditer(block):
            if match[0][:-1] in wanted and block[match.start() - 1] in b"\0/":
                found.add(wanted[match[0][:-1]])
    return found


def holds(library: SharedObject, word: str) -> bool:
    """Return whether one of the library's strings is `word`, or ends in it.

    A linker may store a string as the end of a longer one.
    """
    return any(os.fsencode(word) + b"\0" in block for block in _blocks(library))


def may_call(library: SharedObject, function: str) -> bool:
    """Return whether a library imports a symbol that ends in `function`, or no known symbols."""
    names = library.image.import_names
    return not names or any(name.endswith(function) for name in names)


def _blocks(library: SharedObject) -> Iterator[bytes]:
    """Yield a library's string data in blocks that overlap, so each string is whole in one."""
    with open_source(library.path) as source:
        for offset, size in format_of(source).string_ranges(source, library.image.arch):
            for start in range(offset, offset + size, CHUNK_BYTES):
                length = min(CHUNK_BYTES + _LONGEST, offset + size - start)
                yield b"\0" + source.read(start, length)
