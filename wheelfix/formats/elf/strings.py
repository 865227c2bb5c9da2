"""Find the library names that an ELF file could pass to dlopen."""

from collections.abc import Iterator

from wheelfix.formats.elf.layout import PF_W, Layout
from wheelfix.host.source import CHUNK_BYTES
from wheelfix.model.dlopen_names import DlopenName, Form
from wheelfix.patterns import lazy_pattern

_LONGEST_NAME = 200
# The regex starts at the rare literal: one that starts at the name is 50 times slower.
_SUFFIX = lazy_pattern(rb"\.so(?:\.(?:\d{1,8}|%[a-z]{1,2})){0,4}\.?\0")
# Backwards: a name, then a path from $ORIGIN or from the root, or else a slash or a space.
_REVERSED_NAME = lazy_pattern(
    rb"[\w+%.-]+(?:(?:/[\w+.-]+)*/NIGIRO\$|(?:/[\w+.-]+)+/(?=\0|$)|[/ ])?"
)
# A string that follows other data may have picked up a byte or two of it.
_STRAY_BYTES = lazy_pattern(r".{1,2}(?=lib[^-_.])")


def read_dlopen_names(layout: Layout) -> tuple[DlopenName, ...]:
    return tuple(dict.fromkeys(m for text in _texts(layout) for m in _readings(text)))


def _readings(text: str) -> Iterator[DlopenName]:
    directory, slash, name = text.rpartition("/")
    if slash:
        yield DlopenName(name, Form.WHOLE_PATH if directory else Form.END_OF_PATH, directory)
    elif name.startswith(" "):
        yield DlopenName(name[1:], Form.END_OF_TEXT)
    elif stray := _STRAY_BYTES.match(name):
        yield DlopenName(name, Form.DOUBTFUL)
        yield DlopenName(name[stray.end() :], Form.END_OF_TEXT)
    else:
        yield DlopenName(name)


def _texts(layout: Layout) -> Iterator[str]:
    for offset, size in data_ranges(layout):
        for start in range(offset, offset + size, CHUNK_BYTES):
            first = max(offset, start - _LONGEST_NAME)
            end = min(offset + size, start + CHUNK_BYTES + _LONGEST_NAME)
            data = layout.source.read(first, end - first)
            for suffix in _SUFFIX.finditer(data, start - first):
                before = data[max(0, suffix.start() - _LONGEST_NAME) : suffix.start()]
                if name := _REVERSED_NAME.match(before[::-1]):
                    yield (name[0][::-1] + suffix[0][:-1]).decode()


def data_ranges(layout: Layout) -> list[tuple[int, int]]:
    if layout.sections:
        wanted = (".rodata", ".lrodata", ".data")
        ranges = [(s.offset, s.size) for n, s in layout.program_sections if n.startswith(wanted)]
    else:
        ranges = [(load.offset, load.file_size) for load in layout.loads if not load.flags & PF_W]
    return ranges[:16]  # linkers write a few; a damaged file could repeat one without end
