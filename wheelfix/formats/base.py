"""The interface through which the rest of wheelfix reads any binary file format."""

from collections.abc import Sequence

from wheelfix.host.source import Source
from wheelfix.model.binary import Binary, Part


class Format:
    """Reads the files of one format. This base class finds nothing, as in a file of no format."""

    def read(self, source: Source, label: str) -> Binary | None:
        """Parse a file, or return None if no loader opens it. Raises DamagedBinaryError."""
        return None

    def likely_ranges(self, first_block: bytes) -> list[tuple[int, int]]:
        """Guess, from a file's first block, the offsets and sizes that `read` will ask for.

        An archive reader keeps those ranges in memory as a large member streams by.
        """
        return []

    def parts(self, source: Source) -> list[Part]:
        """Return the sections of code and data by which files with no build ID are compared."""
        return []

    def unedited_parts(self, source: Source) -> list[Part]:
        """Return the sections by which a repair's copy is compared with its original."""
        return self.parts(source)

    def string_ranges(self, source: Source, arch: str) -> list[tuple[int, int]]:
        """Return the offsets and sizes of one image's constant data, without debug information."""
        return []

    def string_references(self, source: Source, arch: str, offset: int, size: int) -> list[int]:
        """Return the offsets in a range of constant data that code or other data points to."""
        return []

    def only_goes_to_dlopen(
        self, source: Source, arch: str, offset: int, *, tail_calls: bool
    ) -> bool:
        """Is the binary sure to use the string at this offset only as dlopen's argument?

        A call that is made by a jump counts only if `tail_calls` is true.
        """
        return False

    def dlopen_only_gets(self, source: Source, arch: str, offsets: Sequence[int]) -> bool:
        """Is each of the binary's calls to dlopen sure to pass a string at one of the offsets?"""
        return False
