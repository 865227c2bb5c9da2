"""For several rules: the dynamic loader that starts each program, and the libc that it is for."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from wheelfix.formats.elf.image import GLIBC_SONAME, ElfImage
from wheelfix.model.binary import Role
from wheelfix.model.graph import Graph, LoadGroup, Miss, SharedObject
from wheelfix.model.group_query import from_links
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.systems.linux.platform import linux


def programs(context: Context, graph: Graph) -> Iterator["Program"]:
    libcs = from_links(lambda k: (k.library, k.route) if k.name == GLIBC_SONAME else None)
    for group in graph.groups:
        image = group.entry.image
        if group.entry.shipped and image.role is Role.EXECUTABLE and image.linkage.interpreter:
            yield Program(context, group, image.linkage.interpreter, libcs.of(group))


class Program:
    def __init__(
        self,
        context: Context,
        group: LoadGroup,
        current: str,
        libcs: Sequence[tuple[SharedObject | None, Route]],
    ) -> None:
        self.libcs = libcs  # what its binaries get for that name, and how
        self._context, self.group, self.binary = context, group, group.entry
        self.current = current
        self.interpreter = context.options.interpreter or current  # after a repair
        self.is_changed = self.interpreter != current

    @cached_property
    def loader(self) -> SharedObject | Miss:
        path = self._context.relocated(self.interpreter)
        for root in ("", self._context.options.sysroot or ""):
            found = self._context.files.find(root + path, self.binary.image.arch)
            if found is not Miss.ABSENT:
                return found
        return Miss.ABSENT

    @property
    def loader_is_unverified(self) -> bool:
        return self.loader is Miss.ABSENT and not self._context.sees_this_machine

    @property
    def loader_fault(self) -> str:
        """What the interpreter is, where it is known not to be a loader for this program."""
        if self.loader_is_unverified:
            return ""
        if isinstance(self.loader, Miss):
            return self.loader
        libc = linux(self._context).libc
        return "" if _libc_of_loader(self.loader) == libc else f"no dynamic loader of {libc}"

    @property
    def loader_will_be_absent(self) -> bool:
        """For one that --interpreter does not vouch for."""
        context, path = self._context, self.current
        directory, name = posixpath.split(path)
        is_standard = directory.removeprefix("/usr") in ("/lib", "/lib64") and name.startswith("ld")
        if (
            context.options.interpreter
            or is_standard
            or path == context.contents.record.interpreter
        ):
            return False
        if is_under(context.relocated(path), context.contents.root):
            return False
        return not (context.sees_this_machine and isinstance(self.loader, SharedObject))

    @property
    def layers_loader(self) -> SharedObject | None:
        """The glibc loader that the site means it to have, by --interpreter or --sysroot."""
        options = self._context.options
        in_sysroot = options.sysroot and is_under(
            self.interpreter, os.path.abspath(options.sysroot)
        )
        if not self._context.sees_this_machine or not (options.interpreter or in_sysroot):
            return None
        loader = self.loader
        return (
            loader
            if isinstance(loader, SharedObject) and _libc_of_loader(loader) == "glibc"
            else None
        )

    @property
    def libc(self) -> SharedObject | None:
        return next((library for library, _ in self.libcs if library), None)

    def loader_belongs_to(self, libc: SharedObject | None) -> bool:
        """glibc's two halves share private structures, and are installed side by side."""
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
