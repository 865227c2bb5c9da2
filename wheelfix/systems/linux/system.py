"""Linux on one CPU, with one libc."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wheelfix.host.source import Source
from wheelfix.model.binary import Image, Linkage
from wheelfix.model.package import Contents
from wheelfix.model.plan import Edit, Plan
from wheelfix.resolving.context import Context
from wheelfix.systems.base import Editor, Platform, System
from wheelfix.systems.linux.baselines import FAMILIES
from wheelfix.systems.linux.elf.image import ElfImage
from wheelfix.systems.linux.elf.layout import Layout
from wheelfix.systems.linux.glibc import Glibc
from wheelfix.systems.linux.musl import Musl
from wheelfix.systems.linux.platform import LinuxPlatform
from wheelfix.systems.unix import UnixNaming

if TYPE_CHECKING:
    from wheelfix.planning.drafts import Drafts
    from wheelfix.trial.bench import Bench


class LinuxNaming(UnixNaming):
    suffixes = (".so",)
    hashes_copies = True

    def copies_folder(self, contents: Contents, name: str | None, in_site_packages: bool) -> str:
        return contents.project + (".libs" if name is None else name)


class Linux(System):
    makes_stand_ins = True

    def __init__(self, arch: str, libc: str) -> None:
        loader = Musl() if libc == "musl" else Glibc()
        super().__init__(ElfImage.system, (arch,), FAMILIES[libc], loader, LinuxNaming())
        self._libc = libc

    def runs(self, image: Image) -> bool:
        if not isinstance(image, ElfImage):
            return False
        return image.arch in self.archs and image.libc in ("", self._libc)

    def platform(self, context: Context) -> Platform:
        return LinuxPlatform(context, self._libc)

    def relink(self, drafts: "Drafts") -> Plan:
        from wheelfix.systems.linux.relink import relink

        return relink(drafts)

    def bench_type(self) -> "type[Bench]":
        from wheelfix.systems.linux.bare.bench import LinuxBench

        return LinuxBench

    def empty_library(self, context: Context, like: Image, linkage: Linkage) -> bytes:
        from wheelfix.systems.linux.relink import empty_library

        assert isinstance(like, ElfImage)
        return empty_library(context, like, linkage)

    def only_goes_to_dlopen(self, source: Source, offset: int, *, tail_calls: bool) -> bool:
        from wheelfix.systems.linux.elf.dlopen_calls import only_goes_to_dlopen

        return only_goes_to_dlopen(Layout(source), self.archs[0], offset, tail_calls=tail_calls)

    def dlopen_only_gets(self, source: Source, offsets: Sequence[int]) -> bool:
        from wheelfix.systems.linux.elf.dlopen_calls import dlopen_only_gets

        return dlopen_only_gets(Layout(source), self.archs[0], offsets)

    def editor(self, context: Context, edits: Sequence[Edit], scratch: Path) -> Editor:
        from wheelfix.systems.linux.elf.editor import ElfEditor

        return ElfEditor(context, edits, scratch)
