"""Find the library names that a Mach-O slice could pass to dlopen."""

import re
from collections.abc import Iterator

from wheelfix.formats.macho.layout import Layout
from wheelfix.formats.strings import find_suffixes
from wheelfix.model.dlopen_names import DlopenName, Form

_SECTIONS_WITH_STRINGS = (b"__cstring", b"__const", b"__data")
_MOST_SECTIONS = 16
_LONGEST_NAME = 200
_SUFFIX = rb"\.(?:dylib|so)\0"
# This matches reversed text, which is quicker to search: the name, then any folder from @rpath,
# from @loader_path or from the root, or else a slash or a space.
_REVERSED_NAME = (
    rb"[\w+%.-]+(?:(?:/[\w+.-]+)*/(?:htapr|htap_redaol)@|(?:/[\w+.-]+)+/(?=\0|$)|[/ ])?"
)


def string_ranges(layout: Layout) -> list[tuple[int, int]]:
    """Return the offset in the slice, and the size, of each section that may hold strings."""
    sections = (section for segment in layout.segments for section in segment.sections)
    wanted = [s for s in sections if s.offset and s.name in _SECTIONS_WITH_STRINGS]
    return [(s.offset, s.memory.size) for s in wanted][:_MOST_SECTIONS]


def read_dlopen_names(layout: Layout) -> tuple[DlopenName, ...]:
    """Return the strings in the slice's data that look like names of shared libraries."""
    return tuple(dict.fromkeys(map(_interpretation, _library_strings(layout))))


def _interpretation(text: str) -> DlopenName:
    directory, slash, name = text.rpartition("/")
    # dlopen searches for a leaf name as it does for @rpath/NAME.
    if slash and directory != "@rpath":
        return DlopenName(name, Form.WHOLE_PATH if directory else Form.END_OF_PATH, directory)
    return DlopenName(name[1:], Form.END_OF_TEXT) if name.startswith(" ") else DlopenName(name)


def _library_strings(layout: Layout) -> Iterator[str]:
    source = layout.source
    for offset, size in string_ranges(layout):
        size = min(size, source.size - offset)
        for before, suffix, _ in find_suffixes(source, offset, size, _SUFFIX, _LONGEST_NAME):
            if name := re.match(_REVERSED_NAME, before[::-1]):
                yield (name[0][::-1] + suffix[0][:-1]).decode()
