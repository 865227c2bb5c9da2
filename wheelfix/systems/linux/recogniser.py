"""Tell Linux's files and tags, and which libc a package is for."""

from collections import Counter
from collections.abc import Sequence

from wheelfix.host.os_calls import is_musl_host
from wheelfix.host.source import Source
from wheelfix.model.binary import Binary, Part, Role
from wheelfix.model.package import Contents
from wheelfix.systems.base import Recogniser, System
from wheelfix.systems.linux.baselines import is_portable, parse_linux_tag
from wheelfix.systems.linux.cpus import CPUS
from wheelfix.systems.linux.elf.image import ElfImage
from wheelfix.systems.linux.elf.layout import Layout
from wheelfix.systems.linux.elf.reader import read_elf, table_ranges
from wheelfix.systems.linux.elf.strings import data_ranges
from wheelfix.systems.linux.system import Linux

_CONDA_SUBDIRS = {cpu.conda: arch for arch, cpu in CPUS.items()}


class LinuxRecogniser(Recogniser):
    def read(self, source: Source, label: str) -> Binary | None:
        return read_elf(source, label)

    def likely_ranges(self, first_block: bytes) -> list[tuple[int, int]]:
        return table_ranges(first_block)

    def parts(self, source: Source) -> list[Part]:
        from wheelfix.systems.linux.elf.parts import elf_parts

        return elf_parts(source)

    def string_ranges(self, source: Source, arch: str) -> list[tuple[int, int]]:
        return data_ranges(Layout(source))

    def string_references(self, source: Source, arch: str, offset: int, size: int) -> list[int]:
        from wheelfix.systems.linux.elf.self_reading import references_into

        return references_into(Layout(source), arch, offset, size)

    def claimed_archs(self, platforms: Sequence[str]) -> tuple[str, ...]:
        for platform in platforms:
            tag = parse_linux_tag(platform)
            if arch := (tag.arch if tag else _CONDA_SUBDIRS.get(platform)):
                return ("armv7l" if arch in ("armv6l", "armv8l") else arch,)
        return ()

    def asked_archs(self, plat: str) -> tuple[str, ...]:
        tag = parse_linux_tag(plat)
        return (tag.arch,) if tag else ()

    def system(self, archs: tuple[str, ...], contents: Contents, plat: str) -> System:
        return Linux(archs[0], _named_libc(archs[0], contents) or _tagged_libc(contents, plat))


def _named_libc(arch: str, contents: Contents) -> str | None:
    """That of most extension modules, or else of most binaries."""
    images = [i for i in contents.images() if isinstance(i, ElfImage) and i.arch == arch and i.libc]
    extensions = [image for image in images if image.role is Role.EXTENSION]
    counts = Counter(image.libc for image in extensions or images)
    return counts.most_common(1)[0][0] if counts else None


def _tagged_libc(contents: Contents, plat: str) -> str:
    first = next(filter(is_portable, (plat, *contents.platforms)), "")
    if contents.platforms == ("any",) and not first and is_musl_host():
        return "musl"
    return "musl" if first.startswith("musl") else "glibc"
