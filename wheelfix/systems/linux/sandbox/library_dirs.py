"""Find the libraries that a program or a library needs, on this machine or in --test-root."""

import os
import posixpath
import struct
from collections.abc import Iterator, Sequence

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.elf.format import ElfFormat
from wheelfix.formats.elf.image import ElfImage
from wheelfix.formats.elf.reader import read_elf_linkage
from wheelfix.formats.reading import format_of
from wheelfix.host.source import BoundedSource, open_source
from wheelfix.resolving.context.tree import Tree
from wheelfix.systems.linux.directories import system_directories


class LibraryDirs:
    """Finds libraries for one CPU and libc, here or in --test-root, to fill a sandbox."""

    def __init__(self, root: str, arch: str, libc: str, more: Sequence[str] = ()) -> None:
        self._arch, self._libc, self._tree = arch, libc, Tree({}, sysroot=root or None)
        self.system = system_directories(root, arch, libc)
        self._directories = [*self.system, *more]
        self._images: dict[str, ElfImage | None] = {}

    def names(self, more: Sequence[str] = ()) -> list[str]:
        """Return the sorted names of all files in the system's library directories and `more`."""
        folders = (*self.system, *more)
        return sorted({name for folder in folders for name in self._tree.names_in(folder)})

    def real(self, path: str) -> str | None:
        """Resolve a path's symlinks within --test-root or /. Return None if it leads nowhere."""
        return self._tree.resolve(path)

    def image(self, path: str) -> ElfImage | None:
        """Return the ELF image of a file, or None. Each file is read once."""
        if path not in self._images:
            self._images[path] = image_of(path)
        return self._images[path]

    def find(self, name: str, first: Sequence[str] = ()) -> str | None:
        """Return the real path of the first library of this name for the CPU and libc, or None.

        The directories in `first` are searched before the system's.
        """
        for directory in (*first, *self._directories):
            path = self.real(posixpath.join(directory, name))
            image = self.image(path) if path else None
            if image and image.arch == self._arch and image.libc in ("", self._libc):
                return path
        return None

    def needs(self, path: str, inherited: Sequence[str] = ()) -> Iterator[tuple[str, str]]:
        """Yield the name and real path of each direct dependency of a file that can be found.

        `inherited` are directories to search after the file's own search paths.
        """
        image = self.image(path)
        for name in image.linkage.needed if image else ():
            if found := self.find(name, [*self.search_paths(path), *inherited]):
                yield name, found

    def search_paths(self, path: str) -> list[str]:
        """Return a file's search paths, with $ORIGIN expanded."""
        image, origin = self.image(path), posixpath.dirname(path)
        entries = image.linkage.search_paths if image else ()
        return [entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for entry in entries]

    def closure(self, paths: Sequence[str], inherited: Sequence[str] = ()) -> dict[str, str]:
        """Map the needed name of each library that `paths` load, at any depth, to its real path.

        `inherited` are more directories to search. A library that is not found is left out.
        """
        found: dict[str, str] = {}
        pending = list(paths)
        for path in pending:
            for name, needed in self.needs(path, inherited):
                if name not in found:
                    found[name] = needed
                    pending.append(needed)
        return found


def image_of(path: str) -> ElfImage | None:
    """Read a file's CPU and linkage. Return None if it is absent, damaged or not ELF."""
    if not os.path.isfile(path):
        return None
    with open_source(path) as source:
        if not isinstance(format_of(source), ElfFormat):
            return None
        try:
            return read_elf_linkage(BoundedSource(source, path), posixpath.basename(path))
        except (DamagedBinaryError, struct.error):
            return None  # if the package needs it, the loader will say so
