"""Linux on one CPU, with one libc."""

from wheelfix.formats.elf.image import ElfImage
from wheelfix.model.binary import Image
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.system import Platform, System
from wheelfix.systems.linux.baselines import FAMILIES
from wheelfix.systems.linux.glibc import Glibc
from wheelfix.systems.linux.musl import Musl
from wheelfix.systems.linux.platform import LinuxPlatform
from wheelfix.systems.unix import UnixNaming


class LinuxNaming(UnixNaming):
    """How Linux libraries are named, and where copies go: in PROJECT.libs, with hashed names."""

    suffixes = (".so",)
    hashes_copies = True


class Linux(System):
    """The target system Linux, on one CPU and with glibc or musl."""

    supports_stub_libraries = True

    def __init__(self, arch: str, libc: str) -> None:
        loader = Musl() if libc == "musl" else Glibc()
        super().__init__("Linux", (arch,), FAMILIES[libc], loader, LinuxNaming())
        self._libc = libc

    def runs(self, image: Image) -> bool:
        if not isinstance(image, ElfImage):
            return False
        return image.arch in self.archs and image.libc in ("", self._libc)

    def platform(self, context: Context) -> Platform:
        return LinuxPlatform(context, self._libc)
