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
    """Yield each dynamically linked program that is in the package or is to be copied into it."""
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
        """The program's ld.so after the repair, or a Miss that says why that file is unusable."""
        path = self._context.relocated(self.interpreter)
        for root in ("", self._context.options.sysroot or ""):
            found = self._context.files.find(root + path, self.binary.image.arch)
            if found is not Miss.ABSENT:
                return found
        return Miss.ABSENT

    @property
    def loader_is_unverified(self) -> bool:
        """Is the dynamic loader missing here, while the package is meant for other machines?"""
        return self.loader is Miss.ABSENT and not self._context.sees_this_machine

    @property
    def loader_fault(self) -> str:
        """What is wrong with the dynamic loader after the repair, such as "not there".

        It is empty if the loader is fine or cannot be checked.
        """
        if self.loader_is_unverified:
            return ""
        if isinstance(self.loader, Miss):
            return self.loader
        libc = linux(self._context).libc
        return "" if _libc_of_loader(self.loader) == libc else f"no dynamic loader of {libc}"

    @property
    def loader_will_be_absent(self) -> bool:
        """Is the program's PT_INTERP a path that users will lack, such as one in a build folder?

        Users are taken to have a standard loader such as /lib64/ld*, and one in the package. For a
        package meant only for this machine, any loader that exists here will do. The answer is also
        no if --interpreter is given, or if an earlier repair set this path.
        """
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
        """The glibc ld.so that --interpreter names, or that the program uses from --sysroot.

        It is None for any other loader, and for a package that is meant for other machines.
        """
        context, sysroot = self._context, self._context.options.sysroot
        in_sysroot = sysroot and is_under(self.interpreter, os.path.abspath(sysroot))
        if not context.sees_this_machine or not (context.options.interpreter or in_sysroot):
            return None
        if isinstance(self.loader, SharedObject) and _libc_of_loader(self.loader) == "glibc":
            return self.loader
        return None

    @property
    def libc(self) -> SharedObject | None:
        """The libc.so.6 that the program loads, or None if its file was not read."""
        return next((library for library, _ in self.libcs if library), None)

    def loader_belongs_to(self, libc: SharedObject | None) -> bool:
        """Are the program's dynamic loader and `libc` from one build of glibc? True if unknown.

        The two share private structures, so a mixed pair may crash. A build installs them side by
        side. They match if the libc beside the loader has the same code as `libc`, or the reverse.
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
    """Does the dynamic loader's file hold the text SYSROOT/lib, and so search there by default?"""
    with suppress(FileNotFoundError), open(loader.path, "rb") as file:
        code = file.read()
        spellings = (spell(sysroot).rstrip("/") for spell in (os.path.abspath, os.path.realpath))
        return any(os.fsencode(f"{top}/lib") in code for top in spellings)
    return False
