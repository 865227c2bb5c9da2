"""The dynamic loader (PT_INTERP) of each program, and whether it matches the program's libc."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from wheelfix.formats.elf.image import GLIBC_SONAME, ElfImage
from wheelfix.model.graph import Graph, LoadGroup, Miss, SharedObject
from wheelfix.model.group_query import from_links
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.systems.linux.platform import linux


def programs(context: Context, graph: Graph) -> Iterator["Program"]:
    """Yield each dynamically linked program that the package ships."""
    libcs = from_links(lambda k: (k.library, k.route) if k.name == GLIBC_SONAME else None)
    for group in graph.groups:
        if group.entry.shipped and group.entry.is_program and group.entry.image.linkage.interpreter:
            yield Program(context, group, libcs.of(group))


class Program:
    """A program, with the dynamic loader that it has now and the one that it is to have."""

    def __init__(
        self, context: Context, group: LoadGroup, libcs: Sequence[tuple[SharedObject | None, Route]]
    ) -> None:
        self.libcs = libcs  # each libc that its binaries load, with the route to it
        self._context, self.group, self.binary = context, group, group.entry
        self.current = group.entry.image.linkage.interpreter or ""
        self.interpreter = context.options.interpreter or self.current  # after a repair
        self.is_changed = self.interpreter != self.current

    @cached_property
    def loader(self) -> SharedObject | Miss:
        """The dynamic loader that the program is to have, or why its file cannot be used."""
        path = self._context.relocated(self.interpreter)
        for root in ("", self._context.options.sysroot or ""):
            found = self._context.files.find(root + path, self.binary.image.arch)
            if found is not Miss.ABSENT:
                return found
        return Miss.ABSENT

    @property
    def loader_is_unverified(self) -> bool:
        """Is the loader absent here, although the user's machine may have it?"""
        return self.loader is Miss.ABSENT and not self._context.sees_this_machine

    @property
    def loader_fault(self) -> str:
        """Why the interpreter cannot start this program, or an empty string if it may."""
        if self.loader_is_unverified:
            return ""
        if isinstance(self.loader, Miss):
            return self.loader
        libc = linux(self._context).libc
        return "" if _libc_of_loader(self.loader) == libc else f"no dynamic loader of {libc}"

    @property
    def loader_will_be_absent(self) -> bool:
        """Will the user's machine lack the program's present loader? Not with --interpreter."""
        context, path = self._context, self.current
        directory, name = posixpath.split(path)
        is_standard = directory.removeprefix("/usr") in ("/lib", "/lib64") and name.startswith("ld")
        is_recorded = path == context.contents.record.interpreter  # by an earlier repair
        if context.options.interpreter or is_standard or is_recorded:
            return False
        if is_under(context.relocated(path), context.contents.root):
            return False
        return not (context.sees_this_machine and isinstance(self.loader, SharedObject))

    @property
    def site_loader(self) -> SharedObject | None:
        """The glibc loader that a site has chosen with --interpreter or --sysroot, or None."""
        context, sysroot = self._context, self._context.options.sysroot
        in_sysroot = sysroot and is_under(self.interpreter, os.path.abspath(sysroot))
        if not context.sees_this_machine or not (context.options.interpreter or in_sysroot):
            return None
        if isinstance(self.loader, SharedObject) and _libc_of_loader(self.loader) == "glibc":
            return self.loader
        return None

    @property
    def libc(self) -> SharedObject | None:
        """The libc that the program loads, if its file can be read."""
        return next((library for library, _ in self.libcs if library), None)

    def loader_belongs_to(self, libc: SharedObject | None) -> bool:
        """Are the loader and this libc from one build of glibc, as far as can be told?

        The two share private structures, and are installed side by side.
        """
        loader = self.loader
        if libc is None or not isinstance(loader, SharedObject):
            return True
        answers = []
        for path, half in (
            (f"{loader.directory}/{GLIBC_SONAME}", libc),
            (f"{libc.directory}/{loader.image.linkage.name}", loader),
        ):
            beside = self._context.files.find(path, loader.image.arch)
            if isinstance(beside, SharedObject):
                answers.append(beside.same_code(half))
        return not answers or any(answers)


def _libc_of_loader(loader: SharedObject) -> str | None:
    """Return "glibc" or "musl" for a dynamic loader, and None for any other file."""
    image = loader.image
    if not isinstance(image, ElfImage) or image.linkage.needed or image.linkage.interpreter:
        return None
    if "_rtld_global" in image.exports:
        return "glibc"
    return "musl" if "dlopen" in image.exports else None


def was_built_for(loader: SharedObject, sysroot: str) -> bool:
    """Are the sysroot's directories among those that are compiled into a dynamic loader?"""
    with suppress(FileNotFoundError), open(loader.path, "rb") as file:
        code = file.read()
        spellings = (spell(sysroot).rstrip("/") for spell in (os.path.abspath, os.path.realpath))
        return any(os.fsencode(f"{top}/lib") in code for top in spellings)
    return False
