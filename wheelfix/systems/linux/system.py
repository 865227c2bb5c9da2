"""Linux on one CPU, with one libc."""

from collections.abc import Sequence

from wheelfix.formats.elf.image import ElfImage
from wheelfix.model.binary import Image
from wheelfix.model.pythons import Python
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.system import Platform, System
from wheelfix.systems.linux.baselines import FAMILIES
from wheelfix.systems.linux.glibc import Glibc
from wheelfix.systems.linux.musl import Musl
from wheelfix.systems.linux.platform import LinuxPlatform
from wheelfix.systems.unix import UnixNaming, unix_module_suffixes

_NEWEST_GLIBC = 60  # far ahead of any release
_FIRST_TO_NAME_MUSL = 11  # before this minor version, CPython says gnu on musl too
# CPython's names for platforms, where they do not start with the CPU's name in a tag.
_TRIPLETS = {
    "i686": "i386-linux-gnu",
    "armv7l": "arm-linux-gnueabihf",
    "armel": "arm-linux-gnueabi",
    "ppc64": "powerpc64-linux-gnu",
    "ppc64le": "powerpc64le-linux-gnu",
}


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

    def installable_tags(self) -> Sequence[str]:
        if self._libc == "musl":
            names = ["musllinux_1_2", "musllinux_1_1"]
        else:
            names = [f"manylinux_2_{minor}" for minor in range(_NEWEST_GLIBC, 4, -1)]
            names.append("manylinux2014")  # pip adds the older aliases
        return [f"{name}_{self.archs[0]}" for name in (*names, "linux")]

    def module_suffixes(self, python: Python) -> Sequence[str]:
        triplet = _TRIPLETS.get(self.archs[0], f"{self.archs[0]}-linux-gnu")
        if self._libc == "musl" and python.minor >= _FIRST_TO_NAME_MUSL:
            triplet = triplet.replace("-gnu", "-musl")
        return unix_module_suffixes(python, triplet)

    def markers(self) -> dict[str, str]:
        names = {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"}
        return names | {"platform_machine": self.archs[0]}

    def platform(self, context: Context) -> Platform:
        return LinuxPlatform(context, self._libc)
