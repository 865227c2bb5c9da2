"""The one pass over a file that comes out of an archive."""

from collections.abc import Iterator
from itertools import chain

from wheelfix.formats.reading import looks_like_binary
from wheelfix.host.source import Excerpts


def stream_by(
    blocks: Iterator[bytes | bytearray], size: int, largest_kept: int
) -> tuple[bool, Excerpts]:
    """Consume a file's blocks. Return whether it is a binary, and excerpts that speed its parsing.

    There are none for a file of at most `largest_kept` bytes, which the caller holds in memory.
    """
    first = next(blocks, b"")
    is_binary = looks_like_binary(first)
    excerpts: Excerpts = {}
    if is_binary and size > largest_kept:
        from wheelfix.archives.skimming import skim

        excerpts = skim(map(bytes, chain([first], blocks)), size)
    for _ in blocks:
        pass
    return is_binary, excerpts
