"""The interface through which the rest of wheelfix reads any binary file format."""

from collections.abc import Sequence

from wheelfix.host.source import Source
from wheelfix.model.binary import Binary, Part


class Format:
    """The interface for reading one binary format, such as ELF.

    The base class itself serves for files that are not binaries: it returns None, [] or False.
    """

    def read(self, source: Source, label: str, *, with_code: bool) -> Binary | None:
        """Parse a binary, or return None if it is not loadable, as for an object file.

        `label` is the file's path. Its last part helps to tell a module from a library or a
        program. Its machine code is examined only `with_code`. Raises DamagedBinaryError.
        """
        return None

    def likely_ranges(self, first_block: bytes) -> list[tuple[int, int]]:
        """Guess, from a file's first bytes, each (offset, size) that `read` will need.

        An archive reader keeps those ranges in memory as a large file in the archive streams by.
        """
        return []

    def gpu_code_ranges(self, first_block: bytes) -> list[tuple[int, int]]:
        """Guess, from a file's first bytes, each (offset, size) in which GPU code may lie."""
        return []

    def parts(self, source: Source) -> list[Part]:
        """Return the main sections of code and data, such as .text and .rodata.

        Comparing them tells whether two files with no build ID are the same build. The list is
        empty for a format that is not compared in this way.
        """
        return []

    def unedited_parts(self, source: Source) -> list[Part]:
        """Return the sections of code and data that a repair never changes.

        Comparing them tells whether a vendored copy was made from a given library.
        """
        return self.parts(source)

    def string_ranges(self, source: Source, arch: str) -> list[tuple[int, int]]:
        """Return (offset, size) of up to 16 data sections, such as .rodata, to search for strings.

        Debug information is left out. `arch` picks the slice of a fat file.
        """
        return []

    def string_references(self, source: Source, arch: str, offset: int, size: int) -> list[int]:
        """Return the file offsets, among `size` bytes from `offset`, that code or data points to.

        A pointer into the middle of a string shows that the linker stored another string as its
        tail. The list is empty for a format or CPU whose references wheelfix cannot find.
        """
        return []

    def only_goes_to_dlopen(
        self, source: Source, arch: str, offset: int, *, tail_calls: bool
    ) -> bool:
        """Does the machine code prove that the string at this offset is only passed to dlopen?

        Unless `tail_calls` is true, a tail call to dlopen with the string makes the answer False.
        """
        return False

    def dlopen_only_gets(self, source: Source, arch: str, offsets: Sequence[int]) -> bool:
        """Does the machine code prove that each dlopen call gets a string at one of `offsets`?

        False whenever there is no proof, as for code that wheelfix cannot decode. Also False if the
        file never calls dlopen.
        """
        return False
