"""Ranges of file offsets or addresses, and checks on the bytes in them."""

from collections.abc import Iterable
from typing import NamedTuple

from wheelfix.host.source import Source, chunks, same_bytes


class Span(NamedTuple):
    """A range of file offsets or addresses, from `start` up to but not including `end`."""

    start: int
    end: int

    @classmethod
    def sized(cls, start: int, size: int) -> "Span":
        """Make a span from a start and a size, which is how binary formats state a range."""
        return cls(start, start + size)

    @property
    def size(self) -> int:
        """The number of bytes in the span."""
        return self.end - self.start

    def holds(self, position: int) -> bool:
        """Is this offset or address inside the span?"""
        return self.start <= position < self.end

    def covers(self, other: "Span") -> bool:
        """Is all of the other span inside this one?"""
        return self.start <= other.start and other.end <= self.end

    def meets(self, other: "Span") -> bool:
        """Does this span overlap the other? If this one is empty, it overlaps nothing."""
        return self.start < other.end and other.start < self.end and self.start < self.end

    def without(self, others: Iterable["Span"]) -> list["Span"]:
        """Return the pieces of this span that none of the others covers, in order."""
        left, position = [], self.start
        first, last = self
        for other in sorted(o for o in others if o[0] < last and first < o[1] and o[0] < o[1]):
            if position < other.start:
                left.append(Span(position, other.start))
            position = max(position, other.end)
        if position < self.end:
            left.append(Span(position, self.end))
        return left


def same_except(one: Source, other: Source, span: Span, skipped: Iterable[Span]) -> bool:
    """Do two files have the same bytes throughout `span`, apart from the `skipped` ranges?"""
    return all(same_bytes(one, at, other, at, end - at) for at, end in span.without(skipped))


def has_data_after(source: Source, offset: int) -> bool:
    """Is there anything but zeros from this offset to the end of the file?"""
    return any(chunk.strip(b"\0") for chunk in chunks(source, offset, source.size - offset))
