"""Find the libraries that a program or a library needs, on this machine or in another's root."""

import os
import posixpath
from collections.abc import Iterator, Sequence

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.elf.image import ElfImage
from wheelfix.formats.reading import read_binary_file
from wheelfix.resolving.context.tree import Tree
from wheelfix.systems.linux.directories import system_directories


class LibraryDirs:
    """The directories that libraries for one CPU and libc are taken from."""

    def __init__(self, root: str, arch: str, libc: str, more: Sequence[str] = ()) -> None:
        self._arch, self._libc, self._tree = arch, libc, Tree({}, sysroot=root or None)
        self.root, self.system = root, system_directories(root, arch, libc)
        self._directories = [*self.system, *more]
        self._images: dict[str, ElfImage | None] = {}

    def names(self) -> list[str]:
        return sorted({name for folder in self.system for name in self._tree.names_in(folder)})

    def real(self, path: str) -> str | None:
        return self._tree.resolve(path)

    def image(self, path: str) -> ElfImage | None:
        if path not in self._images:
            self._images[path] = image_of(path)
        return self._images[path]

    def find(self, name: str, first: Sequence[str] = ()) -> str | None:
        """Its real path."""
        for directory in (*first, *self._directories):
            path = self.real(posixpath.join(directory, name))
            image = self.image(path) if path else None
            if image and image.arch == self._arch and image.libc in ("", self._libc):
                return path
        return None

    def needs(self, path: str, inherited: Sequence[str] = ()) -> Iterator[tuple[str, str]]:
        """The name and the real path of each that is there."""
        image = self.image(path)
        for name in image.linkage.needed if image else ():
            if found := self.find(name, [*self.search_paths(path), *inherited]):
                yield name, found

    def search_paths(self, path: str) -> list[str]:
        image, origin = self.image(path), posixpath.dirname(path)
        entries = image.linkage.search_paths if image else ()
        return [entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for entry in entries]

    def closure(self, paths: Sequence[str], inherited: Sequence[str] = ()) -> dict[str, str]:
        """All that these need, at any depth."""
        found: dict[str, str] = {}
        pending = list(paths)
        for path in pending:
            for name, needed in self.needs(path, inherited):
                if name not in found:
                    found[name] = needed
                    pending.append(needed)
        return found


def image_of(path: str) -> ElfImage | None:
    try:
        binary = read_binary_file(path, path) if os.path.isfile(path) else None
    except DamagedBinaryError:
        return None  # if the package needs it, the loader will say so
    image = binary.images[0] if binary else None
    return image if isinstance(image, ElfImage) else None
