"""Find the library names that an ELF file could pass to dlopen."""

import re
from collections.abc import Iterator

from wheelfix.formats.elf.layout import PF_W, Layout
from wheelfix.formats.strings import find_suffixes
from wheelfix.model.dlopen_names import DlopenName, Form

_LONGEST_NAME = 200
# Search for the suffix and then read the name backwards. A regex that starts with the name is 50
# times slower.
_SUFFIX = rb"\.so(?:\.(?:\d{1,8}|%[a-z]{1,2})){0,4}\.?\0"
# This matches reversed text: the name, then any folder from $ORIGIN or from the root, or else a
# slash or a space.
_REVERSED_NAME = rb"[\w+%.-]+(?:(?:/[\w+.-]+)*/NIGIRO\$|(?:/[\w+.-]+)+/(?=\0|$)|[/ ])?"
# No NUL need come before a string, so a match may start with a byte or two of unrelated data.
_STRAY_BYTES = r".{1,2}(?=lib[^-_.])"


def read_dlopen_names(layout: Layout) -> tuple[DlopenName, ...]:
    """Return the strings in the file's data that look like names of shared libraries."""
    names = (name for text in _library_strings(layout) for name in _interpretations(text))
    return tuple(dict.fromkeys(names))


def _interpretations(text: str) -> Iterator[DlopenName]:
    """Yield the library name in a string such as "/opt/libx.so", with its form and folder.

    If stray bytes may precede "lib", as in "Alibx.so", yield the name both with and without them.
    """
    directory, slash, name = text.rpartition("/")
    if slash:
        yield DlopenName(name, Form.WHOLE_PATH if directory else Form.END_OF_PATH, directory)
    elif name.startswith(" "):
        yield DlopenName(name[1:], Form.END_OF_TEXT)
    elif stray := re.match(_STRAY_BYTES, name):
        yield DlopenName(name, Form.DOUBTFUL)
        yield DlopenName(name[stray.end() :], Form.END_OF_TEXT)
    else:
        yield DlopenName(name)


def _library_strings(layout: Layout) -> Iterator[str]:
    for offset, size in data_ranges(layout):
        for before, suffix, _ in find_suffixes(layout.source, offset, size, _SUFFIX, _LONGEST_NAME):
            if name := re.match(_REVERSED_NAME, before[::-1]):
                yield (name[0][::-1] + suffix[0][:-1]).decode()


def data_ranges(layout: Layout) -> list[tuple[int, int]]:
    """Return the file offset and size of up to 16 ranges in which to look for strings.

    They are the sections whose names start with .rodata, .lrodata or .data. For a file with no
    section headers, they are the PT_LOAD segments that are not writable.
    """
    if layout.sections:
        wanted = (".rodata", ".lrodata", ".data")
        ranges = [(s.offset, s.size) for n, s in layout.program_sections if n.startswith(wanted)]
    else:
        ranges = [(load.offset, load.file_size) for load in layout.loads if not load.flags & PF_W]
    return ranges[:16]  # linkers write a few; a damaged file could repeat one without end
