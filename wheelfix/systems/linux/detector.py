"""Recognise the platform tags and conda subdirs of Linux, and which libc a package is for."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from wheelfix.formats.elf.cpus import CPUS
from wheelfix.formats.elf.image import ElfImage
from wheelfix.host.os_calls import is_musl_host
from wheelfix.model.binary import Role
from wheelfix.model.package import Contents
from wheelfix.resolving.context.system import System
from wheelfix.systems.detector import SystemDetector
from wheelfix.systems.linux.baselines import is_portable, parse_linux_tag
from wheelfix.systems.linux.system import Linux

if TYPE_CHECKING:
    from wheelfix.loadtest.environment import LoadTestEnv
    from wheelfix.planning.relinker import Relinker

_CONDA_SUBDIRS = {cpu.conda: arch for arch, cpu in CPUS.items()}


class LinuxDetector(SystemDetector):
    """Recognises packages for Linux, and creates the objects that handle them."""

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
        return Linux(archs[0], _linked_libc(archs[0], contents) or _tagged_libc(contents, plat))

    def relinker(self) -> "Relinker":
        from wheelfix.systems.elf.relink import ElfRelinker

        return ElfRelinker()

    def load_test_env(self, system: System) -> "type[LoadTestEnv]":
        from wheelfix.systems.linux.sandbox.sandbox import LinuxSandbox

        return LinuxSandbox


def _linked_libc(arch: str, contents: Contents) -> str | None:
    """Return the libc that most extension modules use, or else most binaries; None if none do."""
    images = [i for i in contents.images() if isinstance(i, ElfImage) and i.arch == arch and i.libc]
    extensions = [image for image in images if image.role is Role.EXTENSION]
    counts = Counter(image.libc for image in extensions or images)
    return counts.most_common(1)[0][0] if counts else None


def _tagged_libc(contents: Contents, plat: str) -> str:
    """Return "musl" or "glibc", by the first musllinux or manylinux tag of --plat or the wheel.

    With no such tag it is glibc, except that a wheel tagged `any` gets this machine's libc.
    """
    first = next(filter(is_portable, (plat, *contents.platforms)), "")
    if contents.platforms == ("any",) and not first and is_musl_host():
        return "musl"
    return "musl" if first.startswith("musl") else "glibc"


DETECTOR = LinuxDetector()
